//! The record of an unfinished job, or of the tasks of an array that have not parted ways.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use rota_model::policy::Person;
use rota_model::{AccountName, Allocation, ArrayPart, ArrayTasks, AttemptId, ConditionState, Hold, HoldCause};
use rota_model::{Indices, JobId, JobKind, Moment, Preempted, Request, Requeue, Uid, User};

use super::{Hash, ListId, TaskKey, Waits};
use crate::wire::Details;

#[derive(Clone, Debug, PartialEq)]
pub struct JobRecord {
    pub id: JobId,
    pub class: Arc<Class>,
    pub name: Arc<str>,
    pub kind: JobKind,
    pub phase: JobPhase,
    pub nice: i32,
    pub hold: Hold,
    pub hold_cause: HoldCause,
    pub requeue: Requeue,
    pub submitted: Moment,
    /// `None` once that time has come.
    pub not_before: Option<Moment>,
    pub restarts: u32,
    pub waits: Option<Arc<Waits>>,
    pub array: Option<ArrayPart>,
    pub preempted: Option<Arc<Preempted>>,
    pub(crate) wants_mail: bool,
    /// Its details have a timetable.
    pub(crate) recurs: bool,
    /// The number of the first sweep that may cancel it. Earlier ones began before it was requeued or updated.
    pub(crate) first_sweep: u64,
    /// The script and the environment.
    pub(crate) files: Option<[Hash; 2]>,
    pub(crate) details: Details,
}

/// Jobs of one class are alike to the scheduler.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Class {
    pub user: User,
    pub account: Option<AccountName>,
    pub request: Request,
    /// The host from which they were submitted. Empty for a token.
    pub origin: String,
}

impl Ord for Class {
    fn cmp(&self, other: &Self) -> Ordering {
        // Jobs share one copy of their class, and to find it equal field by field takes longest.
        if std::ptr::eq(self, other) {
            return Ordering::Equal;
        }
        let Self { user, account, request, origin } = self;
        (user, account, request, origin).cmp(&(&other.user, &other.account, &other.request, &other.origin))
    }
}

impl PartialOrd for Class {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Class {
    pub fn owner(&self) -> Person<'_> {
        Person { name: &self.user.name, groups: &self.request.terms.groups }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobPhase {
    /// Part of a submission that has not been activated.
    Staged,
    Pending,
    /// The ledger has the attempt that holds this.
    Running(Arc<Allocation>),
}

impl JobRecord {
    pub fn uid(&self) -> Uid {
        self.class.user.uid
    }

    pub fn request(&self) -> &Request {
        &self.class.request
    }

    /// The id that its submission returned: its array's, or else its own.
    pub fn submission_id(&self) -> JobId {
        self.array.as_ref().map_or(self.id, |part| part.array_id)
    }

    /// Its index, if it is one task with an id of its own.
    pub fn index(&self) -> Option<u32> {
        self.array.as_ref()?.index()
    }

    /// How many jobs it stands for.
    pub fn count(&self) -> u64 {
        self.array.as_ref().map_or(1, ArrayPart::count)
    }

    /// Its present attempt if it runs, else its next.
    pub fn attempt(&self) -> AttemptId {
        AttemptId { job: self.id, attempt: self.restarts }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, JobPhase::Running(_))
    }

    pub fn allocation(&self) -> Option<&Allocation> {
        match &self.phase {
            JobPhase::Running(allocation) => Some(allocation),
            JobPhase::Staged | JobPhase::Pending => None,
        }
    }

    /// When it is too late for its deadline, if it still waits then.
    pub(crate) fn too_late(&self) -> Option<Moment> {
        let latest = self.request().latest_start().filter(|_| self.phase == JobPhase::Pending)?;
        Some(latest + Duration::from_millis(1))
    }

    pub(crate) fn task_key(&self) -> TaskKey {
        (self.index(), self.id)
    }

    /// The shared list that has some of its conditions.
    pub(crate) fn list(&self) -> Option<ListId> {
        Some(self.waits.as_ref()?.shared?.list)
    }

    pub fn dependency_state(&self) -> ConditionState {
        self.waits.as_ref().map_or(ConditionState::Met, |waits| waits.state())
    }

    /// Whether nothing about the job itself keeps it from starting.
    pub fn is_ready(&self) -> bool {
        self.phase == JobPhase::Pending
            && self.hold == Hold::None
            && self.not_before.is_none()
            && self.dependency_state() == ConditionState::Met
    }

    /// The record under the array's id never counts as one task, or a task that named itself would name them all.
    pub(crate) fn set_tasks(&mut self, array_id: JobId, indices: Indices) {
        let tasks = match indices.first() {
            Some(index) if indices.len() == 1 && self.id != array_id => ArrayTasks::One(index),
            _ => ArrayTasks::Group(indices),
        };
        self.array = Some(ArrayPart { array_id, tasks });
    }
}
