//! Checks the jobs that a job depends on, and fetches those that have ended, since `apply` cannot.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use rota_model::{
    ArraySummary, Condition, ConditionKind, ConditionState, Dependencies, Indices, JobId, JobRef, JobSpec,
};
use rota_state::State;

use crate::error::{Error, Result};
use crate::store::History;

pub struct Parents<'a> {
    state: &'a State,
    history: &'a History,
    ended: BTreeMap<JobId, ArraySummary>,
    /// The indices of the submission's own jobs, by position, as far as they were needed.
    of_siblings: BTreeMap<JobId, Indices>,
}

impl<'a> Parents<'a> {
    pub fn new(state: &'a State, history: &'a History) -> Self {
        Self { state, history, ended: BTreeMap::new(), of_siblings: BTreeMap::new() }
    }

    /// `siblings` are the jobs of the same submission.
    pub fn check(&mut self, dependencies: &mut Dependencies, siblings: &[JobSpec]) -> Result {
        for condition in &mut dependencies.conditions {
            condition.state = ConditionState::Open;
            if condition.kind == ConditionKind::Singleton {
                condition.in_submission = false;
                continue;
            }
            let Condition { job, index, in_submission, .. } = *condition;
            let indices = if in_submission { self.indices_of_sibling(siblings, job)? } else { self.indices_of(job)? };
            if let Some(index) = index.filter(|&index| !indices.contains(index)) {
                return Err(Error::Invalid(format!("the job depends on {job}_{index}, which is no task of an array")));
            }
        }
        Ok(())
    }

    /// The ended parents that were found since the last call.
    pub fn take_ended(&mut self) -> Vec<ArraySummary> {
        std::mem::take(&mut self.ended).into_values().collect()
    }

    fn indices_of(&mut self, id: JobId) -> Result<Indices> {
        if self.state.is_unfinished(id) {
            return Ok(self.state.array(id).map(|array| array.indices.clone()).unwrap_or_default());
        }
        let gone = || format!("the job depends on job {id}, which is in neither the queue nor the history");
        let parent = match self.ended.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                vacant.insert(ended_parent(self.state, self.history, id)?.ok_or_else(|| Error::Invalid(gone()))?)
            }
        };
        Ok(parent.indices.clone())
    }

    fn indices_of_sibling(&mut self, siblings: &[JobSpec], position: JobId) -> Result<Indices> {
        let sibling = siblings.get(position.0 as usize).ok_or_else(|| {
            Error::Invalid(format!("the job depends on position {position}, which the submission does not have"))
        })?;
        // Invalid indices are refused when that job's turn comes.
        let indices = || sibling.array.as_ref().and_then(|array| array.indices().ok()).unwrap_or_default();
        Ok(self.of_siblings.entry(position).or_insert_with(indices).clone())
    }
}

fn ended_parent(state: &State, history: &History, id: JobId) -> Result<Option<ArraySummary>> {
    let length = state.header().history_length;
    if let Some(array) = history.array(id, length)? {
        return Ok(Some(array));
    }
    Ok(history.job(id, length)?.map(|job| ArraySummary {
        started: job.started(),
        outcome: job.outcome,
        ..ArraySummary::new(id, job.spec.name, job.user.uid)
    }))
}

/// A position in a submission whose job waits, through others, for itself.
pub fn job_in_a_cycle(jobs: &[JobSpec]) -> Option<usize> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        Unvisited,
        OnPath,
        Done,
    }
    let parents_of = |job: usize| {
        let conditions = jobs[job].conditions().iter();
        let siblings = conditions.filter(|it| it.in_submission && it.kind != ConditionKind::Singleton);
        siblings.map(|it| it.job.0 as usize).filter(|&parent| parent < jobs.len())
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
    let awaited = |condition: Condition| Some((condition.parent()?, condition.index));
    let own: BTreeSet<_> = state.records_of(job).map(|record| record.id).collect();
    let mut due: Vec<_> = dependencies.conditions.iter().copied().filter_map(awaited).collect();
    let mut seen = BTreeSet::new();
    while let Some((id, index)) = due.pop() {
        if !seen.insert((id, index)) {
            continue;
        }
        // One task may wait for another of the same record, as long as the change parts them.
        let is_parted = index.is_some_and(|index| !job.indices.is_empty() && !job.indices.contains(index));
        for record in state.records_of(&JobRef { id, indices: index.into_iter().collect() }) {
            if own.contains(&record.id) && !is_parted {
                return true;
            }
            due.extend(state.open_conditions(record).into_iter().filter_map(awaited));
        }
    }
    false
}
