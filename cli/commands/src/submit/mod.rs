//! Submitting jobs, whatever their dialect.

pub mod batch;
mod bulk;
pub mod check;
pub mod lookup;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rota_model::{JobId, Turn};
use rota_proto::{PreparedSubmission, SubmitReply, SubmitRequest};
use rota_rpc::IdempotencyKey;
pub use rota_submit::bundle::request;
use rota_submit::bundle::{JobBundle, key};
use rota_submit::receipt;
use rota_submit::shortcut::Progress;

use crate::cluster::Cluster;
use crate::{console, output, progress};

/// What `--test-only` says of a job that would be accepted, after the words for that.
pub fn outlook(turn: Option<Turn>) -> String {
    match turn {
        None => String::new(),
        Some(Turn { place, start: None, .. }) => format!("; it would be number {place} in line"),
        Some(Turn { place, start, .. }) => {
            format!("; it would be number {place} in line, and is expected to start at {}", output::local_time(start))
        }
    }
}

/// Goes on from where the shortcut has ended. If that declined, `in_full` does the whole command.
pub fn go_on(progress: Progress, in_full: impl FnOnce() -> Result<ExitCode>) -> Result<ExitCode> {
    match progress {
        Progress::Submitted => Ok(ExitCode::SUCCESS),
        Progress::Declined => in_full(),
        Progress::Prepared(submission) => finish(submission),
    }
}

pub fn finish(submission: PreparedSubmission) -> Result<ExitCode> {
    let (key, unanswered) = (key(Some(&submission.key))?, submission.unanswered_ms.map(Duration::from_millis));
    let cluster = Cluster::connect().map_err(|error| match unanswered {
        Some(_) => error.context(format!("the job may exist; repeat the command with --idempotency-key={key}")),
        None => error,
    })?;
    let reply = deliver(&cluster, submission.request.unwrap_or_default(), key, unanswered)?;
    receipt::print(submission.receipt, JobId(reply.first_id))?;
    Ok(ExitCode::SUCCESS)
}

/// Submits all of the jobs or none, and prints their warnings and the cluster's.
pub fn send(cluster: &Cluster, bundle: JobBundle, stated_key: Option<&str>, dry_run: bool) -> Result<SubmitReply> {
    let key = key(stated_key)?;
    deliver(cluster, SubmitRequest { dry_run, ..bundle.warn_and_pack() }, key, None)
}

fn deliver(
    cluster: &Cluster,
    request: SubmitRequest,
    key: IdempotencyKey,
    unanswered: Option<Duration>,
) -> Result<SubmitReply> {
    let line = (request.jobs.len() > 1).then(|| progress::spinner(format!("submitting {} jobs", request.jobs.len())));
    let attempt = |mut stub: rota_rpc::Stub| {
        let request = SubmitRequest { idempotency: Some(key.idempotency()), ..request.clone() };
        async move { stub.submit(request).await }
    };
    let reply = cluster.block_on(cluster.client().call_after(unanswered, attempt)).map_err(|error| match error {
        rota_rpc::CallError::Refused(_) => anyhow!(error),
        _ if request.dry_run || !error.may_have_happened() => anyhow!("{error}. Nothing was submitted"),
        _ if request.files.is_empty() => anyhow!("{error}. The job may exist; look for it with `rota jobs`"),
        _ => anyhow!(
            "{error}. The job may exist. To submit it at most once, run the same command with --idempotency-key={key}"
        ),
    });
    drop(line);
    let reply = reply?.into_inner();
    console::warn_of(&reply.warnings);
    Ok(reply)
}
