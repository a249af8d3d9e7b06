//! Limits. Each is a bound on one resource, over one extent, and is held by a user, an account, a QOS or a partition.

use std::collections::BTreeMap;

use super::Resource;

macro_rules! extents {
    ($($(#[$doc:meta])* $extent:ident = $key:literal,)+) => {
        /// What a limit is compared with. An account's totals are over all accounts below it too.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Extent {
            $($(#[$doc])* $extent,)+
        }

        impl Extent {
            pub const ALL: &[Self] = &[$(Self::$extent),+];

            /// As `rota.toml` has it.
            pub fn key(self) -> &'static str {
                match self {
                    $(Self::$extent => $key,)+
                }
            }
        }
    };
}

extents! {
    PerJob = "per_job",
    /// What one job has of one node.
    PerNode = "per_node",
    /// The only lower bound.
    LeastPerJob = "least_per_job",
    /// A job's amount times its time limit.
    MinutesPerJob = "minutes_per_job",
    Running = "running",
    RunningPerUser = "running_per_user",
    RunningPerAccount = "running_per_account",
    /// Jobs that wait or run.
    Queued = "queued",
    QueuedPerUser = "queued_per_user",
    QueuedPerAccount = "queued_per_account",
    /// What the running jobs hold, times what is left of their time limits.
    RunningMinutes = "running_minutes",
    /// What all jobs have held, times how long.
    Budget = "budget",
}

impl Extent {
    pub fn is_of_one_job(self) -> bool {
        self <= Self::MinutesPerJob
    }

    pub fn is_running(self) -> bool {
        matches!(self, Self::Running | Self::RunningPerUser | Self::RunningPerAccount)
    }

    pub fn is_queued(self) -> bool {
        matches!(self, Self::Queued | Self::QueuedPerUser | Self::QueuedPerAccount)
    }

    pub fn is_in_minutes(self) -> bool {
        matches!(self, Self::MinutesPerJob | Self::RunningMinutes | Self::Budget)
    }

    fn takes(self, resource: &Resource) -> bool {
        match resource {
            Resource::Time => self == Self::PerJob,
            Resource::Jobs => !self.is_of_one_job(),
            Resource::Nodes | Resource::Billing => !self.is_queued() && self != Self::PerNode,
            _ => !self.is_queued(),
        }
    }
}

/// Amounts are seconds of time, MiB of memory, and whole billing units.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits(BTreeMap<(Extent, Resource), u64>);

impl Limits {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, extent: Extent, resource: Resource) -> Option<u64> {
        self.0.get(&(extent, resource)).copied()
    }

    /// `None` lifts the limit.
    pub fn set(&mut self, extent: Extent, resource: Resource, amount: Option<u64>) {
        match amount {
            Some(amount) => self.0.insert((extent, resource), amount),
            None => self.0.remove(&(extent, resource)),
        };
    }

    pub fn iter(&self) -> impl Iterator<Item = (Extent, &Resource, u64)> {
        self.0.iter().map(|((extent, resource), &amount)| (*extent, resource, amount))
    }

    pub fn of(&self, wanted: Extent) -> impl Iterator<Item = (&Resource, u64)> {
        self.iter().filter(move |&(extent, ..)| extent == wanted).map(|(_, resource, amount)| (resource, amount))
    }

    /// Names the first limit that has no meaning for such a holder.
    pub(crate) fn validate(&self, holder: Holder) -> Result<(), String> {
        for (extent, resource, _) in self.iter() {
            let key = extent.key();
            let is_per_account = matches!(extent, Extent::RunningPerAccount | Extent::QueuedPerAccount);
            if is_per_account && matches!(holder, Holder::User | Holder::Account) {
                return Err(format!("{key} is only for a QOS or a partition"));
            } else if extent.is_queued() && !extent.takes(resource) {
                return Err(format!("{key} counts only jobs, and not {resource}"));
            } else if !extent.takes(resource) {
                return Err(format!("{key} cannot limit {resource}"));
            }
        }
        Ok(())
    }
}

impl FromIterator<(Extent, Resource, u64)> for Limits {
    fn from_iter<I: IntoIterator<Item = (Extent, Resource, u64)>>(limits: I) -> Self {
        Self(limits.into_iter().map(|(extent, resource, amount)| ((extent, resource), amount)).collect())
    }
}

/// What kind of record a limit is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    User,
    /// Or a user's membership of one.
    Account,
    Qos,
    Partition,
}

/// The limit for which a job waits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LimitReached {
    pub holder: Holder,
    pub extent: Extent,
    pub resource: Resource,
}
