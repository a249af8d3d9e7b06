//! `qstat -j`: everything about a job, and why it waits.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use bstr::ByteSlice;
use rota_dialects::quantity::exact_size;
use rota_dialects::time::hours_clock;
use rota_model::request::MEMORY;
use rota_model::text::printable;
use rota_model::{Job, JobFilter, JobState, Seconds};
use rota_rpc::CallError;
use rota_submit::receipt::stepped_ranges;
use serde::Serialize;

use crate::cluster::{Ended, reference};
use crate::facts::{JobFacts, Stream};
use crate::qsub::{Server, xml};
use crate::{clock, console, users};

pub fn print(server: &Server, operands: &[String], as_xml: bool) -> Result<ExitCode> {
    let named = match server.jobs_called(operands, &[users::own_uid().to_string()]) {
        Err(error) if error.is::<CallError>() => return Err(error),
        named => named.unwrap_or_default(),
    };
    let filter = JobFilter { jobs: named.clone(), ..JobFilter::default() };
    let mut jobs = if named.is_empty() { Vec::new() } else { server.cluster.jobs(filter, Ended::None)? };
    jobs.sort_by_cached_key(|job| (job.submission_id(), job.indices().first()));
    if !as_xml {
        server.cluster.add_live_usage(&mut jobs);
        for records in jobs.chunk_by_mut(|a, b| a.submission_id() == b.submission_id()) {
            server.cluster.fill_in_ranges(&mut records[..1])?;
        }
    }
    let families = jobs.chunk_by(|a, b| a.submission_id() == b.submission_id());
    let mut out = console::stdout();
    if as_xml {
        let document = if jobs.is_empty() {
            let element = operands.iter().map(|name| UnknownJob { name }).collect();
            xml::document("unknown_jobs", &Elements { element })?
        } else {
            let djob_info = Elements { element: families.map(element).collect() };
            xml::document("detailed_job_info", &Details { djob_info })?
        };
        writeln!(out, "{document}")?;
    } else if jobs.is_empty() && !operands.is_empty() {
        // Tools match this text, so it has no prefix.
        let _ = writeln!(std::io::stderr(), "Following jobs do not exist: \n{}", printable(&operands.join(", ")));
    } else {
        for records in families {
            writeln!(out, "{}", "=".repeat(62))?;
            for (label, value) in lines(server, records)?.iter().filter(|(_, value)| !value.is_empty()) {
                writeln!(out, "{:27} {}", format!("{label}:"), printable(value))?;
            }
        }
    }
    out.flush()?;
    Ok(u8::from(jobs.is_empty() && !operands.is_empty() && !as_xml).into())
}

fn lines(server: &Server, records: &[Job]) -> Result<Vec<(String, String)>> {
    let job = &records[0];
    let (spec, launch, user) = (&job.spec, &job.spec.launch, &job.user);
    let parents: Vec<_> = spec.conditions().iter().map(|condition| condition.job.to_string()).collect();
    let path = |stream| format!("NONE:NONE:{}", job.path(stream).display());
    let is_joined = launch.stderr.is_empty();
    let lines = [
        ("job_number", job.submission_id().to_string()),
        ("submission_time", clock::ctime(job.submitted).unwrap_or_default()),
        ("owner", user.name.clone()),
        ("uid", user.uid.to_string()),
        ("group", users::group_name(user.gid)),
        ("gid", user.gid.to_string()),
        ("sge_o_workdir", launch.submit_dir.to_str_lossy().into()),
        ("sge_o_host", launch.submit_host.clone()),
        ("execution_time", clock::ctime(spec.begin).unwrap_or_default()),
        ("account", spec.account.as_deref().unwrap_or("sge").into()),
        ("cwd", launch.work_dir.to_str_lossy().into()),
        ("merge", if is_joined { "y".into() } else { String::new() }),
        ("stderr_path_list", if is_joined { String::new() } else { path(Stream::Err) }),
        ("hard resource_list", resources(job).join(",")),
        ("mail_list", spec.mail.as_ref().map(|mail| mail.to.clone()).unwrap_or_default()),
        ("job_name", spec.name.clone()),
        ("stdout_path_list", path(Stream::Out)),
        ("priority", spec.nice.saturating_neg().to_string()),
        ("hard_queue_list", spec.request.partitions.join(",")),
        (
            "shell_list",
            if launch.shell.is_empty() { String::new() } else { format!("NONE:{}", launch.shell.as_bstr()) },
        ),
        ("job_args", bstr::join(",", &launch.arguments).to_str_lossy().into()),
        ("script_file", launch.command.to_str_lossy().into()),
        (
            "parallel environment",
            environment(job).map(|(name, slots)| format!("{name} range: {slots}")).unwrap_or_default(),
        ),
        ("jid_predecessor_list", parents.join(",")),
        ("context", spec.comment.clone()),
        (
            "job-array tasks",
            spec.array.as_ref().map(|array| stepped_ranges(array.ranges.iter().copied())).unwrap_or_default(),
        ),
    ];
    let mut lines = Vec::from(lines.map(|(label, value)| (label.to_owned(), value)));
    for task in records.iter().filter(|record| record.allocation.is_some()) {
        let (cpu, peak) = (hours_clock(task.used().cpu().into()), task.used().peak_memory);
        lines.push((format!("usage {:4}", task.indices().first().unwrap_or(1)), format!("cpu={cpu}, maxvmem={peak}")));
    }
    for task in records.iter().filter(|record| record.is_held_by_exit_code()) {
        let label = format!("error reason {:4}", task.indices().first().unwrap_or(1));
        lines.push((label, "exit_status of job = 100".into()));
    }
    if let Some(waiting) = records.iter().find(|record| record.state == JobState::Pending) {
        lines.push(("scheduling info".into(), server.cluster.explain(&reference(waiting))?.cause));
    }
    Ok(lines)
}

