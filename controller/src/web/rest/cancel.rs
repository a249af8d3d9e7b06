//! Cancels and signals jobs.

use futures::TryStreamExt;
use rota_dialects::signal;
use rota_dialects::spelling::items;
use rota_dialects::states::StateList;
use rota_listings::facts::reference;
use rota_listings::slurm::json::Cancellation;
use rota_listings::slurm::steps::Target;
use rota_listings::users;
use rota_model::{AccountName, JobChange, JobFilter, JobState, RefusalKind, SignalTarget, hostlist};
use rota_proto::convert::write;
use rota_proto::{CancelMatchingRequest, ListJobsRequest};

use super::call::{Call, aside, patiently};
use super::failure::{Failure, Outcome, refused};
use super::input::{Field, Input, fields};
use super::jobs::change;

#[rustfmt::skip]
pub const SIGNAL_FLAGS: &[&str] = &[
    "BATCH_JOB", "FULL_JOB", "ARRAY_TASK", "FULL_STEPS_ONLY", "FEDERATION_REQUEUE", "HURRY", "OUT_OF_MEMORY",
    "NO_SIBLING_JOBS", "RESERVATION_JOB", "VERBOSE", "CRON_JOBS", "WARNING_SENT",
];
const OF_FLAGS: &str = "With BATCH_JOB only the script gets the signal, and with FULL_JOB every process.";

pub const ONE: &[Field] = fields! {
    "signal": Text => Read("A signal for the job's steps, which leaves the job running.");
    "flags": Words(SIGNAL_FLAGS) => Read(OF_FLAGS);
};

pub const MANY: &[Field] = fields! {
    "jobs": Texts => Read("Only these jobs.");
    "user_name": Text => Read("Only this user's.");
    "user_id": Id => Read("The same.");
    "job_name": Text => Read("Only those of this name.");
    "job_state": Texts => Read("Only those in these states.");
    "account": Text => Read("Only those of this account.");
    "partition": Text => Read("Only those of this partition.");
    "qos": Text => Read("Only those of this QOS.");
    "reservation": Text => Read("Only those of this reservation.");
    "nodes": Texts => Read("Only those on these nodes.");
    "wckey": Text => Read("Only those with this wckey.");
    "signal": Id => Read("A signal for the jobs' steps, which leaves the jobs running.");
    "flags": Words(SIGNAL_FLAGS) => Read(OF_FLAGS);
};

fn action(input: &Input, target: &Target) -> Outcome<JobChange> {
    let whom = match (input.has("flags", "FULL_JOB"), input.has("flags", "BATCH_JOB")) {
        (true, _) => SignalTarget::All,
        (_, true) => SignalTarget::Script,
        _ => SignalTarget::Steps,
    };
    let number = input.parse("signal", signal::parse)?;
    target.cancellation(number, whom).map_err(|error| Failure::invalid("#/job_id", error))
}

pub async fn one(mut call: Call) -> Outcome {
    let target = Target::parse(&call.name).map_err(|error| Failure::invalid("#/job_id", error))?;
    let (action, key) = (action(&call.query, &target)?, call.idempotency());
    match change(&mut call, vec![target.job], action, key).await?.pop() {
        // As in Slurm, a job that is gone is only reported.
        Some((_, refusal)) if !matches!(refusal.kind, RefusalKind::NotFound | RefusalKind::AlreadyEnded) => {
            Err(refusal.into())
        }
        left => call.list(Vec::from_iter(left.map(|(job, refusal)| Cancellation(refused(&job, refusal))))).await,
    }
}

pub async fn many(mut call: Call) -> Outcome {
    let body = std::mem::take(&mut call.body);
    let read = move || {
        let targets = body.parse("jobs", |list| Target::list(&[list.into()]))?.unwrap_or_default();
        filter(&body).map(|filter| (body, filter, targets))
    };
    let (body, filter, targets) = aside(read).await??;
    if targets.iter().any(|target| target.step.is_some()) {
        return Err(body.fault("jobs", "takes no steps; name a step in the path of job/"));
    }
    let has_filter = filter != JobFilter::default() || body.text("wckey").is_some();
    if targets.is_empty() && !has_filter {
        return Err(body.fault("jobs", "is missing; name jobs, or choose them with user_name or another field"));
    }
    let whole = Target { job: rota_model::JobRef::whole(rota_model::JobId::MIN), step: None };
    let action = action(&body, &whole)?;
    if targets.is_empty() && action == JobChange::Cancel && body.text("wckey").is_none() {
        let request = CancelMatchingRequest { idempotency: call.idempotency(), filter: write(filter) };
        patiently(|| call.service.cancel_matching(&call.claim, request.clone())).await?;
        return call.list(Vec::<Cancellation>::new()).await;
    }
    let mut jobs = Target::jobs(&targets);
    if has_filter {
        let request = ListJobsRequest { filter: write(JobFilter { jobs, ..filter }), ..ListJobsRequest::default() };
        let pages = call.jobs(request).await?.map_ok(|page| {
            let chosen = page.iter().filter(|job| body.text("wckey").is_none_or(|key| key == job.spec.wckey));
            let chosen = chosen.filter(|job| action == JobChange::Cancel || job.state == JobState::Running);
            chosen.map(reference).collect::<Vec<_>>()
        });
        jobs = pages.try_concat().await?;
    }
    // A retry may find fewer jobs, and would then be another request. Cancelling twice does no harm.
    let key = call.idempotency().filter(|_| action != JobChange::Cancel);
    let left = change(&mut call, jobs, action, key).await?;
    call.list(left.into_iter().map(|(job, refusal)| Cancellation(refused(&job, refusal))).collect()).await
}

/// A field that is there and names nothing is refused, since the rest would then cancel more than was meant.
fn filter(body: &Input) -> Outcome<JobFilter> {
    let is_blank = |words: &[String]| words.iter().all(|word| items(word).next().is_none());
    let blank = body.values().filter(|(field, words)| is_blank(words) && field.name != "signal");
    if let Some(name) = blank.map(|(field, _)| field).chain(body.empty_lists.iter().copied()).map(|it| it.name).next() {
        return Err(body.fault(name, "is empty; leave it out to choose any"));
    }
    let states = body.parse("job_state", StateList::parse)?.unwrap_or_default();
    let (by_name, by_id) = (body.parse("user_name", users::uid)?, body.parse("user_id", users::uid)?);
    if by_name.zip(by_id).is_some_and(|(one, other)| one != other) {
        return Err(body.fault("user_id", "is another user than user_name"));
    }
    Ok(JobFilter {
        uids: Vec::from_iter(by_name.or(by_id)),
        names: body.list("job_name").into(),
        partitions: body.list("partition").iter().map(|name| name.as_str().into()).collect(),
        accounts: body.list("account").iter().map(|name| AccountName::new(name)).collect(),
        qos: body.list("qos").into(),
        reservations: body.list("reservation").into(),
        nodes: body.parse("nodes", |list| Ok(hostlist::expand(list)?))?.unwrap_or_default(),
        has_unknown_state: states.excludes_every_job(),
        states: states.states,
        jobs: Vec::new(),
    })
}
