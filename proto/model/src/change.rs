//! What users do to jobs that they have submitted.

use crate::{AccountName, BitSet, Dependencies, Mail, Moment, Outcome, Request, Requeue, Seconds, TimeLimit};

#[derive(Clone, Debug, PartialEq)]
pub enum JobChange {
    Cancel,
    Hold,
    Release,
    Requeue(RequeueJob),
    Signal(Signal),
    Update(Box<JobUpdate>),
    CancelStep(u32),
    /// Ends an allocation that has no script, with its command's exit status.
    Finish(Outcome),
    Suspend,
    /// A suspended job goes on as soon as its CPUs are free.
    Resume,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequeueJob {
    pub hold: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signal {
    pub number: i32,
    pub target: SignalTarget,
    /// Only this step's tasks.
    pub step: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SignalTarget {
    /// The tasks of the job's steps.
    #[default]
    Steps,
    /// The script's own process.
    Script,
    /// Every process of the job.
    All,
}

/// Sets the fields that are present. `Some(None)` takes a value away.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobUpdate {
    pub name: Option<String>,
    pub comment: Option<String>,
    pub account: Option<Option<AccountName>>,
    pub nice: Option<i32>,
    pub begin: Option<Option<Moment>>,
    pub requeue: Option<Requeue>,
    pub throttle: Option<u32>,
    pub dependencies: Option<Dependencies>,
    pub mail: Option<Mail>,
    /// For a pending job: a whole new request, admitted like a submission's.
    pub request: Option<Request>,
    /// Only an administrator gives a running job more time.
    pub time_limit: TimeLimit,
    /// For a pending job: patterns, as in `Launch`.
    pub stdout: Option<Vec<u8>>,
    pub stderr: Option<Vec<u8>>,
    /// For a pending job. An empty name is its owner's default.
    pub qos: Option<String>,
    /// Only an operator sets it. With 0, the priority is worked out again.
    pub priority: Option<u32>,
    /// Puts it before its owner's other jobs.
    pub top: bool,
    pub min_time: Option<Option<Seconds>>,
}

impl JobUpdate {
    /// Events store positions in this list, so new fields go at its end.
    fn fields(&self) -> [(&'static str, bool); 16] {
        [
            ("name", self.name.is_some()),
            ("comment", self.comment.is_some()),
            ("account", self.account.is_some()),
            ("nice", self.nice.is_some()),
            ("begin", self.begin.is_some()),
            ("requeue", self.requeue.is_some()),
            ("throttle", self.throttle.is_some()),
            ("dependencies", self.dependencies.is_some()),
            ("mail", self.mail.is_some()),
            ("request", self.request.is_some()),
            ("time limit", self.time_limit != TimeLimit::Unstated),
            ("output", self.stdout.is_some() || self.stderr.is_some()),
            ("QOS", self.qos.is_some()),
            ("priority", self.priority.is_some()),
            ("top", self.top),
            ("least time", self.min_time.is_some()),
        ]
    }

    pub fn changed_fields(&self) -> BitSet {
        (0..).zip(self.fields()).filter(|(_, (_, is_set))| *is_set).map(|(position, _)| position).collect()
    }

    pub fn field_names(fields: &BitSet) -> Vec<&'static str> {
        let all = Self::default().fields();
        fields.iter().filter_map(|position| all.get(position as usize)).map(|(name, _)| *name).collect()
    }
}
