//! Asks the cluster for a step, and waits until it has one.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use rota_model::{Job, JobId, Step, StepRequest};
use rota_proto::{StartStepReply, StartStepRequest, convert};
use rota_rpc::{CallError, Client, IdempotencyKey};
use tokio::task::JoinHandle;
use tonic::Code;

use super::allocation::{self, Patience};

/// A step that has waited this long for others says so.
const TELL_AFTER: Duration = Duration::from_secs(2);

/// A step that is asked for while its job is still pending. If that starts at once, this saves a round trip.
pub struct EarlyStep {
    key: IdempotencyKey,
    reply: JoinHandle<Result<StartStepReply, CallError>>,
}

impl EarlyStep {
    pub fn ask(client: &Client, job: JobId, request: &StepRequest) -> Self {
        let (client, key) = (client.clone(), IdempotencyKey::generate());
        let request = StartStepRequest { immediate: true, awaits_job: true, ..message(job, request) };
        Self { key, reply: tokio::spawn(async move { call(&client, key, request).await }) }
    }

    /// For when the job runs. It asks again if it was too early.
    pub async fn finish(self, client: &Client, job: JobId, request: &StepRequest) -> Result<(Job, Step)> {
        match self.reply.await {
            Ok(Ok(reply)) => read(reply),
            // The job may have waited for longer than the cluster remembers a key.
            Ok(Err(CallError::Refused(_))) => start_step(client, job, request, Patience::default()).await,
            _ => start_under(self.key, client, job, request, Patience::default()).await,
        }
    }
}

pub async fn start_step(client: &Client, job: JobId, request: &StepRequest, patience: Patience) -> Result<(Job, Step)> {
    start_under(IdempotencyKey::generate(), client, job, request, patience).await
}

async fn start_under(
    key: IdempotencyKey,
    client: &Client,
    job: JobId,
    request: &StepRequest,
    patience: Patience,
) -> Result<(Job, Step)> {
    let ask = |immediate| call(client, key, StartStepRequest { immediate, ..message(job, request) });
    let wait = async {
        let mut reply = std::pin::pin!(ask(false));
        if let Ok(reply) = tokio::time::timeout(TELL_AFTER, &mut reply).await {
            return reply;
        }
        patience
            .tell(format_args!("job {job}: the step waits for others that hold its resources; --overlap shares them"));
        reply.await
    };
    // Asking for it at once tells a step that has to wait from a cluster that is slow to answer.
    let mut reply = ask(true).await;
    if reply.as_ref().is_err_and(|error| error.code() == Code::FailedPrecondition) {
        reply = match tokio::time::timeout(patience.at_most.unwrap_or(Duration::MAX), wait).await {
            Ok(reply) => reply,
            // Under the same key, so that a step which has just started is not lost.
            Err(_) => ask(true).await,
        };
    }
    match reply {
        Err(error) if error.code() == Code::NotFound => bail!("{error}; check --jobid or SLURM_JOB_ID"),
        Err(CallError::Refused(refusal)) => match allocation::look_up(client, job).await {
            Ok(ended) if ended.outcome.is_some() => {
                bail!("job {job} has ended as {}", allocation::ending(ended.state, ended.outcome.as_ref()))
            }
            _ => bail!("{}", refusal.message()),
        },
        reply => read(reply?),
    }
}

fn message(job: JobId, request: &StepRequest) -> StartStepRequest {
    StartStepRequest { job: job.0, step: convert::write(request.clone()), ..StartStepRequest::default() }
}

async fn call(client: &Client, key: IdempotencyKey, request: StartStepRequest) -> Result<StartStepReply, CallError> {
    let reply = client.call_waiting(|mut stub| {
        let request = StartStepRequest { idempotency: Some(key.idempotency()), ..request.clone() };
        async move { stub.start_step(request).await }
    });
    Ok(reply.await?.into_inner())
}

fn read(reply: StartStepReply) -> Result<(Job, Step)> {
    let (job, step) = reply.job.zip(reply.step).context("the cluster's answer lacks the step")?;
    Ok((job.try_into()?, step.try_into()?))
}
