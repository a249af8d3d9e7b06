//! Suspends an attempt, and lets it go on. Meanwhile it keeps all that it has but its CPUs.

use rota_model::{AttemptId, Event, EventKind, Suspension};

use super::{AttemptState, RunTime};
use crate::{Effect, JobRefused, State};

impl State {
    /// For an attempt that runs, or is suspended already. `by` is the operator who keeps it so.
    pub(crate) fn suspend(&mut self, id: AttemptId, by: Option<String>) {
        let (attempt, now) = (self.ledger.known(id), self.now());
        let ran = attempt.run_time(now).expect("an attempt that has a job has a run time");
        let (number, since) = attempt.suspension().map_or((attempt.revision, now), |it| (it.number, it.since));
        self.set_attempt_state(id, AttemptState::Suspended(ran, Suspension { number, since, by }));
    }

    /// Only now may other jobs have the share's CPUs.
    pub(super) fn note_suspended(&mut self, id: AttemptId, position: usize, number: u64) {
        let attempt = self.ledger.known(id);
        if attempt.suspension().is_some_and(|suspension| suspension.number == number) {
            self.effects.push(Effect::NodeChanged(attempt.allocation.shares[position].node.clone()));
            self.ledger.pause_share(id, position);
        }
    }

    /// For an attempt that is suspended. If other jobs have its CPUs, or a preemptor may count on them, a later plan
    /// resumes it.
    pub(crate) fn let_resume(&mut self, id: AttemptId) {
        if !self.header.preemptors.is_empty() || self.go_on(id).is_err() {
            self.suspend(id, None);
        }
    }

    /// For a plan, which must leave alone what an operator keeps suspended.
    pub(super) fn resume(&mut self, id: AttemptId) -> Result<(), JobRefused> {
        let suspension = self.ledger.attempt(id).and_then(|attempt| attempt.suspension());
        if suspension.is_none_or(|suspension| suspension.by.is_some()) {
            return Err(JobRefused::Changed { job: id.job });
        }
        self.go_on(id)?;
        self.note(self.about(self.jobs.known(id.job), Event::new(EventKind::JobResumed, "", None)));
        Ok(())
    }

    fn go_on(&mut self, id: AttemptId) -> Result<(), JobRefused> {
        let AttemptState::Suspended(earlier, _) = self.ledger.known(id).state else {
            return Err(JobRefused::NotSuspended { job: id.job });
        };
        self.ledger.take_cpus_back(id)?;
        self.set_attempt_state(id, AttemptState::Running(RunTime { earlier, since: self.now() }));
        self.edit_job(id.job, |job| job.preempted = None);
        Ok(())
    }
}
