//! What a job waits for of other jobs.

use crate::{JobId, Seconds};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dependencies {
    pub conditions: Vec<Condition>,
    /// One condition is enough.
    pub any: bool,
    /// Whether the job stays queued once it can never run. `None` takes the cluster's setting.
    pub keep_if_unsatisfiable: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    pub kind: ConditionKind,
    /// A job or a whole array. Unused for `singleton`.
    pub job: JobId,
    /// One task of the array `job`.
    pub index: Option<u32>,
    /// In a submission of several jobs, `job` is a position in it, from 0.
    pub in_submission: bool,
    /// For `after`: how long after the start.
    pub delay: Seconds,
    /// Set by the cluster.
    pub state: ConditionState,
    /// For `aftercorr`: the task only has to end.
    pub after_any_outcome: bool,
}

impl Condition {
    /// The job or array that it is about.
    pub fn parent(&self) -> Option<JobId> {
        (self.kind != ConditionKind::Singleton).then_some(self.job)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ConditionKind {
    #[default]
    AfterAny,
    After,
    AfterOk,
    AfterNotOk,
    /// Each task waits for the parent's task of the same index.
    AfterCorresponding,
    /// It waits for its owner's earlier jobs of the same name.
    Singleton,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ConditionState {
    #[default]
    Open,
    Met,
    Failed,
}
