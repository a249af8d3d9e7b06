//! The jobs that a replay goes without, counted by reason.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Why {
    Unreadable,
    Repeated,
    NoSubmitTime,
    NeverRan,
    StillRunning,
    NoCpus,
    /// The admission or the state said no.
    Refused,
    /// It was still queued when nothing more could happen.
    NeverStarted,
    Preempted,
    TooLate,
}

impl Why {
    pub fn words(self) -> &'static str {
        match self {
            Self::Unreadable => "the line cannot be read",
            Self::Repeated => "another line has the same run",
            Self::NoSubmitTime => "the time of submission is unknown",
            Self::NeverRan => "the log has no run time, as for a job that never started",
            Self::StillRunning => "still running when the log was made",
            Self::NoCpus => "the number of CPUs is unknown",
            Self::Refused => "refused at submission",
            Self::NeverStarted => "still queued at the end",
            Self::Preempted => "preempted, and not requeued",
            Self::TooLate => "it could no longer have ended by its deadline",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LeftOut(pub BTreeMap<Why, Jobs>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Jobs {
    pub count: u64,
    /// Where to find one of them, such as `line 12`.
    pub example: String,
    /// With the number of jobs for each, where there is more to say than the reason.
    pub causes: BTreeMap<String, u64>,
}

impl LeftOut {
    pub fn add(&mut self, why: Why, place: impl Display, cause: Option<String>) {
        let jobs = self.0.entry(why).or_insert_with(|| Jobs { example: place.to_string(), ..Jobs::default() });
        jobs.count += 1;
        if let Some(cause) = cause {
            *jobs.causes.entry(cause).or_default() += 1;
        }
    }

    /// As one clause, for an error.
    pub fn summary(&self) -> String {
        let reason = |(why, jobs): (&Why, &Jobs)| {
            let cause = jobs.causes.keys().next().map(|cause| format!(": {cause}")).unwrap_or_default();
            format!("{} left out, such as {} ({}{cause})", jobs.count, jobs.example, why.words())
        };
        self.0.iter().map(reason).collect::<Vec<_>>().join("; ")
    }
}
