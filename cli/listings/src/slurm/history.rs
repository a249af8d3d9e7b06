//! Jobs as Slurm's accounting has them: which of them a period takes in, and how each has ended.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, ensure};
use rota_dialects::moment::{self, Tense};
use rota_dialects::states::{REQUEUED, StateList};
use rota_model::{Job, JobState, Moment, Outcome};

use super::terms;
use crate::clock;

/// What a reader of the history may ask for, beyond a `JobFilter`.
#[derive(Default)]
pub struct Selection {
    pub since: Option<Moment>,
    pub until: Option<Moment>,
    pub states: StateList,
    pub wckeys: Vec<String>,
    pub features: Vec<String>,
}

pub fn past(text: &str) -> Result<Moment> {
    moment::slurm(text, &clock::local(clock::now()), Tense::Past)
}

impl Selection {
    /// Times are given in seconds, so the last one counts whole.
    pub fn window(&self, names_jobs: bool) -> Result<RangeInclusive<Moment>> {
        let since = self.since.map_or_else(|| if names_jobs { Ok(Moment::EPOCH) } else { past("today") }, Ok)?;
        let until = self.until.map_or(Moment::NEVER, |until| until + Duration::from_millis(999));
        ensure!(since <= until, "the end is before the start, which by default is the last midnight");
        Ok(since..=until)
    }

    pub fn admits(&self, job: &Job, window: &RangeInclusive<Moment>) -> bool {
        let features = || terms::group(job).features.split(['&', '|', ',', '(', ')', '!']);
        job.submitted <= *window.end()
            && self.has_state(job, window)
            && (self.wckeys.is_empty() || self.wckeys.contains(&job.spec.wckey))
            && self.features.iter().all(|wanted| features().any(|it| it == wanted))
    }

    fn has_state(&self, job: &Job, window: &RangeInclusive<Moment>) -> bool {
        let present = if job.state == JobState::Completing { JobState::Running } else { job.state };
        let (ended, started) = (job.ended.unwrap_or(Moment::NEVER), job.started());
        let is_requeued = is_shown_as_requeued(job);
        let is_in_time = self.since.is_none() || window.contains(&ended);
        let has = |&state: &JobState| match state {
            JobState::Pending if self.since.is_some() => started.unwrap_or(ended) >= *window.start(),
            JobState::Running if self.since.is_some() => started.is_some_and(|started| started <= *window.end()),
            JobState::Suspended => present == state,
            _ => state == present && !is_requeued && is_in_time,
        };
        self.states.is_empty()
            || self.states.states.iter().any(has)
            || (self.states.has_requeued && is_requeued && is_in_time)
    }
}

/// As in Slurm, an attempt that a node's failure has ended keeps that state. So does each run of a recurring job.
fn is_shown_as_requeued(job: &Job) -> bool {
    job.was_requeued && job.spec.timetable.is_none() && !matches!(job.state, JobState::NodeFail | JobState::Preempted)
}

pub fn state(job: &Job) -> &'static str {
    match job.state {
        _ if is_shown_as_requeued(job) => REQUEUED,
        JobState::Completing => JobState::Running.name(),
        state => state.name(),
    }
}

pub fn reason(job: &Job) -> String {
    if job.state.has_ended() { "None".into() } else { terms::reason(job) }
}

/// The code and the signal. The signal with which the cluster stopped a job belongs to its steps.
pub fn exit_status(outcome: Option<&Outcome>, is_of_a_step: bool) -> (i32, i32) {
    match outcome.map(|outcome| outcome.state) {
        Some(JobState::OutOfMemory) => (0, 125),
        Some(JobState::Cancelled | JobState::Timeout) if !is_of_a_step => (0, 0),
        _ => terms::exit_status(outcome),
    }
}
