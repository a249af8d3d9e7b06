//! Jobs that have ended come back from the history, under their own ids, for another attempt.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_model::{ArrayPart, ArraySummary, ArrayTasks, Event, EventKind, Indices, JobId, JobRef};

use super::Class;
use super::dependencies::EndedParents;
use crate::command::{Asked, Comeback, Once, Rerun, Submit};
use crate::refused::{Refused, Result};
use crate::{Archived, State};

impl State {
    pub(crate) fn rerun(&mut self, Rerun { by, submit, comebacks, ended_array, reruns }: Rerun) -> Result {
        let staging = self.staging_for(Once::default(), None, &submit)?;
        let Submit { caller: owner, classes, jobs: admitted, files, ended_parents, .. } = submit;
        if comebacks.len() != admitted.len() || classes.iter().any(|it| it.request.terms.het_part.is_some()) {
            return Err(Refused::Miscounted);
        }
        if reruns != self.header.reruns || !self.may_all_come_back(&comebacks, ended_array.as_ref()) {
            return Err(Refused::ChangedDuringSubmission);
        }
        let class = |Asked { account, request }| {
            self.jobs.shared(Class { user: owner.user.clone(), account, request, origin: owner.origin.clone() }.into())
        };
        let classes: Vec<_> = classes.into_iter().map(class).collect();
        let files: BTreeMap<_, _> = files.into_iter().map(|file| (file.hash, file.content)).collect();
        let (ended_parents, mut jobs) = (EndedParents::new(ended_parents), Vec::new());
        for (Comeback { ended, array, .. }, admitted) in comebacks.iter().zip(admitted) {
            let unpacked = admitted.unpack_again()?;
            if unpacked.dependencies.iter().flat_map(|it| &it.conditions).any(|it| it.in_submission) {
                return Err(Refused::NoSuchPosition);
            }
            self.require_parents_and_files(&unpacked, owner.user.uid, &files, &ended_parents)?;
            let mut job = self.new_job(ended.job, unpacked, &classes, &staging)?;
            (job.record.restarts, job.record.array) = (ended.attempt + 1, array.clone());
            job.record.first_sweep = self.header.cancel_sweeps;
            jobs.push(job);
        }

        // From here on, nothing is refused.
        self.header_mut().reruns += 1;
        let submission = jobs[0].record.submission_id();
        if let Some(array) = ended_array.filter(|_| comebacks[0].array.is_some() && self.array(submission).is_none()) {
            self.arrays.insert(submission, Arc::new(ArraySummary { has_ended_before: true, ..array }));
        }
        self.take_ends_from_summary(&comebacks);
        for (comeback, job) in comebacks.iter().zip(&jobs) {
            self.journal.totals.submitted += job.record.count();
            self.note(self.about(&job.record, Event::new(EventKind::JobRequeued, &by, None)));
            self.archive(Archived::Rerun(comeback.ended));
            self.announce(job.record.id, submission);
        }
        for id in self.add_new_jobs(jobs, &files, &ended_parents, true) {
            self.activate_record(id);
        }
        Ok(())
    }

    /// They must be one job or different tasks of one array, and the state must have none of them.
    fn may_all_come_back(&self, comebacks: &[Comeback], ended_array: Option<&ArraySummary>) -> bool {
        let (mut ids, mut first_tasks) = (BTreeSet::new(), BTreeSet::new());
        let array_id = comebacks[0].array.as_ref().map(|part| part.array_id);
        let summary = array_id.and_then(|id| self.summary_for_rerun(id, ended_array));
        let groups = groups_among(comebacks);
        let failed_groups = summary.iter().flat_map(|array| &array.failed_groups);
        if failed_groups.filter(|group| is_among(group, &groups)).take(groups.len()).count() < groups.len() {
            return false;
        }
        comebacks.iter().all(|Comeback { ended, array, .. }| {
            // The same attempt may still run on a lost node, but no later one.
            let is_last = self.ledger.latest_attempt(ended.job).is_none_or(|it| it.attempt <= ended.attempt);
            let is_free = self.is_gone(ended.job) && (Some(ended.job) == array_id || self.array(ended.job).is_none());
            let has_ended =
                array.as_ref().is_none_or(|part| summary.is_some_and(|it| self.has_ended_as(ended.job, part, it)));
            let is_alike = array.as_ref().map(|part| part.array_id) == array_id;
            let is_new = ids.insert(ended.job) && first_tasks.insert(array.as_ref().and_then(ArrayPart::first));
            is_last && ended.attempt < u32::MAX && is_free && has_ended && is_alike && is_new
        })
    }

    fn is_gone(&self, id: JobId) -> bool {
        (JobId(1)..=self.header.last_job_id).contains(&id) && self.jobs.get(id).is_none() && !self.is_provisional(id)
    }

    /// `None` if no task of the array can come back now.
    fn summary_for_rerun<'a>(&'a self, id: JobId, ended_array: Option<&'a ArraySummary>) -> Option<&'a ArraySummary> {
        // A cancel that is on its way through the array was not meant for them.
        if self.is_provisional(id) || self.is_being_changed(id) {
            return None;
        }
        self.array(id).or(ended_array.filter(|array| array.id == id && self.is_gone(id)))
    }

    /// Whether a single task has ended, as a record that can have had this id. Groups are looked for all at once.
    fn has_ended_as(&self, id: JobId, part: &ArrayPart, array: &ArraySummary) -> bool {
        match (part.index(), self.ended_tasks.get(&array.id)) {
            (None, _) => true,
            (Some(_), _) if id == array.id => false,
            (Some(index), Some(it)) => it.succeeded.contains(index) || it.failed_alone.contains(index),
            (Some(index), None) => {
                array.indices.contains(index) && self.records_of(&JobRef::task(array.id, index)).next().is_none()
            }
        }
    }

    fn take_ends_from_summary(&mut self, comebacks: &[Comeback]) {
        let Some(ArrayPart { array_id, .. }) = comebacks[0].array else { return };
        let singles: Vec<_> = comebacks.iter().filter_map(|it| it.array.as_ref()?.index()).collect();
        if let Some(ended) = self.ended_tasks.get_mut(&array_id) {
            for task in singles.iter().map(|&index| Indices::single(index)) {
                ended.succeeded = ended.succeeded.split(&task).1;
                ended.failed_alone = ended.failed_alone.split(&task).1;
            }
        }
        let array = self.array_mut(array_id).expect("the array is there, or has just come back");
        singles.iter().for_each(|index| _ = array.failed_tasks.remove(index));
        let groups = groups_among(comebacks);
        if !groups.is_empty() {
            array.failed_groups = array.failed_groups.iter().filter(|it| !is_among(it, &groups)).cloned().collect();
        }
        comebacks.iter().for_each(|comeback| array.take_back(&comeback.outcome));
    }
}

/// The tasks that were cancelled together, by their first.
type Groups<'a> = BTreeMap<Option<u32>, &'a Indices>;

fn groups_among(comebacks: &[Comeback]) -> Groups<'_> {
    let parts = comebacks.iter().flat_map(|comeback| &comeback.array);
    let groups =
        parts.filter_map(|part| if let ArrayTasks::Group(indices) = &part.tasks { Some(indices) } else { None });
    groups.map(|indices| (indices.first(), indices)).collect()
}

fn is_among(group: &Indices, groups: &Groups) -> bool {
    groups.get(&group.first()) == Some(&group)
}
