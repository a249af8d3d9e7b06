//! Arrays: one record stands for many tasks, and is split when they part ways.

use std::iter::successors;
use std::sync::Arc;

use rota_model::{ArraySummary, ArrayTasks, Indices, JobId, JobRef, JobState, Outcome};

use super::{JobRecord, SHORT_LIST};
use crate::State;
use crate::previous_release::Since3;

/// Which of an array's tasks have ended, in a form that a new dependent can be told without a search. The summary has
/// those that were cancelled together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EndedTasks {
    pub succeeded: Indices,
    pub failed_alone: Indices,
}

impl JobRecord {
    pub(super) fn has_task_among(&self, wanted: &Indices) -> bool {
        self.array.as_ref().is_some_and(|part| match &part.tasks {
            ArrayTasks::One(index) => wanted.contains(*index),
            ArrayTasks::Group(indices) => !indices.split(wanted).0.is_empty(),
        })
    }
}

impl State {
    /// An unfinished array as a whole.
    pub fn array(&self, id: JobId) -> Option<&ArraySummary> {
        self.arrays.get(&id).map(Arc::as_ref)
    }

    pub(crate) fn array_mut(&mut self, id: JobId) -> Option<&mut ArraySummary> {
        self.arrays.get_mut(&id).map(Arc::make_mut)
    }

    pub(super) fn add_array(&mut self, array: ArraySummary) {
        if self.does(Since3::ListsAreShared) {
            self.ended_tasks.insert(array.id, EndedTasks::default());
        }
        self.arrays.insert(array.id, array.into());
    }

    pub(super) fn remove_array(&mut self, id: JobId) -> Option<Arc<ArraySummary>> {
        self.ended_tasks.remove(&id);
        self.arrays.remove(&id)
    }

    pub fn running_tasks(&self, array: JobId) -> u64 {
        self.jobs.running_records(array)
    }

    /// How many more of the array's tasks may start.
    pub fn room_in(&self, array: JobId) -> u64 {
        match self.array(array).map_or(0, |array| array.throttle) {
            // A hold or a cancel may not have reached them all yet.
            _ if self.is_being_changed(array) => 0,
            0 => u64::MAX,
            throttle => u64::from(throttle).saturating_sub(self.running_tasks(array)),
        }
    }

    /// The records of the unfinished jobs that `reference` names, or names a part of.
    pub fn records_of<'a>(&'a self, reference: &JobRef) -> impl Iterator<Item = &'a Arc<JobRecord>> + use<'a> {
        let JobRef { id, indices: wanted } = reference.clone();
        let is_plain = wanted.is_empty() && !self.arrays.contains_key(&id);
        let plain = if is_plain { self.jobs.get(id) } else { self.het_part_at(id, &wanted) };

        let groups = self.jobs.task_groups(id).filter({
            let wanted = wanted.clone();
            move |job| wanted.is_empty() || job.has_task_among(&wanted)
        });
        let first = self.next_single_task(id, &wanted, 0);
        let singles = successors(first, move |task| self.next_single_task(id, &wanted, task.index()?.checked_add(1)?));
        plain.into_iter().chain(groups).chain(singles)
    }

    fn het_part_at(&self, leader: JobId, offsets: &Indices) -> Option<&Arc<JobRecord>> {
        let is_one = offsets.len() == 1 && !self.arrays.contains_key(&leader);
        let part = is_one.then(|| self.jobs.get(leader))??.het_part().filter(|part| part.is_leader())?;
        self.jobs.get(part.ids_at(offsets).next()?)
    }

    /// The first wanted task from `index` on that has a record to itself. It leaps over the gaps on either side.
    fn next_single_task(&self, array: JobId, wanted: &Indices, mut index: u32) -> Option<&Arc<JobRecord>> {
        loop {
            let task = self.jobs.of_array(array, (Some(index), JobId::MIN)).next()?;
            let found = task.index()?;
            index = if wanted.is_empty() { found } else { wanted.first_from(found)? };
            if index == found {
                return Some(task);
            }
        }
    }

    /// How many indices must be looked at one by one to part the named tasks from the others.
    pub fn cost_of_naming(&self, reference: &JobRef) -> u64 {
        let groups = self.jobs.task_groups(reference.id).flat_map(|job| &job.array);
        groups.map(|part| part.indices().cost_of_split(&reference.indices)).sum()
    }

    /// Whether a record is of an array's tasks, and is to go on without its long list of conditions.
    pub(crate) fn drops_conditions(&self, job: &JobRecord) -> bool {
        let is_long = job.waits.as_ref().is_some_and(|waits| waits.count() > SHORT_LIST);
        is_long && job.array.is_some() && self.does(Since3::LongListsAreKeptOnce)
    }

    /// Gives those of a record's tasks that are in `wanted` a record of their own, unless they have one. `None` if
    /// it has none of them.
    pub(crate) fn split_off(&mut self, id: JobId, wanted: &Indices) -> Option<JobId> {
        self.split_off_as(id, wanted, |_| {})
    }

    /// `edit` changes a new record before it enters the indexes.
    pub(crate) fn split_off_as(
        &mut self,
        id: JobId,
        wanted: &Indices,
        edit: impl FnOnce(&mut JobRecord),
    ) -> Option<JobId> {
        let job = self.jobs.known(id).clone();
        let array = job.submission_id();
        let (inside, outside) = job.array.as_ref()?.indices().split(wanted);
        if inside.is_empty() {
            return None;
        }
        // Even the last task gets an id of its own, since the array's id stands for them all.
        if outside.is_empty() && (id != array || inside.len() > 1) {
            return Some(id);
        }
        let part_id = self.next_job_ids(1);
        let mut part = JobRecord { id: part_id, ..JobRecord::clone(&job) };
        part.set_tasks(array, inside);
        edit(&mut part);
        self.add_record(part);
        if outside.is_empty() {
            self.remove_record(id);
        } else {
            self.jobs.edit(id, |rest| rest.set_tasks(array, outside));
        }
        Some(part_id)
    }

    /// Adds the end of some tasks to the summary of their array.
    pub(crate) fn add_end_to_summary(&mut self, tasks: &JobRecord, outcome: &Outcome) {
        let Some(part) = &tasks.array else { return };
        if let (Some(index), Some(ended)) = (part.index(), self.ended_tasks.get_mut(&part.array_id)) {
            match outcome.state {
                JobState::Completed => ended.succeeded.insert(index),
                _ => ended.failed_alone.insert(index),
            }
        }
        let counts_failures = self.does(Since3::FailuresAreCounted);
        let array = self.array_mut(part.array_id).expect("an array outlasts its tasks");
        if counts_failures && outcome.state != JobState::Completed {
            array.count_failure(outcome);
        }
        if array.outcome.as_ref().is_none_or(|worst| outcome.exit_status() > worst.exit_status()) {
            array.outcome = Some(outcome.clone());
        }
        match &part.tasks {
            _ if outcome.state == JobState::Completed => {}
            ArrayTasks::One(index) => _ = array.failed_tasks.insert(*index),
            ArrayTasks::Group(indices) => array.failed_groups.push_back(indices.clone()),
        }
    }
}
