//! What has happened to a job, and what that means for a condition on it.

use std::sync::Arc;

use rota_model::{ArraySummary, Cause, Condition, ConditionKind, Indices, JobId, JobState, Moment, Outcome};

use super::JobRecord;
use super::waits::{Awaited, Rank};

#[derive(Clone, Debug, PartialEq)]
pub struct ParentNews {
    pub parent: JobId,
    /// Empty for the whole job or array.
    pub tasks: Indices,
    pub started: Option<Moment>,
    /// `None` if it has only started.
    pub succeeded: Option<bool>,
    /// For a job that can now never run.
    pub cause: Option<Cause>,
}

impl ParentNews {
    pub(super) fn of_start(parent: JobId, started: Option<Moment>) -> Self {
        Self { parent, tasks: Indices::default(), started, succeeded: None, cause: None }
    }

    pub(super) fn of_running_task(task: &JobRecord) -> Option<Self> {
        let (index, started) = (task.index()?, task.allocation()?.started);
        Some(Self { tasks: Indices::single(index), ..Self::of_start(task.submission_id(), Some(started)) })
    }

    pub(super) fn of_end(job: JobId, name: &str, outcome: &Outcome, started: Option<Moment>) -> Self {
        let inherited = outcome.cause.as_ref().and_then(Cause::first_failure);
        let cause = inherited.unwrap_or_else(|| Cause::ParentEnded { job, name: name.into(), state: outcome.state });
        let succeeded = Some(outcome.state == JobState::Completed);
        Self { succeeded, cause: (!cause.is_empty()).then_some(cause), ..Self::of_start(job, started) }
    }

    pub(super) fn of_array_end(array: &ArraySummary) -> Option<Self> {
        Some(Self::of_end(array.id, &array.name, array.outcome.as_ref()?, array.started))
    }

    pub(super) fn of_tasks(array: &ArraySummary, tasks: Indices, succeeded: bool) -> Self {
        let (job, name) = (array.id, array.name.clone());
        let cause = match succeeded {
            true => Cause::ParentTaskSucceeded { job, name },
            false => Cause::ParentTaskFailed { job, name },
        };
        Self { tasks, succeeded: Some(succeeded), cause: Some(cause), ..Self::of_start(job, array.started) }
    }

    /// Of the array's tasks that have ended: first the ones that failed, then the others.
    pub(super) fn of_ended_tasks(array: &ArraySummary, unfinished: &[&Arc<JobRecord>]) -> Vec<Self> {
        let mut failed: Vec<Indices> =
            vec![array.failed_tasks.iter().copied().filter(|&index| array.indices.contains(index)).collect()];
        failed.extend(array.failed_groups.iter().cloned());
        let mut not_succeeded: Vec<Indices> = vec![unfinished.iter().filter_map(|job| job.index()).collect()];
        let groups = unfinished.iter().filter(|job| job.index().is_none()).flat_map(|job| &job.array);
        not_succeeded.extend(groups.map(|part| part.indices()).chain(failed.clone()));
        let succeeded = not_succeeded.iter().fold(array.indices.clone(), |rest, other| rest.split(other).1);

        let outcomes = failed.into_iter().map(|tasks| (tasks, false)).chain([(succeeded, true)]);
        let outcomes = outcomes.filter(|(tasks, _)| !tasks.is_empty());
        outcomes.map(|(tasks, succeeded)| Self::of_tasks(array, tasks, succeeded)).collect()
    }

    /// The first entry of an index of conditions that it may concern. `from` gives the first that awaits this or more.
    pub(super) fn first_concerned<T>(&self, from: impl Fn(Awaited) -> Option<(Awaited, T)>) -> Option<(Awaited, T)> {
        let (Some(first), Some(last)) = (self.tasks.first(), self.tasks.last()) else { return from(Awaited::Whole) };
        let on_any_task = from(Awaited::AnyTask).filter(|(awaited, _)| *awaited == Awaited::AnyTask);
        on_any_task.or_else(|| from(Awaited::Task(first)).filter(|(awaited, _)| *awaited <= Awaited::Task(last)))
    }

    /// The open conditions of `job` that it is about.
    pub(super) fn concerns(&self, job: &JobRecord) -> Vec<Rank> {
        let Some(waits) = &job.waits else { return Vec::new() };
        let open_on = |tasks| waits.open_on(self.parent, self.succeeded.is_some(), tasks);
        if self.tasks.is_empty() {
            return open_on(None..=Some(u32::MAX));
        }
        let covers_the_job = || job.array.as_ref().is_some_and(|own| own.indices().split(&self.tasks).1.is_empty());
        let mut ranks = open_on(None..=None);
        ranks.retain(|&rank| waits.condition(rank).kind == ConditionKind::AfterCorresponding && covers_the_job());
        let named = open_on(self.tasks.first()..=self.tasks.last()).into_iter();
        ranks.extend(named.filter(|&rank| waits.condition(rank).index.is_some_and(|index| self.tasks.contains(index))));
        ranks
    }

    /// For a condition that it concerns: the time before which the job may not start.
    pub(super) fn delays_until(&self, condition: &Condition, now: Moment) -> Option<Moment> {
        (condition.kind == ConditionKind::After).then(|| self.started.unwrap_or(now) + condition.delay)
    }

    /// For a condition that it concerns.
    pub(super) fn meets(&self, condition: &Condition) -> bool {
        match condition.kind {
            ConditionKind::After | ConditionKind::AfterAny | ConditionKind::Singleton => true,
            ConditionKind::AfterCorresponding if condition.after_any_outcome => true,
            ConditionKind::AfterOk | ConditionKind::AfterCorresponding => self.succeeded == Some(true),
            ConditionKind::AfterNotOk => self.succeeded == Some(false),
        }
    }
}
