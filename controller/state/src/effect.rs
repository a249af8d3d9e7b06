//! What the world outside must do or know because of an entry.
//!
//! An effect holds pointers into the state, so whatever is slow about it happens outside `apply`.

use rota_model::{Job, JobId, Moment, Outcome};

use crate::{Archived, EndedAttempt, JobView};

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Store this in the history, before any reader sees the new state.
    Archive { position: u64, time: Moment, entry: Box<Archived> },
    /// A job, or a task of this array, has started, ended or changed.
    JobChanged(JobId),
    /// This node has new orders.
    NodeChanged(String),
    /// Something has happened to a job that has asked for mail.
    Mail(Box<Notice>),
    /// Keep the state as of this entry under this number.
    Audit(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Began(JobView),
    Requeued(JobView),
    /// If this ends an array, it comes with the outcome of the worst task.
    Ended(EndedAttempt, Option<Outcome>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Began,
    Ended,
    Requeued,
}

impl Notice {
    /// What to mail about. Unless an array has asked for every task, it mails of its first task's start, and of its
    /// last task's end.
    pub fn subject(&self) -> Option<(Occasion, Job)> {
        let (occasion, mut job) = match self {
            Self::Began(view) => (Occasion::Began, view.show()),
            Self::Requeued(view) => (Occasion::Requeued, view.show()),
            Self::Ended(attempt, _) => (Occasion::Ended, attempt.show()),
        };
        if job.array.is_none() || job.spec.mail.as_ref().is_some_and(|mail| mail.per_task) {
            return Some((occasion, job));
        }
        if let Self::Ended(_, of_array) = self {
            let worst = of_array.clone()?;
            (job.state, job.outcome) = (worst.state, Some(worst));
        } else if job.index() != job.array_outline().map(|outline| outline.first) {
            return None;
        }
        Some((occasion, job))
    }
}
