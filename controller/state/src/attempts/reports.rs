//! Takes in what nodes report of their attempts.

use rota_model::{AttemptId, Cause, Ended, HoldCause, JobState, Outcome, Report, Requeue, RequeueJob};

use super::Ending;
use crate::command::NodeReport;
use crate::previous_release::Since3;
use crate::{Effect, State};

impl State {
    pub(crate) fn take_report(&mut self, NodeReport { node, report }: NodeReport) {
        let share = |id| self.ledger.node_named(&node)?.attempts.get(&id).copied();
        match (report.attempt().and_then(share), report) {
            (_, Report::Fault(fault)) => self.drain_for_fault(&node, fault),
            // The node no longer holds the attempt, so this is a repeat.
            (None, _) => {}
            (Some(0), Report::Started(id, limits)) => self.ledger.attempt_mut(id).limits = limits,
            (Some(_), Report::Started(..)) => {}
            (Some(position), Report::Suspended(id, number)) => self.note_suspended(id, position, number),
            (Some(_), Report::StepEnded(id, ended)) => self.end_step_on(id, &node, ended),
            (Some(position), Report::Ended(id, mut ended)) => {
                ended.steps.drain(..).for_each(|step| self.end_step_on(id, &node, step));
                if let Some(fault) = ended.fault.take() {
                    self.drain_for_fault(&node, fault);
                }
                self.end_share(id, position, ended);
            }
        }
    }

    /// The end on any one node stops the whole attempt.
    pub(crate) fn end_share(&mut self, id: AttemptId, position: usize, ended: Ended) {
        let reported = ended.outcome.made_final();
        let batch_job = self.jobs.get(id.job).filter(|job| job.files.is_some());
        let runs_script = position == 0 && batch_job.is_some();
        // If another node could not start it, its script may have begun.
        let may_run_twice = self.does(Since3::AnyNodeRestartsAJob)
            && self.leader_of(id.job).is_some_and(|job| job.files.is_some() && job.requeue != Requeue::Never);
        let starts_over = ended.unstarted && (runs_script || may_run_twice) && !self.ledger.known(id).is_stopping();
        // A job that exits after its warning has most likely done so because of it.
        if matches!(reported.state, JobState::Completed | JobState::Failed) {
            self.attempts_together(id).into_iter().for_each(|id| self.end_grace(id));
        }
        self.stop(id, reported.clone());
        if starts_over {
            self.edit_attempt(id, |attempt| attempt.ending_mut().requeue = Some(RequeueJob::default()));
        }
        self.ledger.release_share(id, position);

        let amends = self.does(Since3::ReportsAmendEndings);
        let attempt = self.ledger.attempt_mut(id);
        self.effects.push(Effect::NodeChanged(attempt.allocation.shares[position].node.clone()));
        attempt.usage.get_or_insert_default().add(ended.usage.unwrap_or_default());
        if position == 0 && !ended.limits.is_empty() {
            attempt.limits = ended.limits;
        }
        let ending = attempt.ending_mut();
        if amends {
            ending.note_out_of_memory(&reported);
        }
        if runs_script {
            (ending.outcome.exit_code, ending.outcome.signal) = (reported.exit_code, reported.signal);
        }
        if let Some(requeue) = ended.requeue
            && runs_script
            && amends
        {
            ending.grant_requeue(requeue);
        }
        self.finish_if_all_reported(id);
    }
}

impl Ending {
    /// A script that ends by itself may do so because a task on another node was killed.
    fn note_out_of_memory(&mut self, reported: &Outcome) {
        let ended_by_itself = matches!(self.outcome.state, JobState::Completed | JobState::Failed);
        if ended_by_itself && reported.state == JobState::OutOfMemory {
            (self.outcome.state, self.outcome.cause) = (reported.state, reported.cause.clone());
        }
    }

    /// A script may ask to run again at its time limit, having saved its work, but not once it is cancelled.
    fn grant_requeue(&mut self, requeue: RequeueJob) {
        let is_final = self.is_cancelled || matches!(self.outcome.state, JobState::Cancelled | JobState::NodeFail);
        if is_final || self.requeue.is_some() {
            return;
        }
        self.outcome.cause.get_or_insert(Cause::ScriptExited { exit_code: self.outcome.exit_code });
        self.requeue = Some(requeue);
        if requeue.hold {
            self.hold_cause = HoldCause::ExitCode;
        }
    }
}
