//! The table of unfinished jobs, and its indexes.
//!
//! Every index entry follows from one job's record alone, and `index` both adds and removes them.
//! So the indexes cannot drift from the records.

use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use rota_proto::log::Class;

use crate::dependencies::Watch;
use crate::sweeps::Marked;
use crate::{Event, Job, JobId, State};

/// A job's place among its owner's jobs: lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub nice: i32,
    family: JobId,
    first_index: Option<u32>,
    pub id: JobId,
}

impl Place {
    pub fn of(job: &Job) -> Self {
        let first_index = job.tasks.as_ref().and_then(|tasks| tasks.indices.first());
        Self { nice: job.nice, family: job.family(), first_index, id: job.id }
    }
}

/// The ready jobs of one class.
pub type Queue = OrdSet<Place>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Jobs {
    by_id: OrdMap<JobId, Arc<Job>>,
    /// One copy of each class, and how many jobs share it.
    classes: OrdMap<Arc<Class>, u64>,
    ready: OrdMap<Arc<Class>, Queue>,
    timers: OrdSet<(u64, JobId)>,
    /// (array, index, record). Records of several tasks have no index, and so come first.
    tasks: OrdSet<(JobId, Option<u32>, JobId)>,
    /// (array, whether running): how many records.
    task_records: OrdMap<(JobId, bool), u64>,
    /// (parent, what of it, child, which of its conditions), for open conditions.
    dependents: OrdSet<(JobId, Watch, JobId, usize)>,
    /// (name, owner, family, record), for `singleton` and for cancelling by name.
    namesakes: OrdSet<(Arc<str>, u32, JobId, JobId)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    Add,
    Remove,
}

impl Entry {
    pub fn in_set<T: Ord + Clone>(self, set: &mut OrdSet<T>, item: T) {
        match self {
            Self::Add => set.insert(item),
            Self::Remove => set.remove(&item),
        };
    }

    /// Counts `key` up or down, and gives the new count. A count of 0 is not kept.
    pub fn in_count<K: Ord + Clone>(self, counts: &mut OrdMap<K, u64>, key: K, by: u64) -> u64 {
        let known = counts.get_mut(&key);
        let count = self.applied_to(known.as_deref().copied().unwrap_or(0), by);
        match known {
            _ if count == 0 => drop(counts.remove(&key)),
            Some(known) => *known = count,
            None => drop(counts.insert(key, count)),
        }
        count
    }

    pub fn applied_to(self, count: u64, by: u64) -> u64 {
        match self {
            Self::Add => count.saturating_add(by),
            Self::Remove => count.saturating_sub(by),
        }
    }
}