#[derive(Serialize)]
struct Details<'a> {
    djob_info: Elements<JobElement<'a>>,
}

#[derive(Serialize)]
struct Elements<T> {
    element: Vec<T>,
}

#[derive(Serialize)]
struct UnknownJob<'a> {
    #[serde(rename = "ST_name")]
    name: &'a str,
}

#[derive(Serialize)]
struct Requests {
    qstat_l_requests: Vec<RequestElement>,
}

#[derive(Serialize)]
struct Tasks {
    ulong_sublist: Vec<TaskElement>,
}

#[derive(Serialize)]
struct TaskElement {
    #[serde(rename = "JAT_task_number")]
    jat_task_number: u32,
    #[serde(rename = "JAT_start_time")]
    jat_start_time: u64,
}

#[derive(Serialize)]
struct Queues<'a> {
    destin_ident_list: Vec<QueueElement<'a>>,
}

#[derive(Serialize)]
struct QueueElement<'a> {
    #[serde(rename = "QR_name")]
    name: &'a str,
}

#[derive(Serialize)]
struct RequestElement {
    #[serde(rename = "CE_name")]
    ce_name: String,
    #[serde(rename = "CE_stringval")]
    ce_stringval: String,
}

#[derive(Serialize)]
struct JobElement<'a> {
    #[serde(rename = "JB_job_number")]
    jb_job_number: u64,
    #[serde(rename = "JB_submission_time")]
    jb_submission_time: u64,
    #[serde(rename = "JB_owner")]
    jb_owner: &'a str,
    #[serde(rename = "JB_uid")]
    jb_uid: u32,
    #[serde(rename = "JB_account")]
    jb_account: &'a str,
    #[serde(rename = "JB_project")]
    jb_project: Option<&'a str>,
    #[serde(rename = "JB_hard_queue_list")]
    jb_hard_queue_list: Queues<'a>,
    #[serde(rename = "JB_hard_resource_list")]
    jb_hard_resource_list: Requests,
    #[serde(rename = "JB_job_name")]
    jb_job_name: &'a str,
    #[serde(rename = "JB_script_file")]
    jb_script_file: String,
    #[serde(rename = "JB_cwd")]
    jb_cwd: String,
    #[serde(rename = "JB_pe")]
    jb_pe: Option<&'a str>,
    /// Readers take a job that has this for running, even if it is empty.
    #[serde(rename = "JB_ja_tasks")]
    jb_ja_tasks: Option<Tasks>,
}

fn element(records: &[Job]) -> JobElement<'_> {
    let (job, spec) = (&records[0], &records[0].spec);
    let started = |it: &Job| {
        Some(TaskElement {
            jat_task_number: it.indices().first().unwrap_or(1),
            jat_start_time: it.started()?.as_secs(),
        })
    };
    let tasks: Vec<_> = records.iter().filter_map(started).collect();
    let queues = job.partitions().iter().map(|name| QueueElement { name });
    let requests = resources(job).into_iter().filter_map(|it| {
        it.split_once('=').map(|(name, value)| RequestElement { ce_name: name.into(), ce_stringval: value.into() })
    });
    JobElement {
        jb_job_number: job.submission_id().0,
        jb_submission_time: job.submitted.as_secs(),
        jb_owner: &job.user.name,
        jb_uid: job.user.uid.0,
        jb_account: spec.account_name(),
        jb_project: spec.account.as_deref(),
        jb_hard_queue_list: Queues { destin_ident_list: queues.collect() },
        jb_hard_resource_list: Requests { qstat_l_requests: requests.collect() },
        jb_job_name: &spec.name,
        jb_script_file: spec.launch.command.to_str_lossy().into(),
        jb_cwd: job.work_dir().to_string_lossy().into(),
        jb_pe: environment(job).map(|(name, _)| name),
        jb_ja_tasks: (!tasks.is_empty()).then_some(Tasks { ulong_sublist: tasks }),
    }
}

/// Its parallel environment, and the slots asked for.
pub fn environment(job: &Job) -> Option<(&str, String)> {
    let (name, least) = (&job.spec.launch.parallel_environment, job.asked().tasks);
    let most = job.spec.request.task_groups()[0].max_tasks;
    (!name.is_empty()).then(|| (&**name, if most > 0 { format!("{least}-{most}") } else { least.to_string() }))
}

/// What it asks for, as after `-l`.
pub fn resources(job: &Job) -> Vec<String> {
    let demands = job.spec.request.all_demands().filter(|demand| !demand.is_default).map(|demand| {
        let is_spelled = !demand.spelling.is_empty() && !demand.spelling.starts_with('-');
        let amount = if demand.resource == MEMORY { exact_size(demand.amount) } else { demand.amount.to_string() };
        format!("{}={amount}", if is_spelled { &demand.spelling } else { &demand.resource })
    });
    demands.chain(job.time_limit().map(|Seconds(seconds)| format!("h_rt={seconds}"))).collect()
}
