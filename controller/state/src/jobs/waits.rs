//! A job's conditions, kept so that news of one parent costs the same however many there are.

use std::ops::RangeInclusive;
use std::sync::Arc;

use imbl::OrdSet;
use rota_model::{ArrayPart, Cause, Condition, ConditionKind, ConditionState, Dependencies, JobId};

use super::ListId;
use crate::digest::Digest;
use crate::visits::count_visit;

#[derive(Clone, Debug, PartialEq)]
pub struct Waits {
    list: Arc<List>,
    /// How many of the list's conditions it answers for: all, unless the list is shared.
    kept: usize,
    /// These two hold ranks. One that it answers for, and that is in neither, is met.
    open: OrdSet<Rank>,
    failed: OrdSet<Rank>,
    /// The first failure that made a condition fail.
    pub broken_by: Option<Cause>,
    pub(crate) shared: Option<ListMembership>,
}

/// What a job knows of the shared list that answers for the rest of its conditions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ListMembership {
    pub list: ListId,
    /// Of those conditions together, as the job was last told.
    pub verdict: ConditionState,
}

/// What never changes. The parts of an array share it.
#[derive(Debug, PartialEq)]
struct List {
    /// Sorted by `Key`, each with its position as written. Their own states are unused.
    by_rank: Box<[(Condition, u32)]>,
    hash: u64,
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

/// Of what they wait for, whatever their states.
pub fn conditions_hash(conditions: &[Condition]) -> u64 {
    let words = |it: &Condition| [it.kind as u64, it.job.0, it.index.map_or(u64::MAX, u64::from), it.delay.0];
    Digest::default().of_words(conditions.iter().flat_map(words)).0
}

impl Waits {
    /// `None` if there is no condition.
    pub(crate) fn new(Dependencies { conditions, any, keep_if_unsatisfiable }: Dependencies) -> Option<Self> {
        let hash = conditions_hash(&conditions);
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
        let (kept, list) = (by_rank.len(), Arc::new(List { by_rank, hash, any, keep_if_unsatisfiable }));
        (kept > 0).then_some(Self { list, kept, open, failed, broken_by: None, shared: None })
    }

    /// The part of it that answers for the chosen conditions.
    pub(crate) fn part(&self, is_chosen: impl Fn(&Condition) -> bool) -> Self {
        let chosen = |ranks: &OrdSet<Rank>| ranks.iter().copied().filter(|&it| is_chosen(self.condition(it))).collect();
        let kept = self.list.by_rank.iter().filter(|(condition, _)| is_chosen(condition)).count();
        Self { kept, open: chosen(&self.open), failed: chosen(&self.failed), ..self.clone() }
    }

    /// `rest` is the part that answers for the other conditions, if there is one.
    pub(crate) fn dependencies(&self, rest: Option<&Self>) -> Dependencies {
        let mut conditions = vec![Condition::default(); self.count()];
        for (rank, &(condition, position)) in (0..).zip(&self.list.by_rank) {
            let state = match (self.state_of(rank), rest) {
                (ConditionState::Met, Some(rest)) => rest.state_of(rank),
                (state, _) => state,
            };
            conditions[position as usize] = Condition { state, ..condition };
        }
        Dependencies { conditions, any: self.list.any, keep_if_unsatisfiable: self.list.keep_if_unsatisfiable }
    }

    pub(crate) fn state_of(&self, rank: Rank) -> ConditionState {
        match (self.open.contains(&rank), self.failed.contains(&rank)) {
            (true, _) => ConditionState::Open,
            (_, true) => ConditionState::Failed,
            _ => ConditionState::Met,
        }
    }

    /// Whether one condition is enough.
    pub fn is_any(&self) -> bool {
        self.list.any
    }

    pub fn keep_if_unsatisfiable(&self) -> Option<bool> {
        self.list.keep_if_unsatisfiable
    }

    pub(crate) fn count(&self) -> usize {
        self.list.by_rank.len()
    }

    pub(crate) fn list_hash(&self) -> u64 {
        self.list.hash
    }

    pub(crate) fn open_count(&self) -> usize {
        self.open.len()
    }

    /// Of all the conditions together.
    pub fn state(&self) -> ConditionState {
        let verdict = self.shared.map(|shared| shared.verdict);
        let some_are_met = self.kept > self.open.len() + self.failed.len() || verdict == Some(ConditionState::Met);
        let some_have_failed = !self.failed.is_empty() || verdict == Some(ConditionState::Failed);
        match self.list.any {
            true if some_are_met => ConditionState::Met,
            false if some_have_failed => ConditionState::Failed,
            _ if !self.open.is_empty() || verdict == Some(ConditionState::Open) => ConditionState::Open,
            true => ConditionState::Failed,
            false => ConditionState::Met,
        }
    }

    pub(crate) fn condition(&self, rank: Rank) -> &Condition {
        count_visit();
        &self.list.by_rank[rank as usize].0
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = Rank> {
        self.open.iter().copied()
    }

    pub(crate) fn failed(&self) -> impl Iterator<Item = Rank> {
        self.failed.iter().copied()
    }

    /// The first open condition on `parent` from a rank on.
    pub(crate) fn next_open_on(&self, parent: JobId, from: Rank) -> Option<Rank> {
        let first = self.list.by_rank.partition_point(|(condition, _)| condition.parent() < Some(parent)) as Rank;
        let rank = *self.open.range(first.max(from)..).next()?;
        (self.condition(rank).parent() == Some(parent)).then_some(rank)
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
