//! Looks up a job's owner when the job starts, so that it has only the account and groups that they have now.
//!
//! "No such user" is no fault of the node, or the jobs of one who has left would drain the cluster. Yet a directory
//! that is down often gives the same answer. So the node only declines that user's jobs, until it finds them again.

use std::ffi::CString;
use std::fmt::Display;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::{self, Gid, Uid};
use rota_model::{Seconds, User, UserAccount};
use rota_system::groups::if_found;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::facts::Facts;

/// A node that misses more users than this has lost its directory.
const MAX_UNKNOWN_USERS: usize = 256;
const LONGEST_LOOKUP: Duration = Duration::from_secs(60);
/// The pause before a missing user is looked for again grows between these.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const NO_GROUP: u32 = 65_534;

pub enum Missing {
    NoSuchUser,
    /// The uid has been given to someone else, with this name.
    Replaced(String),
    /// The reason for a drain.
    LookupFailed(String),
}

#[derive(Clone)]
pub struct Accounts {
    facts: Facts,
    patience: Duration,
}

impl Accounts {
    pub fn new(facts: Facts, hook_timeout: Duration) -> Self {
        Self { facts, patience: hook_timeout.min(LONGEST_LOOKUP) }
    }

    /// By the time of `NoSuchUser`, the node's facts say so.
    pub async fn find(&self, submitter: &User) -> Result<UserAccount, Missing> {
        match self.look_up(submitter).await {
            Err(Missing::NoSuchUser) => Err(self.note_unknown(submitter).await),
            found => found,
        }
    }

    async fn look_up(&self, submitter: &User) -> Result<UserAccount, Missing> {
        let own = submitter.clone();
        match timeout(self.patience, spawn_blocking(move || look_up(&own))).await {
            Ok(joined) => joined.unwrap_or_else(|error| Err(lookup_failed(submitter, error))),
            Err(_) => Err(lookup_failed(submitter, format!("no answer within {}", Seconds(self.patience.as_secs())))),
        }
    }

    async fn note_unknown(&self, submitter: &User) -> Missing {
        let note = |unknown: &mut Vec<rota_model::Uid>| match unknown.binary_search(&submitter.uid) {
            Ok(_) => Missing::NoSuchUser,
            Err(_) if unknown.len() >= MAX_UNKNOWN_USERS => {
                Missing::LookupFailed(format!("over {MAX_UNKNOWN_USERS} users have no account here"))
            }
            Err(position) => {
                unknown.insert(position, submitter.uid);
                tokio::spawn(self.clone().await_return(submitter.clone()));
                Missing::NoSuchUser
            }
        };
        self.facts.edit(|facts| note(&mut facts.unknown_users)).await
    }

    async fn await_return(self, user: User) {
        let since = Instant::now();
        loop {
            sleep((since.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
            if let Ok(_) | Err(Missing::Replaced(_)) = self.look_up(&user).await {
                return self.facts.edit(|facts| facts.unknown_users.retain(|&uid| uid != user.uid)).await;
            }
        }
    }
}

fn lookup_failed(submitter: &User, cause: impl Display) -> Missing {
    Missing::LookupFailed(format!("cannot look up user {}: {cause}", submitter.name))
}

/// This may ask a directory server.
fn look_up(submitter: &User) -> Result<UserAccount, Missing> {
    let failed = |errno: Errno| lookup_failed(submitter, errno);
    let entry = entry_of(submitter.uid.0).map_err(failed)?;
    // An agent without root has only its own identity to give. In a container, that may have no account.
    let user = match &entry {
        _ if !Uid::effective().is_root() => submitter.clone(),
        None if submitter.uid == rota_model::Uid::ROOT => submitter.clone(),
        None => return Err(Missing::NoSuchUser),
        Some(entry) if !is_same_user(entry, submitter).map_err(failed)? => {
            return Err(Missing::Replaced(entry.name.clone()));
        }
        Some(entry) => {
            let name = CString::new(&*entry.name).map_err(|_| failed(Errno::EINVAL))?;
            let groups = unistd::getgrouplist(&name, entry.gid).map_err(failed)?.into_iter().map(Gid::as_raw);
            with_groups(submitter, entry.gid.as_raw(), groups.collect())
        }
    };
    let (home, shell) = entry.map(|entry| (entry.dir, entry.shell)).unwrap_or_default();
    let or = |path: PathBuf, default: &str| {
        if path.as_os_str().is_empty() { default.into() } else { path.into_os_string().into_vec() }
    };
    Ok(UserAccount { user, home: or(home, "/"), shell: or(shell, "/bin/sh") })
}

/// `useradd` gives a freed uid to the next user, who must not inherit the jobs and tokens of the last.
fn is_same_user(entry: &unistd::User, submitter: &User) -> nix::Result<bool> {
    // A user whom the submitting host could not name goes by their number.
    if [&entry.name, &submitter.uid.to_string()].contains(&&submitter.name) {
        return Ok(true);
    }
    // One account may have two names, as with and without its domain.
    Ok(if_found(unistd::User::from_name(&submitter.name))?.is_some_and(|named| named.uid == entry.uid))
}

/// This may ask a directory server.
pub fn entry_of(uid: u32) -> nix::Result<Option<unistd::User>> {
    if_found(unistd::User::from_uid(Uid::from_raw(uid)))
}

/// The primary group of the submission stands, as after `newgrp`, if it is still one of the user's.
fn with_groups(submitter: &User, usual: u32, mut groups: Vec<u32>) -> User {
    // Only a host with the grant `root` can vouch for group 0.
    let had_root_group = submitter.gid == 0 || submitter.groups.contains(&0);
    groups.retain(|&group| group != 0 || had_root_group);
    let gid = [submitter.gid, usual].into_iter().find(|group| groups.contains(group));
    User { gid: gid.unwrap_or(NO_GROUP), groups, ..submitter.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_start(gid: u32, had: &[u32], usual: u32, has: &[u32]) -> (u32, Vec<u32>) {
        let user = with_groups(
            &User { uid: rota_model::Uid(7), gid, groups: had.into(), name: "alice".into() },
            usual,
            has.into(),
        );
        (user.gid, user.groups)
    }

    #[test]
    fn a_job_has_the_groups_that_its_user_has_now() {
        assert_eq!(at_start(20, &[10, 20], 10, &[10, 20, 30]), (20, vec![10, 20, 30]));
        assert_eq!(at_start(20, &[10, 20], 10, &[10]), (10, vec![10]));
    }

    #[test]
    fn no_job_gains_the_root_group() {
        assert_eq!(at_start(10, &[10], 10, &[10, 0]), (10, vec![10]));
        assert_eq!(at_start(10, &[10], 0, &[0]), (NO_GROUP, vec![]));
        assert_eq!(at_start(10, &[0, 10], 10, &[10, 0]), (10, vec![10, 0]));
    }
}
