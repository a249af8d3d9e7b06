//! The last stage, for a job that has found no room: which running jobs give way to it.

mod rules;
mod search;

use std::ops::Add;

use rota_model::policy::PreemptMode;
use rota_model::{Amounts, BitSet, JobKind, Moment, Requeue, Seconds, Share, Signal};
use rota_state::command::{Fate, Victim};
use rota_state::{Attempt, AttemptState, NodeId, NodeRecord, State};

pub use self::rules::{Power, can_be_preempted, next_end_of_protection, protected_until, rounds, terms_of};
pub use self::search::{Choice, Search};
use crate::timeline::TICK;

const SIGTERM: i32 = 15;
/// A job that takes this much longer than it should to give way is no longer waited for.
const PATIENCE: Seconds = Seconds(60);

/// Some of a node.
#[derive(Clone, Default)]
pub struct Part {
    pub cpus: BitSet,
    pub gpus: BitSet,
    /// With the CPUs and GPUs.
    pub amounts: Amounts,
}

impl Part {
    /// Without the CPUs that other jobs have too.
    pub fn of(node: &NodeRecord, share: &Share) -> Self {
        let cpus = share.cpus.without(&node.shared_cpus.keys().copied().collect());
        Self { amounts: Amounts { cpus: cpus.len() as u64, ..node.amounts_of(share) }, cpus, gpus: share.gpus.clone() }
    }

    pub fn of_cpus(cpus: BitSet) -> Self {
        Self { amounts: Amounts { cpus: cpus.len() as u64, ..Amounts::default() }, cpus, gpus: BitSet::default() }
    }

    pub fn add(&mut self, other: &Self) {
        (self.cpus, self.gpus) = (self.cpus.union(&other.cpus), self.gpus.union(&other.gpus));
        self.amounts.add(&other.amounts);
    }

    pub fn subtract(&mut self, other: &Self) {
        (self.cpus, self.gpus) = (self.cpus.without(&other.cpus), self.gpus.without(&other.gpus));
        self.amounts.subtract(&other.amounts);
    }
}

/// What it takes to have jobs give way. The first field counts most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    /// The work that is thrown away: billing units times milliseconds.
    lost: u128,
    /// The billing units that stop running.
    stopped: u128,
    jobs: u64,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { lost: self.lost + other.lost, stopped: self.stopped + other.stopped, jobs: self.jobs + other.jobs }
    }
}

/// A job that could give way.
pub struct Candidate<'a> {
    pub attempt: &'a Attempt,
    /// `None` if nothing need be done to it.
    pub fate: Option<Fate>,
    pub grace: Option<Seconds>,
    pub cost: Cost,
    /// What it would give back, and until when it has that otherwise.
    pub parts: Vec<(NodeId, Part)>,
    pub until: Moment,
}

impl<'a> Candidate<'a> {
    /// `None` if it is safe, or is giving way already.
    pub fn of(state: &State, attempt: &'a Attempt, now: Moment, until: Moment) -> Option<Self> {
        let (terms, job) = (terms_of(state, attempt), state.leader_of(attempt.id.job)?);
        let is_running = matches!(attempt.state, AttemptState::Running(_));
        if !(is_running || attempt.suspension().is_some()) || protected_until(state, attempt, now).is_some() {
            return None;
        }
        let fate = match terms.mode? {
            PreemptMode::Suspend if is_running => Fate::Suspend,
            PreemptMode::Off | PreemptMode::Suspend => return None,
            PreemptMode::Requeue if job.kind == JobKind::Batch && job.requeue != Requeue::Never => Fate::Requeue,
            PreemptMode::Requeue | PreemptMode::Cancel => Fate::Cancel,
        };
        let part = |(_, share): (usize, &Share)| {
            let id = state.ledger().node_id(&share.node)?;
            let node = state.ledger().node(id);
            Some(match fate {
                Fate::Suspend => (id, Part::of_cpus(Part::of(node, share).cpus)),
                _ if is_running => (id, Part::of(node, share)),
                _ => (id, Part::of(node, &Share { cpus: BitSet::default(), ..share.clone() })),
            })
        };
        // A partition may bill nothing, and its jobs are work all the same.
        let stopped = u128::from(attempt.allocation.billing().units.max(attempt.allocation.cpus()));
        let lost = if fate == Fate::Suspend { 0 } else { stopped * attempt.run_time(now)?.as_millis() };
        Some(Self {
            attempt,
            fate: Some(fate),
            grace: terms.grace.filter(|&grace| grace > Seconds(0) && is_running && fate != Fate::Suspend),
            cost: Cost { lost, stopped, jobs: 1 },
            parts: attempt.held_shares().filter_map(part).collect(),
            until,
        })
    }

    /// One to which nothing need be done, such as a suspended job for which these free CPUs are being kept.
    pub fn undisturbed(attempt: &'a Attempt, parts: Vec<(NodeId, Part)>) -> Self {
        Self { attempt, fate: None, grace: None, cost: Cost::default(), parts, until: Moment::NEVER }
    }

    /// When it would have given way, if it were told now.
    pub fn gone_by(&self, now: Moment) -> Moment {
        self.grace.map_or(now + TICK, |grace| now + grace)
    }

    pub fn as_victim(&self, state: &State) -> Option<Victim> {
        let warning = self.grace.and(state.job(self.attempt.id.job)).map(|job| match state.show(job).spec.warning {
            Some(own) => Signal { number: own.signal, target: own.target, step: None },
            None => Signal { number: SIGTERM, ..Signal::default() },
        });
        Some(Victim { id: self.attempt.id, fate: self.fate?, grace: self.grace, warning })
    }
}

/// What an attempt is about to give back of its share of a node, and by when.
pub fn leaving(state: &State, node: &NodeRecord, attempt: &Attempt, now: Moment) -> Option<(Part, Moment)> {
    let held = attempt.held_of(*node.attempts.get(&attempt.id)?);
    match &attempt.state {
        AttemptState::Warned(_, grace) => Some((Part::of(node, &held), grace.until.max(now + TICK))),
        AttemptState::Stopping(run_time, _) if now < run_time.since + state.settings().kill_wait + PATIENCE => {
            Some((Part::of(node, &held), now + TICK))
        }
        AttemptState::Suspended(_, suspension) if now < suspension.since + PATIENCE && !held.cpus.is_empty() => {
            Some((Part::of_cpus(Part::of(node, &held).cpus), now + TICK))
        }
        _ => None,
    }
}