impl Jobs {
    pub fn get(&self, id: JobId) -> Option<&Arc<Job>> {
        self.by_id.get(&id)
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn from(&self, id: JobId) -> impl Iterator<Item = &Arc<Job>> {
        self.by_id.range(id..).map(|(_, job)| job)
    }

    pub fn insert(&mut self, job: Job) {
        self.index_dependents(job.id, &[], &Watch::by_condition(&job));
        self.put(job);
    }

    pub fn remove(&mut self, id: JobId) -> Option<Job> {
        self.take(id).inspect(|job| self.index_dependents(id, &Watch::by_condition(job), &[]))
    }

    fn edit(&mut self, id: JobId, edit: impl FnOnce(&mut Job)) -> Option<Arc<Job>> {
        let mut job = self.take(id)?;
        let before = Watch::by_condition(&job);
        edit(&mut job);
        self.index_dependents(id, &before, &Watch::by_condition(&job));
        self.put(job);
        self.get(id).cloned()
    }

    /// The copy of a class that jobs already have, if any do.
    pub fn shared(&self, class: Arc<Class>) -> Arc<Class> {
        self.classes.get_key_value(&class).map_or(class, |(shared, _)| shared.clone())
    }

    fn put(&mut self, mut job: Job) {
        job.class = self.shared(job.class);
        self.index(&job, Entry::Add);
        self.by_id.insert(job.id, Arc::new(job));
    }

    fn take(&mut self, id: JobId) -> Option<Job> {
        let job = self.by_id.remove(&id)?;
        self.index(&job, Entry::Remove);
        Some(Arc::unwrap_or_clone(job))
    }

    /// Touches only what differs, since a job may wait for thousands, and hears of them one by one.
    fn index_dependents(&mut self, child: JobId, before: &[Option<(JobId, Watch)>], after: &[Option<(JobId, Watch)>]) {
        for (entry, these, those) in [(Entry::Remove, before, after), (Entry::Add, after, before)] {
            for (position, watched) in these.iter().enumerate().filter(|(i, it)| those.get(*i) != Some(it)) {
                if let &Some((parent, watch)) = watched {
                    entry.in_set(&mut self.dependents, (parent, watch, child, position));
                }
            }
        }
    }

    fn index(&mut self, job: &Job, entry: Entry) {
        entry.in_count(&mut self.classes, job.class.clone(), 1);
        entry.in_set(&mut self.namesakes, (job.name.clone(), job.uid(), job.family(), job.id));
        if job.is_ready() {
            let queue = self.ready.entry(job.class.clone()).or_default();
            entry.in_set(queue, Place::of(job));
            if queue.is_empty() {
                self.ready.remove(&job.class);
            }
        }
        if job.not_before_ms > 0 {
            entry.in_set(&mut self.timers, (job.not_before_ms, job.id));
        }
        if let Some(tasks) = &job.tasks {
            entry.in_set(&mut self.tasks, (tasks.array, job.index(), job.id));
            entry.in_count(&mut self.task_records, (tasks.array, job.is_running()), 1);
        }
    }

    pub fn next_timer(&self) -> Option<(u64, JobId)> {
        self.timers.get_min().copied()
    }

    /// The array's records that may hold one of `indices`.
    pub fn of_array(&self, array: JobId, indices: RangeInclusive<u32>) -> impl Iterator<Item = &Arc<Job>> {
        let between = |first, last| self.tasks.range((array, first, JobId::MIN)..=(array, last, JobId::MAX));
        let records = between(None, None).chain(between(Some(*indices.start()), Some(*indices.end())));
        records.filter_map(|(_, _, id)| self.get(*id))
    }

    /// The array's records that are not one task each.
    fn task_groups(&self, array: JobId) -> impl Iterator<Item = &Arc<Job>> {
        self.tasks.range((array, None, JobId::MIN)..=(array, None, JobId::MAX)).filter_map(|(_, _, id)| self.get(*id))
    }

    pub fn task_records(&self, array: JobId, running: bool) -> u64 {
        self.task_records.get(&(array, running)).copied().unwrap_or(0)
    }

    pub fn next_dependent(&self, parent: JobId, after: (Watch, JobId)) -> Option<(Watch, JobId)> {
        let mut later =
            self.dependents.range((Bound::Excluded((parent, after.0, after.1, usize::MAX)), Bound::Unbounded));
        later.next().filter(|(found, ..)| *found == parent).map(|&(_, watch, child, _)| (watch, child))
    }

    /// The records of every user's jobs with this name.
    pub fn named(&self, name: &str) -> impl Iterator<Item = JobId> {
        let bound = |uid, id| (Arc::from(name), uid, id, id);
        self.namesakes.range(bound(0, JobId::MIN)..=bound(u32::MAX, JobId::MAX)).map(|&(.., id)| id)
    }

    /// (family, record) of one user's jobs with one name, oldest first.
    pub fn namesakes(&self, uid: u32, name: &Arc<str>) -> impl Iterator<Item = (JobId, JobId)> {
        let bound = |id| (name.clone(), uid, id, id);
        self.namesakes.range(bound(JobId::MIN)..=bound(JobId::MAX)).map(|&(_, _, family, id)| (family, id))
    }
}

impl State {
    /// The ready jobs, by class.
    pub fn queues(&self) -> impl Iterator<Item = (&Arc<Class>, &Queue)> {
        self.jobs.ready.iter()
    }

    /// How many jobs wait and how many run, with an array counted by its tasks.
    pub fn census(&self) -> (u64, u64) {
        let running = self.ledger.attempts().filter(|attempt| !attempt.progress.abandoned).count() as u64;
        let groups = self.arrays.keys().flat_map(|&array| self.jobs.task_groups(array));
        (self.jobs.len() as u64 - running + groups.map(|job| job.count().saturating_sub(1)).sum::<u64>(), running)
    }

    /// The first job of a queue from a place on, past those that are marked as cancelled.
    pub fn next_in(&self, queue: &Queue, mut from: Bound<Place>) -> Option<Place> {
        loop {
            let place = *queue.range((from, Bound::Unbounded)).next()?;
            from = Bound::Excluded(match self.how_marked(self.job(place.id)?) {
                None => return Some(place),
                Some(Marked::ThisJob) => place,
                Some(Marked::ClassUpTo(family)) => {
                    Place { family, first_index: Some(u32::MAX), id: JobId::MAX, ..place }
                }
            });
        }
    }

    pub fn job(&self, id: JobId) -> Option<&Arc<Job>> {
        self.jobs.get(id)
    }

    pub(crate) fn edit_job(&mut self, id: JobId, edit: impl FnOnce(&mut Job)) {
        if let Some(job) = self.jobs.edit(id, edit) {
            self.announce(&job);
        }
    }

    pub(crate) fn announce(&mut self, job: &Job) {
        self.events.push(Event::JobChanged(job.id));
        if job.family() != job.id {
            self.events.push(Event::JobChanged(job.family()));
        }
    }

    pub(crate) fn next_job_ids(&mut self, count: u64) -> JobId {
        let header = self.header_mut();
        header.last_job_id += count;
        JobId(header.last_job_id - count + 1)
    }
}
