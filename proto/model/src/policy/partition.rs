//! A partition's rules: who may use it, at what price, and whose jobs give way.

use super::{BillingWeights, Limits, Preemption};
use crate::{Bytes, Demand};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionPolicy {
    /// `None` is 1, as [`Self::tier`] and [`Self::priority`] give it.
    pub tier: Option<u32>,
    pub priority: Option<u32>,
    /// Names of users, and of groups with their mark.
    pub users: Access,
    /// A rule for an account also holds for those below it.
    pub accounts: Access,
    pub qos: Access,
    /// Its jobs also count toward the limits of this QOS. While that does not exist, it takes no jobs.
    pub limits_from: Option<String>,
    pub limits: Limits,
    /// It is listed only on request.
    pub is_hidden: bool,
    /// For each job.
    pub min_nodes: u32,
    /// For each CPU or each node.
    pub max_memory: Option<Demand>,
    /// For a job with GPUs that names no CPUs, or no memory. 0 is none.
    pub cpus_per_gpu: u32,
    pub memory_per_gpu: Bytes,
    pub billing: Option<BillingWeights>,
    /// How its own jobs give way.
    pub preemption: Preemption,
    pub oversubscription: Option<Oversubscription>,
    /// Its jobs get whole sockets, in place of whole cores.
    pub whole_sockets: bool,
    /// Each of its jobs shares its nodes only with its owner's.
    pub exclusive_user: bool,
}

impl PartitionPolicy {
    /// The jobs of a higher tier go first, whatever their priority.
    pub fn tier(&self) -> u32 {
        self.tier.unwrap_or(1)
    }

    /// For the weight `partition`.
    pub fn priority(&self) -> u32 {
        self.priority.unwrap_or(1)
    }
}

/// What is denied stays so, even if it is also allowed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// Only `allowed` have access.
    pub is_restricted: bool,
    pub allowed: Vec<String>,
    pub denied: Vec<String>,
}

impl Access {
    /// `is_among` tells whether a list names the one who asks.
    pub fn admits(&self, is_among: impl Fn(&[String]) -> bool) -> bool {
        (!self.is_restricted || is_among(&self.allowed)) && (self.denied.is_empty() || !is_among(&self.denied))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.allowed.iter().chain(&self.denied)
    }
}

/// How many of a partition's jobs may share a CPU. Memory and GPUs are never shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Oversubscription {
    pub jobs: u32,
    /// Also for jobs that do not ask for it.
    pub is_forced: bool,
}
