//! A job as `qstat -xml` lists it.

use rota_model::Job;
use serde::Serialize;

use super::{Options, details, priority, queue, since, slots, state, tasks};
use crate::clock;

#[derive(Serialize)]
pub struct JobElement {
    #[serde(rename = "@state")]
    phase: &'static str,
    #[serde(rename = "JB_job_number")]
    jb_job_number: u64,
    #[serde(rename = "JAT_prio")]
    jat_prio: String,
    #[serde(rename = "JB_name")]
    jb_name: String,
    #[serde(rename = "JB_owner")]
    jb_owner: String,
    #[serde(rename = "JB_project")]
    jb_project: Option<String>,
    state: &'static str,
    #[serde(rename = "JAT_start_time")]
    jat_start_time: Option<String>,
    #[serde(rename = "JB_submission_time")]
    jb_submission_time: Option<String>,
    queue_name: String,
    slots: u64,
    tasks: Option<String>,
    #[serde(flatten)]
    request: Option<Request>,
}

#[derive(Serialize)]
struct Request {
    full_job_name: String,
    requested_pe: Option<Named>,
    hard_request: Vec<Named>,
    hard_req_queue: Vec<String>,
}

#[derive(Serialize)]
struct Named {
    #[serde(rename = "@name")]
    name: String,
    #[serde(rename = "$")]
    value: String,
}

impl JobElement {
    pub(super) fn new(job: &Job, options: &Options) -> Self {
        let has_started = job.allocation.is_some();
        let since = clock::written(since(job), "%FT%T");
        let (start_time, submission_time) = if has_started { (since, None) } else { (None, since) };
        let project = job.spec.account.as_ref().filter(|_| options.is_extended || options.with_request);
        Self {
            phase: if has_started { "running" } else { "pending" },
            jb_job_number: job.submission_id().0,
            jat_prio: format!("{:.5}", priority(job)),
            jb_name: job.spec.name.clone(),
            jb_owner: job.user.name.clone(),
            jb_project: project.map(ToString::to_string),
            state: state(job),
            jat_start_time: start_time,
            jb_submission_time: submission_time,
            queue_name: queue(job),
            slots: slots(job),
            tasks: tasks(job),
            request: options.with_request.then(|| Request::of(job)),
        }
    }
}

impl Request {
    fn of(job: &Job) -> Self {
        let named = |(name, value): (&str, &str)| Named { name: name.into(), value: value.into() };
        Self {
            full_job_name: job.spec.name.clone(),
            requested_pe: details::environment(job).map(|(name, slots)| named((name, &slots))),
            hard_request: details::resources(job).iter().filter_map(|it| it.split_once('=').map(named)).collect(),
            hard_req_queue: job.spec.request.partitions.iter().map(ToString::to_string).collect(),
        }
    }
}
