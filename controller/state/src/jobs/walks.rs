//! Work on more of an array's records, or of their ranges, than one entry may touch. Later entries do it, in order.

use std::sync::Arc;

use imbl::{OrdMap, Vector};
use rota_model::{ArrayTasks, Indices, JobId, JobRef};

use super::changes::Change;
use super::dependencies::EndedParents;
use super::table::FIRST_KEY;
use super::{JobPhase, JobRecord, ListId, ParentNews, TaskKey};
use crate::State;
use crate::indexing::Indexing;
use crate::previous_release::Since3;

/// The most records of one array that a change reaches in its own entry.
const RECORDS_AT_ONCE: usize = 256;
/// The most that it may cost to split some tasks off a record at once. A step is a record, a range or a picked index.
const STEPS_AT_ONCE: usize = 1000;
/// A change that names many ranges carries them, and so may take more steps.
const STEPS_PER_NAMED_RANGE: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Walk {
    pub errand: Errand,
    pub next: Position,
}

/// What a walk does to each record. One that is split meanwhile may get that twice, which does a pending one no harm.
#[derive(Clone, Debug, PartialEq)]
pub enum Errand {
    Change {
        array: JobId,
        change: Arc<Change>,
    },
    /// For the `aftercorr` conditions of the list's members.
    News {
        list: ListId,
        news: ParentNews,
    },
    /// The list's common conditions are met, or never can be.
    Verdict {
        list: ListId,
    },
    /// The array's submission is complete.
    Activate {
        array: JobId,
    },
    /// It is the array's turn.
    Singleton {
        array: JobId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub record: TaskKey,
    /// Among that record's tasks.
    pub index: u32,
}

impl Position {
    fn at(record: TaskKey) -> Self {
        Self { record, index: 0 }
    }
}

/// Whose records are walked.
#[derive(Clone, Copy)]
enum Route {
    Job(JobId),
    Members(ListId),
}

/// A record, and a part of the wanted tasks among which it has some. Empty is all of it.
type Visit = (Arc<JobRecord>, Indices);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Walks {
    queue: Vector<Walk>,
    /// By array: how many of them are changes to it.
    changes: OrdMap<JobId, u64>,
}

impl Walks {
    pub fn iter(&self) -> impl Iterator<Item = &Walk> {
        self.queue.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn begin(&mut self, errand: Errand) {
        self.push(Walk { errand, next: Position::at(FIRST_KEY) });
    }

    pub fn push(&mut self, walk: Walk) {
        self.index(&walk, Indexing::Add);
        self.queue.push_back(walk);
    }

    fn finish_first(&mut self) {
        self.queue.pop_front().into_iter().for_each(|walk| self.index(&walk, Indexing::Remove));
    }

    fn index(&mut self, walk: &Walk, indexing: Indexing) {
        if let Errand::Change { array, .. } = walk.errand {
            indexing.in_count(&mut self.changes, array, 1);
        }
    }
}

impl State {
    /// Whether a change to this array has been accepted, and has yet to reach some of its tasks.
    pub fn is_being_changed(&self, array: JobId) -> bool {
        self.walks.changes.contains_key(&array)
    }

    pub fn arrays_being_changed(&self) -> impl Iterator<Item = JobId> {
        self.walks.changes.keys().copied()
    }

    /// Whether one entry may find the records that `reference` names, and split the named tasks off.
    pub(super) fn fits_one_entry(&self, JobRef { id, indices }: &JobRef) -> bool {
        if !self.arrays.contains_key(id) || !self.does(Since3::ArraysAreWalked) {
            return true;
        }
        let mut steps = STEPS_AT_ONCE + STEPS_PER_NAMED_RANGE * indices.ranges().len();
        let (mut position, mut records) = (Position::at(FIRST_KEY), 0);
        while steps > 0 && records <= RECORDS_AT_ONCE {
            let Some((visit, next)) = self.advance(Route::Job(*id), indices, position, &mut steps) else { return true };
            records += usize::from(visit.is_some());
            position = next;
        }
        false
    }

    /// Takes the oldest walk to one more record, or part of one. Gives the steps that this has cost.
    pub(crate) fn walk_on(&mut self) -> usize {
        let Some(Walk { errand, next }) = self.walks.queue.front().cloned() else { return 0 };
        let (route, wanted) = match &errand {
            Errand::Change { change, .. } => (Route::Job(change.target.job.id), change.target.job.indices.clone()),
            Errand::News { list, news } => (Route::Members(*list), news.tasks.clone()),
            Errand::Verdict { list } => (Route::Members(*list), Indices::default()),
            Errand::Activate { array } | Errand::Singleton { array } => (Route::Job(*array), Indices::default()),
        };
        let mut steps = STEPS_AT_ONCE;
        match self.advance(route, &wanted, next, &mut steps) {
            Some((visit, next)) => {
                self.walks.queue[0].next = next;
                visit.into_iter().for_each(|visit| self.run_errand(&errand, visit));
            }
            None => self.walks.finish_first(),
        }
        STEPS_AT_ONCE - steps
    }

    fn run_errand(&mut self, errand: &Errand, (job, tasks): Visit) {
        match errand {
            Errand::Change { change, .. } => {
                if self.allows(&job, &change.target.change, &change.caller).is_ok() {
                    self.change_record(job.id, &tasks, change, &EndedParents::default());
                }
            }
            Errand::News { news, .. } => self.hear_and_judge(job.id, &ParentNews { tasks, ..news.clone() }),
            Errand::Verdict { .. } => self.tell_verdict(job.id),
            Errand::Activate { .. } if job.phase == JobPhase::Staged => self.activate_record(job.id),
            Errand::Activate { .. } => {}
            Errand::Singleton { .. } => self.meet_singleton_or_cancel(job.id),
        }
    }

    /// Looks at the first record from `at` on, and says where to go on. `None` is the end of the walk.
    fn advance(
        &self,
        route: Route,
        wanted: &Indices,
        at: Position,
        steps: &mut usize,
    ) -> Option<(Option<Visit>, Position)> {
        *steps -= 1;
        let job = self.first_on(route, at.record)?;
        let beyond = Position::at((job.index(), job.id.plus(1)));
        let Some(part) = job.array.as_ref().filter(|_| !wanted.is_empty()) else {
            return Some((Some((job.clone(), Indices::default())), beyond));
        };
        Some(match &part.tasks {
            &ArrayTasks::One(index) if wanted.contains(index) => (Some((job.clone(), Indices::single(index))), beyond),
            &ArrayTasks::One(index) => (None, Position::at((Some(wanted.first_from(index)?), JobId::MIN))),
            ArrayTasks::Group(indices) => {
                let from = if job.task_key() == at.record { at.index } else { 0 };
                let (tasks, rest) = indices.affordable_part(wanted, from, steps);
                let next = rest.map_or(beyond, |index| Position { record: job.task_key(), index });
                (job.has_task_among(&tasks).then(|| (job.clone(), tasks)), next)
            }
        })
    }

    fn first_on(&self, route: Route, from: TaskKey) -> Option<&Arc<JobRecord>> {
        match route {
            Route::Job(id) if self.arrays.contains_key(&id) => self.jobs.of_array(id, from).next(),
            Route::Job(id) => self.jobs.get(id).filter(|job| job.task_key() >= from),
            Route::Members(list) => self.jobs.lists.next_member(list, from).map(|id| self.jobs.known(id)),
        }
    }
}
