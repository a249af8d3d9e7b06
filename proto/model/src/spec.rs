//! What a user submits, apart from the script and the environment.

use crate::{AccountName, ArraySpec, Dependencies, Launch, Moment, Request, Seconds, SignalTarget, Timetable};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobSpec {
    pub name: String,
    pub request: Request,
    pub launch: Launch,
    pub kind: JobKind,
    pub account: Option<AccountName>,
    pub comment: String,
    /// Higher runs later. Only administrators go below 0.
    pub nice: i32,
    pub begin: Option<Moment>,
    /// Submits it held. `Job::hold` says whether it still is.
    pub hold: bool,
    pub requeue: Requeue,
    pub dependencies: Option<Dependencies>,
    pub array: Option<ArraySpec>,
    pub warning: Option<WarningSignal>,
    pub mail: Option<Mail>,
    /// Only a label, unless the site declares some.
    pub qos: String,
    /// These two are recorded and shown. No policy reads them.
    pub wckey: String,
    pub extra: String,
    /// After each run, the job waits for its next time.
    pub timetable: Option<Box<Timetable>>,
}

impl JobSpec {
    /// Empty if it has no account.
    pub fn account_name(&self) -> &str {
        self.account.as_deref().unwrap_or_default()
    }

    pub fn conditions(&self) -> &[crate::Condition] {
        self.dependencies.as_ref().map_or(&[], |dependencies| &dependencies.conditions)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JobKind {
    #[default]
    Batch,
    /// No script: it lasts while the command that asked for it does, as for `srun` and `salloc`.
    Interactive,
    /// No script: it lasts until cancelled, as for `salloc --no-shell`.
    Standing,
}

/// When a job may run again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Requeue {
    #[default]
    OnRequest,
    Never,
    /// Also when a node fails, even a silent one on which it may still run.
    OnNodeFailure,
    /// Also when a node fails, but only once it is shown dead there.
    AfterNodeFailure,
}

impl Requeue {
    pub fn covers_node_failure(self) -> bool {
        matches!(self, Self::OnNodeFailure | Self::AfterNodeFailure)
    }
}

/// Sent ahead of the time limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WarningSignal {
    pub signal: i32,
    pub before: Seconds,
    pub target: SignalTarget,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mail {
    /// Empty is the submitter.
    pub to: String,
    pub on_begin: bool,
    pub on_end: bool,
    pub on_fail: bool,
    pub on_requeue: bool,
    /// For each task of an array, not once for the whole.
    pub per_task: bool,
}
