//! Decisions about more jobs than one entry may touch. One entry makes the mark; later ones sweep.

use std::ops::RangeInclusive;

use rota_proto::log::sweep::Kind;
use rota_proto::log::{Caller, CancelMatching, Sweep};
use rota_proto::{Event, EventKind, JobFilter, JobState, Outcome};

use crate::{Job, JobId, State};

const MOST_NAMED_JOBS: usize = 1024;

pub fn cancelled_by(caller: &Caller) -> Outcome {
    let user = caller.user();
    Outcome { cancelled_by: Some(user.uid), ..Outcome::new(JobState::Cancelled, format!("cancelled by {}", user.name)) }
}

/// How much of a queue is known to be cancelled, if one of its jobs is.
pub enum Marked {
    ThisJob,
    ClassUpTo(JobId),
}

impl State {
    pub(crate) fn begin_sweep(&mut self, ids: RangeInclusive<u64>, kind: Kind) {
        let (first_id, last_id) = ids.into_inner();
        let mut number = 0;
        if matches!(kind, Kind::Cancel(_)) && !self.is_at_old_level() {
            number = self.header.cancel_sweeps;
            self.header_mut().cancel_sweeps += 1;
        }
        self.sweeps.push_back(Sweep { first_id, last_id, next_id: first_id, kind: Some(kind), number });
    }

    /// For a job that may match a filter now, and did not when that filter's sweep began.
    pub(crate) fn spare_from_earlier_sweeps(&mut self, id: JobId) {
        let next = self.header.cancel_sweeps;
        if next > 0 && !self.sweeps.is_empty() {
            self.edit_job(id, |job| job.first_sweep = next);
        }
    }

    pub(crate) fn cancel_matching(&mut self, cancel: CancelMatching) {
        self.note(Event::new(EventKind::JobCancelled, &cancel.caller().user().name, "all that match a filter"));
        // Running jobs go first: they are few beside the queue, and others wait for their nodes.
        let running = self.ledger.attempts().filter_map(|attempt| self.jobs.get(JobId(attempt.id.job)));
        let doomed: Vec<_> = running.filter(|job| self.matches(&cancel, job)).map(|job| job.id).collect();
        doomed.into_iter().for_each(|id| self.cancel(id, cancel.caller()));
        match self.few_named_jobs(&cancel).filter(|_| !self.is_at_old_level()) {
            Some(named) => named.into_iter().for_each(|id| self.cancel(id, cancel.caller())),
            None => self.begin_sweep(1..=self.header.last_job_id, Kind::Cancel(cancel)),
        }
    }

    /// The pending jobs that a filter by name matches, if the index finds them within one entry's work. A sweep
    /// would read the whole queue for them, and hold up the sweeps behind it.
    fn few_named_jobs(&self, cancel: &CancelMatching) -> Option<Vec<JobId>> {
        let names = &cancel.filter().names;
        if names.is_empty() || names.len() > MOST_NAMED_JOBS {
            return None;
        }
        let namesakes: Vec<_> = names.iter().flat_map(|name| self.jobs.named(name)).take(MOST_NAMED_JOBS + 1).collect();
        let is_doomed =
            |job: &Job| !job.is_running() && !self.is_provisional(job.family()) && self.matches(cancel, job);
        let doomed = namesakes.iter().copied().filter(|&id| self.jobs.get(id).is_some_and(|job| is_doomed(job)));
        (namesakes.len() <= MOST_NAMED_JOBS).then(|| doomed.collect())
    }

    /// The outcome of a pending job that is marked as cancelled, and has yet to be swept.
    pub fn cancellation_of(&self, job: &Job) -> Option<Outcome> {
        self.canceller_of(job).map(cancelled_by)
    }

    pub fn canceller_of(&self, job: &Job) -> Option<&Caller> {
        self.mark_on(job).map(|(_, cancel)| cancel.caller())
    }

    pub(crate) fn how_marked(&self, job: &Job) -> Option<Marked> {
        let (sweep, cancel) = self.mark_on(job)?;
        let is_by_class = cancel.filter().names.is_empty() && cancel.filter().qos.is_empty();
        Some(if is_by_class { Marked::ClassUpTo(JobId(sweep.last_id)) } else { Marked::ThisJob })
    }

    fn mark_on(&self, job: &Job) -> Option<(&Sweep, &CancelMatching)> {
        self.sweeps.iter().find_map(|sweep| match &sweep.kind {
            Some(Kind::Cancel(cancel)) if self.is_marked(sweep, cancel, job) => Some((sweep, cancel)),
            _ => None,
        })
    }

    fn is_marked(&self, sweep: &Sweep, cancel: &CancelMatching, job: &Job) -> bool {
        job.family().0 <= sweep.last_id
            && job.id.0 >= sweep.next_id
            && job.first_sweep <= sweep.number
            && !job.is_running()
            && self.matches(cancel, job)
            && !self.is_provisional(job.family())
    }

    fn matches(&self, cancel: &CancelMatching, job: &Job) -> bool {
        (cancel.caller().is_administrator || cancel.caller().user().uid == job.uid())
            && self.passes(cancel.filter(), job)
    }

    /// Showing a job is dear, so it is left for the filters that need it.
    pub fn passes(&self, filter: &JobFilter, job: &Job) -> bool {
        if job.is_running() || !filter.qos.is_empty() {
            return filter.admits(&self.show(job));
        }
        filter.admits_class(job.uid(), &job.class.account, job.request(), &job.request().partitions)
            && (filter.states.is_empty() || filter.states.contains(&JobState::Pending.into()))
            && (filter.names.is_empty() || filter.names.iter().any(|name| **name == *job.name))
            && filter.nodes.is_empty()
    }

    pub(crate) fn is_being_discarded(&self, id: JobId) -> bool {
        let discards = self.sweeps.iter().filter(|sweep| matches!(sweep.kind, Some(Kind::Discard(_))));
        discards.into_iter().any(|sweep| (sweep.first_id..=sweep.last_id).contains(&id.0))
    }

    pub(crate) fn continue_sweeps(&mut self, mut budget: usize) {
        while budget > 0
            && let Some(mut sweep) = self.sweeps.pop_front()
        {
            let mut unfinished = true;
            while budget > 0 && unfinished {
                budget -= 1;
                unfinished = self.sweep_one(&mut sweep);
            }
            if unfinished {
                self.sweeps.push_front(sweep);
            }
        }
    }

    /// Whether there may be more to sweep.
    fn sweep_one(&mut self, sweep: &mut Sweep) -> bool {
        let mut id = JobId(sweep.next_id);
        match &sweep.kind {
            // Records that are split off meanwhile get later ids, so this goes on to the last job.
            Some(Kind::Cancel(cancel)) => {
                let Some(job) = self.jobs.from(id).next() else { return false };
                id = job.id;
                if self.is_marked(sweep, cancel, job) {
                    self.cancel(id, cancel.caller());
                }
            }
            _ if id.0 > sweep.last_id => return false,
            Some(Kind::Activate(_)) => self.activate(id),
            Some(Kind::Discard(_)) | None => self.discard(id),
        }
        sweep.next_id = id.0 + 1;
        true
    }
}
