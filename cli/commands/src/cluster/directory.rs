//! The calls about accounts, users and QOS, and about what they have used.

use anyhow::Result;
use rota_model::policy::{Directory, Standing, UsageReset};
use rota_model::{Moment, Tally};
use rota_proto::convert::{read, write};
use rota_proto::{ChangeDirectoryRequest, Done, GetUsageRequest, ListDirectoryRequest};
use tonic::Code;

use super::{Cluster, since_this_release};

/// Which records to read. Every QOS comes with them, and so do the accounts that they name or are below.
pub type Excerpt = ListDirectoryRequest;

pub fn everything() -> Excerpt {
    Excerpt { all_users: true, all_accounts: true, ..Excerpt::default() }
}

/// Each name as it is written, and in the lower case in which `sacctmgr` keeps it.
pub fn spellings<'a>(accounts: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    accounts.into_iter().flat_map(|name| [name.to_owned(), name.to_lowercase()]).collect()
}

impl Cluster {
    pub fn directory(&self, excerpt: &Excerpt) -> Result<Directory> {
        Ok(since_this_release("this command", call!(self.list_directory(excerpt.clone())))?.try_into()?)
    }

    /// Sends the records that `edit` changes in a copy, and begins again if somebody else has changed one meanwhile.
    pub fn edit_directory(
        &self,
        excerpt: &Excerpt,
        mut edit: impl FnMut(&mut Directory) -> Result<Vec<UsageReset>>,
    ) -> Result<()> {
        const MOST_RETRIES: usize = 100;
        let (mut before, mut retries) = (self.directory(excerpt)?, 0);
        loop {
            let mut after = before.clone();
            let (resets, edits) = (edit(&mut after)?, before.edits_to(&after));
            if edits.is_empty() && resets.is_empty() {
                return Ok(());
            }
            let request = ChangeDirectoryRequest { edits: write(edits), resets: write(resets) };
            let Err(error) = call!(self.change_directory(request.clone())) else { return Ok(()) };
            let may_be_stale = error.code() == Code::FailedPrecondition && retries < MOST_RETRIES;
            let present = may_be_stale.then(|| self.directory(excerpt)).transpose()?;
            (before, retries) = (present.filter(|present| *present != before).ok_or(error)?, retries + 1);
        }
    }

    pub fn standings(&self) -> Result<Vec<Standing>> {
        Ok(read(since_this_release("this command", call!(self.list_standings(Done {})))?.standings)?)
    }

    /// For each user in each account. No end is now.
    pub fn usage(&self, since: Moment, until: Option<Moment>) -> Result<Vec<Tally>> {
        // An end of 0 would be none.
        let until_ms = until.map_or(0, |until| until.as_millis().max(1));
        let request = GetUsageRequest { since_ms: since.as_millis(), until_ms, stale: self.stale };
        Ok(read(call!(self.get_usage(request))?.tallies)?)
    }
}
