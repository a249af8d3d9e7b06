//! Stops an attempt, and ends or requeues its job once no node that can answer still runs it.

use rota_model::{
    AttemptId, Detail, Event, EventKind, Hold, HoldCause, JobId, JobState, JobUpdate, Liveness, Moment, Outcome,
    Requeue, RequeueJob,
};

use super::{AttemptState, Ending, RunTime};
use crate::indexing::Indexing;
use crate::previous_release::Since3;
use crate::{Archived, Effect, EndedAttempt, JobPhase, Notice, State};

impl State {
    /// Has the attempt's nodes end it, and those of its job's other parts. The first cause stands.
    pub(crate) fn stop(&mut self, id: AttemptId, outcome: Outcome) {
        self.attempts_together(id).into_iter().for_each(|id| self.stop_one(id, outcome.clone()));
    }

    fn stop_one(&mut self, id: AttemptId, outcome: Outcome) {
        let mut run_time = match self.ledger.known(id).state {
            AttemptState::Running(run_time) | AttemptState::Warned(run_time, _) => run_time,
            AttemptState::Suspended(earlier, _) => RunTime { earlier, since: self.now() },
            AttemptState::Stopping(..) | AttemptState::Abandoned(_) => return,
        };
        if self.does(Since3::RunTimeAccumulates) {
            run_time = RunTime { earlier: run_time.at(self.now()), since: self.now() };
        }
        let runs_again = outcome.state == JobState::NodeFail && self.jobs.known(id.job).requeue.covers_node_failure();
        let requeue = runs_again.then(RequeueJob::default);
        let ending = Ending {
            outcome: self.in_words_if_old_level(outcome),
            requeue,
            hold_cause: HoldCause::Request,
            is_cancelled: false,
        };
        self.set_attempt_state(id, AttemptState::Stopping(run_time, ending));
    }

    /// For an attempt that has been stopped. It does nothing while a node that can still answer has yet to.
    pub(crate) fn finish_if_all_reported(&mut self, id: AttemptId) {
        let is_lost = |name| self.ledger.node_named(name).is_none_or(|node| node.status.liveness == Liveness::Lost);
        let attempts = self.attempts_together(id);
        if attempts.iter().all(|&id| self.ledger.known(id).held_shares().all(|(_, share)| is_lost(&share.node))) {
            let requeue = self.ending_that_requeues(&attempts).and_then(|it| Some((it.requeue?, it.hold_cause)));
            attempts.into_iter().for_each(|id| self.finish(id, requeue));
        }
    }

    /// If one part of a job is to run again, all are.
    pub(crate) fn ending_that_requeues(&self, attempts: &[AttemptId]) -> Option<&Ending> {
        attempts.iter().filter_map(|&id| self.ledger.known(id).ending()).find(|ending| ending.requeue.is_some())
    }

    fn finish(&mut self, id: AttemptId, requeue: Option<(RequeueJob, HoldCause)>) {
        let attempt = self.ledger.known(id).clone();
        if let AttemptState::Stopping(run_time, ending) = &attempt.state {
            let ran = run_time.at(self.now());
            self.index_load(id, Indexing::Remove);
            self.charge(&attempt, ran, ending.outcome.state);
            self.tally(&attempt, ran);
            match requeue {
                Some((requeue, hold_cause)) => {
                    self.queue_again(id.job, &Ending { hold_cause, ..ending.clone() }, requeue)
                }
                None => match self.next_time_of(id.job).filter(|_| !ending.is_cancelled) {
                    Some(next) => self.wait_for_next_time(id.job, ending.outcome.clone(), next),
                    None => self.end_job(id.job, ending.outcome.clone()),
                },
            }
        }
        self.ledger.remove_or_abandon(id);
    }

    /// For a job with a timetable, unless that is to be its last run.
    fn next_time_of(&self, id: JobId) -> Option<Moment> {
        let job = self.jobs.known(id);
        if !job.recurs || job.requeue == Requeue::Never || job.het_part().is_some() {
            return None;
        }
        job.details.read().timetable?.next(self.now()).ok()
    }

    fn wait_for_next_time(&mut self, id: JobId, outcome: Outcome, next: Moment) {
        let (view, now) = (self.view(id), self.now());
        let detail = Some(Detail::JobEnded { outcome: outcome.clone() });
        self.note(self.about(&view.record, Event::new(EventKind::JobQueuedAgain, "", detail)));
        let run = EndedAttempt { view, outcome, ended: now, names_files: false, dropped_conditions: None };
        if run.view.record.wants_mail {
            self.effects.push(Effect::Mail(Notice::Ended(run.clone(), None).into()));
        }
        self.archive(Archived::EarlierAttempt(run));
        self.spare_from_earlier_sweeps(id);
        self.edit_job(id, |job| {
            // Or it would gain priority from all the time since its first run.
            (job.phase, job.submitted, job.not_before) = (JobPhase::Pending, now, Some(next));
            job.restarts += 1;
            job.details = job.details.updated(&JobUpdate { begin: Some(Some(next)), ..JobUpdate::default() });
        });
    }

    fn queue_again(&mut self, id: JobId, ending: &Ending, RequeueJob { hold }: RequeueJob) {
        let view = self.view(id);
        let detail = ending.outcome.cause.clone().map(|cause| Detail::Because { cause });
        self.note(self.about(&view.record, Event::new(EventKind::JobQueuedAgain, "", detail)));
        if view.record.wants_mail {
            self.effects.push(Effect::Mail(Notice::Requeued(view.clone()).into()));
        }
        if self.does(Since3::EarlierAttemptsAreArchived) {
            let (outcome, ended) = (ending.outcome.clone(), self.now());
            self.archive(Archived::EarlierAttempt(EndedAttempt {
                view,
                outcome,
                ended,
                names_files: false,
                dropped_conditions: None,
            }));
        }
        self.spare_from_earlier_sweeps(id);
        let keeps_hold = self.does(Since3::RequeueKeepsAnAdministratorsHold);
        self.edit_job(id, |job| {
            job.phase = JobPhase::Pending;
            job.restarts += 1;
            if hold && ending.hold_cause == HoldCause::ExitCode {
                (job.hold, job.hold_cause) = (job.hold.max(Hold::User), HoldCause::ExitCode);
            } else if hold {
                job.hold = if keeps_hold { job.hold.max(Hold::User) } else { Hold::User };
            }
        });
    }
}
