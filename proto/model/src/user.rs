//! Who owns a job, and who makes a call.

use crate::policy::{AdminLevel, Person};
use crate::{AccountName, Uid};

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
    pub rights: Rights,
}

/// What the system and the directory say of a caller at the time of the call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    pub is_operator: bool,
    pub coordinates: Vec<AccountName>,
    /// Those of their groups that some rule names, each with its mark.
    pub groups: Vec<String>,
}

impl Caller {
    /// One without any rights but a user's, for whom no host vouches.
    pub fn new(user: User) -> Self {
        Self { user, is_administrator: false, origin: String::new(), rights: Rights::default() }
    }

    /// An administrator is one too.
    pub fn is_operator(&self) -> bool {
        self.is_administrator || self.rights.is_operator
    }

    pub fn admin_level(&self) -> AdminLevel {
        match (self.is_administrator, self.rights.is_operator) {
            (true, _) => AdminLevel::Administrator,
            (false, true) => AdminLevel::Operator,
            (false, false) => AdminLevel::None,
        }
    }

    pub fn person(&self) -> Person<'_> {
        Person { name: &self.user.name, groups: &self.rights.groups }
    }

    /// Whether they may read and run what that user may, which no operator does.
    pub fn may_act_for(&self, owner: Uid) -> bool {
        self.is_administrator || self.user.uid == owner
    }
}
