//! Steps: the same rule as the ledger's, within one allocation.

use std::sync::Arc;

use rota_proto::log::StartStep;
use rota_proto::{AttemptId, JobState, Outcome, Share, Step, StepEnded, StepShare};

use crate::attempts::{add_usage, final_outcome};
use crate::refuse::{self, Result};
use crate::{Attempt, Job, JobId, State};

const MAX_STEPS: u32 = 40_000;

impl State {
    pub fn step(&self, job: JobId, step: u32) -> Option<&Step> {
        self.steps.get(&(job, step)).map(Arc::as_ref)
    }

    pub fn steps_of(&self, job: JobId) -> impl Iterator<Item = &Step> {
        self.steps.range((job, 0)..=(job, u32::MAX)).map(|(_, step)| &**step)
    }

    pub fn live_steps<'a>(&'a self, attempt: &'a Attempt) -> impl Iterator<Item = &'a Step> {
        let live = attempt.progress.live_steps.iter().filter(|_| !attempt.progress.abandoned);
        live.filter_map(|&step| self.step(JobId(attempt.id.job), step))
    }

    /// The part of one of the attempt's shares that no step holds.
    pub fn left_for_steps(&self, attempt: &Attempt, share: &Share) -> Share {
        let mut left = share.clone();
        let holders = self.live_steps(attempt).filter(|step| !step.overlap).flat_map(|step| &step.shares);
        for held in holders.filter(|held| held.node == share.node && !held.ended) {
            left.cpus.retain(|cpu| held.cpus.binary_search(cpu).is_err());
            left.gpus.retain(|gpu| !held.gpus.contains(gpu));
            left.memory_bytes = left.memory_bytes.saturating_sub(held.memory_bytes);
        }
        left
    }

    pub(crate) fn start_step(&mut self, StartStep { id, step }: StartStep) -> Result<u32> {
        let (id, step) = (id.unwrap_or_default(), step.unwrap_or_default());
        let attempt = self.ledger.attempt(id).filter(|attempt| !attempt.is_stopping());
        let attempt = attempt.ok_or_else(|| refuse::look_again("the job is no longer running"))?;
        let number = attempt.progress.step_count;
        if number >= MAX_STEPS {
            return Err(refuse::over_limit(format!("job {} has had {MAX_STEPS} steps, which is the limit", id.job)));
        }
        let fits = |wanted: &StepShare| {
            let Some(&position) = self.ledger.node_named(&wanted.node).and_then(|node| node.attempts.get(&id)) else {
                return false;
            };
            let share = &attempt.allocation.shares[position];
            let left = if step.overlap { share.clone() } else { self.left_for_steps(attempt, share) };
            wanted.cpus.is_sorted()
                && wanted.cpus.iter().all(|cpu| left.cpus.binary_search(cpu).is_ok())
                && wanted.gpus.iter().all(|gpu| left.gpus.contains(gpu))
                && wanted.memory_bytes <= left.memory_bytes
        };
        if step.shares.is_empty() || !step.shares.iter().all(fits) {
            return Err(refuse::look_again("another step came first"));
        }
        let step = Step { id: number, state: JobState::Running.into(), started_ms: self.now(), ..step };
        self.steps.insert((JobId(id.job), number), step.into());
        self.reorder(id, |progress| {
            progress.step_count += 1;
            progress.live_steps.push(number);
        });
        Ok(number)
    }

    pub(crate) fn require_live_step(&self, job: &Job, number: u32) -> Result {
        match self.step(job.id, number) {
            None => Err(refuse::not_found(format!("job {} has no step {number}", job.id))),
            Some(step) if step.state().has_ended() => {
                Err(refuse::already_ended(format!("step {}.{number} has already ended", job.id)))
            }
            Some(_) => Ok(()),
        }
    }

    pub(crate) fn stop_step(&mut self, id: AttemptId, number: u32, outcome: Outcome) {
        if let Some(step) = self.steps.get_mut(&(JobId(id.job), number)).map(Arc::make_mut) {
            step.set_state(JobState::Completing);
            step.outcome = Some(outcome);
            self.reorder(id, |_| {});
        }
    }

    pub(crate) fn end_step_on(&mut self, id: AttemptId, node: &str, ended: StepEnded) {
        let (now, is_at_old_level) = (self.now(), self.is_at_old_level());
        let Some(attempt) = self.ledger.attempt(id).filter(|attempt| !attempt.progress.abandoned) else { return };
        let Some(step) = self.steps.get_mut(&(JobId(id.job), ended.step)).map(Arc::make_mut) else { return };
        let Some(share) = step.shares.iter_mut().find(|share| share.node == node && !share.ended) else { return };
        share.ended = true;
        add_usage(&mut step.usage, ended.usage);

        let reported = final_outcome(ended.outcome);
        let was_stopped = step.state() == JobState::Completing || (attempt.is_stopping() && reported.signal != 0);
        let worst = step.outcome.get_or_insert_with(|| reported.clone());
        // The other nodes' tasks often die of the one that ran out of memory, and with a higher status.
        let rank = |it: &Outcome| (!is_at_old_level && it.state() == JobState::OutOfMemory, it.exit_status());
        if rank(&reported) > rank(worst) {
            *worst = Outcome { cancelled_by: worst.cancelled_by, ..reported };
        }
        if was_stopped && matches!(worst.state(), JobState::Failed | JobState::Completed) {
            worst.set_state(JobState::Cancelled);
        }
        let is_over = step.shares.iter().all(|share| share.ended);
        if is_over {
            (step.state, step.ended_ms) = (worst.state, now);
        }
        self.reorder(id, |progress| progress.live_steps.retain(|&step| !is_over || step != ended.step));
    }

    /// Removes the steps of a job whose attempt is over.
    pub(crate) fn take_steps(&mut self, job: JobId) -> Vec<Step> {
        let mut steps: Vec<_> = self.steps_of(job).cloned().collect();
        for step in &mut steps {
            self.steps.remove(&(job, step.id));
            if !step.state().has_ended() {
                step.outcome.get_or_insert_default().set_state(JobState::Cancelled);
                (step.state, step.ended_ms) = (JobState::Cancelled.into(), self.now());
            }
        }
        steps
    }
}
