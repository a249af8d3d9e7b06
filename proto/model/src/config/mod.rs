//! The cluster's configuration. `rota.toml` is its written form.

mod network;
mod power;
mod qsub;
mod settings;
mod validation;

use std::collections::BTreeMap;

pub use self::network::{Network, Switch};
pub use self::power::{PowerConfig, PowerGroup};
pub use self::qsub::{ParallelEnvironment, Qsub, SiteResource, SlotRule};
pub use self::settings::{InForce, Settings};
pub use self::validation::{MAX_CPUS_PER_NODE, MAX_NODES, check_name};
use crate::policy::{Directory, PartitionPolicy, Policy};
use crate::{BitSet, Bytes, Demand, Moment, PartitionName, Seconds};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    pub name: String,
    pub nodes: Vec<NodeGroup>,
    pub partitions: Vec<Partition>,
    pub network: Network,
    pub licences: BTreeMap<String, u64>,
    /// Users and groups. Root is always one. Their powers need a host with the `admin` grant.
    pub administrators: Vec<String>,
    /// For jobs that name no memory. Without it, they get their CPUs' share of the node.
    pub default_memory: Option<Demand>,
    pub directory: Directory,
    pub policy: Policy,
    pub settings: Settings,
    pub qsub: Qsub,
    pub power: PowerConfig,
}

impl Config {
    pub fn partition(&self, name: &str) -> Option<&Partition> {
        self.partitions.iter().find(|partition| *partition.name == *name)
    }

    /// The one marked as the default, else the only one.
    pub fn default_partition(&self) -> Option<&Partition> {
        match &self.partitions[..] {
            [only] => Some(only),
            all => all.iter().find(|partition| partition.is_default),
        }
    }

    pub fn node_names(&self) -> impl Iterator<Item = &String> {
        self.nodes.iter().flat_map(|group| &group.names)
    }
}

/// Nodes that are alike.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeGroup {
    pub names: Vec<String>,
    /// Those that jobs may have. For this and the four after it, 0 takes what each agent detects.
    pub cpus: u32,
    pub sockets: u32,
    pub threads_per_core: u32,
    pub memory: Bytes,
    pub tmp_disk: Bytes,
    /// Jobs get neither so many of its cores, nor the cores of these CPUs.
    pub system_cores: u32,
    pub system_cpus: BitSet,
    /// Lighter nodes are filled first. `None` is 1.
    pub weight: Option<u32>,
    pub features: Vec<String>,
    /// The type of each GPU, by its number. A type may be empty.
    pub gpus: Vec<String>,
    pub counters: BTreeMap<String, u64>,
    /// The configuration in which this first appears drains the nodes, with it as the reason.
    pub drain: Option<String>,
}

impl NodeGroup {
    pub fn weight(&self) -> u32 {
        self.weight.unwrap_or(1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub name: PartitionName,
    pub nodes: Vec<String>,
    pub all_nodes: bool,
    pub is_default: bool,
    pub state: PartitionState,
    pub default_time: Option<Seconds>,
    pub max_time: Option<Seconds>,
    /// For each job. 0 is no limit.
    pub max_nodes: u32,
    pub default_memory: Option<Demand>,
    /// Every job takes whole nodes.
    pub exclusive: bool,
    /// Memory is neither reserved nor limited. A job's demand only keeps it off smaller nodes.
    pub ignores_memory: bool,
    pub policy: PartitionPolicy,
}

impl Partition {
    /// One that is up, and has neither nodes nor limits.
    pub fn named(name: impl Into<PartitionName>) -> Self {
        Self {
            name: name.into(),
            nodes: Vec::new(),
            all_nodes: false,
            is_default: false,
            state: PartitionState::Up,
            default_time: None,
            max_time: None,
            max_nodes: 0,
            default_memory: None,
            exclusive: false,
            ignores_memory: false,
            policy: PartitionPolicy::default(),
        }
    }

    /// The limit of a job that names none.
    pub fn implied_time_limit(&self) -> Option<Seconds> {
        self.default_time.or(self.max_time)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PartitionState {
    #[default]
    Up,
    /// Accepts jobs, and starts none.
    Down,
    /// Starts jobs, and accepts none.
    Drain,
    Inactive,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigRevision {
    /// Counts the changes to the configuration.
    pub revision: u64,
    /// Unknown for one that was applied below feature level 3.
    pub applied: Option<Moment>,
    pub by: String,
}
