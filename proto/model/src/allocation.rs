//! What one attempt of a job holds.

use std::collections::BTreeMap;

use crate::policy::{BILLING_PARTS, Billing, FULL_USAGE, Resource, Resources};
use crate::units::MIB;
use crate::{BitSet, Bytes, Moment, PartitionName, Topology};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub partition: PartitionName,
    pub started: Moment,
    /// The script runs on the first.
    pub shares: Vec<Share>,
    pub licences: BTreeMap<String, u64>,
    /// How many of its GPUs are of each type, named as in `gpu:a100`.
    pub typed_gpus: BTreeMap<String, u64>,
    /// `None` is one unit for each CPU.
    pub billing: Option<Billing>,
}

/// What an allocation holds of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub node: String,
    pub boot_id: String,
    /// How many tasks of each of the request's groups.
    pub tasks: Vec<u32>,
    pub cpus: BitSet,
    /// What numbers its CPUs. Without one, they count from 0 in the kernel's order.
    pub topology: Option<Topology>,
    /// If above 1, each of its CPUs may have so many jobs of its partition.
    pub jobs_per_cpu: u32,
    /// No other user's job may be on the node beside it.
    pub is_for_one_user: bool,
    pub gpus: BitSet,
    /// 0 is no limit.
    pub memory: Bytes,
    pub counters: BTreeMap<String, u64>,
}

impl Allocation {
    /// Of these shares alone, and billed by its CPUs.
    pub fn new(partition: impl Into<PartitionName>, started: Moment, shares: Vec<Share>) -> Self {
        let (licences, typed_gpus) = Default::default();
        Self { partition: partition.into(), started, shares, licences, typed_gpus, billing: None }
    }

    pub fn with_shares(&self, shares: Vec<Share>) -> Self {
        let (partition, licences, typed_gpus) =
            (self.partition.clone(), self.licences.clone(), self.typed_gpus.clone());
        Self { partition, shares, licences, typed_gpus, ..*self }
    }

    pub fn billing(&self) -> Billing {
        self.billing.unwrap_or_else(|| Billing { units: self.cpus() * BILLING_PARTS, usage_factor: FULL_USAGE })
    }

    /// All that it holds.
    pub fn resources(&self) -> Resources {
        let mut all = Resources {
            jobs: 1,
            cpus: self.cpus(),
            memory_mib: self.shares.iter().map(|share| share.memory.0.div_ceil(MIB)).sum(),
            nodes: self.shares.len() as u64,
            billing: self.billing().units,
            named: self.typed_gpus.clone(),
        };
        if self.gpus() > 0 {
            all.set(Resource::gpus(), self.gpus());
        }
        self.shares.iter().map(|share| &share.counters).chain([&self.licences]).for_each(|it| all.add_named(it));
        all
    }

    pub fn cpus(&self) -> u64 {
        self.shares.iter().map(|share| share.cpus.len() as u64).sum()
    }

    pub fn gpus(&self) -> u64 {
        self.shares.iter().map(|share| share.gpus.len() as u64).sum()
    }

    pub fn memory(&self) -> Bytes {
        self.shares.iter().map(|share| share.memory).sum()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &String> {
        self.shares.iter().map(|share| &share.node)
    }
}

impl Share {
    pub fn task_count(&self) -> u32 {
        self.tasks.iter().sum()
    }

    /// Those of `cpus` on which a job or a step runs that uses at most so many threads of each core. 0 is all.
    pub fn in_use(&self, cpus: &BitSet, threads_per_core: u32) -> BitSet {
        self.topology.map_or_else(|| cpus.clone(), |topology| topology.in_use(cpus, threads_per_core))
    }
}
