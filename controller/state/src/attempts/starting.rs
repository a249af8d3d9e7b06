//! Follows the scheduler's plan, as far as the jobs and the ledger still allow it.

use std::sync::Arc;

use rota_model::{Allocation, AttemptId, Indices, JobId, Moment, PartitionName, Requeue, Seconds, TimeLimit};

use super::Attempt;
use crate::command::{Plan, Start};
use crate::indexing::Indexing;
use crate::{Class, Effect, JobPhase, JobRecord, JobRefused, Load, Notice, State, request_hash};

/// Jobs of one class that start alike, one after the other in a plan. What they have in common is worked out once.
pub(crate) struct Series {
    class: Arc<Class>,
    partition: PartitionName,
    request_hash: u64,
    /// The partition's time limit, and the one to which the jobs were cut.
    time_limits: [Option<Seconds>; 2],
    running_class: Arc<Class>,
    /// The load of all but the first, which their payers get in one step.
    uncounted: Load,
    /// The latest, which is recorded at the end.
    overdue_from: Option<Moment>,
}

impl Series {
    fn new(job: &JobRecord, partition: &PartitionName, request_hash: u64, time_limits: [Option<Seconds>; 2]) -> Self {
        let [of_partition, cut_to] = time_limits;
        let of_partition = of_partition.filter(|_| job.request().time_follows_partition);
        let running_class = [of_partition, cut_to].into_iter().flatten().fold(job.class.clone(), with_time_limit);
        let (class, partition) = (job.class.clone(), partition.clone());
        Self {
            class,
            partition,
            request_hash,
            time_limits,
            running_class,
            uncounted: Load::default(),
            overdue_from: None,
        }
    }

    fn has(&self, job: &JobRecord, start: &Start) -> bool {
        Arc::ptr_eq(&self.class, &job.class)
            && self.partition == start.allocation.partition
            && (self.request_hash, self.time_limits) == (start.request_hash, [start.time_limit, start.cut_to])
    }
}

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

    /// The caller ends the series with [`Self::end_series`].
    pub(crate) fn start(&mut self, start: Start, series: &mut Option<Series>) -> Result<(), JobRefused> {
        let changed = JobRefused::Changed { job: start.job };
        let job = self.jobs.get(start.job).filter(|job| self.is_ready_for(job, &start)).ok_or(changed.clone())?.clone();
        self.end_series(series.take_if(|series| !series.has(&job, &start)));
        if series.is_none() && request_hash(job.request()) != start.request_hash {
            return Err(changed);
        }
        let allocation = Arc::new(Allocation { started: self.now(), ..start.allocation });
        self.ledger.admit(&allocation, job.uid(), &self.config().licences)?;

        let id = start.index.map_or(job.id, |index| self.split_off_task(job.id, index));
        let attempt = AttemptId { job: id, attempt: start.attempt };
        self.note_start(&job, start.index, &allocation);
        let class = match series {
            Some(series) => {
                series.uncounted.index(&Load::of(&series.running_class.request, &allocation), Indexing::Add);
                series.running_class.clone()
            }
            None => {
                let first =
                    Series::new(&job, &allocation.partition, start.request_hash, [start.time_limit, start.cut_to]);
                let class = series.insert(first).running_class.clone();
                self.begin_spells(&job, &allocation.partition);
                self.index_load_of(
                    &class,
                    &allocation.partition,
                    &Load::of(&class.request, &allocation),
                    Indexing::Add,
                );
                class
            }
        };
        if let Some(series) = series {
            series.overdue_from = start.overdue_from.or(series.overdue_from);
        }
        self.ledger.insert(Attempt::new(attempt, class.clone(), allocation.clone()));
        self.edit_job(id, |job| (job.phase, job.class, job.preempted) = (JobPhase::Running(allocation), class, None));
        self.tell_nodes(attempt);
        self.tell_of_start(id);
        if job.wants_mail {
            self.effects.push(Effect::Mail(Notice::Began(self.view(id)).into()));
        }
        Ok(())
    }

    pub(crate) fn end_series(&mut self, series: Option<Series>) {
        let Some(Series { running_class, partition, uncounted, overdue_from, .. }) = series else { return };
        self.note_overdue_from(&running_class, &partition, overdue_from);
        if uncounted.held.jobs > 0 {
            self.index_load_of(&running_class, &partition, &uncounted, Indexing::Add);
        }
    }

    pub(crate) fn may_start(&self, job: &JobRecord, start: &Start) -> bool {
        self.is_ready_for(job, start) && request_hash(job.request()) == start.request_hash
    }

    fn is_ready_for(&self, job: &JobRecord, start: &Start) -> bool {
        let has_the_task = match (&job.array, start.index) {
            (Some(part), Some(index)) => part.contains(index) && self.room_in(part.array_id) > 0,
            (None, None) => true,
            _ => false,
        };
        job.is_ready()
            && has_the_task
            && job.restarts == start.attempt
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
