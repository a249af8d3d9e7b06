//! Finds the jobs that a reference names, in the state or in the history.

use std::collections::BTreeMap;
use std::io;

use rota_model::{ArrayTasks, Caller, Explanation, Indices, Job, JobFiles, JobId, JobKind, JobRef, Moment, Outcome};
use rota_scheduler::Survey;
use rota_state::{JobRefused, State};

use super::privacy::Privacy;
use crate::error::{Error, Result};
use crate::intake::files_of_ended;
use crate::replica::Replica;
use crate::store::History;
use crate::syntax::SYNTAX;

/// The ended jobs of `reference`, each with its position, from position `from` on.
pub fn ended<'a>(
    state: &State,
    history: &'a History,
    reference: &JobRef,
    from: u64,
) -> io::Result<impl Iterator<Item = io::Result<(u64, Job)>> + use<'a>> {
    let attempts = ended_attempts(state, history, reference, from)?;
    Ok(attempts.filter(|stored| !matches!(stored, Ok((_, job)) if job.was_requeued)))
}

/// The same, with the attempts after which they were requeued.
pub fn ended_attempts<'a>(
    state: &State,
    history: &'a History,
    reference: &JobRef,
    from: u64,
) -> io::Result<impl Iterator<Item = io::Result<(u64, Job)>> + use<'a>> {
    let (JobRef { id, indices: wanted }, length) = (reference.clone(), state.header().history_length);
    let attempts: Box<dyn Iterator<Item = _> + 'a> =
        if state.array(id).is_some() || history.array(id, length)?.is_some() {
            Box::new(history.tasks(id, from..length))
        } else if wanted.is_empty() {
            Box::new(history.attempts_of_job(id, from..length)?)
        } else {
            Box::new(std::iter::empty())
        };
    Ok(attempts.filter_map(move |stored| stored.map(|(at, job)| Some((at, narrowed(job, &wanted)?))).transpose()))
}

/// The references to each part that `reference` names, if it is of a heterogeneous job. Else it stays as it is.
pub fn each_part(state: &State, history: &History, reference: JobRef) -> io::Result<Vec<JobRef>> {
    let part = match state.job(reference.id) {
        Some(job) => job.het_part(),
        None => history.job(reference.id, state.header().history_length)?.and_then(|job| job.het_part()),
    };
    let ids = part.into_iter().filter(|part| part.is_leader()).flat_map(|part| part.ids_at(&reference.indices));
    let parts: Vec<_> = ids.map(JobRef::whole).collect();
    Ok(if parts.is_empty() { vec![reference] } else { parts })
}

/// The first of those, for a call that is about one job.
pub fn first_part(state: &State, history: &History, reference: JobRef) -> io::Result<JobRef> {
    Ok(if reference.indices.is_empty() { reference } else { each_part(state, history, reference)?.swap_remove(0) })
}

/// A record of several tasks, as far as they are `wanted`. No indices mean all.
pub fn narrowed(mut job: Job, wanted: &Indices) -> Option<Job> {
    if !wanted.is_empty() {
        let part = job.array.as_mut()?;
        let (inside, _) = part.indices().split(wanted);
        let first = inside.first()?;
        part.tasks = if inside.len() == 1 { ArrayTasks::One(first) } else { ArrayTasks::Group(inside) };
    }
    Some(job)
}

/// By which ended jobs are ranked, to find the worst.
pub fn exit_status(job: &Job) -> Option<u8> {
    job.outcome.as_ref().map(Outcome::exit_status)
}

pub fn unknown(state: &State, JobRef { id, indices }: &JobRef) -> Error {
    Error::NotFound(if !indices.is_empty() {
        format!("there is no task {indices} of job {id}")
    } else if (JobId(1)..=state.header().last_job_id).contains(id) {
        format!("job {id} is in neither the queue nor the history")
    } else {
        format!("there is no job {id}")
    })
}

/// Those of the first job that `reference` names, for whoever may act for its owner.
pub fn files(state: &State, history: &History, caller: &Caller, reference: &JobRef) -> Result<JobFiles> {
    let id = reference.id;
    let no_script = || Error::WrongState(format!("job {id} has no script"));
    match state.own_record(caller, reference) {
        Err(JobRefused::AlreadyEnded { .. } | JobRefused::NoSuchTask { .. }) => {}
        unfinished => return state.files_of(unfinished?).ok_or_else(no_script),
    }
    let first = ended(state, history, reference, 0)?.next().transpose()?;
    let job = first.and_then(|(_, job)| Privacy { state, caller }.job(job)).ok_or_else(|| unknown(state, reference))?;
    if !caller.may_act_for(job.user.uid) {
        return Err(JobRefused::NotOwner { job: id, name: job.user.name }.into());
    }
    if job.spec.kind != JobKind::Batch {
        return Err(no_script());
    }
    let [script, environment] = files_of_ended(state, history, &job, &mut BTreeMap::new())?.map(|file| file.content);
    Ok(JobFiles { script, environment })
}

pub fn explain(state: &State, replica: &Replica, caller: &Caller, reference: &JobRef) -> Result<Explanation> {
    let (now, reference) = (Moment::now(), &first_part(state, &replica.history, reference.clone())?);
    let named = |job| narrowed(job, &reference.indices).ok_or_else(|| unknown(state, reference));
    // Of an array, the tasks that wait are of most interest, and then the worst of those that ended.
    let unfinished = state.records_of(reference).min_by_key(|job| job.is_running());
    let visible = |job| Privacy { state, caller }.job(job).ok_or_else(|| unknown(state, reference));
    Ok(match unfinished {
        Some(job) if state.is_unfinished(reference.id) => {
            let mut shown = named(Survey::new(state, now).show(job))?;
            if shown.is_in_line() {
                replica.forecasts.with(state, job.submission_id()).fill_in(&mut shown, now);
            }
            rota_scheduler::explain(state, &SYNTAX, now, job, visible(shown)?)
        }
        _ => {
            let worst =
                ended(state, &replica.history, reference, 0)?.try_fold(None, |worst: Option<Job>, stored| {
                    stored.map(|(_, job)| [job].into_iter().chain(worst).max_by_key(exit_status))
                })?;
            rota_scheduler::explain_ended(visible(worst.ok_or_else(|| unknown(state, reference))?)?, now)
        }
    })
}
