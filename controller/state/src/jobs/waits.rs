//! A job's conditions, kept so that news of one parent costs the same however many there are.

use std::ops::RangeInclusive;
use std::sync::Arc;

use imbl::OrdSet;
use rota_model::{ArrayPart, Cause, Condition, ConditionKind, ConditionState, Dependencies, JobId};

#[derive(Clone, Debug, PartialEq)]
pub struct Waits {
    list: Arc<List>,
    /// These two hold ranks. A condition that is in neither is met.
    open: OrdSet<Rank>,
    failed: OrdSet<Rank>,
    /// The first failure that made a condition fail.
    pub broken_by: Option<Cause>,
}

/// What never changes. The parts of an array share it.
#[derive(Debug, PartialEq)]
struct List {
    /// Sorted by `Key`, each with its position as written. Their own states are unused.
    by_rank: Box<[(Condition, u32)]>,
    any: bool,
    keep_if_unsatisfiable: Option<bool>,
}

/// A condition's place in the sorted list.
pub type Rank = u32;

/// The parent, whether its start is enough, and the task.
type Key = (Option<JobId>, bool, Option<u32>);

fn key(condition: &Condition) -> Key {
    (condition.parent(), condition.kind == ConditionKind::After, condition.index)
}

impl Waits {
    /// `None` if there is no condition.
    pub(crate) fn new(Dependencies { conditions, any, keep_if_unsatisfiable }: Dependencies) -> Option<Self> {
        let mut by_rank: Box<[_]> = conditions.into_iter().zip(0..).collect();
        by_rank.sort_by_key(|(condition, _)| key(condition));
        let (mut open, mut failed) = (OrdSet::new(), OrdSet::new());
        for (rank, (condition, _)) in (0..).zip(&mut by_rank) {
            match std::mem::take(&mut condition.state) {
                ConditionState::Open => _ = open.insert(rank),
                ConditionState::Failed => _ = failed.insert(rank),
                ConditionState::Met => {}
            }
        }
        let list = Arc::new(List { by_rank, any, keep_if_unsatisfiable });
        (!list.by_rank.is_empty()).then_some(Self { list, open, failed, broken_by: None })
    }

    pub fn dependencies(&self) -> Dependencies {
        let List { any, keep_if_unsatisfiable, .. } = *self.list;
        Dependencies { conditions: self.conditions(), any, keep_if_unsatisfiable }
    }

    pub fn keep_if_unsatisfiable(&self) -> Option<bool> {
        self.list.keep_if_unsatisfiable
    }

    pub(crate) fn conditions(&self) -> Vec<Condition> {
        let mut conditions = vec![Condition::default(); self.count()];
        for (rank, &(condition, position)) in (0..).zip(&self.list.by_rank) {
            let state = match (self.open.contains(&rank), self.failed.contains(&rank)) {
                (true, _) => ConditionState::Open,
                (_, true) => ConditionState::Failed,
                _ => ConditionState::Met,
            };
            conditions[position as usize] = Condition { state, ..condition };
        }
        conditions
    }

    pub(crate) fn count(&self) -> usize {
        self.list.by_rank.len()
    }

    pub(crate) fn open_count(&self) -> usize {
        self.open.len()
    }

    /// Of all the conditions together.
    pub fn state(&self) -> ConditionState {
        let met = self.count() - self.open.len() - self.failed.len();
        match self.list.any {
            true if met > 0 => ConditionState::Met,
            false if !self.failed.is_empty() => ConditionState::Failed,
            _ if !self.open.is_empty() => ConditionState::Open,
            true => ConditionState::Failed,
            false => ConditionState::Met,
        }
    }

    pub(crate) fn condition(&self, rank: Rank) -> &Condition {
        &self.list.by_rank[rank as usize].0
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = Rank> {
        self.open.iter().copied()
    }

    pub(crate) fn open_singletons(&self) -> impl Iterator<Item = Rank> {
        self.open().take_while(|&rank| self.condition(rank).parent().is_none())
    }

    /// The open conditions on one of these tasks of `parent`, where `None` is the parent as a whole. Unless it has
    /// ended, only those for which its start is enough.
    pub(crate) fn open_on(&self, parent: JobId, has_ended: bool, tasks: RangeInclusive<Option<u32>>) -> Vec<Rank> {
        let by_rank = &self.list.by_rank;
        let with_start = |is_enough: bool| {
            let [low, high] = [*tasks.start(), *tasks.end()].map(|task| (Some(parent), is_enough, task));
            let first = by_rank.partition_point(|(condition, _)| key(condition) < low) as Rank;
            let end = by_rank.partition_point(|(condition, _)| key(condition) <= high) as Rank;
            self.open.range(first..).copied().take_while(move |&rank| rank < end)
        };
        let mut ranks: Vec<_> = with_start(true).collect();
        if has_ended {
            ranks.extend(with_start(false));
        }
        ranks
    }

    pub(crate) fn close(&mut self, rank: Rank, is_met: bool) {
        self.open.remove(&rank);
        if !is_met {
            self.failed.insert(rank);
        }
    }

    pub(crate) fn has_same_list(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.list, &other.list)
    }
}

/// What of its parent a condition waits for. The order lets news of some tasks skip the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    Whole,
    /// `aftercorr`, for a record of several tasks.
    AnyTask,
    Task(u32),
}

impl Awaited {
    /// `own` is what the waiting job is of an array.
    pub fn of(condition: &Condition, own: Option<&ArrayPart>) -> Self {
        match (condition.index, condition.kind, own) {
            (Some(index), ..) => Self::Task(index),
            (None, ConditionKind::AfterCorresponding, Some(own)) => own.index().map_or(Self::AnyTask, Self::Task),
            _ => Self::Whole,
        }
    }
}
