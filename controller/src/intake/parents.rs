//! Checks the jobs that a job depends on, and fetches those that have ended, since `apply` cannot.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use rota_proto::indices::Indices;
use rota_proto::log::Family;
use rota_proto::{Condition, ConditionKind, ConditionState, Dependencies, IndexRange, JobRef, NewJob};
use rota_state::{JobId, State};

use crate::error::{Error, Result};
use crate::store::History;

pub struct Parents<'a> {
    state: &'a State,
    history: &'a History,
    ended: BTreeMap<u64, Family>,
}

impl<'a> Parents<'a> {
    pub fn new(state: &'a State, history: &'a History) -> Self {
        Self { state, history, ended: BTreeMap::new() }
    }

    /// `siblings` are the jobs of the same submission.
    pub fn check(&mut self, dependencies: &mut Dependencies, siblings: &[NewJob]) -> Result {
        for condition in &mut dependencies.conditions {
            condition.set_state(ConditionState::Open);
            if condition.kind() == ConditionKind::Singleton {
                condition.in_submission = false;
                continue;
            }
            let Condition { job, index, in_submission, .. } = *condition;
            let indices = if in_submission { indices_of_sibling(siblings, job)? } else { self.indices_of(job)? };
            if let Some(index) = index.filter(|&index| !Indices::new(indices).is_ok_and(|it| it.contains(index))) {
                return Err(Error::Invalid(format!("the job depends on {job}_{index}, which is no task of an array")));
            }
        }
        Ok(())
    }

    /// The ended parents that were found since the last call.
    pub fn take_ended(&mut self) -> Vec<Family> {
        std::mem::take(&mut self.ended).into_values().collect()
    }

    fn indices_of(&mut self, id: u64) -> Result<&[IndexRange]> {
        if self.state.is_unfinished(JobId(id)) {
            return Ok(self.state.array(JobId(id)).map_or(&[], |array| &array.indices));
        }
        let family = match self.ended.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => vacant.insert(ended_family(self.state, self.history, id)?.ok_or_else(|| {
                Error::Invalid(format!("the job depends on job {id}, which is in neither the queue nor the history"))
            })?),
        };
        Ok(&family.indices)
    }
}

fn indices_of_sibling(siblings: &[NewJob], position: u64) -> Result<&[IndexRange]> {
    let sibling = siblings.get(position as usize).ok_or_else(|| {
        Error::Invalid(format!("the job depends on position {position}, which the submission does not have"))
    })?;
    Ok(sibling.spec().array.as_ref().map_or(&[], |array| &array.indices))
}

fn ended_family(state: &State, history: &History, id: u64) -> Result<Option<Family>> {
    let length = state.header().history_length;
    if let Some(family) = history.array(id, length)? {
        return Ok(Some(family));
    }
    Ok(history.job(id, length)?.map(|job| Family {
        id,
        name: job.spec().name.clone(),
        uid: job.user().uid,
        started_ms: job.allocation().started_ms,
        outcome: job.outcome,
        ..Family::default()
    }))
}

/// A position in a submission whose job waits, through others, for itself.
pub fn job_in_a_cycle(jobs: &[NewJob]) -> Option<usize> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        Unvisited,
        OnPath,
        Done,
    }
    let parents_of = |job: usize| {
        let conditions = jobs[job].spec().dependencies().conditions.iter();
        let siblings = conditions.filter(|it| it.in_submission && it.kind() != ConditionKind::Singleton);
        siblings.map(|it| it.job as usize).filter(|&parent| parent < jobs.len())
    };
    let mut visits = vec![Visit::Unvisited; jobs.len()];
    for first in 0..jobs.len() {
        let mut path = vec![(first, parents_of(first))];
        while let Some((job, parents)) = path.last_mut().filter(|(job, _)| visits[*job] != Visit::Done) {
            visits[*job] = Visit::OnPath;
            match parents.find(|&parent| visits[parent] != Visit::Done) {
                Some(parent) if visits[parent] == Visit::OnPath => return Some(parent),
                Some(parent) => path.push((parent, parents_of(parent))),
                None => {
                    visits[*job] = Visit::Done;
                    path.pop();
                }
            }
        }
    }
    None
}

/// Whether `job` would wait for itself if it had these dependencies.
pub fn would_wait_for_itself(state: &State, job: &JobRef, dependencies: &Dependencies) -> bool {
    let awaited = |condition: &Condition| {
        let is_open = condition.kind() != ConditionKind::Singleton && condition.state() == ConditionState::Open;
        is_open.then_some((condition.job, condition.index))
    };
    let own: BTreeSet<_> = state.records_of(job).iter().map(|record| record.id).collect();
    let (mut due, mut seen): (Vec<_>, _) =
        (dependencies.conditions.iter().filter_map(awaited).collect(), BTreeSet::new());
    while let Some((id, index)) = due.pop() {
        if !seen.insert((id, index)) {
            continue;
        }
        for record in state.records_of(&JobRef { id, indices: index.map(IndexRange::single).into_iter().collect() }) {
            // One task may wait for another of the same record, since the change splits them into two records.
            let is_spared =
                |index| !job.indices.is_empty() && !Indices::new(&job.indices).is_ok_and(|it| it.contains(index));
            if own.contains(&record.id) && !index.is_some_and(is_spared) {
                return true;
            }
            due.extend(record.conditions().filter_map(awaited));
        }
    }
    false
}
