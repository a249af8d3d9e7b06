//! The states of a job, by name or by Slurm's code.

use anyhow::{Result, ensure};
use rota_model::JobState;

use crate::spelling::{items, word_for};

const CODES: &[(&str, JobState)] = &[
    ("PD", JobState::Pending),
    ("R", JobState::Running),
    ("CG", JobState::Completing),
    ("CD", JobState::Completed),
    ("F", JobState::Failed),
    ("CA", JobState::Cancelled),
    ("TO", JobState::Timeout),
    ("OOM", JobState::OutOfMemory),
    ("NF", JobState::NodeFail),
    ("S", JobState::Suspended),
    ("PR", JobState::Preempted),
    ("DL", JobState::Deadline),
];

/// Slurm's other states. No job is ever in one, but tools ask for them.
const NEVER: &str = "BF BOOT_FAIL CF CONFIGURING RD RESV_DEL_HOLD RF REQUEUE_FED RH \
                     REQUEUE_HOLD RS RESIZING RV REVOKED SI SIGNALING SE SPECIAL_EXIT SO STAGE_OUT \
                     ST STOPPED";

pub const REQUEUED: &str = "REQUEUED";

pub fn all() -> impl Iterator<Item = JobState> {
    CODES.iter().map(|&(_, state)| state)
}

pub fn code(state: JobState) -> &'static str {
    word_for(state, CODES)
}

/// What lists such as `PD,running` or `all` name.
#[derive(Clone, Debug, Default)]
pub struct StateList {
    pub states: Vec<JobState>,
    /// `REQUEUED`, which only an earlier attempt of a job is.
    pub has_requeued: bool,
    has_others: bool,
}

impl StateList {
    pub fn parse(list: &str) -> Result<Self> {
        let mut named = Self::default();
        named.add(list).map(|()| named)
    }

    pub fn add(&mut self, list: &str) -> Result<()> {
        for item in items(list) {
            let word = item.to_uppercase().replace([' ', '-'], "_");
            let states: Vec<_> = all().filter(|&it| ["ALL", code(it), it.name()].contains(&&*word)).collect();
            let is_requeued = ["ALL", "RQ", REQUEUED].contains(&&*word);
            let is_other = NEVER.split(' ').any(|it| it == word);
            let names = || all().map(JobState::name).collect::<Vec<_>>().join(", ");
            ensure!(!states.is_empty() || is_requeued || is_other, "{item:?} is not a state; use all, {}", names());
            self.states.extend(states);
            self.has_requeued |= is_requeued;
            self.has_others |= is_other;
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.states.is_empty() && !self.has_requeued && !self.has_others
    }

    /// Whether it names only states that no job is in. A filter cannot say that: without states, it takes them all.
    pub fn excludes_every_job(&self) -> bool {
        self.states.is_empty() && !self.is_empty()
    }
}
