//! What the leader and a node tell each other about an attempt.

use bytes::Bytes;

use crate::{AppliedLimit, AttemptId, Job, Moment, Mpi, Outcome, RequeueJob, Seconds, Signal, Usage};

/// An attempt that holds a share of a node. It says what should be, and is sent again whenever that changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub id: AttemptId,
    /// With the steps that have not ended on this node. `None` for an attempt that has outlived its job.
    pub job: Option<Job>,
    /// For the first node of a batch job, until it has them.
    pub files: Option<JobFiles>,
    /// End it. If it never started, it never does, and is reported as ended.
    pub stop: Option<StopOrder>,
    /// The latest, oldest first. Each is delivered once.
    pub signals: Vec<NumberedSignal>,
    /// From SIGTERM to SIGKILL.
    pub kill_wait: Seconds,
    pub max_processes: u64,
    /// The host from which the job was submitted. Empty for a token.
    pub origin: String,
    /// The cluster's feature level.
    pub level: u32,
    pub node_has_gpus: bool,
    /// For each of the node's GPUs, the nearest. Empty unless all are known.
    pub gpu_sockets: Vec<u32>,
    /// The type of each, by its number. Empty from a leader of the last release.
    pub gpu_kinds: Vec<String>,
    /// For a step that does not say.
    pub mpi: Mpi,
    /// Every part of a heterogeneous job, for the node that runs its script.
    pub het_parts: Vec<Job>,
    pub container_runtime: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobFiles {
    pub script: Bytes,
    /// `NAME=value` entries, each ended by a NUL.
    pub environment: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StopOrder {
    /// For the last line of the job's stderr, such as "cancelled by alice". May be empty.
    pub why: String,
    /// The job goes back to the queue.
    pub requeue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NumberedSignal {
    /// From 1 within an attempt.
    pub number: u64,
    pub signal: Signal,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    /// From the node that runs the script, with the limits that it got.
    Started(AttemptId, Vec<AppliedLimit>),
    Ended(AttemptId, Ended),
    StepEnded(AttemptId, StepEnded),
    /// Its processes on this node are stopped, for the suspension with this number.
    Suspended(AttemptId, u64),
    /// The health check has failed, for this reason.
    Fault(String),
}

impl Report {
    pub fn attempt(&self) -> Option<AttemptId> {
        match self {
            Self::Started(id, _) | Self::Ended(id, _) | Self::StepEnded(id, _) | Self::Suspended(id, _) => Some(*id),
            Self::Fault(_) => None,
        }
    }
}

/// The last process of the attempt on one node is gone. On any node, this ends the whole job.
#[derive(Clone, Debug, PartialEq)]
pub struct Ended {
    /// Where the leader asked for the stop, only the exit status is read.
    pub outcome: Outcome,
    pub usage: Option<Usage>,
    pub limits: Vec<AppliedLimit>,
    /// The ends of steps that were still assigned.
    pub steps: Vec<StepEnded>,
    /// The node could not set the attempt up, or a hook has failed. It drains the node.
    pub fault: Option<String>,
    /// Nothing was started here.
    pub unstarted: bool,
    /// The script has asked to run again, by its exit code.
    pub requeue: Option<RequeueJob>,
    /// By the node's own clock. From the supervisor to its agent only.
    pub launched: Option<Moment>,
}

impl Ended {
    pub fn new(outcome: Outcome) -> Self {
        let (limits, steps) = Default::default();
        Self { outcome, usage: None, limits, steps, fault: None, unstarted: false, requeue: None, launched: None }
    }
}

/// The step's tasks on one node are gone, or were never launched and now never will be.
#[derive(Clone, Debug, PartialEq)]
pub struct StepEnded {
    pub step: u32,
    pub outcome: Outcome,
    pub usage: Option<Usage>,
}
