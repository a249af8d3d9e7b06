//! Arrays: one submission of many alike jobs, which are its tasks.

use std::cmp::Reverse;

use crate::{IndexRange, Indices, IndicesError, JobId, Moment, Outcome, Uid};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ArraySpec {
    /// As the user wrote them. The tasks of an array with a long list have an [`ArrayOutline`] in its place.
    pub ranges: Vec<IndexRange>,
    /// The most tasks that run at once. 0 is no limit.
    pub throttle: u32,
}

impl ArraySpec {
    pub fn indices(&self) -> Result<Indices, IndicesError> {
        Indices::new(&self.ranges)
    }
}

/// What each task must know of all the indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArrayOutline {
    pub first: u32,
    pub last: u32,
    pub count: u64,
}

impl ArrayOutline {
    pub fn of(indices: &Indices) -> Option<Self> {
        Some(Self { first: indices.first()?, last: indices.last()?, count: indices.len() })
    }
}

/// The part of an array that a job stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArrayPart {
    pub array_id: JobId,
    pub tasks: ArrayTasks,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ArrayTasks {
    /// A task with a job id of its own.
    One(u32),
    /// Tasks that wait together, or were cancelled together.
    Group(Indices),
}

impl ArrayPart {
    pub fn index(&self) -> Option<u32> {
        match self.tasks {
            ArrayTasks::One(index) => Some(index),
            ArrayTasks::Group(_) => None,
        }
    }

    pub fn indices(&self) -> Indices {
        match &self.tasks {
            ArrayTasks::One(index) => Indices::single(*index),
            ArrayTasks::Group(indices) => indices.clone(),
        }
    }

    pub fn first(&self) -> Option<u32> {
        match &self.tasks {
            ArrayTasks::One(index) => Some(*index),
            ArrayTasks::Group(indices) => indices.first(),
        }
    }

    pub fn count(&self) -> u64 {
        match &self.tasks {
            ArrayTasks::One(_) => 1,
            ArrayTasks::Group(indices) => indices.len(),
        }
    }

    pub fn contains(&self, index: u32) -> bool {
        match &self.tasks {
            ArrayTasks::One(own) => *own == index,
            ArrayTasks::Group(indices) => indices.contains(index),
        }
    }
}

/// How an array has gone so far, which is all that its dependents need. A plain job is one without indices.
#[derive(Clone, Debug, PartialEq)]
pub struct ArraySummary {
    pub id: JobId,
    pub name: String,
    pub owner: Uid,
    /// Of the worst task that has ended.
    pub outcome: Option<Outcome>,
    /// Of the task that started last.
    pub started: Option<Moment>,
    pub indices: Indices,
    pub failed_tasks: imbl::OrdSet<u32>,
    /// Those that were cancelled together.
    pub failed_groups: imbl::Vector<Indices>,
    /// How those of both kinds have failed, so that the next worst is known when one runs again. Failures from
    /// before level 3 are not counted.
    pub failures: Vec<Failures>,
    /// The most tasks that run at once. 0 is no limit.
    pub throttle: u32,
    /// Some of its tasks were put back in the queue after all had ended.
    pub has_ended_before: bool,
}

/// The ends of an array's records that have the same state and exit status.
#[derive(Clone, Debug, PartialEq)]
pub struct Failures {
    pub first: Outcome,
    pub count: u64,
}

fn is_alike(a: &Outcome, b: &Outcome) -> bool {
    a.state == b.state && a.exit_status() == b.exit_status()
}

impl ArraySummary {
    pub fn count_failure(&mut self, outcome: &Outcome) {
        match self.failures.iter_mut().find(|alike| is_alike(&alike.first, outcome)) {
            Some(alike) => alike.count += 1,
            None => self.failures.push(Failures { first: outcome.clone(), count: 1 }),
        }
    }

    /// For a task that runs again, and is no longer among the failed ones.
    pub fn take_back(&mut self, outcome: &Outcome) {
        if let Some(alike) = self.failures.iter_mut().find(|alike| is_alike(&alike.first, outcome)) {
            alike.count = alike.count.saturating_sub(1);
        }
        self.failures.retain(|alike| alike.count > 0);
        let was_alone_the_worst = self.outcome.as_ref().is_some_and(|worst| is_alike(worst, outcome))
            && self.failures.iter().all(|alike| !is_alike(&alike.first, outcome));
        let worst = self.failures.iter().map(|alike| &alike.first).min_by_key(|it| Reverse(it.exit_status()));
        if self.failed_tasks.is_empty() && self.failed_groups.is_empty() {
            self.outcome = None;
        } else if was_alone_the_worst && let Some(worst) = worst {
            self.outcome = Some(worst.clone());
        }
    }

    /// Of a job or an array of which nothing has started.
    pub fn new(id: JobId, name: String, owner: Uid) -> Self {
        let (outcome, started, indices, failed_tasks, failed_groups) = Default::default();
        Self {
            id,
            name,
            owner,
            outcome,
            started,
            indices,
            failed_tasks,
            failed_groups,
            failures: Vec::new(),
            throttle: 0,
            has_ended_before: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_that_was_never_counted_stays_the_worst() {
        let [worst, second, third] = [7, 2, 3].map(|code| Outcome::of_exit(code, 0));
        let mut array = ArraySummary::new(JobId(1), String::new(), Uid::ROOT);
        (array.outcome, array.failed_tasks) = (Some(worst.clone()), [1u32, 3].into_iter().collect());
        [&second, &third].into_iter().for_each(|outcome| array.count_failure(outcome));
        array.take_back(&second);
        assert_eq!(array.outcome, Some(worst));
    }
}
