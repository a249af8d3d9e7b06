//! Arrays: splitting their records, and summing up their tasks as they end.

use std::sync::Arc;

use imbl::{OrdSet, Vector};
use rota_proto::indices::Indices;
use rota_proto::log::Family;
use rota_proto::{ArraySpec, JobRef, JobState, Outcome};

use crate::jobs::Entry;
use crate::{Job, JobId, State, Tasks};

/// What an array's tasks share, for as long as one is unfinished.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// Without the failures, which would make each change of it cost as much as they are many.
    pub summary: Arc<Family>,
    failed_tasks: OrdSet<u32>,
    failed_ranges: Vector<ArraySpec>,
}

impl From<Family> for Array {
    fn from(mut summary: Family) -> Self {
        let failed_tasks = summary.failed_tasks.drain(..).collect();
        let failed_ranges = summary.failed_ranges.drain(..).collect();
        Self { summary: summary.into(), failed_tasks, failed_ranges }
    }
}

impl Array {
    pub fn family(&self) -> Family {
        let failed_tasks = self.failed_tasks.iter().copied().collect();
        Family { failed_tasks, failed_ranges: self.failed_ranges.iter().cloned().collect(), ..(*self.summary).clone() }
    }

    pub fn note_end(&mut self, job: &Job, outcome: &Outcome) {
        if self.summary.outcome.as_ref().is_none_or(|worst| outcome.exit_status() > worst.exit_status()) {
            Arc::make_mut(&mut self.summary).outcome = Some(outcome.clone());
        }
        match (job.index(), &job.tasks) {
            _ if outcome.state() == JobState::Completed => {}
            (Some(index), _) => _ = self.failed_tasks.insert(index),
            (None, tasks) => self
                .failed_ranges
                .extend(tasks.iter().map(|tasks| ArraySpec { indices: tasks.indices.ranges().into(), throttle: 0 })),
        }
    }
}

impl State {
    /// An unfinished array as a whole.
    pub fn array(&self, id: JobId) -> Option<&Family> {
        self.arrays.get(&id).map(|array| &*array.summary)
    }

    pub fn running_tasks(&self, array: JobId) -> u64 {
        self.jobs.task_records(array, true)
    }

    /// How many more of the array's tasks its throttle lets run.
    pub fn room_in(&self, array: JobId) -> u64 {
        match self.array(array).map_or(0, |array| array.throttle) {
            0 => u64::MAX,
            throttle => u64::from(throttle).saturating_sub(self.running_tasks(array)),
        }
    }

    /// The records of the unfinished jobs that `reference` names, or names a part of.
    pub fn records_of(&self, reference: &JobRef) -> Vec<&Arc<Job>> {
        let id = JobId(reference.id);
        if reference.indices.is_empty() {
            return match self.arrays.contains_key(&id) {
                true => self.jobs.of_array(id, 0..=u32::MAX).collect(),
                false => self.jobs.get(id).into_iter().collect(),
            };
        }
        let wanted = Indices::new(&reference.indices).unwrap_or_default();
        let (Some(first), Some(last)) = (wanted.first(), wanted.last()) else { return Vec::new() };
        let overlaps = |job: &&Arc<Job>| job.tasks.iter().any(|tasks| !tasks.indices.split(&wanted).0.is_empty());
        self.jobs.of_array(id, first..=last).filter(overlaps).collect()
    }

    /// Gives those of a record's tasks that are in `wanted` a record of their own.
    pub(crate) fn split_off(&mut self, id: JobId, wanted: &Indices) -> Option<JobId> {
        let job = self.jobs.get(id)?;
        let Tasks { array, indices } = job.tasks.as_ref()?;
        let (array, (inside, outside)) = (*array, indices.split(wanted));
        if inside.is_empty() {
            return None;
        }
        // The array's id never becomes one task's, or a task that named itself would name them all.
        if outside.is_empty() && (id != array || inside.len() > 1) {
            return Some(id);
        }
        let mut rest = self.jobs.remove(id)?;
        rest.tasks = None;
        let part = Job { id: self.next_job_ids(1), tasks: Some(Tasks { array, indices: inside }), ..rest.clone() };
        let part_id = part.id;
        self.jobs.insert(part);
        if !outside.is_empty() {
            rest.tasks = Some(Tasks { array, indices: outside });
            self.files.count(&rest, Entry::Add);
            self.jobs.insert(rest);
        }
        Some(part_id)
    }
}
