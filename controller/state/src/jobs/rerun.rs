//! Jobs that have ended come back from the history, under their own ids, for another attempt.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_model::{ArrayPart, ArraySummary, ArrayTasks, Event, EventKind, JobId, JobRef};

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
        for (Comeback { ended, array }, admitted) in comebacks.iter().zip(admitted) {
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
        for (comeback, job) in comebacks.iter().zip(&jobs) {
            comeback.array.iter().for_each(|part| self.take_end_from_summary(part));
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
        comebacks.iter().all(|Comeback { ended, array }| {
            // The same attempt may still run on a lost node, but no later one.
            let is_last = self.ledger.latest_attempt(ended.job).is_none_or(|it| it.attempt <= ended.attempt);
            let is_free = self.is_gone(ended.job) && (Some(ended.job) == array_id || self.array(ended.job).is_none());
            let has_ended = array.as_ref().is_none_or(|part| self.has_ended_as(ended.job, part, ended_array));
            let is_alike = array.as_ref().map(|part| part.array_id) == array_id;
            let is_new = ids.insert(ended.job) && first_tasks.insert(array.as_ref().and_then(ArrayPart::first));
            is_last && ended.attempt < u32::MAX && is_free && has_ended && is_alike && is_new
        })
    }

    fn is_gone(&self, id: JobId) -> bool {
        (JobId(1)..=self.header.last_job_id).contains(&id) && self.jobs.get(id).is_none() && !self.is_provisional(id)
    }

    /// Whether just these tasks have ended together, as a record that can have had this id.
    fn has_ended_as(&self, id: JobId, part: &ArrayPart, ended_array: Option<&ArraySummary>) -> bool {
        let array_id = part.array_id;
        let ended_array = ended_array.filter(|array| array.id == array_id && self.is_gone(array_id));
        let Some(array) = self.array(array_id).or(ended_array) else { return false };
        // A cancel that is on its way through the array was not meant for them.
        if self.is_provisional(array_id) || self.is_being_changed(array_id) {
            return false;
        }
        match (&part.tasks, self.ended_tasks.get(&array_id)) {
            (ArrayTasks::Group(indices), _) => array.failed_groups.contains(indices),
            (ArrayTasks::One(_), _) if id == array_id => false,
            (&ArrayTasks::One(index), Some(it)) => it.succeeded.contains(index) || it.failed_alone.contains(index),
            (&ArrayTasks::One(index), None) => {
                array.indices.contains(index) && self.records_of(&JobRef::task(array_id, index)).next().is_none()
            }
        }
    }

    fn take_end_from_summary(&mut self, part: &ArrayPart) {
        if let Some(ended) = self.ended_tasks.get_mut(&part.array_id).filter(|_| part.index().is_some()) {
            ended.succeeded = ended.succeeded.split(&part.indices()).1;
            ended.failed_alone = ended.failed_alone.split(&part.indices()).1;
        }
        let array = self.array_mut(part.array_id).expect("the array is there, or has just come back");
        match &part.tasks {
            ArrayTasks::One(index) => _ = array.failed_tasks.remove(index),
            ArrayTasks::Group(indices) => {
                array.failed_groups.index_of(indices).into_iter().for_each(|at| _ = array.failed_groups.remove(at));
            }
        }
        if array.failed_tasks.is_empty() && array.failed_groups.is_empty() {
            array.outcome = None;
        }
    }
}
