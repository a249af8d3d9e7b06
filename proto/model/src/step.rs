//! Steps: the sets of tasks that `srun` starts within an allocation.

use crate::{BitSet, Bytes, Demand, JobState, Moment, Outcome, Usage};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// From 0 within an attempt.
    pub id: u32,
    pub name: String,
    pub state: JobState,
    pub shares: Vec<StepShare>,
    pub cpus_per_task: u32,
    /// How many threads of each core its tasks run on. 0 is all.
    pub threads_per_core: u32,
    /// It holds nothing against other steps.
    pub overlap: bool,
    /// The host from which the step was asked for. Empty for a token.
    pub origin: String,
    pub started: Moment,
    pub ended: Option<Moment>,
    pub outcome: Option<Outcome>,
    pub usage: Option<Usage>,
}

impl Step {
    /// A step that has its place, and gets its id and its time when it starts.
    pub fn planned(name: String, shares: Vec<StepShare>, cpus_per_task: u32, overlap: bool) -> Self {
        Self {
            id: 0,
            name,
            state: JobState::Pending,
            shares,
            cpus_per_task,
            threads_per_core: 0,
            overlap,
            origin: String::new(),
            started: Moment::EPOCH,
            ended: None,
            outcome: None,
            usage: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepShare {
    pub node: String,
    /// Where that node's agent takes the step's traffic.
    pub address: String,
    pub ranks: Vec<u32>,
    pub cpus: BitSet,
    pub gpus: BitSet,
    /// 0 is no limit but the job's.
    pub memory: Bytes,
    /// The node has reported its tasks gone.
    pub ended: bool,
}

/// Counts of 0 are unstated, and follow from the others and from the job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepRequest {
    pub name: String,
    pub tasks: u32,
    pub min_nodes: u32,
    pub max_nodes: u32,
    pub tasks_per_node: u32,
    pub cpus_per_task: u32,
    pub required_nodes: Vec<String>,
    pub excluded_nodes: Vec<String>,
    /// Memory and GPUs. The scope `Job` means the step.
    pub demands: Vec<Demand>,
    pub distribution: Distribution,
    pub overlap: bool,
    /// Takes only its tasks' CPUs, in place of all that the job has on its nodes.
    pub exact: bool,
    /// Its tasks may share CPUs.
    pub overcommit: bool,
    /// It takes at least so many CPUs for each of its GPUs.
    pub cpus_per_gpu: u32,
    /// As in a job's `Layout`.
    pub threads_per_core: u32,
    pub tasks_per_core: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Distribution {
    #[default]
    Block,
    Cyclic,
    /// Rank N goes to the Nth of `required_nodes`, which may repeat.
    Arbitrary,
}
