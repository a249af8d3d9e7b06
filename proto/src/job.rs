//! Questions that every part asks of a job.

use crate::indices::Indices;
use crate::{Allocation, HoldCause, Job, JobFilter, JobRef, JobState, Outcome, Share, Usage};

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running | Self::Completing)
    }

    /// As in `OUT_OF_MEMORY`.
    pub fn name(self) -> &'static str {
        self.as_str_name().trim_start_matches("JOB_STATE_")
    }
}

impl Outcome {
    pub fn new(state: JobState, message: impl Into<String>) -> Self {
        Self { state: state.into(), message: message.into(), ..Self::default() }
    }

    /// Whether SIGKILL ended the process, or the last command of a shell.
    pub fn shows_a_kill(&self) -> bool {
        self.exit_status() == 128 + 9
    }

    /// The status with which a command that waited for it exits. Only success gives 0.
    pub fn exit_status(&self) -> u8 {
        match (self.signal, self.exit_code) {
            (1..=127, _) => 128 + self.signal as u8,
            (_, 1..=255) => self.exit_code as u8,
            _ => u8::from(self.state() != JobState::Completed),
        }
    }
}

impl Usage {
    /// Where tasks were not measured apart, all that ran counts as one.
    pub fn largest_task_bytes(&self) -> u64 {
        if self.peak_task_memory_bytes > 0 { self.peak_task_memory_bytes } else { self.peak_memory_bytes }
    }
}

impl JobRef {
    pub fn whole(id: u64) -> Self {
        Self { id, indices: Vec::new() }
    }
}

impl Allocation {
    pub fn cpus(&self) -> u64 {
        self.shares.iter().map(|share| share.cpus.len() as u64).sum()
    }

    pub fn gpus(&self) -> u64 {
        self.shares.iter().map(|share| share.gpus.len() as u64).sum()
    }
}

impl Share {
    pub fn task_count(&self) -> u32 {
        self.tasks.iter().sum()
    }
}

impl Job {
    /// As users write it: `7`, `7_3`, or `7_[4-9%2]` for tasks that wait together.
    pub fn label(&self) -> String {
        let Some(part) = &self.array else { return self.id.to_string() };
        match (part.index, self.spec().array.as_ref().map_or(0, |array| array.throttle)) {
            (Some(index), _) => format!("{}_{index}", part.array_id),
            (None, 0) => format!("{}_[{}]", part.array_id, self.indices()),
            (None, throttle) => format!("{}_[{}%{throttle}]", part.array_id, self.indices()),
        }
    }

    /// The array tasks that it stands for.
    pub fn indices(&self) -> Indices {
        self.array.as_ref().map_or_else(Indices::default, |part| match part.index {
            Some(index) => Indices::single(index),
            None => Indices::new(&part.indices).unwrap_or_default(),
        })
    }

    /// Whether its script's exit code has put it back in the queue, to wait until it is released.
    pub fn is_held_by_exit_code(&self) -> bool {
        self.state() == JobState::Pending && self.hold_cause() == HoldCause::ExitCode
    }

    pub fn nodes(&self) -> impl Iterator<Item = &String> {
        self.allocation().shares.iter().map(|share| &share.node)
    }

    /// The one in which it runs or ran, else those that it may run in.
    pub fn partitions(&self) -> &[String] {
        match &self.allocation {
            Some(allocation) => std::slice::from_ref(&allocation.partition),
            None => &self.spec().request().partitions,
        }
    }
}

impl JobFilter {
    /// Whether `job` passes every field but `jobs`, which is a matter of looking up.
    pub fn admits(&self, job: &Job) -> bool {
        let spec = job.spec();
        self.admits_class(job.user().uid, &spec.account, spec.request(), job.partitions())
            && any(&self.states, [&job.state])
            && any(&self.names, [&spec.name])
            && any(&self.qos, [&spec.qos])
            && any(&self.nodes, job.nodes())
    }

    /// The same for the fields that alike jobs share.
    pub fn admits_class(&self, uid: u32, account: &String, request: &crate::Request, partitions: &[String]) -> bool {
        any(&self.uids, [&uid])
            && any(&self.accounts, [account])
            && any(&self.reservations, [&request.reservation])
            && any(&self.partitions, partitions)
    }
}

fn any<'a, T: PartialEq + 'a>(wanted: &[T], values: impl IntoIterator<Item = &'a T>) -> bool {
    wanted.is_empty() || values.into_iter().any(|value| wanted.contains(value))
}

impl crate::Requeue {
    /// Whether the job runs again when one of its nodes fails.
    pub fn covers_node_failure(self) -> bool {
        matches!(self, Self::OnNodeFailure | Self::AfterNodeFailure)
    }
}
