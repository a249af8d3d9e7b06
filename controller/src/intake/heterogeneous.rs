//! Makes the jobs of a submission the parts of one heterogeneous job.

use std::collections::BTreeSet;

use rota_model::{HetPart, JobId, JobKind, JobSpec, JobUpdate, MAX_HET_PARTS, Refusal, User};
use rota_proto::NEW_LEVEL;
use rota_scheduler::check_together;
use rota_state::{Class, JobRecord, State};

/// For parts that have each been admitted. Gives a warning.
pub fn join(state: &State, owner: &User, parts: &mut [JobSpec]) -> Result<Option<String>, Refusal> {
    state.require_level(NEW_LEVEL, "a heterogeneous job")?;
    let count = parts.len() as u32;
    let (leader, others) = parts.split_first_mut().expect("a submission has a job");
    for part in others {
        if part.kind != JobKind::Standing {
            return Err(Refusal::invalid("only the first part of a job has a script or a command"));
        }
        part.requeue = leader.requeue;
        leader.mail = leader.mail.take().or(part.mail.take());
        part.mail = None;
        // The first waits for all, or `singleton` would have the parts wait for each other.
        if let Some(own) = part.dependencies.take()
            && *leader.dependencies.get_or_insert_with(|| own.clone()) != own
        {
            return Err(Refusal::invalid("the parts have different dependencies; give all of them to the first"));
        }
    }
    if leader.conditions().iter().any(|condition| condition.in_submission) {
        return Err(Refusal::invalid("the parts of a job start together, so none can wait for another"));
    }
    check_together(state, &Vec::from_iter(parts.iter().map(|part| class_of(owner, part))))?;
    for (offset, part) in (0..).zip(&mut *parts) {
        part.request.terms.het_part = Some(HetPart { leader: JobId(0), offset, count });
    }
    let limits: BTreeSet<_> = parts.iter().map(|part| part.request.time_limit.length()).collect();
    let shortest = limits.iter().flatten().next().filter(|_| limits.len() > 1);
    Ok(shortest.map(|limit| format!("the parts have different time limits, and all end at the shortest, {limit}")))
}

pub fn refuse_arrays(parts: &[JobSpec]) -> Result<(), Refusal> {
    match parts.iter().any(|part| part.array.is_some()) {
        true => Err(Refusal::invalid("a heterogeneous job cannot be an array")),
        false => Ok(()),
    }
}

/// The parts enter the log in one command, so together they have the size that one job may have.
pub fn check_size(count: usize, bytes: usize, most_bytes: usize) -> Result<(), Refusal> {
    if !(2..=MAX_HET_PARTS as usize).contains(&count) {
        Err(Refusal::over_limit(format!("a heterogeneous job has 2 to {MAX_HET_PARTS} parts, not {count}")))
    } else if bytes > most_bytes {
        Err(Refusal::over_limit(format!("the parts have {bytes} bytes of options, and the limit is {most_bytes}")))
    } else {
        Ok(())
    }
}

/// Refuses new dependencies by which the parts could wait for each other.
pub fn check_dependencies(job: &JobRecord, update: &JobUpdate) -> Result<(), Refusal> {
    let (Some(part), Some(dependencies)) = (job.het_part(), &update.dependencies) else { return Ok(()) };
    let mut parents = dependencies.conditions.iter().filter_map(|condition| condition.parent());
    if parents.any(|parent| part.ids().any(|own| own == parent)) {
        Err(Refusal::invalid(format!("job {} would wait for itself", part.leader)))
    } else if !part.is_leader() && !dependencies.conditions.is_empty() {
        Err(Refusal::wrong_state(format!("the dependencies of job {0} are those of {0}+0", part.leader)))
    } else {
        Ok(())
    }
}

/// For a job that is to become `changed`.
pub fn check_changed_part(state: &State, job: &JobRecord, changed: &JobSpec) -> Result<(), Refusal> {
    let class = |part: &std::sync::Arc<JobRecord>| match part.id == job.id {
        true => class_of(&job.class.user, changed),
        false => Class::clone(&part.class),
    };
    let parts: Vec<_> = state.het_parts(job).map(class).collect();
    if parts.is_empty() { Ok(()) } else { check_together(state, &parts) }
}

fn class_of(owner: &User, spec: &JobSpec) -> Class {
    Class { user: owner.clone(), account: spec.account.clone(), request: spec.request.clone(), origin: String::new() }
}
