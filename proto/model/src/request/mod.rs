//! What a job asks of the cluster. Every dialect translates to this.

mod amounts;
mod layout;
mod need;

pub use self::amounts::Amounts;
pub use self::layout::{Company, Layout, MAX_OVERCOMMITTED_TASKS};
pub use self::need::{Grain, Portion, demanded};
use crate::{Moment, PartitionName, Seconds};

pub const MEMORY: &str = "memory";
pub const GPU: &str = "gpu";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Request {
    /// None means one task of one CPU.
    pub groups: Vec<TaskGroup>,
    /// These hold for every group. Of two demands for one resource, the larger counts.
    pub demands: Vec<Demand>,
    /// Tried in order. None means the default partition.
    pub partitions: Vec<PartitionName>,
    /// Nodes that must all be part of the job, and nodes that must not.
    pub required_nodes: Vec<String>,
    pub excluded_nodes: Vec<String>,
    /// Stated in every accepted job.
    pub time_limit: TimeLimit,
    /// Empty for none.
    pub reservation: String,
    /// Takes every CPU and GPU of its nodes.
    pub exclusive: bool,
    pub arrangement: Arrangement,
    /// Set by the cluster, for a job that names no limit and partitions whose defaults differ. The limit is the
    /// longest of those until the job starts, and then that of its partition.
    pub time_follows_partition: bool,
    /// Each node gives at least so many CPUs, and so many for each GPU, whatever its tasks need.
    pub min_cpus_per_node: u32,
    pub cpus_per_gpu: u32,
    /// To start sooner, it takes a shorter time limit, down to this.
    pub min_time: Option<Seconds>,
    /// It starts only if its time limit would end by then.
    pub deadline: Option<Moment>,
    pub layout: Layout,
    pub terms: JobTerms,
}

/// What the cluster has settled about a job. A user's own values are dropped.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobTerms {
    /// `None` where a QOS is only a label.
    pub qos: Option<String>,
    /// Those of its owner's groups that some rule named when it was admitted.
    pub groups: Vec<String>,
    /// As an operator has set it.
    pub priority: Option<u32>,
    /// When it was put before its owner's other jobs.
    pub topped: Option<Moment>,
    /// With it, each part of a heterogeneous job is a class of its own.
    pub het_part: Option<crate::HetPart>,
}

impl Request {
    /// The shortest time limit with which a job with a deadline starts. One without a limit gets what is left.
    pub fn time_before_deadline(&self) -> Seconds {
        self.min_time.or(self.time_limit.length()).unwrap_or(Seconds(60))
    }

    /// After this, it can no longer keep its deadline.
    pub fn latest_start(&self) -> Option<Moment> {
        Some(self.deadline? - self.time_before_deadline())
    }

    /// Takes the limit that an update names, if it names one.
    pub fn state_time_limit(&mut self, limit: TimeLimit) {
        if limit != TimeLimit::Unstated {
            self.time_limit = limit;
            self.time_follows_partition = false;
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TimeLimit {
    /// A submission takes its partition's default, and an update keeps what the job has.
    #[default]
    Unstated,
    Unlimited,
    /// Above 0.
    Of(Seconds),
}

impl TimeLimit {
    /// 0 is no limit, as users of every dialect write it.
    pub fn new(length: Seconds) -> Self {
        if length == Seconds(0) { Self::Unlimited } else { Self::Of(length) }
    }

    pub fn length(self) -> Option<Seconds> {
        match self {
            Self::Of(length) => Some(length),
            Self::Unstated | Self::Unlimited => None,
        }
    }
}

/// Tasks that are alike. A count of 0 means that the user did not state it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskGroup {
    /// Unstated, it is `tasks_per_node`, or else one, on each node.
    pub tasks: u32,
    /// Above `tasks`, the group takes as many as are free, up to this.
    pub max_tasks: u32,
    pub cpus_per_task: u32,
    /// With `min_nodes` alone, exactly that many. With both, as many as are free.
    pub min_nodes: u32,
    pub max_nodes: u32,
    /// A maximum if `tasks` is stated, else exact.
    pub tasks_per_node: u32,
    /// An expression of `features`.
    pub features: String,
    /// Demands of this group alone, such as a PBS chunk's.
    pub demands: Vec<Demand>,
    /// If any, the group runs only on nodes whose name matches one. `*` and `?` are wildcards.
    pub hosts: Vec<String>,
    /// Takes as many nodes as it can, in place of as few.
    pub spread: bool,
    /// These two shape the job's environment, not its placement.
    pub ranks_per_task: u32,
    pub threads_per_rank: u32,
    /// So many tasks share a GPU, and so stay on one node.
    pub tasks_per_gpu: u32,
    /// That count follows from other options, so the job's variables do not show it.
    pub cpus_per_task_is_implied: bool,
    pub tasks_per_node_is_implied: bool,
}

/// How the groups of one request relate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Arrangement {
    /// Groups may share a node.
    #[default]
    Free,
    /// No two groups share a node.
    Scatter,
    /// All groups are on one node.
    Pack,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Demand {
    /// `memory` (in bytes), `gpu`, `gpu:TYPE`, a counter of the nodes, or a licence of the cluster.
    pub resource: String,
    pub amount: u64,
    pub scope: Scope,
    /// All that each node has. The amount and scope are then unused.
    pub whole_node: bool,
    /// The user's word for it, for remedies in messages.
    pub spelling: String,
    /// Filled in from the configuration, not asked for.
    pub is_default: bool,
    /// A node gives so much memory for each GPU. The amount and scope then serve for totals.
    pub amount_per_gpu: u64,
    /// It was named without an amount, and is shown so.
    pub amount_is_implied: bool,
}

impl Demand {
    pub fn new(resource: &str, amount: u64, scope: Scope) -> Self {
        Self { resource: resource.into(), amount, scope, ..Self::default() }
    }

    pub fn is_gpu(&self) -> bool {
        self.resource.strip_prefix(GPU).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
    }
}

/// What a demand's amount is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    #[default]
    Job,
    Node,
    Task,
    Cpu,
}

impl Scope {
    /// As users write it after a slash.
    pub fn name(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::Node => "node",
            Self::Task => "task",
            Self::Cpu => "cpu",
        }
    }
}
