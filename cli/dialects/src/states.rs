//! The states of a job, by name or by Slurm's code.

use anyhow::{Result, ensure};
use rota_proto::JobState;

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
];

/// Slurm's other states. No job is ever in one, but tools ask for them.
const NEVER: &str = "BF BOOT_FAIL CF CONFIGURING DL DEADLINE PR PREEMPTED RD RESV_DEL_HOLD RF REQUEUE_FED RH \
                     REQUEUE_HOLD RQ REQUEUED RS RESIZING RV REVOKED SI SIGNALING SE SPECIAL_EXIT SO STAGE_OUT \
                     ST STOPPED S SUSPENDED";
/// Stands for those in a filter, where an empty list would mean every state.
const NO_STATE: i32 = -1;

pub fn all() -> impl Iterator<Item = JobState> {
    CODES.iter().map(|&(_, state)| state)
}

pub fn code(state: JobState) -> &'static str {
    word_for(state, CODES)
}

/// The `states` of a filter, from a list such as `PD,running` or `all`.
pub fn parse(list: &str) -> Result<Vec<i32>> {
    let mut states = Vec::new();
    for item in items(list) {
        let word = item.to_uppercase().replace([' ', '-'], "_");
        let known = states.len();
        states.extend(all().filter(|&it| ["ALL", code(it), it.name()].contains(&&*word)).map(i32::from));
        states.extend(NEVER.split(' ').any(|it| it == word).then_some(NO_STATE));
        let names = || all().map(JobState::name).collect::<Vec<_>>().join(", ");
        ensure!(states.len() > known, "{item:?} is not a state; use all, {}", names());
    }
    Ok(states)
}
