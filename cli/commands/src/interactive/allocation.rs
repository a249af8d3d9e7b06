//! A job that lasts as long as the command that asked for it. The agent cancels it if that vanishes.

use std::fmt::Display;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rota_dialects::slurm::Options;
use rota_model::{Job, JobChange, JobFilter, JobId, JobKind, JobRef, JobSpec, JobState, Outcome, Seconds};
use rota_proto::{
    ChangeJobsRequest, ListJobsRequest, NewJob, SubmitReply, SubmitRequest, TieRequest, convert, tie_request,
};
use rota_rpc::ties_client::TiesClient;
use rota_rpc::{Client, IdempotencyKey};
use tokio::time::timeout;

use super::signals::Signals;
use crate::console;
use crate::submit::outlook;

/// A job that starts within this time is not announced as waiting.
const TELL_AFTER: Duration = Duration::from_millis(500);

/// How a command waits for resources.
#[derive(Clone, Copy, Default)]
pub struct Patience {
    pub at_most: Option<Duration>,
    quiet: bool,
}

impl Patience {
    pub fn of(options: &Options) -> Self {
        Self { at_most: options.run.immediate.map(|seconds| seconds.max(Seconds(1)).duration()), quiet: options.quiet }
    }

    pub fn tell(self, news: impl Display) {
        if !self.quiet {
            console::note(news);
        }
    }
}

pub struct Allocation {
    pub job: Job,
    /// Every part, if it is heterogeneous.
    pub parts: Vec<Job>,
    pub cluster: String,
}

impl Allocation {
    /// Returns once the job runs. After an error, it is cancelled. Several `specs` are the parts of one job.
    pub async fn acquire(
        client: &Client,
        specs: Vec<JobSpec>,
        patience: Patience,
        signals: &mut Signals,
    ) -> Result<Self> {
        Self::acquire_and_tell(client, specs, patience, signals, drop).await
    }

    /// The same, and calls `submitted` as soon as the job has its id.
    pub async fn acquire_and_tell(
        client: &Client,
        specs: Vec<JobSpec>,
        patience: Patience,
        signals: &mut Signals,
        submitted: impl FnOnce(JobId),
    ) -> Result<Self> {
        let (key, request) = (IdempotencyKey::generate(), submission(specs));
        let submit = async {
            let request = SubmitRequest { idempotency: Some(key.idempotency()), ..request.clone() };
            set_watchdog(client, Some(tie_request::Job::Submitting(request.clone()))).await?;
            let reply = send(client, &request, key).await;
            // After a refusal there is no job, and nothing for the agent to find out.
            if matches!(reply, Err(rota_rpc::CallError::Refused(_))) {
                set_watchdog(client, None).await?;
            }
            Ok(reply?)
        };
        let SubmitReply { first_id, cluster, .. } = signals.unless_interrupted(submit).await?;
        let id = JobId(first_id);
        submitted(id);

        let started = async {
            let start = timeout(patience.at_most.unwrap_or(Duration::MAX), await_start(client, id, patience));
            let tie = set_watchdog(client, Some(tie_request::Job::Id(first_id)));
            let (started, ()) = tokio::try_join!(async { Ok(start.await) }, tie)?;
            let job = started.map_err(|_| anyhow!("job {id} could not start at once, so it is cancelled"))??;
            Ok((if job.het_part().is_some() { look_up_parts(client, id).await? } else { Vec::new() }, job))
        };
        match signals.unless_interrupted(started).await {
            Ok((parts, job)) => {
                if job.spec.kind == JobKind::Standing {
                    set_watchdog(client, None).await?;
                }
                Ok(Self { job, parts, cluster })
            }
            Err(error) => {
                end(client, id, JobChange::Cancel, signals).await;
                Err(error)
            }
        }
    }

    pub async fn release(self, client: &Client, outcome: Outcome, signals: &mut Signals) {
        end(client, self.job.id, JobChange::Finish(outcome), signals).await;
    }
}

/// For `--test-only`.
pub async fn check(client: &Client, specs: Vec<JobSpec>) -> Result<ExitCode> {
    let reply = send(client, &SubmitRequest { dry_run: true, ..submission(specs) }, IdempotencyKey::generate()).await?;
    console::note(format_args!("the cluster would accept this job{}", outlook(convert::read(reply.turn)?)));
    Ok(ExitCode::SUCCESS)
}

/// With its steps, also if it has ended.
pub async fn look_up(client: &Client, id: JobId) -> Result<Job> {
    let filter = convert::write(JobFilter { jobs: vec![JobRef::whole(id)], ..JobFilter::default() });
    let request = &ListJobsRequest { filter, ended_since_ms: Some(0), with_steps: true, ..ListJobsRequest::default() };
    let found = client.call(|mut stub| async move {
        let mut lists = stub.list_jobs(request.clone()).await?.into_inner();
        while let Some(list) = lists.message().await? {
            if let Some(job) = list.jobs.into_iter().find(|job| job.id == id.0) {
                return Ok(Some(job));
            }
        }
        Ok(None)
    });
    Ok(found.await?.with_context(|| format!("there is no job {id}"))?.try_into()?)
}

