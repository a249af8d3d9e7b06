//! Who owns a job, and who makes a call.

use crate::Uid;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct User {
    pub uid: Uid,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub name: String,
}

/// A job's owner, as a node knows them when the job starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserAccount {
    /// With the groups that the job gets.
    pub user: User,
    pub home: Vec<u8>,
    pub shell: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub user: User,
    pub is_administrator: bool,
    /// The host that vouched for the user. Empty for a token.
    pub origin: String,
}

impl Caller {
    pub fn may_act_for(&self, owner: Uid) -> bool {
        self.is_administrator || self.user.uid == owner
    }
}
