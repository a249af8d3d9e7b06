//! Packs jobs into a request, whatever their dialect.

use std::collections::HashMap;

use anyhow::Result;
use bytes::Bytes;
use rota_call::IdempotencyKey;
use rota_dialects::Submission;
use rota_model::{JobKind, JobSpec};
use rota_proto::{LEVELS, NEW_LEVEL, NewJob, SubmitRequest};

use crate::console;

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
pub struct JobBundle {
    jobs: Vec<NewJob>,
    files: Vec<Bytes>,
    positions: HashMap<Bytes, u32>,
    warnings: Vec<String>,
    is_heterogeneous: bool,
}

impl JobBundle {
    /// The job has `later_parts` if it is heterogeneous.
    pub fn of_one(job: Submission, later_parts: Vec<JobSpec>) -> Self {
        let mut bundle = Self { is_heterogeneous: !later_parts.is_empty(), ..Self::default() };
        bundle.add(job);
        bundle.jobs.extend(later_parts.into_iter().map(|spec| NewJob { spec: Some(spec.into()), ..NewJob::default() }));
        bundle
    }

    pub fn add(&mut self, job: Submission) {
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

    /// Prints the jobs' warnings. The request has no key yet.
    pub fn warn_and_pack(self) -> SubmitRequest {
        console::warn_of(&self.warnings);
        SubmitRequest { files: self.files, ..request(self.jobs, self.is_heterogeneous) }
    }
}
