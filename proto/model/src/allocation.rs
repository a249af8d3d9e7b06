//! What one attempt of a job holds.

use std::collections::BTreeMap;

use crate::{BitSet, Bytes, Moment, PartitionName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub partition: PartitionName,
    pub started: Moment,
    /// The script runs on the first.
    pub shares: Vec<Share>,
    pub licences: BTreeMap<String, u64>,
}

/// What an allocation holds of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub node: String,
    pub boot_id: String,
    /// How many tasks of each of the request's groups.
    pub tasks: Vec<u32>,
    /// Numbered from 0 among those that the node offers.
    pub cpus: BitSet,
    pub gpus: BitSet,
    /// 0 is no limit.
    pub memory: Bytes,
    pub counters: BTreeMap<String, u64>,
}

impl Allocation {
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
}
