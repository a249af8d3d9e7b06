//! Compute nodes: what they are made of, what their agents say of them, and how the cluster shows them.

use std::collections::BTreeMap;
use std::fmt;

use crate::units::{MIB, counted};
use crate::{Amounts, BitSet, Bytes, Cause, JobId, Loan, Moment, Partition, PartitionName, Reservation, Sharing};
use crate::{Power, PowerRequest, Topology, Uid};

/// What a node offers to jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// `None` if only the count of its CPUs is known.
    pub topology: Option<Topology>,
    /// Without those that the system keeps.
    pub cpus: BitSet,
    pub memory: Bytes,
    pub tmp_disk: Bytes,
    /// A GPU's number is its position here.
    pub gpus: Vec<Device>,
    pub counters: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    /// Such as `a100`. Empty if the site names none.
    pub kind: String,
    /// The nearest, if that is known.
    pub socket: Option<u32>,
    /// GPUs with the same number are linked directly. 0 is a GPU with no such link.
    pub island: u32,
}

impl Shape {
    pub fn cpu_count(&self) -> u32 {
        self.cpus.len() as u32
    }

    pub fn topology_or_flat(&self) -> Topology {
        self.topology.unwrap_or(Topology::flat(self.cpu_count()))
    }

    pub fn all_gpus(&self) -> BitSet {
        BitSet::first_n(self.gpus.len() as u32)
    }

    /// Empty also for a GPU that the node does not have.
    pub fn gpu_kind(&self, gpu: u32) -> &str {
        self.gpus.get(gpu as usize).map_or("", |device| &device.kind)
    }

    pub fn amounts(&self) -> Amounts {
        let mut amounts = Amounts { cpus: self.cpu_count().into(), memory: self.memory, ..Amounts::default() };
        self.counters.iter().for_each(|(name, &amount)| amounts.add_counter(name, amount));
        self.gpus.iter().for_each(|device| amounts.add_gpu(&device.kind));
        amounts
    }
}

