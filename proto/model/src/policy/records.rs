//! The records of the directory: accounts, users and QOS.

use std::collections::BTreeSet;
use std::fmt;

use super::{FULL_USAGE, Limits, Preemption};
use crate::{AccountName, PartitionName};

/// The top of the tree. It exists as soon as any account does.
pub const ROOT_ACCOUNT: &str = "root";
/// The QOS of a job that has no other. It exists as soon as any QOS does.
pub const NORMAL_QOS: &str = "normal";
/// A user or an account of this name gives the values that the others do not state.
pub const OTHERS: &str = "*";
/// Where a user's name begins with this, the rest names a Unix group.
pub const GROUP_MARK: char = '@';

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: AccountName,
    /// `None` is directly under the root.
    pub parent: Option<AccountName>,
    pub description: String,
    pub organization: String,
    /// Everyone may charge it, and not only its members.
    pub is_open: bool,
    pub entitlement: Entitlement,
}

impl Account {
    /// One under the root, which nobody may charge yet.
    pub fn named(name: impl Into<AccountName>) -> Self {
        let (description, organization, entitlement) = Default::default();
        Self { name: name.into(), parent: None, description, organization, is_open: false, entitlement }
    }
}

/// What the site says of a user, or of each user of a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UserRecord {
    pub name: String,
    pub default_account: Option<AccountName>,
    pub admin_level: AdminLevel,
    /// They manage these accounts and all below them.
    pub coordinates: Vec<AccountName>,
    /// Over all of their jobs, in whichever account.
    pub entitlement: Entitlement,
    /// The directory keeps them sorted by account and partition.
    pub memberships: Vec<Membership>,
}

impl UserRecord {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The one for just this partition, or else the one for all.
    pub fn membership(&self, account: &str, partition: &str) -> Option<&Membership> {
        let of_account = self.memberships_of(account);
        let for_partition = of_account.iter().find(|it| it.partition.as_deref() == Some(partition));
        for_partition.or_else(|| of_account.iter().find(|it| it.partition.is_none()))
    }

    pub fn memberships_of(&self, account: &str) -> &[Membership] {
        let first = self.memberships.partition_point(|it| *it.account < *account);
        &self.memberships[first..self.memberships.partition_point(|it| *it.account <= *account)]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum AdminLevel {
    #[default]
    None,
    /// Manages jobs, nodes, reservations and accounts, and cannot act as another user.
    Operator,
    Administrator,
}

/// A user's right to charge an account, which Slurm calls an association.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    pub account: AccountName,
    /// `None` is every partition.
    pub partition: Option<PartitionName>,
    pub entitlement: Entitlement,
}

impl Membership {
    pub fn of(account: impl Into<AccountName>) -> Self {
        Self { account: account.into(), partition: None, entitlement: Entitlement::default() }
    }
}

/// What a user, an account or a member may have. Apart from the shares and the totals, it is handed down the tree.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entitlement {
    /// `None` is a weight of 1.
    pub shares: Option<Shares>,
    /// For the weight `association`.
    pub priority: Option<u32>,
    pub qos: QosList,
    pub default_qos: Option<String>,
    pub limits: Limits,
}

/// A weight in fair-share, among those with the same parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shares {
    /// At least 1.
    Weight(u32),
    /// It gets only what the others leave, as with 0 shares in Slurm.
    Last,
    /// It does not compete by itself. An account's children then compete in its place.
    Parent,
}

impl Default for Shares {
    fn default() -> Self {
        Self::Weight(1)
    }
}

impl Shares {
    pub fn weight(self) -> u32 {
        match self {
            Self::Weight(weight) => weight,
            Self::Last | Self::Parent => 0,
        }
    }
}

/// The QOS that may be used, as a change to those that are handed down.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QosList {
    /// None is handed down, so `added` are all.
    pub replaces: bool,
    pub added: BTreeSet<String>,
    pub removed: BTreeSet<String>,
}

impl QosList {
    pub fn apply_to<'a>(&'a self, allowed: &mut BTreeSet<&'a str>) {
        allowed.retain(|name| !self.replaces && !self.removed.contains(*name));
        allowed.extend(self.added.iter().map(String::as_str));
    }
}

/// A quality of service: a class of jobs with its own priority, limits and price.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Qos {
    pub name: String,
    pub description: String,
    pub priority: u32,
    pub limits: Limits,
    /// Its jobs may take the place of jobs in these, where the cluster preempts by QOS.
    pub preempts: BTreeSet<String>,
    /// How its own jobs give way.
    pub preemption: Preemption,
    /// In thousandths.
    pub usage_factor: u32,
    pub flags: BTreeSet<QosFlag>,
}

impl Qos {
    pub fn named(name: impl Into<String>) -> Self {
        let (description, limits, preempts, preemption, flags) = Default::default();
        let usage_factor = FULL_USAGE;
        Self { name: name.into(), description, priority: 0, limits, preempts, preemption, usage_factor, flags }
    }

    pub fn has(&self, flag: QosFlag) -> bool {
        self.flags.contains(&flag)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QosFlag {
    /// Only shown, since every job that could never keep within a limit is refused.
    DenyOnLimit,
    /// Its limits go before those of the partition's QOS.
    OverPartitionQos,
    /// With these three, its jobs are free of that limit of their partition's.
    OverPartitionTime,
    OverPartitionMinNodes,
    OverPartitionMaxNodes,
    /// What is spent of its budget never fades.
    NoDecay,
    RequiresReservation,
    /// No nodes are kept free for its jobs.
    NoReserve,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Account(Account),
    User(UserRecord),
    Qos(Qos),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordName<'a> {
    Account(&'a str),
    User(&'a str),
    Qos(&'a str),
}

impl Record {
    pub fn name(&self) -> RecordName<'_> {
        match self {
            Self::Account(account) => RecordName::Account(&account.name),
            Self::User(user) => RecordName::User(&user.name),
            Self::Qos(qos) => RecordName::Qos(&qos.name),
        }
    }
}

impl fmt::Display for RecordName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Account(name) => write!(f, "account {name}"),
            Self::User(name) => write!(f, "user {name}"),
            Self::Qos(name) => write!(f, "QOS {name}"),
        }
    }
}

/// A change to one record. It is made only if the record is still as its author saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant)]
pub enum Edit {
    Add(Record),
    Replace { before: Record, after: Record },
    Remove(Record),
}

impl Edit {
    pub fn name(&self) -> RecordName<'_> {
        match self {
            Self::Add(record) | Self::Replace { after: record, .. } | Self::Remove(record) => record.name(),
        }
    }

    pub fn before(&self) -> Option<&Record> {
        match self {
            Self::Add(_) => None,
            Self::Replace { before, .. } | Self::Remove(before) => Some(before),
        }
    }

    pub fn after(&self) -> Option<&Record> {
        match self {
            Self::Add(after) | Self::Replace { after, .. } => Some(after),
            Self::Remove(_) => None,
        }
    }
}

/// Whose past use is set to nothing, for fair-share and for budgets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UsageReset {
    /// With that of its members. The accounts above it and below it keep theirs.
    Account {
        account: AccountName,
    },
    Member {
        account: AccountName,
        user: String,
    },
    Qos {
        qos: String,
    },
}
