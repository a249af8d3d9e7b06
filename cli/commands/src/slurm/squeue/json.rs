//! `squeue --json`.

use rota_model::{Job, Moment};
use serde::Serialize;

use crate::facts::{JobFacts, Stream};
use crate::slurm::{terms, tres};

#[derive(Serialize)]
pub struct Listing<'a> {
    errors: [String; 0],
    jobs: Vec<JobJson<'a>>,
}

pub fn listing(jobs: &[Job]) -> Listing<'_> {
    Listing { errors: [], jobs: jobs.iter().map(as_json).collect() }
}

/// The keys of Slurm 22.05's JSON that have a meaning here.
#[derive(Serialize)]
struct JobJson<'a> {
    job_id: u64,
    array_job_id: u64,
    array_task_id: Option<u32>,
    array_task_string: String,
    name: &'a str,
    user_id: u32,
    user_name: &'a str,
    group_id: u32,
    account: &'a str,
    qos: &'a str,
    comment: &'a str,
    partition: String,
    job_state: &'static str,
    state_reason: String,
    priority: u32,
    exit_code: i32,
    restart_cnt: u32,
    submit_time: u64,
    eligible_time: u64,
    start_time: u64,
    end_time: u64,
    time_limit: Option<u64>,
    nodes: String,
    batch_host: &'a str,
    node_count: u64,
    tasks: u64,
    cpus: u64,
    tres_req_str: String,
    tres_alloc_str: String,
    command: String,
    current_working_directory: String,
    standard_output: String,
    standard_error: String,
}

fn as_json(job: &Job) -> JobJson<'_> {
    let (spec, size) = (&job.spec, job.size());
    JobJson {
        job_id: job.id.0,
        array_job_id: job.array.as_ref().map_or(0, |part| part.array_id.0),
        array_task_id: job.index(),
        array_task_string: if job.indices().len() > 1 {
            terms::array_tasks(job).unwrap_or_default()
        } else {
            String::new()
        },
        name: &spec.name,
        user_id: job.user.uid.0,
        user_name: &job.user.name,
        group_id: job.user.gid,
        account: spec.account_name(),
        qos: &spec.qos,
        comment: &spec.comment,
        partition: job.partitions().join(","),
        job_state: job.state.name(),
        state_reason: terms::reason(job),
        priority: terms::priority(job),
        exit_code: job.outcome.as_ref().map_or(0, |outcome| outcome.exit_code),
        restart_cnt: job.restarts,
        submit_time: job.submitted.as_secs(),
        eligible_time: job.eligible().map_or(0, Moment::as_secs),
        start_time: terms::start(job).map_or(0, Moment::as_secs),
        end_time: job.end().map_or(0, Moment::as_secs),
        time_limit: job.time_limit().map(|seconds| seconds.0.div_ceil(60)),
        nodes: job.node_list(),
        batch_host: job.nodes().next().map_or("", String::as_str),
        node_count: size.nodes,
        tasks: size.tasks,
        cpus: size.cpus,
        tres_req_str: tres::list_of_job(job, &job.asked_resources()),
        tres_alloc_str: job.allocation.as_ref().map(|_| tres::list_of_job(job, &job.resources())).unwrap_or_default(),
        command: terms::command(job),
        current_working_directory: job.work_dir().to_string_lossy().into(),
        standard_output: job.path(Stream::Out).to_string_lossy().into(),
        standard_error: job.path(Stream::Err).to_string_lossy().into(),
    }
}
