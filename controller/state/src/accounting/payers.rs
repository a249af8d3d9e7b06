//! Whose use a job counts toward.

use std::sync::Arc;

use rota_model::policy::Holder;
use rota_model::{AccountName, PartitionName, Uid};

use crate::{Class, Rulebook};

/// Jobs that are counted together, for fair-share and for limits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Payer {
    User(Uid),
    /// With the accounts below it.
    Account(AccountName),
    /// A user's jobs in an account: all of them, or those in one partition.
    Member(AccountName, Arc<str>, Option<PartitionName>),
    Qos(Arc<str>, Part),
    Partition(PartitionName, Part),
}

/// Some of the jobs of a QOS or a partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    All,
    User(Uid),
    Account(AccountName),
}

impl Part {
    fn all_of(class: &Class) -> impl Iterator<Item = Self> + use<> {
        [Self::All, Self::User(class.user.uid)].into_iter().chain(class.account.clone().map(Self::Account))
    }
}

impl Payer {
    pub fn member(account: &AccountName, user: &str) -> Self {
        Self::Member(account.clone(), user.into(), None)
    }

    pub fn holder(&self) -> Holder {
        match self {
            Self::User(_) => Holder::User,
            Self::Account(_) | Self::Member(..) => Holder::Account,
            Self::Qos(..) => Holder::Qos,
            Self::Partition(..) => Holder::Partition,
        }
    }

    /// For a sentence about a job of `user`'s that counts toward it.
    pub fn in_words(&self, user: &str) -> String {
        let within = |part: &Part, whole: String| match part {
            Part::All => whole,
            Part::User(_) => format!("user {user} in {whole}"),
            Part::Account(account) => format!("account {account} in {whole}"),
        };
        match self {
            Self::User(_) => format!("user {user}"),
            Self::Account(account) => format!("account {account}"),
            Self::Member(account, user, None) => format!("user {user} in account {account}"),
            Self::Member(account, user, Some(name)) => format!("user {user} in account {account} and partition {name}"),
            Self::Qos(name, part) => within(part, format!("QOS {name}")),
            Self::Partition(name, part) => within(part, format!("partition {name}")),
        }
    }
}

impl Rulebook<'_> {
    /// Each once. `partitions` is the one in which the job runs or, for the count of queued jobs, all that it names.
    pub fn payers(&self, class: &Class, partitions: &[PartitionName]) -> Vec<Payer> {
        let mut payers = vec![Payer::User(class.user.uid)];
        if let Some(account) = &class.account {
            let user: Arc<str> = class.user.name.as_str().into();
            let above = self.directory.lineage(account).skip(1).map(|it| it.name.clone());
            payers.extend([account.clone()].into_iter().chain(above).map(Payer::Account));
            let scopes = [None].into_iter().chain(partitions.iter().cloned().map(Some));
            payers.extend(scopes.map(|partition| Payer::Member(account.clone(), user.clone(), partition)));
        }
        let partitions = || partitions.iter().filter_map(|name| self.config.partition(name));
        for qos in class.request.terms.qos.iter().chain(partitions().flat_map(|it| &it.policy.limits_from)) {
            let name: Arc<str> = qos.as_str().into();
            payers.extend(Part::all_of(class).map(|part| Payer::Qos(name.clone(), part)));
        }
        for partition in partitions().filter(|it| !it.policy.limits.is_empty()) {
            payers.extend(Part::all_of(class).map(|part| Payer::Partition(partition.name.clone(), part)));
        }
        payers.sort();
        payers.dedup();
        payers
    }
}
