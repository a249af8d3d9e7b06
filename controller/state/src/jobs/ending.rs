//! How jobs leave the state for the history.

use std::sync::Arc;

use rota_model::{ConditionState, JobId, Outcome};

use super::JobRecord;
use crate::previous_release::Since3;
use crate::{Archived, Effect, EndedAttempt, Notice, State};

impl State {
    /// Moves a job to the history, and lets those know who wait for it.
    pub(crate) fn end_job(&mut self, id: JobId, outcome: Outcome) {
        let job = self.jobs.known(id);
        match job.het_part().filter(|_| !job.is_running()) {
            Some(part) => self.end_all_parts(part, &outcome),
            None => self.end_one_job(id, outcome),
        }
    }

    pub(super) fn end_one_job(&mut self, id: JobId, outcome: Outcome) {
        let outcome = self.in_words_if_old_level(outcome);
        let (mut view, mut dropped_conditions) = (self.view(id), None);
        // The history gets a long list only from the record under the array's own id.
        if view.record.submission_id() != id && self.drops_conditions(&view.record) {
            let waits = Arc::make_mut(&mut view.record).waits.take();
            dropped_conditions = waits.filter(|it| it.state() != ConditionState::Met).map(|it| it.list_hash());
        }
        let names_files = self.does(Since3::FilesAreArchived);
        let ended = EndedAttempt { view, outcome: outcome.clone(), ended: self.now(), names_files, dropped_conditions };
        let job = self.remove_record(id);
        let submission = job.submission_id();
        self.note_end(&job, &outcome);
        self.announce(id, submission);
        self.tell_of_end(&job, &outcome);
        self.call_next_singleton(job.uid(), &job.name);
        self.archive(Archived::Job(ended.clone()));

        // Calling the next singleton may have ended the array's other records, and with them the array.
        if self.arrays.contains_key(&submission) {
            self.add_end_to_summary(&job, &outcome);
        }
        let ended_array = if self.jobs.has_tasks(submission) { None } else { self.remove_array(submission) };
        if job.wants_mail {
            let worst = ended_array.as_ref().and_then(|array| array.outcome.clone());
            self.effects.push(Effect::Mail(Notice::Ended(ended, worst).into()));
        }
        if let Some(array) = ended_array {
            self.tell_of_array_end(&array);
            self.archive(Archived::Array(array));
        }
    }

    pub(super) fn remove_record(&mut self, id: JobId) -> Arc<JobRecord> {
        let job = self.jobs.remove(id);
        self.release_files(&job);
        job
    }
}
