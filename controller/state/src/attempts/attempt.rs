//! The record of one run of a job.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use rota_model::{Allocation, AppliedLimit, AttemptId, BitSet, HoldCause, JobState, Moment, NumberedSignal, Outcome};
use rota_model::{JobId, RequeueJob, Share, Signal, Step, Suspension, Usage};

use super::Steps;
use crate::Class;

/// How many signals an attempt remembers for an agent that is away.
const SIGNALS_KEPT: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub id: AttemptId,
    pub class: Arc<Class>,
    pub allocation: Arc<Allocation>,
    pub state: AttemptState,
    /// The positions of the shares whose nodes have shown the processes gone.
    pub released: BitSet,
    /// Those whose nodes have reported it suspended. Their CPUs are free for other jobs.
    pub paused: BitSet,
    /// The length of its suspensions that are over.
    pub suspended: Duration,
    pub usage: Option<Usage>,
    pub limits: Vec<AppliedLimit>,
    pub signals: Vec<NumberedSignal>,
    /// Counts the changes that its nodes must hear of.
    pub revision: u64,
    /// It comes from a backup. A node that does not know it may have run it since, and must not start it.
    pub is_restored: bool,
    pub(crate) steps: Steps,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AttemptState {
    Running(RunTime),
    /// It has been preempted, and runs on for its grace time.
    Warned(RunTime, Grace),
    /// With how long it has run.
    Suspended(Duration, Suspension),
    /// Its nodes have been told to end it.
    Stopping(RunTime, Ending),
    /// Its job has ended or is queued again. What it still holds is on lost nodes.
    Abandoned(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grace {
    pub until: Moment,
    /// The preemptor.
    pub by: JobId,
    pub requeues: bool,
}

/// How long an attempt has run: the stretches that are over, and one that goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunTime {
    pub earlier: Duration,
    pub since: Moment,
}

impl RunTime {
    pub fn at(self, now: Moment) -> Duration {
        self.earlier + (now - self.since)
    }
}

/// Why an attempt stops, and what then becomes of its job.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub outcome: Outcome,
    pub requeue: Option<RequeueJob>,
    /// Why `requeue` holds the job, if it does.
    pub hold_cause: HoldCause,
    /// A cancel has come, perhaps after another cause. The script can no longer ask to run again.
    pub is_cancelled: bool,
}

impl Attempt {
    pub(super) fn new(id: AttemptId, class: Arc<Class>, allocation: Arc<Allocation>) -> Self {
        Self {
            id,
            class,
            state: AttemptState::Running(RunTime { earlier: Duration::ZERO, since: allocation.started }),
            allocation,
            released: BitSet::default(),
            paused: BitSet::default(),
            suspended: Duration::ZERO,
            usage: None,
            limits: Vec::new(),
            signals: Vec::new(),
            revision: 0,
            is_restored: false,
            steps: Steps::default(),
        }
    }

    /// Each with its position in the allocation.
    pub fn held_shares(&self) -> impl Iterator<Item = (usize, &Share)> {
        self.allocation.shares.iter().enumerate().filter(|(position, _)| !self.released.contains(*position as u32))
    }

    /// What the share at this position keeps from other jobs.
    pub fn held_of(&self, position: usize) -> Cow<'_, Share> {
        let share = &self.allocation.shares[position];
        match self.paused.contains(position as u32) {
            true => Cow::Owned(Share { cpus: BitSet::default(), ..share.clone() }),
            false => Cow::Borrowed(share),
        }
    }

    pub fn suspension(&self) -> Option<&Suspension> {
        if let AttemptState::Suspended(_, suspension) = &self.state { Some(suspension) } else { None }
    }

    pub fn grace(&self) -> Option<Grace> {
        if let AttemptState::Warned(_, grace) = self.state { Some(grace) } else { None }
    }

    /// `None` once it is abandoned, since its job has then been charged.
    pub fn run_time(&self, now: Moment) -> Option<Duration> {
        match &self.state {
            AttemptState::Running(time) | AttemptState::Warned(time, _) | AttemptState::Stopping(time, _) => {
                Some(time.at(now))
            }
            AttemptState::Suspended(ran, _) => Some(*ran),
            AttemptState::Abandoned(_) => None,
        }
    }

    pub fn ending(&self) -> Option<&Ending> {
        match &self.state {
            AttemptState::Running(_) | AttemptState::Warned(..) | AttemptState::Suspended(..) => None,
            AttemptState::Stopping(_, ending) | AttemptState::Abandoned(ending) => Some(ending),
        }
    }

    pub(crate) fn ending_mut(&mut self) -> &mut Ending {
        match &mut self.state {
            AttemptState::Stopping(_, ending) | AttemptState::Abandoned(ending) => ending,
            _ => unreachable!("an attempt is stopped before its ending is changed"),
        }
    }

    /// An abandoned one is, too.
    pub fn is_stopping(&self) -> bool {
        self.ending().is_some()
    }

    pub fn is_abandoned(&self) -> bool {
        matches!(self.state, AttemptState::Abandoned(_))
    }

    pub fn job_state(&self) -> JobState {
        match self.state {
            AttemptState::Running(_) | AttemptState::Warned(..) => JobState::Running,
            AttemptState::Suspended(..) => JobState::Suspended,
            AttemptState::Stopping(..) | AttemptState::Abandoned(_) => JobState::Completing,
        }
    }

    /// How many steps it has started, which is also the id of the next.
    pub fn step_count(&self) -> u32 {
        self.steps.count
    }

    pub fn live_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.live.iter().filter_map(|&id| self.steps.get(id))
    }

    /// The part of one of its shares that no step holds.
    pub fn left_for_steps(&self, share: &Share) -> Share {
        self.steps.left_of(share)
    }

    pub(crate) fn add_signal(&mut self, signal: Signal) {
        let number = self.signals.last().map_or(1, |last| last.number + 1);
        self.signals.push(NumberedSignal { number, signal });
        self.signals.drain(..self.signals.len().saturating_sub(SIGNALS_KEPT));
    }

    pub(crate) fn abandon(&mut self) {
        self.state = AttemptState::Abandoned(self.ending_mut().clone());
        self.steps.forget();
    }
}
