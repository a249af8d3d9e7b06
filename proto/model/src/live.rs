//! What running jobs and their nodes use at this moment. It is measured when someone asks, and never stored.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Bytes, JobId, Usage};

pub const MAX_JOBS_PER_SAMPLING: usize = 1000;
/// What Slurm calls the step of a job's script.
pub const SCRIPT_STEP: &str = "batch";
/// And that of the processes which have come into the job by `ssh`.
pub const GUEST_STEP: &str = "extern";

/// How long the leader waits for a node. A listing does without a slow one, while a look at tasks has nothing else
/// to show.
pub fn patience(with_tasks: bool) -> Duration {
    Duration::from_millis(if with_tasks { 6000 } else { 1500 })
}

/// What one job uses on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShareSample {
    pub job: JobId,
    pub node: String,
    /// Since its start.
    pub usage: Usage,
    /// Resident now.
    pub memory: Bytes,
    /// Only where tasks were asked for.
    pub steps: Vec<StepSample>,
    /// Those of its GPUs that can be measured.
    pub gpus: Vec<GpuSample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuSample {
    /// As in the job's share.
    pub index: u32,
    /// A MIG instance has none.
    pub busy_percent: Option<u32>,
    pub memory: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepSample {
    /// What follows the dot in Slurm's id of a step.
    pub step: String,
    /// Those that have not exited.
    pub tasks: Vec<TaskSample>,
    /// Its processes that are below no task.
    pub other_pids: Vec<i32>,
    /// Those of the job's that it has.
    pub gpus: Vec<GpuSample>,
}

impl StepSample {
    pub fn pids(&self) -> impl Iterator<Item = i32> {
        self.tasks.iter().flat_map(|task| &task.pids).chain(&self.other_pids).copied()
    }
}

/// A task, with all the processes below it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskSample {
    pub rank: u32,
    pub local_number: u32,
    /// The task's own is the first.
    pub pids: Vec<i32>,
    pub cpu: Duration,
    pub peak_memory: Bytes,
    pub mapped: Bytes,
    pub major_faults: u64,
    pub read: Bytes,
    pub written: Bytes,
}

/// What one job uses on all of its nodes that have answered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobSample {
    pub shares: Vec<ShareSample>,
}

impl JobSample {
    pub fn by_job(shares: Vec<ShareSample>) -> BTreeMap<JobId, Self> {
        let mut jobs = BTreeMap::<_, Self>::new();
        shares.into_iter().for_each(|share| jobs.entry(share.job).or_default().shares.push(share));
        jobs
    }

    pub fn usage(&self) -> Usage {
        let mut sum = Usage::default();
        self.shares.iter().for_each(|share| sum.add(share.usage));
        sum
    }

    pub fn memory(&self) -> Bytes {
        Bytes(self.shares.iter().map(|share| share.memory.0).fold(0, u64::saturating_add))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeLoad {
    /// The kernel's average over five minutes.
    pub load_hundredths: u32,
    /// What programs could still get without swapping.
    pub free_memory: Bytes,
}

impl NodeLoad {
    pub fn average(self) -> f64 {
        f64::from(self.load_hundredths) / 100.0
    }
}
