//! Jobs as readers and the scheduler see them.

use std::ops::Bound;
use std::sync::Arc;

use rota_model::{Allocation, ArrayOutline, ArrayPart, ArraySummary, Job, JobFilter, JobId, JobSpec, JobState};

use super::sweeps::Marked;
use super::{Class, JobRecord, Place, Queue, SharedList};
use crate::{Attempt, State};

/// All that is needed to show a job, later and without the state.
#[derive(Clone, Debug, PartialEq)]
pub struct JobView {
    pub record: Arc<JobRecord>,
    pub attempt: Option<Arc<Attempt>>,
    array: Option<Arc<ArraySummary>>,
    list: Option<Arc<SharedList>>,
}

impl JobView {
    pub fn show(&self) -> Job {
        let shown = show(&self.record, self.attempt.as_deref(), self.array.as_deref(), self.list.as_deref());
        Job { allocation: self.attempt.as_ref().map(|attempt| Allocation::clone(&attempt.allocation)), ..shown }
    }
}

/// All but the allocation, which can be large.
fn show(job: &JobRecord, attempt: Option<&Attempt>, array: Option<&ArraySummary>, list: Option<&SharedList>) -> Job {
    let spec = JobSpec {
        name: job.name.to_string(),
        account: job.class.account.clone(),
        request: job.class.request.clone(),
        dependencies: job.waits.as_ref().map(|waits| waits.dependencies(list.map(|list| &list.common))),
        nice: job.nice,
        requeue: job.requeue,
        ..job.details.read()
    };
    let mut shown = Job::pending(job.id, job.class.user.clone(), spec, job.submitted);
    (shown.hold, shown.hold_cause) = (job.hold, job.hold_cause);
    (shown.restarts, shown.array) = (job.restarts, job.array.clone());
    shown.preempted = job.preempted.as_deref().cloned();
    if let (Some(spec), Some(array)) = (&mut shown.spec.array, array) {
        spec.throttle = array.throttle;
        // A long list is kept once. The record under the array's own id shows it, but that goes when the last task
        // starts. So the first task shows it too.
        let has_first_task = job.array.as_ref().and_then(ArrayPart::first) == array.indices.first();
        if spec.ranges.is_empty() && (job.id == array.id || has_first_task) {
            spec.ranges = array.indices.ranges().collect();
        } else if spec.ranges.is_empty() {
            shown.outline = ArrayOutline::of(&array.indices);
        }
    }
    if let Some(attempt) = attempt {
        shown.state = attempt.job_state();
        shown.outcome = attempt.ending().map(|ending| ending.outcome.clone());
        (shown.suspension, shown.suspended) = (attempt.suspension().cloned(), attempt.suspended);
        (shown.usage, shown.limits) = (attempt.usage, attempt.limits.clone());
    }
    shown
}

impl State {
    pub fn job(&self, id: JobId) -> Option<&Arc<JobRecord>> {
        self.jobs.get(id)
    }

    /// Every job whose submission has taken effect, by id.
    pub fn jobs(&self) -> impl Iterator<Item = &Arc<JobRecord>> {
        self.jobs_from(JobId::MIN)
    }

    pub fn jobs_from(&self, first: JobId) -> impl Iterator<Item = &Arc<JobRecord>> {
        self.jobs.from(first).filter(|job| !self.is_provisional(job.submission_id()))
    }

    /// The job without its steps, and without the reason why it waits.
    pub fn show(&self, job: &JobRecord) -> Job {
        self.show_with(job, self.attempt_of(job).map(|attempt| Allocation::clone(&attempt.allocation)))
    }

    pub(crate) fn show_with(&self, job: &JobRecord, allocation: Option<Allocation>) -> Job {
        let (attempt, list) = (self.attempt_of(job).map(Arc::as_ref), self.list_of(job).map(Arc::as_ref));
        Job { allocation, ..show(job, attempt, self.array(job.submission_id()), list) }
    }

    pub(crate) fn view(&self, id: JobId) -> JobView {
        let record = self.jobs.known(id).clone();
        let (attempt, array) = (self.attempt_of(&record).cloned(), self.arrays.get(&record.submission_id()).cloned());
        JobView { list: self.list_of(&record).cloned(), record, attempt, array }
    }

    /// The same as `JobFilter::admits`, without the cost of showing the job.
    pub fn passes(&self, filter: &JobFilter, job: &JobRecord) -> bool {
        let allocation = job.allocation();
        let partitions = allocation.map_or(&job.request().partitions[..], |it| std::slice::from_ref(&it.partition));
        let state = self.attempt_of(job).map_or(JobState::Pending, |attempt| attempt.job_state());
        let mut nodes = allocation.into_iter().flat_map(Allocation::nodes);
        filter.admits_class(job.uid(), &job.class.account, job.request(), partitions)
            && filter.admits_state(state)
            && (filter.names.is_empty() || filter.names.iter().any(|name| **name == *job.name))
            && (filter.nodes.is_empty() || nodes.any(|node| filter.nodes.contains(node)))
            && (filter.qos.is_empty() || filter.qos.contains(&job.details.read().qos))
    }

    /// Of all unfinished jobs.
    pub fn classes(&self) -> impl Iterator<Item = &Arc<Class>> {
        self.jobs.classes().keys()
    }

    /// The ready jobs, by class.
    pub fn queues(&self) -> impl ExactSizeIterator<Item = (&Arc<Class>, &Queue)> {
        self.jobs.queues()
    }

    /// The first job of a queue from a place on, past those that are marked as cancelled.
    pub fn next_in(&self, queue: &Queue, mut from: Bound<Place>) -> Option<Place> {
        loop {
            let place = *queue.range((from, Bound::Unbounded)).next()?;
            from = Bound::Excluded(match self.how_marked(self.job(place.id)?) {
                None => return Some(place),
                Some(Marked::ThisJob) => place,
                Some(Marked::ClassUpTo(submission)) => place.end_of(submission),
            });
        }
    }

    /// Whether a pass of the scheduler has anything to decide.
    pub fn has_work_for_a_pass(&self) -> bool {
        self.queues().len() > 0 || !self.header.preemptors.is_empty() || self.ledger.suspended().next().is_some()
    }

    /// It may say no too early while a silent node holds an attempt that its job has left behind.
    pub fn has_jobs_that_wait(&self) -> bool {
        self.queues().len() > 0 || self.jobs.len() > self.ledger.attempt_count()
    }

    /// How many jobs wait and how many run, with an array counted by its tasks.
    pub fn census(&self) -> (u64, u64) {
        let running = self.ledger.attempts().filter(|attempt| !attempt.is_abandoned()).count() as u64;
        let groups = self.arrays.keys().flat_map(|&array| self.jobs.task_groups(array));
        let further_tasks: u64 = groups.map(|job| job.count().saturating_sub(1)).sum();
        (self.jobs.len() as u64 - running + further_tasks, running)
    }
}
