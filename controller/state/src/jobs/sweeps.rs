//! Decisions about more jobs than one entry may touch. One entry makes the mark; later ones sweep.

use std::ops::RangeInclusive;
use std::sync::Arc;

use rota_model::{Caller, Cause, Detail, Event, EventKind, JobId, JobState, Outcome};

use super::JobRecord;
use crate::State;
use crate::command::CancelMatching;
use crate::previous_release::Since3;

const MOST_NAMED_JOBS: usize = 1024;

/// A decision about the jobs from `first_id` to `last_id`.
#[derive(Clone, Debug, PartialEq)]
pub struct Sweep {
    pub first_id: JobId,
    pub last_id: JobId,
    pub next_id: JobId,
    pub kind: SweepKind,
    /// Of one that cancels: how many such had begun before it.
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SweepKind {
    /// These two are for the jobs of a submission that came in parts.
    Activate,
    Discard,
    Cancel(Arc<CancelMatching>),
}

/// How much of a queue is known to be cancelled, if one of its jobs is.
pub enum Marked {
    ThisJob,
    ClassUpTo(JobId),
}

pub fn cancelled_by(Caller { user, .. }: &Caller) -> Outcome {
    let cause = Cause::Cancelled { user: user.name.clone() };
    Outcome { cancelled_by: Some(user.uid), ..Outcome::because(JobState::Cancelled, cause) }
}

impl State {
    pub(super) fn begin_sweep(&mut self, ids: RangeInclusive<JobId>, kind: SweepKind) {
        let (first_id, last_id) = ids.into_inner();
        let mut number = 0;
        if matches!(kind, SweepKind::Cancel(_)) && self.does(Since3::SweepsAreNumbered) {
            number = self.header.cancel_sweeps;
            self.header_mut().cancel_sweeps += 1;
        }
        self.sweeps.push_back(Sweep { first_id, last_id, next_id: first_id, kind, number });
    }

    /// For a job that may match a filter now, and did not when that filter's sweep began.
    pub(crate) fn spare_from_earlier_sweeps(&mut self, id: JobId) {
        let next = self.header.cancel_sweeps;
        if next > 0 && !self.sweeps.is_empty() {
            self.edit_job(id, |job| job.first_sweep = next);
        }
    }

    pub(crate) fn cancel_matching(&mut self, cancel: CancelMatching) {
        self.note(Event::new(EventKind::JobCancelled, &cancel.caller.user.name, Some(Detail::ByFilter {})));
        // Running jobs go first: they are few beside the queue, and others wait for their nodes.
        let with_attempts = self.ledger.attempts().filter_map(|attempt| self.jobs.get(attempt.id.job));
        let matching = with_attempts.filter(|job| self.matches(&cancel, job)).map(|job| job.id).collect();
        self.cancel_each(matching, &cancel.caller);
        match self.few_named_jobs(&cancel) {
            Some(named) => self.cancel_each(named, &cancel.caller),
            None => self.begin_sweep(JobId(1)..=self.header.last_job_id, SweepKind::Cancel(cancel.into())),
        }
    }

    fn cancel_each(&mut self, ids: Vec<JobId>, caller: &Caller) {
        for id in ids {
            // A job with an attempt on a lost node may be listed twice.
            if self.jobs.get(id).is_some() {
                self.cancel(id, caller);
            }
        }
    }

    /// The pending jobs that a filter by name matches, if the index finds them within one entry's work. A sweep
    /// would read the whole queue for them, and hold up the sweeps behind it.
    fn few_named_jobs(&self, cancel: &CancelMatching) -> Option<Vec<JobId>> {
        let names = &cancel.filter.names;
        if !self.does(Since3::CancelByNameIsDirect) || names.is_empty() || names.len() > MOST_NAMED_JOBS {
            return None;
        }
        let mut named: Vec<_> = names.iter().flat_map(|name| self.jobs.named(name)).take(MOST_NAMED_JOBS + 1).collect();
        if named.len() > MOST_NAMED_JOBS {
            return None;
        }
        named.retain(|&id| self.matches_while_pending(cancel, self.jobs.known(id)));
        Some(named)
    }

    /// The outcome of a pending job that is marked as cancelled, and has yet to be swept.
    pub fn cancellation_of(&self, job: &JobRecord) -> Option<Outcome> {
        self.canceller_of(job).map(cancelled_by)
    }

    pub fn canceller_of(&self, job: &JobRecord) -> Option<&Caller> {
        self.mark_on(job).map(|(_, cancel)| &cancel.caller)
    }

    pub(super) fn how_marked(&self, job: &JobRecord) -> Option<Marked> {
        let (sweep, cancel) = self.mark_on(job)?;
        let is_by_class = cancel.filter.names.is_empty() && cancel.filter.qos.is_empty();
        Some(if is_by_class { Marked::ClassUpTo(sweep.last_id) } else { Marked::ThisJob })
    }

    fn mark_on(&self, job: &JobRecord) -> Option<(&Sweep, &CancelMatching)> {
        self.sweeps.iter().find_map(|sweep| match &sweep.kind {
            SweepKind::Cancel(cancel) if self.is_marked(sweep, cancel, job) => Some((sweep, &**cancel)),
            _ => None,
        })
    }

    fn is_marked(&self, sweep: &Sweep, cancel: &CancelMatching, job: &JobRecord) -> bool {
        job.submission_id() <= sweep.last_id
            && job.id >= sweep.next_id
            && job.first_sweep <= sweep.number
            && self.matches_while_pending(cancel, job)
    }

    fn matches_while_pending(&self, cancel: &CancelMatching, job: &JobRecord) -> bool {
        !job.is_running() && self.matches(cancel, job) && !self.is_provisional(job.submission_id())
    }

    fn matches(&self, cancel: &CancelMatching, job: &JobRecord) -> bool {
        self.may_manage(&cancel.caller, job) && self.passes(&cancel.filter, job)
    }

    pub(crate) fn is_being_discarded(&self, id: JobId) -> bool {
        let discards =
            |sweep: &Sweep| sweep.kind == SweepKind::Discard && (sweep.first_id..=sweep.last_id).contains(&id);
        self.sweeps.iter().any(discards)
    }

    pub(crate) fn continue_sweeps(&mut self, budget: usize) {
        for _ in 0..budget {
            let Some(mut sweep) = self.sweeps.pop_front() else { return };
            if let Some(next_id) = self.sweep_one(&sweep) {
                sweep.next_id = next_id;
                self.sweeps.push_front(sweep);
            }
        }
    }

    /// Gives the id with which it goes on, or `None` if the sweep is over.
    fn sweep_one(&mut self, sweep: &Sweep) -> Option<JobId> {
        let mut id = sweep.next_id;
        match &sweep.kind {
            // Records that are split off meanwhile get later ids, so this goes on to the last job.
            SweepKind::Cancel(cancel) => {
                let job = self.jobs.from(id).next()?;
                id = job.id;
                if self.is_marked(sweep, cancel, job) {
                    self.cancel(id, &cancel.caller);
                }
            }
            _ if id > sweep.last_id => return None,
            SweepKind::Activate => self.activate(id),
            SweepKind::Discard => {
                if !self.discard(id) {
                    return Some(id);
                }
            }
        }
        Some(id.plus(1))
    }
}
