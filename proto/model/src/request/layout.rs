//! Where a job wants to lie, within its nodes and in the network.

use crate::{Bytes, Seconds, Topology};

/// A count of 0 is one that the user did not state.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Layout {
    /// It runs only on nodes that have at least so much.
    pub min_sockets: u32,
    pub min_cores_per_socket: u32,
    pub min_tmp_disk: Bytes,
    /// It uses so many threads of each core, and holds the others too.
    pub threads_per_core: u32,
    /// At most.
    pub tasks_per_core: u32,
    pub tasks_per_socket: u32,
    /// Its cores come from each socket in turn, where those have room.
    pub spreads_over_sockets: bool,
    pub gpus_per_socket: u32,
    /// It takes only cores of its GPUs' sockets.
    pub needs_cores_near_gpus: bool,
    /// The tasks of a node share the CPUs of one.
    pub overcommit: bool,
    pub company: Company,
    /// An expression of `features`, which it does without if it can start sooner so.
    pub preferred_features: String,
    /// It waits for nodes under so few leaf switches: for `switch_wait`, or else as long as the site allows.
    pub max_switches: u32,
    pub switch_wait: Option<Seconds>,
}

/// Which other jobs may be beside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Company {
    #[default]
    OnItsNodes,
    /// Only its owner's.
    OfItsOwner,
    /// Where its partition allows that.
    OnItsCpus,
}

/// Of a job or a step that overcommits, on one node.
pub const MAX_OVERCOMMITTED_TASKS: u64 = 512;

impl Layout {
    /// The cores that so many tasks of `cpus` CPUs each take on one node.
    pub fn cores_for(&self, tasks: u64, cpus: u64, node: Topology) -> u64 {
        let threads = u64::from(node.threads_in_use(self.threads_per_core));
        let together = |tasks: u64| match u64::from(self.tasks_per_core) {
            0 => tasks.saturating_mul(cpus).div_ceil(threads),
            1 => tasks.saturating_mul(cpus.div_ceil(threads)),
            most => tasks.saturating_mul(cpus).div_ceil(threads).max(tasks.div_ceil(most)),
        };
        match u64::from(self.tasks_per_socket) {
            0 => together(tasks),
            most => (tasks / most).saturating_mul(together(most)).saturating_add(together(tasks % most)),
        }
    }
}
