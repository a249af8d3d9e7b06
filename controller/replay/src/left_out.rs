//! The jobs that a replay goes without, counted by reason.

use std::collections::BTreeMap;
use std::fmt::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Why {
    Unreadable,
    NoSubmitTime,
    NeverRan,
    NoCpus,
    /// The admission or the state said no.
    Refused,
    /// It was still queued when nothing more could happen.
    NeverStarted,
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
}
