//! What each payer has running and queued. It all follows from the jobs, the attempts and the tree of accounts.

use std::slice;
use std::sync::Arc;

use imbl::OrdMap;
use rota_model::policy::{BILLING_PARTS, Resources};
use rota_model::{Allocation, AttemptId, Moment, PartitionName, Request, Seconds};

use super::Payer;
use crate::command::QueueBound;
use crate::indexing::Indexing;
use crate::refused::{Refused, Result};
use crate::{Attempt, AttemptState, Class, State};

/// A longer time limit books no more, so that sums stay within a number.
const LONGEST_BOOKING: Seconds = Seconds::days(10 * 365);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loads {
    running: OrdMap<Payer, Arc<Load>>,
    /// Jobs that wait or run, with an array counted by its tasks.
    queued: OrdMap<Payer, u64>,
}

/// What one payer has running.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub held: Resources,
    /// What these jobs would take of a budget if each ran to its time limit, in seconds.
    pub booked: Resources,
    /// How fast its use grows, in parts of a billing unit.
    pub rate: u64,
    /// Each job's rate times its start, from which the use so far follows. A suspension puts the start off.
    start_sum_ms: u128,
    /// The use so far of the jobs that are suspended.
    suspended_sum_ms: u128,
}

impl Load {
    pub fn of(request: &Request, allocation: &Allocation) -> Self {
        let (held, billing) = (allocation.resources(), allocation.billing());
        let Seconds(limit) = request.time_limit.length().unwrap_or_default().min(LONGEST_BOOKING);
        let rate = billing.weigh(billing.units, 1);
        let start_sum_ms = u128::from(rate) * u128::from(allocation.started.as_millis());
        let booked = held.clone().map(|amount| billing.weigh(amount, limit));
        Self { booked, held, rate, start_sum_ms, suspended_sum_ms: 0 }
    }

    /// A suspended job still counts toward limits, so that none can keep it from going on.
    fn of_attempt(attempt: &Attempt) -> Self {
        let load = Self::of(&attempt.class.request, &attempt.allocation);
        let rate = u128::from(load.rate);
        match attempt.state {
            AttemptState::Suspended(ran, _) => {
                Self { rate: 0, start_sum_ms: 0, suspended_sum_ms: rate * ran.as_millis(), ..load }
            }
            _ => Self { start_sum_ms: load.start_sum_ms + rate * attempt.suspended.as_millis(), ..load },
        }
    }

    /// In milliseconds of one billing unit.
    pub fn use_so_far(&self, now: Moment) -> u128 {
        let in_parts = (u128::from(self.rate) * u128::from(now.as_millis())).saturating_sub(self.start_sum_ms);
        (in_parts + self.suspended_sum_ms) / u128::from(BILLING_PARTS)
    }

    pub(crate) fn index(&mut self, job: &Self, indexing: Indexing) {
        self.rate = indexing.applied_to(self.rate, job.rate);
        if indexing == Indexing::Add {
            self.held.add(&job.held);
            self.booked.add(&job.booked);
            self.start_sum_ms += job.start_sum_ms;
            self.suspended_sum_ms += job.suspended_sum_ms;
        } else {
            self.held.subtract(&job.held);
            self.booked.subtract(&job.booked);
            self.start_sum_ms -= job.start_sum_ms;
            self.suspended_sum_ms -= job.suspended_sum_ms;
        }
    }
}

impl State {
    /// `None` if nothing of theirs runs.
    pub fn load(&self, payer: &Payer) -> Option<&Load> {
        self.loads.running.get(payer).map(Arc::as_ref)
    }

    /// How many of their jobs wait or run.
    pub fn queued(&self, payer: &Payer) -> u64 {
        self.loads.queued.get(payer).copied().unwrap_or(0)
    }

    /// `user` owns the jobs that the bounds are for.
    pub fn check_bounds(&self, bounds: &[QueueBound], user: &str) -> Result {
        match bounds.iter().find(|bound| self.queued(&bound.payer).saturating_add(bound.more) > bound.limit) {
            Some(bound) => Err(Refused::TooManyQueued {
                bound: bound.clone(),
                queued: self.queued(&bound.payer),
                user: user.into(),
            }),
            None => Ok(()),
        }
    }

    /// For an attempt around a change of its load, and as it parts from its job.
    pub(crate) fn index_load(&mut self, id: AttemptId, indexing: Indexing) {
        let attempt = self.ledger.known(id).clone();
        self.index_load_of(&attempt.class, &attempt.allocation.partition, &Load::of_attempt(&attempt), indexing);
    }

    pub(crate) fn index_load_of(&mut self, class: &Class, partition: &PartitionName, jobs: &Load, indexing: Indexing) {
        for payer in self.rulebook().payers(class, slice::from_ref(partition)) {
            let load = Arc::make_mut(self.loads.running.entry(payer.clone()).or_default());
            load.index(jobs, indexing);
            if load.held.jobs == 0 {
                self.loads.running.remove(&payer);
            }
        }
    }

    /// Brings the counts of queued jobs up to date. That costs once for each class, and not for each job.
    pub(crate) fn count_queued(&mut self) {
        for (class, change) in self.jobs.take_changed_counts().into_iter().filter(|&(_, change)| change != 0) {
            let indexing = if change > 0 { Indexing::Add } else { Indexing::Remove };
            self.index_queued(&class, change.unsigned_abs(), indexing);
        }
    }

    /// For when jobs may count toward other payers than before.
    pub(crate) fn count_loads_anew(&mut self) {
        self.jobs.take_changed_counts();
        self.loads = Loads::default();
        for (class, &tasks) in &self.jobs.classes().clone() {
            self.index_queued(class, tasks, Indexing::Add);
        }
        for attempt in self.ledger.clone().attempts().filter(|attempt| !attempt.is_abandoned()) {
            self.index_load(attempt.id, Indexing::Add);
        }
    }

    fn index_queued(&mut self, class: &Class, tasks: u64, indexing: Indexing) {
        for payer in self.rulebook().payers(class, &class.request.partitions) {
            indexing.in_count(&mut self.loads.queued, payer, tasks);
        }
    }
}