/// What an agent says of its node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFacts {
    pub boot_id: String,
    /// 0 believes the configuration. Without `hardware`, where both give a size, the smaller counts.
    pub cpus: u32,
    pub memory: Bytes,
    pub confinement: Confinement,
    /// Where it takes the traffic of steps.
    pub address: String,
    pub version: String,
    pub min_level: u32,
    pub max_level: u32,
    /// The most that a job can have of some process limits, named as in `ProcessLimit`.
    pub hard_limits: BTreeMap<String, u64>,
    /// With it, a node that has less than is declared gets no job.
    pub hardware: Option<Hardware>,
    /// Its first health check has not ended, so it gets no job yet.
    pub awaits_health_check: bool,
    /// Jobs' owners that have no account there, in order. It gets none of their jobs.
    pub unknown_users: Vec<Uid>,
    pub has_reboot_hook: bool,
    /// The size of the file system that holds jobs' temporary folders.
    pub tmp_disk: Bytes,
    /// Those that it offers. Empty where it believes the configuration.
    pub gpus: Vec<crate::gpu::FoundGpu>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hardware {
    pub gpus: u32,
    /// What jobs do not get of its memory, unless the configuration gives a size.
    pub system_memory: Bytes,
    pub topology: Option<Topology>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Confinement {
    #[default]
    Subreaper,
    Cgroup,
}

/// What a node has, beside what is declared for it, where that is more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub cpus: u32,
    pub declared_cpus: u32,
    pub memory: Bytes,
    pub declared_memory: Bytes,
    pub gpus: u32,
    pub declared_gpus: u32,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut lacks = Vec::new();
        if self.cpus < self.declared_cpus {
            lacks.push(format!("{} of the {} declared", counted(self.cpus, "CPU"), self.declared_cpus));
        }
        if self.memory < self.declared_memory {
            // In MiB, since rounded sizes could look the same.
            let (found, declared) = (self.memory.0 / MIB, self.declared_memory.0.div_ceil(MIB));
            lacks.push(format!("{found}M of memory of the {declared}M declared"));
        }
        if self.gpus < self.declared_gpus {
            lacks.push(format!("{} of the {} declared", counted(self.gpus, "GPU"), self.declared_gpus));
        }
        write!(f, "it has {}", lacks.join(", and "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Liveness {
    /// Its agent has never connected.
    Unknown,
    Up,
    /// It has missed heartbeats. It keeps its jobs, and gets no new ones.
    Silent,
    /// Silent past the timeout. Its jobs have failed, and what they held stays held.
    Lost,
}

/// Keeps new jobs off a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drain {
    pub reason: Cause,
    pub by: String,
    pub since: Option<Moment>,
    /// Its jobs were stopped too.
    pub down: bool,
}

/// What an administrator does to nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeChange {
    /// With the reason.
    Drain(String),
    Resume,
    /// The administrator's word that nothing runs on these silent nodes. It frees what they hold.
    DeclareDead,
    /// Drains with this reason, and stops the jobs there as if the node had failed.
    Down(String),
    Power(PowerRequest),
    /// Of one that has not begun.
    CancelReboot,
}

/// A node as the cluster shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub liveness: Liveness,
    /// Set while an administrator, a fault or a loan keeps new jobs off it.
    pub drain: Option<Drain>,
    /// `None` until its agent has connected.
    pub facts: Option<NodeFacts>,
    pub cpus: u32,
    pub topology: Option<Topology>,
    pub memory: Bytes,
    pub tmp_disk: Bytes,
    pub weight: Option<u32>,
    /// The type of each, by its number.
    pub gpus: Vec<String>,
    pub counters: BTreeMap<String, u64>,
    pub features: Vec<String>,
    pub partitions: Vec<PartitionName>,
    pub used_cpus: u32,
    pub used_memory: Bytes,
    pub used_gpus: BitSet,
    pub used_counters: BTreeMap<String, u64>,
    pub jobs: Vec<JobId>,
    /// The reservations that cover it now.
    pub reservations: Vec<String>,
    pub in_maintenance: bool,
    pub loan: Option<Loan>,
    pub sharing: Option<Sharing>,
    /// Only where it was asked for, and the node has answered.
    pub load: Option<crate::live::NodeLoad>,
    pub power: Option<Power>,
    pub power_request: Option<PowerRequest>,
    /// It exists only while it is on.
    pub is_cloud: bool,
}

impl Node {
    pub const STATES: [&str; 16] = [
        "idle",
        "busy",
        "full",
        "reserved",
        "draining",
        "drained",
        "lending",
        "lent",
        "reclaiming",
        "stopping",
        "off",
        "starting",
        "rebooting",
        "silent",
        "lost",
        "never seen",
    ];

    pub fn topology_or_flat(&self) -> Topology {
        self.topology.unwrap_or(Topology::flat(self.cpus))
    }

    /// `jobs` alone does not say, since it lacks those that are private.
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.used_cpus == 0 && self.used_memory == Bytes(0)
    }

    /// As commands, metrics and the web page give it.
    pub fn state(&self) -> &'static str {
        match (self.liveness, self.drain.is_some(), self.is_empty()) {
            _ if let Some(power) = &self.power => power.phase.state(),
            (Liveness::Unknown, ..) => "never seen",
            (Liveness::Silent, ..) => "silent",
            (Liveness::Lost, ..) => "lost",
            _ if let Some(loan) = &self.loan => loan.state(),
            (_, true, true) => "drained",
            (_, true, false) => "draining",
            (_, false, true) if !self.reservations.is_empty() => "reserved",
            (_, false, true) => "idle",
            _ if self.used_cpus < self.cpus => "busy",
            _ => "full",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeList {
    /// In natural order: n2 before n10.
    pub nodes: Vec<Node>,
    /// Each with its nodes spelled out.
    pub partitions: Vec<Partition>,
    pub licences: Vec<Licence>,
    pub reservations: Vec<Reservation>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Licence {
    pub name: String,
    pub total: u64,
    pub used: u64,
}
