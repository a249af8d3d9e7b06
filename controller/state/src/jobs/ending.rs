//! How jobs leave the state for the history.

use rota_proto::Outcome;
use rota_proto::log::HistoryEntry;
use rota_proto::log::history_entry::Entry as Archived;

use crate::jobs::Entry;
use crate::{Event, JobId, Occasion, State};

impl State {
    /// Moves a job to the history, and lets those know who wait for it.
    pub(crate) fn end_job(&mut self, id: JobId, outcome: Outcome) {
        let Some(mut shown) = self.jobs.get(id).map(|job| self.show(job)) else { return };
        let Some(job) = self.jobs.remove(id) else { return };
        shown.steps = self.take_steps(id);
        (shown.state, shown.ended_ms, shown.outcome) = (outcome.state, self.now(), Some(outcome.clone()));
        self.files.count(&job, Entry::Remove);
        self.note_end(&job, &outcome);
        self.announce(&job);
        self.tell_of_end(&job, &shown);
        self.call_next_singleton(job.uid(), &job.name);
        let letter = job.wants_mail.then(|| shown.clone());
        self.archive(Archived::Job(shown));

        let array = job.family();
        self.arrays.get_mut(&array).into_iter().for_each(|array| array.note_end(&job, &outcome));
        let is_last = [true, false].iter().all(|&running| self.jobs.task_records(array, running) == 0);
        let family = if is_last { self.arrays.remove(&array).map(|array| array.family()) } else { None };
        if let Some(mut letter) = letter {
            let mails_once = !letter.spec().mail.as_ref().is_some_and(|mail| mail.per_task);
            if let Some(family) = family.as_ref().filter(|_| mails_once) {
                (letter.state, letter.outcome) = (family.outcome().state, family.outcome.clone());
            }
            if is_last || !mails_once {
                self.events.push(Event::Mail(Occasion::Ended, letter.into()));
            }
        }
        if let Some(family) = family {
            self.tell_of_family(&family);
            self.archive(Archived::Array(family));
        }
    }

    /// An array mails of its first task's start, unless it asked to for every task.
    pub(crate) fn mail_about(&mut self, job: rota_proto::Job, occasion: Occasion) {
        let first = job.spec().array.iter().flat_map(|array| &array.indices).map(|range| range.first).min();
        let index = job.array.as_ref().and_then(|part| part.index);
        if index == first || job.spec().mail.as_ref().is_some_and(|mail| mail.per_task) {
            self.events.push(Event::Mail(occasion, job.into()));
        }
    }

    pub(crate) fn archive(&mut self, entry: Archived) {
        let entry = Box::new(HistoryEntry { ended_ms: self.now(), entry: Some(entry) });
        self.events.push(Event::Archive { position: self.header.history_length, entry });
        self.header_mut().history_length += 1;
    }
}
