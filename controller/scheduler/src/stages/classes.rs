//! The first stage: which jobs are ready, grouped into classes.
//!
//! The jobs of a class have one owner, account and request. So if one of them does not fit, none does.

use std::collections::BTreeMap;
use std::sync::Arc;

use rota_model::{ArrayTasks, ConditionState, Hold, HoldCause, JobId, Moment, Reason};
use rota_state::{Class, JobRecord, Queue, State};

/// Why a pending job is not even tried. The cause lies in the job, and not in the cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NotReady {
    HeldByUser(HoldCause),
    HeldByAdministrator,
    DependencyFailed,
    DependencyOpen,
    BeginTime {
        at: Moment,
    },
    /// A node that has fallen silent may still run its last attempt.
    EarlierAttempt,
    /// A hold or a cancel may be on its way to the job.
    ArrayBeingChanged,
    ArrayThrottle {
        running: u64,
    },
}

impl NotReady {
    /// `None` also for a job that runs.
    pub fn of(state: &State, job: &JobRecord) -> Option<Self> {
        if job.is_running() {
            return None;
        }
        Some(match (job.hold, job.dependency_state()) {
            (Hold::User, _) => Self::HeldByUser(job.hold_cause),
            (Hold::Administrator, _) => Self::HeldByAdministrator,
            (_, ConditionState::Failed) => Self::DependencyFailed,
            (_, ConditionState::Open) => Self::DependencyOpen,
            _ if let Some(at) = job.not_before => Self::BeginTime { at },
            _ if state.attempt_in_the_way(job).is_some() => Self::EarlierAttempt,
            _ if state.is_being_changed(job.submission_id()) => Self::ArrayBeingChanged,
            _ if state.room_in(job.submission_id()) == 0 => {
                Self::ArrayThrottle { running: state.running_tasks(job.submission_id()) }
            }
            _ => return None,
        })
    }

    /// The same, or else that of another part of its job, with whose it is.
    pub fn of_any_part<'a>(state: &'a State, job: &'a JobRecord) -> Option<(&'a JobRecord, Self)> {
        let parts = state.het_parts(job).map(Arc::as_ref);
        [job].into_iter().chain(parts).find_map(|part| Some((part, Self::of(state, part)?)))
    }

    pub fn reason(self) -> Reason {
        match self {
            Self::HeldByUser(HoldCause::Restore) => Reason::HeldAfterRestore,
            Self::HeldByUser(_) => Reason::HeldByUser,
            Self::HeldByAdministrator => Reason::HeldByAdministrator,
            Self::DependencyFailed => Reason::DependencyNeverSatisfied,
            Self::DependencyOpen => Reason::Dependency,
            Self::BeginTime { .. } => Reason::BeginTime,
            Self::EarlierAttempt => Reason::EarlierAttempt,
            Self::ArrayBeingChanged => Reason::None,
            Self::ArrayThrottle { .. } => Reason::ArrayThrottle,
        }
    }
}

/// One for each of its partitions. One that has left the configuration has the lowest.
pub fn tiers_of(state: &State, class: &Class) -> impl Iterator<Item = u32> {
    class.request.partitions.iter().map(|name| state.config().partition(name).map_or(0, |it| it.policy.tier()))
}

/// The state's queues of ready jobs, less what this pass has started.
pub struct Classes<'a> {
    state: &'a State,
    /// How many tasks this pass has started of each record, and of each array.
    started: BTreeMap<JobId, usize>,
    started_of_array: BTreeMap<JobId, u64>,
}

impl<'a> Classes<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, started: BTreeMap::new(), started_of_array: BTreeMap::new() }
    }

    /// The highest tier comes first. A class with partitions in several is in each of them.
    pub fn by_tier(&self) -> impl Iterator<Item = (u32, Vec<(&'a Arc<Class>, &'a Queue)>)> + use<'a> {
        let mut by_tier = BTreeMap::<_, Vec<_>>::new();
        for (class, queue) in self.state.queues() {
            for tier in tiers_of(self.state, class) {
                let classes = by_tier.entry(tier).or_default();
                if classes.last().is_none_or(|&(last, _)| !Arc::ptr_eq(last, class)) {
                    classes.push((class, queue));
                }
            }
        }
        by_tier.into_iter().rev()
    }

    /// Whether a queued job has a task left that only the cluster keeps waiting.
    pub fn has_task_to_start(&self, job: &JobRecord) -> bool {
        (self.started_of(job) as u64) < job.count()
            && !self.is_throttled(job)
            && self.state.attempt_in_the_way(job).is_none()
            && self.state.canceller_of(job).is_none()
    }

    /// Whether its array may start no more tasks.
    pub fn is_throttled(&self, job: &JobRecord) -> bool {
        let started = |array| self.started_of_array.get(&array).copied().unwrap_or(0);
        job.array.as_ref().is_some_and(|part| started(part.array_id) >= self.state.room_in(part.array_id))
    }

    /// Counts the job's next task as started. Gives its index, if it is of an array.
    pub fn take_task(&mut self, job: &JobRecord) -> Option<u32> {
        let earlier = self.started_of(job);
        self.started.insert(job.id, earlier + 1);
        let part = job.array.as_ref()?;
        *self.started_of_array.entry(part.array_id).or_default() += 1;
        match &part.tasks {
            ArrayTasks::One(index) => Some(*index),
            ArrayTasks::Group(indices) => indices.nth(earlier as u64),
        }
    }

    fn started_of(&self, job: &JobRecord) -> usize {
        self.started.get(&job.id).copied().unwrap_or(0)
    }
}