/// Every part of the unfinished job with this leader, in order. Any other job is its own only part.
pub async fn look_up_parts(client: &Client, id: JobId) -> Result<Vec<Job>> {
    let filter = convert::write(JobFilter { jobs: vec![JobRef::whole(id)], ..JobFilter::default() });
    let request = &ListJobsRequest { filter, ..ListJobsRequest::default() };
    let lists = client.collect(|mut stub| async move { stub.list_jobs(request.clone()).await }).await?;
    let parts: Vec<Job> = convert::read(lists.into_iter().flat_map(|list| list.jobs).collect::<Vec<_>>())?;
    anyhow::ensure!(!parts.is_empty(), "job {id} is not running");
    Ok(parts)
}

/// As in `CANCELLED: cancelled by alice`.
pub fn ending(state: JobState, outcome: Option<&Outcome>) -> String {
    let Some(outcome) = outcome else { return state.name().into() };
    let state = if outcome.state.has_ended() { outcome.state } else { state };
    if outcome.message().is_empty() { state.name().into() } else { format!("{}: {}", state.name(), outcome.message()) }
}

fn submission(specs: Vec<JobSpec>) -> SubmitRequest {
    let is_heterogeneous = specs.len() > 1;
    let jobs = specs.into_iter().map(|spec| NewJob { spec: convert::write(spec), ..NewJob::default() });
    crate::submit::request(jobs.collect(), is_heterogeneous)
}

async fn send(
    client: &Client,
    request: &SubmitRequest,
    key: IdempotencyKey,
) -> Result<SubmitReply, rota_rpc::CallError> {
    let reply = client.call(|mut stub| {
        let request = SubmitRequest { idempotency: Some(key.idempotency()), ..request.clone() };
        async move { stub.submit(request).await }
    });
    let reply = reply.await?.into_inner();
    reply.warnings.iter().for_each(console::warn);
    Ok(reply)
}

async fn await_start(client: &Client, id: JobId, patience: Patience) -> Result<Job> {
    let start = async {
        let mut watch = client.watch(vec![JobRef::whole(id)]);
        while let Some(progress) = watch.next().await? {
            match progress.state {
                JobState::Pending | JobState::Suspended => {}
                JobState::Running => return progress.job.context("the cluster's answer lacks the job"),
                state => bail!("job {id} has ended as {}", ending(state, progress.outcome.as_ref())),
            }
        }
        bail!("job {id} has ended")
    };
    let mut start = std::pin::pin!(start);
    if let Ok(job) = timeout(TELL_AFTER, &mut start).await {
        return job;
    }
    patience.tell(format_args!("job {id} queued and waiting for resources"));
    start.await.inspect(|_| patience.tell(format_args!("job {id} has been allocated resources")))
}

/// If this fails, the watchdog stays set, and the agent cancels the job when it can.
async fn end(client: &Client, id: JobId, action: JobChange, signals: &mut Signals) {
    let ended = async {
        change(client, id, action).await?;
        set_watchdog(client, None).await
    };
    if let Err(error) = signals.unless_interrupted(ended).await {
        console::warn(format_args!("job {id} has not been released yet: {error:#}"));
    }
}

/// For a step that cannot be launched. Its nodes would give it up only after a while.
pub async fn cancel_step(client: &Client, job: JobId, step: u32) {
    let _ = change(client, job, JobChange::CancelStep(step)).await;
}

/// A job that has ended meanwhile is no error.
async fn change(client: &Client, id: JobId, action: JobChange) -> Result<()> {
    let (key, change) = (IdempotencyKey::generate(), &Some(rota_proto::JobChange::from(action)));
    let ask = client.call(|mut stub| async move {
        let (idempotency, jobs) = (Some(key.idempotency()), vec![JobRef::whole(id).into()]);
        stub.change_jobs(ChangeJobsRequest { idempotency, jobs, change: change.clone() }).await
    });
    Ok(ask.await.map(drop)?)
}

/// Has this host's agent cancel `job` if this process vanishes. `None` withdraws that.
async fn set_watchdog(client: &Client, job: Option<tie_request::Job>) -> Result<()> {
    if client.socket().is_none() {
        return Ok(());
    }
    let (stub, request) = (&TiesClient::new(client.channel()), &TieRequest { job });
    Ok(client.call(|_| async { stub.clone().tie(request.clone()).await }).await.map(drop)?)
}
