//! The table of unfinished jobs, and its indexes. Every index entry follows from one job's record alone.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use rota_model::{ArrayPart, JobId, Moment, Uid};

use super::waits::{Awaited, Rank};
use super::{Class, JobRecord, SharedLists};
use crate::indexing::Indexing;
use crate::visits::count_visit;

/// A job's place among its owner's jobs: lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub nice: i32,
    submission: JobId,
    first_index: Option<u32>,
    pub id: JobId,
}

impl Place {
    pub fn of(job: &JobRecord) -> Self {
        let first_index = job.array.as_ref().and_then(ArrayPart::first);
        Self { nice: job.nice, submission: job.submission_id(), first_index, id: job.id }
    }

    /// The last place that a job of the same nice value can have, if it was submitted no later than `submission`.
    pub fn end_of(self, submission: JobId) -> Self {
        Self { submission, first_index: Some(u32::MAX), id: JobId::MAX, ..self }
    }
}

/// The ready jobs of one class.
pub type Queue = OrdSet<Place>;

/// A record's place in its array: its index and its id. Records of several tasks have no index, and so come first.
pub type TaskKey = (Option<u32>, JobId);
pub const FIRST_KEY: TaskKey = (None, JobId::MIN);
pub const LAST_KEY: TaskKey = (Some(u32::MAX), JobId::MAX);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobTable {
    by_id: OrdMap<JobId, Arc<JobRecord>>,
    /// One copy of each class, and how many jobs share it, with an array counted by its tasks.
    classes: OrdMap<Arc<Class>, u64>,
    /// By how much those counts have changed. Empty between entries.
    changed_counts: BTreeMap<Arc<Class>, i64>,
    ready: OrdMap<Arc<Class>, Queue>,
    timers: OrdSet<(Moment, JobId)>,
    /// By array.
    tasks: OrdSet<(JobId, TaskKey)>,
    /// (array, whether running): how many records.
    task_records: OrdMap<(JobId, bool), u64>,
    /// (parent, what of it, child, which of its conditions), for the open conditions of jobs without a shared list.
    dependents: OrdSet<(JobId, Awaited, JobId, Rank)>,
    pub(crate) lists: SharedLists,
    /// For `singleton` and for cancelling by name.
    namesakes: OrdSet<Namesake>,
}

/// The jobs of one class, while a snapshot is read.
pub struct RestoredClass {
    pub class: Arc<Class>,
    count: u64,
    ready: Queue,
}

impl From<Arc<Class>> for RestoredClass {
    fn from(class: Arc<Class>) -> Self {
        Self { class, count: 0, ready: Queue::new() }
    }
}

/// Name, owner, submission and record.
type Namesake = (Arc<str>, Uid, JobId, JobId);

fn namesake(job: &JobRecord) -> Namesake {
    (job.name.clone(), job.uid(), job.submission_id(), job.id)
}

impl JobTable {
    pub fn get(&self, id: JobId) -> Option<&Arc<JobRecord>> {
        count_visit();
        self.by_id.get(&id)
    }

