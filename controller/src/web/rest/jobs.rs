//! Reads and changes the jobs in the queue.

use futures::{StreamExt, TryStreamExt, stream};
use rota_dialects::array::{job_ref, split_ids};
use rota_dialects::slurm::Options;
use rota_listings::facts::{JobFacts, reference};
use rota_listings::slurm::json::TaskState;
use rota_model::{Job, JobChange, JobFilter, JobRef, JobRefusal, JobUpdate, Refusal, RefusalKind};
use rota_proto::convert::{read, write};
use rota_proto::{ChangeJobsRequest, Idempotency, ListJobsRequest};

use super::call::{Call, Jobs, aside, patiently};
use super::description::{self, Arguments};
use super::failure::{Failure, Outcome, notice, refused};
use super::input::{Field, INFINITE, fields};
use super::submit::check_whose;
use crate::error::Error;

pub const LISTING: &[Field] = fields! {
    "flags": Words(&["ALL", "DETAIL", "MIXED", "LOCAL", "SIBLING", "FEDERATION", "FUTURE"])
        => Read("ALL adds the hidden partitions. The others change nothing.");
    "update_time": Text => Moot("the answer is always whole");
};

pub const STATES: &[Field] = fields! {
    "job_id": Texts => Read("Only these jobs.");
};

/// These are settled when a job is submitted.
const FIXED: [&str; 5] = ["script", "argv", "environment", "rlimits", "current_working_directory"];

fn request(jobs: Vec<JobRef>) -> ListJobsRequest {
    let filter = write(JobFilter { jobs, ..JobFilter::default() });
    ListJobsRequest { filter, recently_ended: true, ..ListJobsRequest::default() }
}

pub async fn list(call: Call) -> Outcome {
    let (pages, config) = (call.jobs(request(Vec::new())).await?, call.name_only());
    call.stream(config, pages.map_ok(|page| Box::new(page.into_iter()) as Jobs), |job| job).await
}

pub async fn states(call: Call) -> Outcome {
    let named = call.query.parse("job_id", |list| split_ids(list).map(job_ref).collect())?;
    let (pages, config) = (call.jobs(request(named.unwrap_or_default())).await?, call.name_only());
    let tasks = pages.map_ok(|page| Box::new(page.into_iter().flat_map(JobFacts::into_tasks)) as Jobs);
    call.stream(config, tasks, TaskState).await
}

pub async fn one(call: Call) -> Outcome {
    let request = ListJobsRequest { with_steps: true, ..request(vec![named_job(&call)?]) };
    let mut pages = call.jobs(request).await?.try_filter(|page| std::future::ready(!page.is_empty())).boxed();
    let first = pages.try_next().await?.ok_or_else(|| Failure::no_job(&call.name))?;
    let (pages, config) = (stream::iter([Ok(first)]).chain(pages), call.name_only());
    call.stream(config, pages.map_ok(|page| Box::new(page.into_iter()) as Jobs), |job| job).await
}

pub fn named_job(call: &Call) -> Outcome<JobRef> {
    job_ref(&call.name).map_err(|error| Failure::invalid("#/job_id", error))
}

/// Its values are absolute, so it is safe to repeat without a key.
pub async fn update(mut call: Call) -> Outcome {
    let (job, body) = (named_job(&call)?, std::mem::take(&mut call.body));
    if let Some(field) =
        FIXED.into_iter().find(|field| body.text(field).is_some() || body.objects(field).next().is_some())
    {
        return Err(body.fault(field, "cannot change; cancel the job and submit it again"));
    }
    let hold = match (body.flag("hold"), body.text("priority")) {
        (Some(true), _) | (_, Some("0")) => Some(JobChange::Hold),
        (Some(false), _) | (_, Some(_)) => Some(JobChange::Release),
        (None, None) => None,
    };
    let is_only_a_hold =
        body.values().all(|(field, words)| field.name == "hold" || words == [INFINITE] && field.name == "priority");
    let (user, cluster) = (call.caller.user.clone(), call.name_only().name);
    let arguments =
        aside(move || check_whose(&body, &user, &cluster).and_then(|()| Arguments::of(&body, true))).await??;

    let records: Vec<Job> = call.jobs(request(vec![job.clone()])).await?.try_concat().await?;
    if records.is_empty() {
        return Err(Failure::no_job(&call.name));
    }
    let words = arguments.words();
    let amend = move || {
        let unfinished = records.iter().filter(|record| !record.state.has_ended());
        let amend =
            |record: &Job| Ok((reference(record), Options::amend(&description::caller(), &record.spec, &words)?));
        unfinished.map(amend).collect::<anyhow::Result<Vec<(JobRef, JobUpdate)>>>()
    };
    let updates = aside(amend).await?.map_err(|error| arguments.fault(error))?;
    if updates.is_empty() {
        return Err(Refusal {
            kind: RefusalKind::AlreadyEnded,
            message: format!("job {} has already ended", call.name),
        }
        .into());
    }

    let mut refusals = Vec::new();
    for alike in updates.chunk_by(|a, b| a.1 == b.1).filter(|_| !is_only_a_hold) {
        let jobs = alike.iter().map(|it| it.0.clone()).collect();
        let changed = change(&mut call, jobs, JobChange::Update(alike[0].1.clone().into()), None).await;
        refusals.extend(changed.map_err(|failure| arguments.blame(failure))?);
    }
    if refusals.len() == updates.len() {
        return Err(arguments.blame(refusals.swap_remove(0).1.into()));
    }
    if let Some(hold) = hold
        && let Some((_, refusal)) = change(&mut call, vec![job], hold, None).await?.pop()
    {
        return Err(Failure::from(refusal).at("#/hold"));
    }
    call.list(refusals.into_iter().map(|(job, refusal)| refused(&job, refusal)).collect()).await
}

/// Gives the jobs that were left as they are.
pub async fn change(
    call: &mut Call,
    jobs: Vec<JobRef>,
    change: JobChange,
    key: Option<Idempotency>,
) -> Outcome<Vec<(JobRef, Refusal)>> {
    let idempotency = key.or_else(|| Some(Idempotency { key: rand::random::<[u8; 16]>().into(), age_ms: 0 }));
    let request = ChangeJobsRequest { idempotency, jobs: write(jobs.clone()), change: Some(change.into()) };
    let reply = patiently(|| call.service.change_jobs(&call.claim, request.clone())).await?;
    call.warnings.extend(reply.warnings.iter().map(|warning| notice("#", warning)));
    let refusals: Vec<JobRefusal> = read(reply.refusals).map_err(Error::from)?;
    Ok(refusals.into_iter().filter_map(|it| Some((jobs.get(it.position as usize)?.clone(), it.refusal))).collect())
}
