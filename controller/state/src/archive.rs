//! What leaves the state for the history.

use std::sync::Arc;

use rota_model::{ArraySummary, AttemptId, Job, Moment, Outcome, Uid};

use crate::command::File;
use crate::{Effect, EventPage, JobView, Quarter, State};

#[derive(Clone, Debug, PartialEq)]
pub enum Archived {
    Job(EndedAttempt),
    /// One after which its job went back to the queue.
    EarlierAttempt(EndedAttempt),
    /// It follows the last of its tasks.
    Array(Arc<ArraySummary>),
    Events(EventPage),
    Quarter(Quarter),
    /// A script or an environment that no unfinished job needs.
    File(Uid, File),
    /// The job that ended with this attempt is back in the queue.
    Rerun(AttemptId),
}

/// A job as it was when an attempt ended, or when it was cancelled without one.
#[derive(Clone, Debug, PartialEq)]
pub struct EndedAttempt {
    pub view: JobView,
    pub outcome: Outcome,
    pub ended: Moment,
    /// The history is to tell which script and environment it had.
    pub(crate) names_files: bool,
    pub(crate) dropped_conditions: Option<u64>,
}

impl EndedAttempt {
    pub fn show(&self) -> Job {
        let steps = self.view.attempt.iter().flat_map(|attempt| attempt.steps.closed(self.ended)).collect();
        let (outcome, ended, dropped_conditions) = (self.outcome.clone(), Some(self.ended), self.dropped_conditions);
        Job { state: outcome.state, outcome: Some(outcome), ended, steps, dropped_conditions, ..self.view.show() }
    }
}

impl State {
    pub(crate) fn archive(&mut self, entry: Archived) {
        let (position, time) = (self.header.history_length, self.now());
        self.effects.push(Effect::Archive { position, time, entry: entry.into() });
        self.header_mut().history_length += 1;
    }
}
