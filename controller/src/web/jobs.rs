//! The page's data about jobs: a page of those that match a search, and all about one.

use rota_model::live::JobSample;
use rota_model::request::{GPU, MEMORY};
use rota_model::text::printable;
use rota_model::{Indices, Job, JobId, JobRef, JobState, Moment, Reason, Seconds, Step, Usage, hostlist};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::service::{JOBS_PER_PAGE, Search, SearchedJobs, Viewer};

const STEPS_SHOWN: usize = 20;

#[derive(Serialize)]
pub struct JobPage {
    jobs: Vec<JobRow>,
    count: usize,
    more: bool,
    /// How many jobs a full page has.
    page: usize,
    now: u64,
}

/// Times and durations are in milliseconds.
#[derive(Serialize)]
struct JobRow {
    label: String,
    name: String,
    user: String,
    account: String,
    partition: String,
    state: String,
    reason: Option<String>,
    nodes: String,
    cpus: u64,
    gpus: Option<u64>,
    memory: Option<u64>,
    limit: Option<u64>,
    submitted: u64,
    started: Option<u64>,
    suspended: u64,
    ended: Option<u64>,
}

#[derive(Serialize)]
pub struct JobDetails {
    job: JobRow,
    now: u64,
    cause: String,
    details: Vec<String>,
    remedies: Vec<String>,
    expected_start: Option<u64>,
    place_in_line: Option<u64>,
    restarts: u32,
    comment: String,
    trace: String,
    steps: Vec<StepRow>,
    used: Option<Used>,
    /// The job, if its nodes can be asked what it uses.
    #[serde(skip)]
    pub running: Option<JobId>,
}

#[derive(Serialize)]
struct Used {
    cpu: u64,
    peak_memory: u64,
    /// Only while it runs.
    memory: Option<u64>,
    gpu_percent: Option<f64>,
    peak_gpu_memory: u64,
}

impl Used {
    fn of(usage: Usage) -> Self {
        Self {
            cpu: usage.cpu().as_millis() as u64,
            peak_memory: usage.peak_memory.0,
            memory: None,
            gpu_percent: usage.gpu_percent(),
            peak_gpu_memory: usage.peak_gpu_memory.0,
        }
    }
}

impl JobDetails {
    pub fn with_sample(self, sample: &JobSample) -> Self {
        if sample.shares.is_empty() {
            return self;
        }
        Self { used: Some(Used { memory: Some(sample.memory().0), ..Used::of(sample.usage()) }), ..self }
    }
}

#[derive(Serialize)]
struct StepRow {
    name: String,
    state: String,
    started: u64,
    ended: Option<u64>,
}

pub fn search(viewer: &Viewer, text: &str, state: &str, skip: u64) -> Result<JobPage> {
    let among = match state {
        "pending" => SearchedJobs::Pending,
        "running" => SearchedJobs::Running,
        "ended" => SearchedJobs::Ended,
        _ => SearchedJobs::Unfinished,
    };
    let found = viewer.search_jobs(&Search::new(text, among, skip as usize))?;
    let jobs = found.jobs.iter().map(job_row).collect();
    Ok(JobPage {
        jobs,
        count: found.count,
        more: found.may_be_more,
        page: JOBS_PER_PAGE,
        now: Moment::now().as_millis(),
    })
}

pub fn details(viewer: &Viewer, label: &str) -> Result<JobDetails> {
    let reference = reference(label).ok_or_else(|| Error::NotFound(format!("there is no job {label:?}")))?;
    let why = viewer.explain(&reference)?;
    let job = &why.job;
    let steps: Vec<_> = job.steps.iter().chain(viewer.state.steps_of(job.id)).collect();
    let latest_steps = &steps[steps.len().saturating_sub(STEPS_SHOWN)..];
    let expected_start = if job.state == JobState::Pending { job.expected_start } else { None };
    Ok(JobDetails {
        job: job_row(job),
        now: Moment::now().as_millis(),
        cause: printable(&why.cause).into(),
        details: why.details.iter().map(|line| printable(line).into()).collect(),
        remedies: why.remedies.iter().map(|line| printable(line).into()).collect(),
        expected_start: expected_start.map(Moment::as_millis),
        place_in_line: job.place_in_line,
        restarts: job.restarts,
        comment: printable(&job.spec.comment).into(),
        trace: format!("{:032x}", job.trace().trace),
        steps: latest_steps.iter().copied().map(step_row).collect(),
        used: job.usage.map(Used::of),
        running: matches!(job.state, JobState::Running | JobState::Suspended).then_some(job.id),
    })
}

fn job_row(job: &Job) -> JobRow {
    let (spec, request, allocation) = (&job.spec, &job.spec.request, job.allocation.as_ref());
    let memory = allocation.map(|it| it.memory().0);
    JobRow {
        label: job.label(),
        name: printable(&spec.name).into(),
        user: job.user.name.clone(),
        account: printable(spec.account_name()).into(),
        partition: job.partitions().join(","),
        state: words(job.state.name()),
        reason: (job.reason != Reason::None).then(|| words(job.reason.name())),
        nodes: hostlist::fold(job.nodes()),
        cpus: allocation.map_or(request.least().cpus, |it| it.cpus()),
        gpus: allocation.map(|it| it.gpus()).or(request.least_total(GPU)),
        memory: memory.or(request.least_total(MEMORY)),
        limit: request.time_limit.length().map(Seconds::as_millis),
        submitted: job.submitted.as_millis(),
        started: allocation.map(|it| it.started.as_millis()),
        suspended: job.time_suspended(Moment::now()).as_millis() as u64,
        ended: job.ended.map(Moment::as_millis),
    }
}

fn step_row(step: &Step) -> StepRow {
    StepRow {
        name: format!("step {}: {}", step.id, printable(&step.name)),
        state: words(step.state.name()),
        started: step.started.as_millis(),
        ended: step.ended.map(Moment::as_millis),
    }
}

/// Of several tasks, as in `7_[4-9]`, the first stands for all.
fn reference(label: &str) -> Option<JobRef> {
    let (id, tasks) = label.split_once('_').unwrap_or((label, ""));
    let first = tasks.trim_start_matches('[').split(|c: char| !c.is_ascii_digit()).next()?;
    let indices = if tasks.is_empty() { Indices::default() } else { Indices::single(first.parse().ok()?) };
    Some(JobRef { id: JobId(id.parse().ok()?), indices })
}

fn words(name: &str) -> String {
    name.replace('_', " ").to_lowercase()
}
