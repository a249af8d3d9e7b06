//! Follows the scheduler's plan, as far as the jobs and the ledger still allow it.

use std::sync::Arc;

use rota_model::{Allocation, AttemptId, Indices, JobId, Requeue, Seconds, TimeLimit};

use super::Attempt;
use crate::command::{Plan, Start};
use crate::indexing::Indexing;
use crate::{Class, Effect, JobPhase, JobRecord, JobRefused, Notice, State, request_hash};

impl State {
    /// The attempt on a silent node that keeps this job from starting again.
    pub fn attempt_in_the_way(&self, job: &JobRecord) -> Option<&Arc<Attempt>> {
        if job.restarts == 0 || job.requeue == Requeue::OnNodeFailure {
            return None;
        }
        self.ledger.attempt_before(job.attempt())
    }

    pub(crate) fn follow_plan(&mut self, plan: Plan) -> Vec<(u32, JobRefused)> {
        self.header_mut().promised = plan.promised;
        self.forget_preemptors(plan.settled);
        let mut verdicts = self.start_all(plan.starts);
        verdicts.extend(plan.resumes.into_iter().map(|id| self.resume(id)));
        verdicts.extend(plan.takeovers.into_iter().map(|takeover| self.take_over(takeover)));
        (0..).zip(verdicts).filter_map(|(position, verdict)| Some((position, verdict.err()?))).collect()
    }

    pub(crate) fn start(&mut self, start: Start) -> Result<(), JobRefused> {
        let job = self.jobs.get(start.job).filter(|job| self.may_start(job, &start));
        let job = job.ok_or(JobRefused::Changed { job: start.job })?.clone();
        let allocation = Arc::new(Allocation { started: self.now(), ..start.allocation });
        self.ledger.admit(&allocation, job.uid(), &self.config().licences)?;

        let id = start.index.map_or(job.id, |index| self.split_off_task(job.id, index));
        let attempt = AttemptId { job: id, attempt: start.attempt };
        self.note_start(&job, start.index, &allocation);
        self.charge_start(&job, &allocation.partition, start.overdue_from);
        let of_partition = start.time_limit.filter(|_| job.request().time_follows_partition);
        let class = [of_partition, start.cut_to].into_iter().flatten().fold(job.class.clone(), with_time_limit);
        self.ledger.insert(Attempt::new(attempt, class.clone(), allocation.clone()));
        self.index_load(attempt, Indexing::Add);
        self.edit_job(id, |job| (job.phase, job.class, job.preempted) = (JobPhase::Running(allocation), class, None));
        self.tell_nodes(attempt);
        self.tell_of_start(id);
        if job.wants_mail {
            self.effects.push(Effect::Mail(Notice::Began(self.view(id)).into()));
        }
        Ok(())
    }

    pub(crate) fn may_start(&self, job: &JobRecord, start: &Start) -> bool {
        let has_the_task = match (&job.array, start.index) {
            (Some(part), Some(index)) => part.contains(index) && self.room_in(part.array_id) > 0,
            (None, None) => true,
            _ => false,
        };
        job.is_ready()
            && has_the_task
            && job.restarts == start.attempt
            && request_hash(job.request()) == start.request_hash
            && self.attempt_in_the_way(job).is_none()
            && self.canceller_of(job).is_none()
    }

    /// The task's dependencies are met, so it leaves a long list of them behind.
    fn split_off_task(&mut self, id: JobId, index: u32) -> JobId {
        let drops_conditions = self.drops_conditions(self.jobs.known(id));
        let shorten = |task: &mut JobRecord| {
            if drops_conditions {
                task.waits = None;
            }
        };
        let task = self.split_off_as(id, &Indices::single(index), shorten).expect("the job has this task");
        // It may have had a record to itself already.
        if drops_conditions && task == id {
            self.jobs.edit(id, shorten);
        }
        task
    }
}

/// It only ever shrinks, so the plan that placed the job holds.
fn with_time_limit(mut class: Arc<Class>, limit: Seconds) -> Arc<Class> {
    let limit = class.request.time_limit.length().map_or(limit, |planned| planned.min(limit));
    Arc::make_mut(&mut class).request.time_limit = TimeLimit::Of(limit);
    class
}
