//! Finds the jobs that a reference names, in the state or in the history.

use std::io;

use rota_proto::indices::Indices;
use rota_proto::log::Caller;
use rota_proto::units::now_ms;
use rota_proto::{Explanation, Job, JobRef};
use rota_state::{JobId, State};

use super::identity::hide_from;
use crate::error::{Error, Result};
use crate::store::History;
use crate::syntax::SYNTAX;

/// The ended jobs of `reference`, each with its position, from position `from` on.
pub fn ended<'a>(
    state: &State,
    history: &'a History,
    reference: &JobRef,
    from: u64,
) -> io::Result<impl Iterator<Item = io::Result<(u64, Job)>> + use<'a>> {
    let (id, length) = (reference.id, state.header().history_length);
    let wanted = Indices::new(&reference.indices).unwrap_or_default();
    let is_array = state.array(JobId(id)).is_some() || history.array(id, length)?.is_some();
    let alone = if is_array || from > 0 || !wanted.is_empty() { None } else { history.job(id, length)? };
    let tasks = is_array.then(|| history.tasks(id, from..length)).into_iter().flatten();
    let tasks = tasks.filter_map(move |stored| stored.map(|(at, job)| Some((at, narrowed(job, &wanted)?))).transpose());
    Ok(alone.map(|job| Ok((length, job))).into_iter().chain(tasks))
}

/// A record of several tasks, as far as they are `wanted`. No indices mean all.
pub fn narrowed(mut job: Job, wanted: &Indices) -> Option<Job> {
    if wanted.is_empty() {
        return Some(job);
    }
    let (inside, _) = job.indices().split(wanted);
    let part = job.array.as_mut().filter(|_| !inside.is_empty())?;
    (part.index, part.indices) =
        if inside.len() == 1 { (inside.first(), Vec::new()) } else { (None, inside.ranges().into()) };
    Some(job)
}

pub fn unknown(state: &State, reference: &JobRef) -> Error {
    let id = reference.id;
    Error::NotFound(match Indices::new(&reference.indices) {
        Ok(tasks) if !tasks.is_empty() => format!("there is no task {tasks} of job {id}"),
        _ if (1..=state.header().last_job_id).contains(&id) => {
            format!("job {id} is in neither the queue nor the history")
        }
        _ => format!("there is no job {id}"),
    })
}

pub fn explain(state: &State, history: &History, caller: &Caller, reference: &JobRef) -> Result<Explanation> {
    // Of an array, the tasks that wait are of most interest, and then the worst of those that ended.
    let records = state.records_of(reference).into_iter().filter(|_| state.is_unfinished(JobId(reference.id)));
    let mut explanation = match records.min_by_key(|job| job.is_running()) {
        Some(job) => rota_scheduler::explain(state, &SYNTAX, now_ms(), job),
        None => {
            let mut ended = ended(state, history, reference, 0)?;
            let worst = ended.try_fold(None, |worst: Option<Job>, stored| {
                stored.map(|(_, job)| [job].into_iter().chain(worst).max_by_key(|job| job.outcome().exit_status()))
            })?;
            rota_scheduler::explain_ended(worst.ok_or_else(|| unknown(state, reference))?, now_ms())
        }
    };
    let wanted = Indices::new(&reference.indices).unwrap_or_default();
    explanation.job = explanation.job.and_then(|job| narrowed(job, &wanted));
    explanation.job.iter_mut().for_each(|job| hide_from(caller, job));
    Ok(explanation)
}
