//! The record of an unfinished job.

use std::fmt;
use std::sync::Arc;

use prost::Message;
use rota_proto::indices::Indices;
use rota_proto::log::{Class, Phase, Waits};
use rota_proto::{AttemptId, Condition, ConditionState, Hold, HoldCause, JobKind, JobSpec, Request, Requeue};

use crate::Hash;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

impl JobId {
    pub(crate) const MIN: Self = Self(0);
    pub(crate) const MAX: Self = Self(u64::MAX);
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub class: Arc<Class>,
    pub name: Arc<str>,
    pub kind: JobKind,
    pub phase: Phase,
    pub nice: i32,
    pub hold: Hold,
    pub hold_cause: HoldCause,
    pub requeue: Requeue,
    pub submitted_ms: u64,
    /// 0 once that time has come.
    pub not_before_ms: u64,
    pub restarts: u32,
    pub waits: Option<Box<Waits>>,
    pub tasks: Option<Tasks>,
    pub(crate) wants_mail: bool,
    /// The number of the first sweep that may cancel it. Earlier ones began before it was requeued or updated.
    pub(crate) first_sweep: u64,
    /// The script and the environment.
    pub(crate) files: Option<[Hash; 2]>,
    /// The rest of the `JobSpec`. Encoded, it takes a fraction of the memory.
    pub(crate) details: Arc<[u8]>,
}

/// The tasks of an array that one record stands for. A record is split when its tasks part ways.
#[derive(Clone, Debug, PartialEq)]
pub struct Tasks {
    pub array: JobId,
    pub indices: Indices,
}

impl Job {
    pub fn uid(&self) -> u32 {
        self.class.user().uid
    }

    pub fn request(&self) -> &Request {
        self.class.request()
    }

    /// The id that its submission returned.
    pub fn family(&self) -> JobId {
        self.tasks.as_ref().map_or(self.id, |tasks| tasks.array)
    }

    /// Its index, if it is one task with an id of its own.
    pub fn index(&self) -> Option<u32> {
        let tasks = self.tasks.as_ref().filter(|tasks| tasks.array != self.id)?;
        tasks.indices.first().filter(|_| tasks.indices.first() == tasks.indices.last())
    }

    /// How many jobs it stands for.
    pub fn count(&self) -> u64 {
        self.tasks.as_ref().map_or(1, |tasks| tasks.indices.len())
    }

    /// Its present attempt if it runs, else its next.
    pub fn attempt(&self) -> AttemptId {
        AttemptId { job: self.id.0, attempt: self.restarts }
    }

    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.waits.iter().flat_map(|waits| &waits.dependencies().conditions)
    }

    pub fn dependency_state(&self) -> ConditionState {
        let Some(dependencies) = self.waits.as_ref().map(|waits| waits.dependencies()) else {
            return ConditionState::Met;
        };
        let (decisive, otherwise) = match dependencies.any {
            true => (ConditionState::Met, ConditionState::Failed),
            false => (ConditionState::Failed, ConditionState::Met),
        };
        let present = |state: &ConditionState| dependencies.conditions.iter().any(|it| it.state() == *state);
        [decisive, ConditionState::Open].into_iter().find(present).unwrap_or(otherwise)
    }

    /// Whether nothing about the job itself keeps it from starting.
    pub fn is_ready(&self) -> bool {
        self.phase == Phase::Pending
            && self.hold == Hold::None
            && self.not_before_ms == 0
            && self.dependency_state() == ConditionState::Met
    }

    pub(crate) fn details(&self) -> JobSpec {
        JobSpec::decode(&*self.details).unwrap_or_default()
    }

    pub(crate) fn edit_details(&mut self, edit: impl FnOnce(&mut JobSpec)) {
        let mut details = self.details();
        edit(&mut details);
        self.wants_mail = details.mail.is_some();
        self.details = details.encode_to_vec().into();
    }
}
