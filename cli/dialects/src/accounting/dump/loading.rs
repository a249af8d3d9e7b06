//! Puts the lines of a dump into a directory. What they do not mention stays as it is.

use anyhow::{Context, Result};
use rota_model::policy::{Account, Directory, Entitlement, Extent, Limits, Membership, Qos, ROOT_ACCOUNT};
use rota_model::policy::{Record, Resource, Shares, UserRecord};
use rota_model::{AccountName, Config, PartitionName};

use super::{Entry, Kind};
use crate::accounting::settings::{Lack, set_in_account, set_in_qos, set_in_user};
use crate::accounting::{Setting, tree, tres};

/// Something on a line that has no effect here.
#[derive(Debug)]
pub struct Skipped {
    pub line: usize,
    pub text: String,
    pub lack: Lack,
}

/// A QOS with a restriction that rota lacks is given a limit of no running jobs.
pub fn load(entries: &[Entry], directory: &mut Directory, config: &Config) -> Result<Vec<Skipped>> {
    let (resources, parent) = (tres::known(config), ROOT_ACCOUNT.into());
    let mut loader = Loader { directory, config, resources, parent, line: 0, skipped: Vec::new() };
    for entry in entries {
        loader.line = entry.line;
        loader.entry(entry).with_context(|| format!("line {}", entry.line))?;
    }
    Ok(loader.skipped)
}

struct Loader<'a> {
    directory: &'a mut Directory,
    config: &'a Config,
    resources: Vec<Resource>,
    parent: AccountName,
    line: usize,
    skipped: Vec<Skipped>,
}

impl Loader<'_> {
    fn entry(&mut self, entry: &Entry) -> Result<()> {
        match entry.kind {
            Kind::Parent => self.parent = tree::account_to_join(self.directory, &entry.name)?,
            Kind::Cluster => self.account(tree::account(self.directory, ROOT_ACCOUNT)?, entry)?,
            Kind::Account => {
                let found = tree::account(self.directory, &entry.name);
                let account = found.unwrap_or_else(|_| Account::named(entry.name.to_lowercase()));
                self.account(Account { parent: Some(self.parent.clone()), ..account }, entry)?;
            }
            Kind::User => self.user(entry)?,
            Kind::Qos => self.qos(entry)?,
        }
        Ok(())
    }

    fn account(&mut self, mut account: Account, entry: &Entry) -> Result<()> {
        for setting in entry.settings.iter().filter(|it| !it.key.eq_ignore_ascii_case("classification")) {
            self.note(setting, set_in_account(&mut account, setting))?;
        }
        self.tidy(&mut account.entitlement);
        tree::put_account(self.directory, account)
    }

    fn user(&mut self, entry: &Entry) -> Result<()> {
        let is = |setting: &Setting, key: &str| setting.key.eq_ignore_ascii_case(key);
        let partition = entry.settings.iter().find(|it| is(it, "partition") && !it.value.is_empty());
        let mut user = self.directory.user(&entry.name).cloned().unwrap_or_else(|| UserRecord::named(&entry.name));
        let mut positions = Vec::new();
        match partition {
            Some(setting) if self.config.partition(&setting.value).is_none() => {
                self.skip(setting.to_string(), Lack::Harmless("the cluster has no such partition"));
            }
            _ => positions.push(self.membership(&mut user, partition.map(|it| it.value.as_str().into()))?),
        }
        for setting in entry.settings.iter().filter(|it| !is(it, "partition")) {
            if is(setting, "coordinator") {
                user.coordinates.extend(setting.list().map(|name| self.spelling_of(name)));
            } else {
                let result = set_in_user(&mut user, &positions, setting);
                self.note(setting, result)?;
            }
        }
        user.default_account = user.default_account.map(|name| self.spelling_of(&name));
        positions.iter().for_each(|&position| self.tidy(&mut user.memberships[position].entitlement));
        if user != tree::implicit_root() && !user.memberships.is_empty() {
            self.directory.put(Record::User(user));
        }
        Ok(())
    }

    /// Its position among the user's.
    fn membership(&mut self, user: &mut UserRecord, partition: Option<PartitionName>) -> Result<usize> {
        let account = tree::account_to_join(self.directory, &self.parent)?;
        let found = user.memberships.iter().position(|it| it.account == account && it.partition == partition);
        Ok(found.unwrap_or_else(|| {
            user.memberships.push(Membership { partition, ..Membership::of(account) });
            user.memberships.len() - 1
        }))
    }

    /// The account may come on a later line.
    fn spelling_of(&self, account: &str) -> AccountName {
        self.directory.account(account).map_or_else(|| account.to_lowercase().into(), |it| it.name.clone())
    }

    fn qos(&mut self, entry: &Entry) -> Result<()> {
        let found = tree::qos(self.directory, &entry.name);
        let (mut qos, earlier) = (found.unwrap_or_else(|_| Qos::named(entry.name.to_lowercase())), self.skipped.len());
        for setting in &entry.settings {
            self.note(setting, set_in_qos(&mut qos, setting))?;
        }
        self.drop_unknown_resources(&mut qos.limits);
        if self.skipped[earlier..].iter().any(|it| matches!(it.lack, Lack::Restriction(_))) {
            qos.limits.set(Extent::Running, Resource::Jobs, Some(0));
        }
        self.directory.put(Record::Qos(qos));
        Ok(())
    }

    fn note(&mut self, setting: &Setting, result: Result<()>) -> Result<()> {
        result.or_else(|error| {
            self.skip(setting.to_string(), error.downcast()?);
            Ok(())
        })
    }

    fn skip(&mut self, text: String, lack: Lack) {
        self.skipped.push(Skipped { line: self.line, text, lack });
    }

    /// A dump states the usual share of 1 on every line.
    fn tidy(&mut self, entitlement: &mut Entitlement) {
        entitlement.shares.take_if(|shares| *shares == Shares::default());
        self.drop_unknown_resources(&mut entitlement.limits);
    }

    /// A database keeps the limits on hardware that is long gone. A lower bound stays, and is refused.
    fn drop_unknown_resources(&mut self, limits: &mut Limits) {
        for (extent, resource, amount) in limits.clone().iter().filter(|it| it.0 != Extent::LeastPerJob) {
            if matches!(resource, Resource::Named(_)) && !self.resources.contains(resource) {
                limits.set(extent, resource.clone(), None);
                self.skip(format!("{resource}={amount}"), Lack::Harmless("the cluster has no such resource"));
            }
        }
    }
}
