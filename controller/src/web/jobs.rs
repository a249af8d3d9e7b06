//! The page's table of jobs: one page of those that match a search.

use rota_model::policy::Resource;
use rota_model::request::{GPU, MEMORY};
use rota_model::text::printable;
use rota_model::units::MIB;
use rota_model::{Job, Moment, Reason, Seconds, hostlist};
use serde::Serialize;

use super::Query;
use crate::error::Result;
use crate::service::{JOBS_PER_PAGE, Search, SearchedJobs, Viewer};

/// A label names so many ranges of an array's tasks.
const RANGES_IN_LABEL: usize = 4;

#[derive(Serialize)]
pub struct JobPage {
    jobs: Vec<JobRow>,
    count: usize,
    more: bool,
    /// Jobs that ended before then were not searched.
    gave_up_at: Option<u64>,
    /// How many jobs a full page has.
    page: usize,
    now: u64,
    own: OwnLoad,
}

#[derive(Serialize)]
struct OwnLoad {
    running: u64,
    pending: u64,
    cpus: u64,
    memory: u64,
    gpus: u64,
}

/// Times and durations are in milliseconds.
#[derive(Serialize)]
pub struct JobRow {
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
    expected_start: Option<u64>,
    started: Option<u64>,
    suspended: u64,
    ended: Option<u64>,
}

pub fn search(viewer: &Viewer, query: &Query) -> Result<JobPage> {
    let among = match query.text("state") {
        "pending" => SearchedJobs::Pending,
        "running" => SearchedJobs::Running,
        "ended" => SearchedJobs::Ended,
        _ => SearchedJobs::All,
    };
    let found = viewer.search_jobs(&Search {
        text: query.text("search"),
        among,
        owner: (query.number("own") > 0).then(|| viewer.uid()),
        skip: query.number("skip") as usize,
        goes_far_back: query.number("far") > 0,
    })?;
    let (held, pending) = viewer.own_load();
    let (memory, gpus) = (held.memory_mib.saturating_mul(MIB), held.get(&Resource::gpus()));
    Ok(JobPage {
        jobs: found.jobs.iter().map(job_row).collect(),
        count: found.count,
        more: found.may_be_more,
        gave_up_at: found.gave_up_at.map(Moment::as_millis),
        page: JOBS_PER_PAGE,
        now: Moment::now().as_millis(),
        own: OwnLoad { running: held.jobs, pending, cpus: held.cpus, memory, gpus },
    })
}

pub fn job_row(job: &Job) -> JobRow {
    let (spec, request, allocation) = (&job.spec, &job.spec.request, job.allocation.as_ref());
    let (memory, indices) = (allocation.map(|it| it.memory().0), job.indices());
    JobRow {
        label: match indices.ranges().len() > RANGES_IN_LABEL {
            true => format!("{}_[{}]", job.submission_id(), indices.abridged(RANGES_IN_LABEL)),
            false => job.label(),
        },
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
        expected_start: job.expected_start.filter(|_| job.is_in_line()).map(Moment::as_millis),
        started: allocation.map(|it| it.started.as_millis()),
        suspended: job.time_suspended(Moment::now()).as_millis() as u64,
        ended: job.ended.map(Moment::as_millis),
    }
}

/// A state or a reason, as in "out of memory".
pub fn words(name: &str) -> String {
    name.replace('_', " ").to_lowercase()
}
