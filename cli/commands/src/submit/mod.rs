//! Submitting jobs, whatever their dialect.

pub mod batch;
mod bulk;
pub mod check;
pub mod lookup;

use std::collections::HashMap;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use rota_dialects::Submission;
use rota_model::{JobKind, JobSpec, Turn};
use rota_proto::{LEVELS, NEW_LEVEL, NewJob, SubmitReply, SubmitRequest};
use rota_rpc::{Client, IdempotencyKey};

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

/// Submits all of `jobs` or none, and prints their warnings and the cluster's.
pub async fn send(
    client: &Client,
    jobs: impl IntoIterator<Item = Submission>,
    key: IdempotencyKey,
    dry_run: bool,
) -> Result<SubmitReply> {
    let mut bundle = JobBundle::default();
    for job in jobs {
        bundle.add(job);
    }
    bundle.send(client, key, dry_run).await
}

/// The same for one job, which has `later_parts` if it is heterogeneous.
pub async fn send_with_parts(
    client: &Client,
    job: Submission,
    later_parts: Vec<JobSpec>,
    key: IdempotencyKey,
    dry_run: bool,
) -> Result<SubmitReply> {
    let mut bundle = JobBundle { is_heterogeneous: !later_parts.is_empty(), ..JobBundle::default() };
    bundle.add(job);
    bundle.jobs.extend(later_parts.into_iter().map(|spec| NewJob { spec: Some(spec.into()), ..NewJob::default() }));
    bundle.send(client, key, dry_run).await
}

/// A controller of the last release would drop the field, and queue the parts as jobs of their own.
pub fn request(jobs: Vec<NewJob>, heterogeneous: bool) -> SubmitRequest {
    let level = if heterogeneous { NEW_LEVEL } else { *LEVELS.start() };
    SubmitRequest { jobs, heterogeneous, level, ..SubmitRequest::default() }
}

/// The key of `--idempotency-key`, or a new one.
pub fn key(stated: Option<&str>) -> Result<IdempotencyKey> {
    stated.map_or_else(|| Ok(IdempotencyKey::generate()), |text| text.parse().map_err(anyhow::Error::msg))
}

/// Jobs that go together, with one copy of each script and environment.
#[derive(Default)]
struct JobBundle {
    jobs: Vec<NewJob>,
    files: Vec<Bytes>,
    positions: HashMap<Bytes, u32>,
    warnings: Vec<String>,
    is_heterogeneous: bool,
}

impl JobBundle {
    fn add(&mut self, job: Submission) {
        let (script, environment) = match job.spec.kind {
            JobKind::Batch => (self.file(job.script), self.file(job.environment.encode())),
            JobKind::Interactive | JobKind::Standing => (0, 0),
        };
        self.jobs.push(NewJob { spec: Some(job.spec.into()), script, environment });
        self.warnings.extend(job.warnings);
    }

    fn file(&mut self, content: Vec<u8>) -> u32 {
        *self.positions.entry(content.into()).or_insert_with_key(|content| {
            self.files.push(content.clone());
            self.files.len() as u32 - 1
        })
    }

    async fn send(self, client: &Client, key: IdempotencyKey, dry_run: bool) -> Result<SubmitReply> {
        warn_of(&self.warnings);
        let line = (self.jobs.len() > 1).then(|| progress::spinner(format!("submitting {} jobs", self.jobs.len())));
        let is_batch = !self.files.is_empty();
        let request = SubmitRequest { files: self.files, dry_run, ..request(self.jobs, self.is_heterogeneous) };
        let attempt = |mut stub: rota_rpc::Stub| {
            let request = SubmitRequest { idempotency: Some(key.idempotency()), ..request.clone() };
            async move { stub.submit(request).await }
        };
        let reply = client.call(attempt).await.map_err(|error| match error {
            rota_rpc::CallError::Refused(_) => anyhow!(error),
            _ if dry_run || !error.may_have_happened() => anyhow!("{error}. Nothing was submitted"),
            _ if !is_batch => anyhow!("{error}. The job may exist; look for it with `rota jobs`"),
            _ => anyhow!(
                "{error}. The job may exist. To submit it at most once, run the same command with \
                 --idempotency-key={key}"
            ),
        });
        drop(line);
        let reply = reply?.into_inner();
        warn_of(&reply.warnings);
        Ok(reply)
    }
}

fn warn_of(warnings: &[String]) {
    const SHOWN: usize = 50;
    warnings.iter().take(SHOWN).for_each(console::warn);
    if warnings.len() > SHOWN {
        console::warn(format_args!("and {} more", warnings.len() - SHOWN));
    }
}