    /// For an id that comes from an index, or from the ledger.
    pub fn known(&self, id: JobId) -> &Arc<JobRecord> {
        self.get(id).expect("the indexes and the ledger name only jobs that exist")
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn from(&self, id: JobId) -> impl Iterator<Item = &Arc<JobRecord>> {
        self.by_id.range(id..).map(|(_, job)| job).inspect(|_| count_visit())
    }

    pub fn insert(&mut self, job: JobRecord) {
        self.index_open_conditions(&job, Indexing::Add);
        self.put(job);
    }

    /// As `insert`, but what is kept by class goes into `of_class`, for `adopt`. To find a class costs more than all else.
    pub fn restore(&mut self, job: JobRecord, of_class: &mut RestoredClass) {
        of_class.count += job.count();
        if job.is_ready() {
            of_class.ready.insert(Place::of(&job));
        }
        self.index_open_conditions(&job, Indexing::Add);
        self.namesakes.insert(namesake(&job));
        self.index_beside_class(&job, Indexing::Add);
        self.by_id.insert(job.id, Arc::new(job));
    }

    pub fn adopt(&mut self, RestoredClass { class, count, ready }: RestoredClass) {
        Indexing::Add.in_count(&mut self.classes, class.clone(), count);
        if !ready.is_empty() {
            self.ready.insert(class, ready);
        }
    }

    pub fn remove(&mut self, id: JobId) -> Arc<JobRecord> {
        let job = self.take(id);
        self.index_open_conditions(&job, Indexing::Remove);
        job
    }

    /// `edit` may replace the job's conditions. Only `close` may decide one.
    pub fn edit(&mut self, id: JobId, edit: impl FnOnce(&mut JobRecord)) {
        let before = self.known(id).clone();
        let mut job = JobRecord::clone(&before);
        edit(&mut job);
        let same_list = before.waits.iter().zip(&job.waits).any(|(old, new)| old.has_same_list(new));
        if !same_list || before.index() != job.index() {
            self.index_open_conditions(&before, Indexing::Remove);
            self.index_open_conditions(&job, Indexing::Add);
        }
        // Most changes leave these two indexes as they are, and they cost most.
        if !Arc::ptr_eq(&before.class, &job.class) || before.count() != job.count() {
            self.count_in_class(&before, Indexing::Remove);
            job.class = self.shared(job.class);
            self.count_in_class(&job, Indexing::Add);
        }
        if namesake(&before) != namesake(&job) {
            Indexing::Remove.in_set(&mut self.namesakes, namesake(&before));
            Indexing::Add.in_set(&mut self.namesakes, namesake(&job));
        }
        self.index_progress(&before, Indexing::Remove);
        self.index_progress(&job, Indexing::Add);
        self.by_id.insert(id, Arc::new(job));
    }

    /// Decides some of a job's open conditions: whether each is met.
    pub fn close(&mut self, id: JobId, verdicts: &[(Rank, bool)]) {
        let mut job = Arc::unwrap_or_clone(self.take(id));
        for &(rank, is_met) in verdicts {
            self.index_condition(&job, rank, Indexing::Remove);
            Arc::make_mut(job.waits.as_mut().expect("a rank is of a condition")).close(rank, is_met);
        }
        self.put(job);
    }

    /// The copy of a class that jobs already have, if any do.
    pub fn shared(&self, class: Arc<Class>) -> Arc<Class> {
        self.classes.get_key_value(&class).map_or(class, |(shared, _)| shared.clone())
    }

    fn put(&mut self, mut job: JobRecord) {
        job.class = self.shared(job.class);
        self.index(&job, Indexing::Add);
        self.by_id.insert(job.id, Arc::new(job));
    }

    fn take(&mut self, id: JobId) -> Arc<JobRecord> {
        let job = self.by_id.remove(&id).expect("only a job that exists is changed");
        self.index(&job, Indexing::Remove);
        job
    }

    /// Apart from the other indexes, since most changes leave a job's conditions as they are.
    fn index_open_conditions(&mut self, job: &JobRecord, indexing: Indexing) {
        for rank in job.waits.iter().filter(|waits| waits.shared.is_none()).flat_map(|waits| waits.open()) {
            self.index_condition(job, rank, indexing);
        }
    }

    fn index_condition(&mut self, job: &JobRecord, rank: Rank, indexing: Indexing) {
        let condition = job.waits.as_ref().expect("a rank is of a condition").condition(rank);
        if let Some(parent) = condition.parent()
            && job.list().is_none()
        {
            indexing.in_set(&mut self.dependents, (parent, Awaited::of(condition, job.array.as_ref()), job.id, rank));
        }
    }

    fn index(&mut self, job: &JobRecord, indexing: Indexing) {
        self.count_in_class(job, indexing);
        indexing.in_set(&mut self.namesakes, namesake(job));
        self.index_progress(job, indexing);
    }

    fn index_progress(&mut self, job: &JobRecord, indexing: Indexing) {
        if job.is_ready() {
            let queue = self.ready.entry(job.class.clone()).or_default();
            indexing.in_set(queue, Place::of(job));
            if queue.is_empty() {
                self.ready.remove(&job.class);
            }
        }
        self.index_beside_class(job, indexing);
    }

    fn index_beside_class(&mut self, job: &JobRecord, indexing: Indexing) {
        if let Some(list) = job.list() {
            self.lists.index_member(list, job.task_key(), indexing);
        }
        if let Some(due) = job.not_before.into_iter().chain(job.too_late()).min() {
            indexing.in_set(&mut self.timers, (due, job.id));
        }
        if let Some(part) = &job.array {
            indexing.in_set(&mut self.tasks, (part.array_id, job.task_key()));
            indexing.in_count(&mut self.task_records, (part.array_id, job.is_running()), 1);
        }
    }

    fn count_in_class(&mut self, job: &JobRecord, indexing: Indexing) {
        indexing.in_count(&mut self.classes, job.class.clone(), job.count());
        let change = self.changed_counts.entry(job.class.clone()).or_default();
        *change += if indexing == Indexing::Add { job.count() as i64 } else { -(job.count() as i64) };
    }

    pub fn classes(&self) -> &OrdMap<Arc<Class>, u64> {
        &self.classes
    }

    pub fn take_changed_counts(&mut self) -> BTreeMap<Arc<Class>, i64> {
        std::mem::take(&mut self.changed_counts)
    }

    pub fn queues(&self) -> impl ExactSizeIterator<Item = (&Arc<Class>, &Queue)> {
        self.ready.iter()
    }

    pub fn next_timer(&self) -> Option<(Moment, JobId)> {
        self.timers.get_min().copied()
    }

    /// The array's records from `first` on.
    pub fn of_array(&self, array: JobId, first: TaskKey) -> impl Iterator<Item = &Arc<JobRecord>> {
        self.tasks.range((array, first)..=(array, LAST_KEY)).map(|&(_, (_, id))| self.known(id))
    }

    /// The array's records that are not one task each.
    pub fn task_groups(&self, array: JobId) -> impl Iterator<Item = &Arc<JobRecord>> {
        self.of_array(array, FIRST_KEY).take_while(|job| job.index().is_none())
    }

    /// The task's record, if it has one to itself.
    pub fn single_task(&self, array: JobId, index: u32) -> Option<&Arc<JobRecord>> {
        self.of_array(array, (Some(index), JobId::MIN)).next().filter(|task| task.index() == Some(index))
    }

    pub fn running_records(&self, array: JobId) -> u64 {
        self.task_records.get(&(array, true)).copied().unwrap_or(0)
    }

    pub fn has_unstarted_tasks(&self, array: JobId) -> bool {
        self.task_records.contains_key(&(array, false))
    }

    pub fn has_tasks(&self, array: JobId) -> bool {
        self.has_unstarted_tasks(array) || self.running_records(array) > 0
    }

    /// The first job after `after` that waits for something of `parent`.
    pub fn next_dependent(&self, parent: JobId, after: (Awaited, JobId)) -> Option<(Awaited, JobId)> {
        let later = (Bound::Excluded((parent, after.0, after.1, Rank::MAX)), Bound::Unbounded);
        let &(found, watch, child, _) = self.dependents.range(later).next()?;
        (found == parent).then_some((watch, child))
    }

    /// The records of every user's jobs with this name.
    pub fn named(&self, name: &str) -> impl Iterator<Item = JobId> {
        let bound = |uid, id| (Arc::from(name), Uid(uid), id, id);
        self.namesakes.range(bound(0, JobId::MIN)..=bound(u32::MAX, JobId::MAX)).map(|&(.., id)| id)
    }

    /// (submission, record) of one user's jobs with one name, oldest first.
    pub fn namesakes(&self, uid: Uid, name: &Arc<str>) -> impl Iterator<Item = (JobId, JobId)> {
        let bound = |id| (name.clone(), uid, id, id);
        self.namesakes.range(bound(JobId::MIN)..=bound(JobId::MAX)).map(|&(_, _, submission, id)| (submission, id))
    }
}
