//! Has a plan's victims give way, and keeps the job that is to take their place.

use std::collections::BTreeMap;
use std::sync::Arc;

use rota_model::{AttemptId, Cause, Detail, Event, EventKind, JobId, JobState, Outcome, Preempted, RequeueJob, Share};

use super::{AttemptState, Grace};
use crate::command::{Fate, Preemptor, Takeover, Victim};
use crate::{JobRefused, State, request_hash};

impl State {
    pub(super) fn take_over(&mut self, Takeover { preemptor, victims }: Takeover) -> Result<(), JobRefused> {
        let job = self.jobs.get(preemptor.job).filter(|job| job.is_ready() && self.canceller_of(job).is_none());
        let job = job.filter(|job| request_hash(job.request()) == preemptor.request_hash);
        let user = job.ok_or(JobRefused::Changed { job: preemptor.job })?.class.user.name.clone();
        let victims: BTreeMap<_, _> = victims.into_iter().map(|victim| (victim.id, victim)).collect();
        if let Some(victim) = victims.values().find(|victim| !self.can_give_way(victim)) {
            return Err(JobRefused::Changed { job: victim.id.job });
        }
        preemptor.allocation.shares.iter().try_for_each(|share| self.admit_once_vacated(share, &victims))?;

        let preempted = Arc::new(Preempted { job: preemptor.job, user: Some(user), at: self.now() });
        victims.into_values().for_each(|victim| self.preempt(victim, &preempted));
        let preemptors = Arc::make_mut(&mut self.header_mut().preemptors);
        let number = preemptors.last().map_or(1, |last| last.number + 1);
        preemptors.push(Arc::new(Preemptor { number, ..preemptor }));
        Ok(())
    }

    pub(super) fn forget_preemptors(&mut self, mut numbers: Vec<u64>) {
        if !numbers.is_empty() {
            numbers.sort_unstable();
            Arc::make_mut(&mut self.header_mut().preemptors).retain(|it| numbers.binary_search(&it.number).is_err());
        }
    }

    fn can_give_way(&self, victim: &Victim) -> bool {
        match self.ledger.attempt(victim.id).map(|attempt| &attempt.state) {
            Some(AttemptState::Running(_)) => true,
            Some(AttemptState::Suspended(..)) => victim.fate != Fate::Suspend,
            _ => false,
        }
    }

    /// Whether the share is free once the victims have given way, and so has all else that is on its way out.
    fn admit_once_vacated(&self, share: &Share, victims: &BTreeMap<AttemptId, Victim>) -> Result<(), JobRefused> {
        let node = self.ledger.node_named(&share.node).ok_or(JobRefused::UnknownNode { name: share.node.clone() })?;
        node.admit_without(
            share,
            node.attempts.iter().filter_map(|(id, &position)| {
                let (attempt, fate) = (self.ledger.known(*id), victims.get(id).map(|victim| victim.fate));
                let held = attempt.held_of(position);
                match (fate, &attempt.state) {
                    (None, AttemptState::Running(_)) => None,
                    (Some(Fate::Suspend), _) | (None, AttemptState::Suspended(..)) => {
                        Some(Share { cpus: held.cpus.clone(), ..Share::default() })
                    }
                    _ => Some(held.into_owned()),
                }
            }),
        )
    }

    fn preempt(&mut self, Victim { id, fate, grace, warning }: Victim, preempted: &Arc<Preempted>) {
        let (by, requeues) = (preempted.job, fate == Fate::Requeue);
        let detail = Some(Detail::Because { cause: Cause::Preempted { job: by } });
        self.note(self.about(self.jobs.known(id.job), Event::new(EventKind::JobPreempted, "", detail)));
        self.edit_job(id.job, |job| job.preempted = Some(preempted.clone()));
        match (fate, grace, &self.ledger.known(id).state) {
            // Another part of its job has just been stopped.
            (Fate::Suspend, _, AttemptState::Stopping(..)) => {}
            (Fate::Suspend, ..) => self.suspend(id, None),
            (_, Some(grace), &AttemptState::Running(run_time)) => {
                warning.into_iter().for_each(|signal| self.ledger.attempt_mut(id).add_signal(signal));
                let grace = Grace { until: self.now() + grace, by, requeues };
                self.set_attempt_state(id, AttemptState::Warned(run_time, grace));
            }
            _ => self.stop_preempted(id, by, requeues),
        }
    }

    /// It does nothing to an attempt that has not been warned.
    pub(crate) fn end_grace(&mut self, id: AttemptId) {
        if let Some(Grace { by, requeues, .. }) = self.ledger.known(id).grace() {
            self.stop_preempted(id, by, requeues);
        }
    }

    fn stop_preempted(&mut self, id: AttemptId, by: JobId, requeues: bool) {
        self.stop(id, Outcome::because(JobState::Preempted, Cause::Preempted { job: by }));
        self.ledger.attempt_mut(id).ending_mut().requeue = requeues.then(RequeueJob::default);
    }
}
