//! The attributes of a job, as `qstat -f` prints them. One that is `None` is left out.

use rota_dialects::dependency;
use rota_dialects::time::hours_clock;
use rota_model::request::{GPU, MEMORY};
use rota_model::{Bytes, Dialect, Hold, Indices, Job, JobKind, Outcome, TaskGroup};
use serde::Serialize;

use super::listed_job::ListedJob;
use super::{kibibytes, size};
use crate::facts::{JobFacts, Stream, arrangement};
use crate::qsub::Server;
use crate::{clock, users};

#[derive(Serialize)]
struct ResourcesUsed {
    cput: String,
    gpumem: Option<String>,
    gpupercent: Option<u64>,
    mem: String,
    ncpus: u64,
    walltime: String,
}

/// Where the dialects name an attribute differently, PBS Pro's field comes first, and then Torque's.
#[derive(Serialize)]
pub struct JobAttributes {
    #[serde(rename = "Job_Name")]
    job_name: String,
    #[serde(rename = "Job_Owner")]
    job_owner: String,
    resources_used: Option<ResourcesUsed>,
    job_state: char,
    queue: Option<String>,
    server: String,
    #[serde(rename = "Account_Name")]
    account_name: Option<String>,
    ctime: Option<String>,
    depend: Option<String>,
    #[serde(rename = "Error_Path")]
    error_path: String,
    exec_host: Option<String>,
    exec_vnode: Option<String>,
    #[serde(rename = "Execution_Time")]
    execution_time: Option<String>,
    #[serde(rename = "Hold_Types")]
    hold_types: &'static str,
    interactive: Option<&'static str>,
    #[serde(rename = "Join_Path")]
    join_path: &'static str,
    mtime: Option<String>,
    #[serde(rename = "Output_Path")]
    output_path: String,
    #[serde(rename = "Priority")]
    priority: i32,
    qtime: Option<String>,
    #[serde(rename = "Rerunable")]
    rerunable: &'static str,
    #[serde(rename = "Resource_List")]
    resource_list: ResourceList,
    stime: Option<String>,
    start_time: Option<String>,
    obittime: Option<String>,
    comp_time: Option<String>,
    jobdir: Option<String>,
    init_work_dir: Option<String>,
    #[serde(rename = "Variable_List")]
    variable_list: String,
    euser: String,
    egroup: String,
    comment: Option<String>,
    etime: Option<String>,
    run_count: Option<u32>,
    start_count: Option<u32>,
    #[serde(rename = "Exit_status")]
    pro_exit_status: Option<i32>,
    exit_status: Option<i32>,
    array: Option<&'static str>,
    array_state_count: Option<String>,
    array_indices_submitted: Option<String>,
    job_array_request: Option<String>,
    array_index: Option<u32>,
    job_array_id: Option<u32>,
}

impl ListedJob {
    pub fn attributes(&self, server: &Server) -> JobAttributes {
        let (job, is_pro) = (&self.job, server.dialect == Dialect::PbsPro);
        let (spec, launch, usage) = (&job.spec, &job.spec.launch, job.used());
        let ran = self.has_started();
        let path = |stream| format!("{}:{}", launch.submit_host, job.path(stream).display());
        let status = job.outcome.as_ref().filter(|_| job.state.has_ended() && ran).map(exit_status);
        let conditions: Vec<_> = spec.conditions().iter().map(dependency::write).collect();
        let (indices, index) = match self.counts {
            Some(_) => (spec.array.as_ref().and_then(|it| it.indices().ok()).filter(|it| !it.is_empty()), None),
            None => (None, job.index()),
        };
        let counts = self.counts.map(|[q, r, e, x]| format!("Queued:{q} Running:{r} Exiting:{e} Expired:{x}"));
        let (stime, start_time) = pro_or_torque(is_pro, if ran { clock::ctime(job.started()) } else { None });
        let (obittime, comp_time) = pro_or_torque(is_pro, if ran { clock::ctime(job.ended) } else { None });
        let (jobdir, init_work_dir) = pro_or_torque(is_pro, Some(job.work_dir().to_string_lossy().into()));
        let (run_count, start_count) = pro_or_torque(is_pro, ran.then(|| job.restarts + 1));
        let (pro_exit_status, exit_status) = pro_or_torque(is_pro, status);
        let (array_indices_submitted, job_array_request) =
            pro_or_torque(is_pro, indices.as_ref().map(Indices::to_string));
        let (array_index, job_array_id) = pro_or_torque(is_pro, index);
        JobAttributes {
            job_name: spec.name.clone(),
            job_owner: format!("{}@{}", job.user.name, launch.submit_host),
            resources_used: ran.then(|| ResourcesUsed {
                cput: self.cpu_time(),
                gpumem: (usage.peak_gpu_memory > Bytes(0)).then(|| kibibytes(usage.peak_gpu_memory)),
                gpupercent: usage.gpu_percent().map(|mean| mean.round() as u64),
                mem: kibibytes(usage.peak_memory),
                ncpus: job.size().cpus,
                walltime: hours_clock(job.elapsed()),
            }),
            job_state: self.state,
            queue: job.partitions().first().map(ToString::to_string),
            server: server.config.name.clone(),
            account_name: spec.account.as_ref().map(ToString::to_string),
            ctime: clock::ctime(job.submitted),
            depend: Some(conditions.join(",")).filter(|it| !it.is_empty()),
            error_path: path(Stream::Err),
            exec_host: ran.then(|| self.hosts(server.dialect)),
            exec_vnode: (ran && is_pro).then(|| vnodes(job)),
            execution_time: clock::ctime(spec.begin),
            hold_types: match job.hold {
                Hold::None => "n",
                Hold::User => "u",
                Hold::Administrator => "s",
            },
            interactive: (spec.kind != JobKind::Batch).then_some("True"),
            join_path: if launch.stderr.is_empty() { "oe" } else { "n" },
            mtime: clock::ctime(Some(job.submitted).max(job.started()).max(job.ended)),
            output_path: path(Stream::Out),
            priority: spec.nice.saturating_neg(),
            qtime: clock::ctime(job.submitted),
            rerunable: if spec.requeue.covers_node_failure() { "True" } else { "False" },
            resource_list: resource_list(job, is_pro),
            stime,
            start_time,
            obittime,
            comp_time,
            jobdir,
            init_work_dir,
            variable_list: format!("PBS_O_WORKDIR={}", String::from_utf8_lossy(&launch.submit_dir)),
            euser: job.user.name.clone(),
            egroup: users::group_name(job.user.gid),
            comment: self.comment(),
            etime: clock::ctime(job.eligible()),
            run_count,
            start_count,
            pro_exit_status,
            exit_status,
            array: self.counts.map(|_| "True"),
            array_state_count: if is_pro { counts } else { None },
            array_indices_submitted,
            job_array_request,
            array_index,
            job_array_id,
        }
    }
}

pub fn exit_status(outcome: &Outcome) -> i32 {
    if outcome.signal != 0 { 256 + outcome.signal } else { outcome.exit_status().into() }
}

/// Puts `value` in the first place for PBS Pro, and in the second for Torque.
fn pro_or_torque<T>(is_pro: bool, value: Option<T>) -> (Option<T>, Option<T>) {
    if is_pro { (value, None) } else { (None, value) }
}

fn vnodes(job: &Job) -> String {
    let each = job.shares().iter();
    let each = each.map(|it| format!("({}:ncpus={}:mem={})", it.node, it.cpus.len(), kibibytes(it.memory)));
    each.collect::<Vec<_>>().join("+")
}

#[derive(Serialize)]
struct ResourceList {
    mem: Option<String>,
    pmem: Option<String>,
    ncpus: u64,
    ngpus: Option<u64>,
    nodect: u64,
    nodes: Option<String>,
    procs: Option<String>,
    place: Option<String>,
    select: Option<String>,
    walltime: Option<String>,
}

fn resource_list(job: &Job, is_pro: bool) -> ResourceList {
    let (request, asked) = (&job.spec.request, job.asked());
    let joined = |part: &dyn Fn(&TaskGroup) -> Option<String>| {
        Some(request.task_groups().iter().filter_map(part).collect::<Vec<_>>().join("+")).filter(|it| !it.is_empty())
    };
    let nodes = |it: &TaskGroup| {
        format!("{}:ppn={}", it.min_nodes.max(1), it.task_cpus() * u64::from(it.tasks_per_node.max(1)))
    };
    let chunk = |group: &TaskGroup| {
        let amounts = group.demands.iter().map(|it| match &*it.resource {
            MEMORY => format!(":mem={}", size(Bytes(it.amount))),
            _ if it.is_gpu() => format!(":n{GPU}s={}", it.amount),
            name => format!(":{name}={}", it.amount),
        });
        let ranks = (group.ranks_per_task > 0).then(|| format!(":mpiprocs={}", group.ranks_per_task));
        format!("{}:ncpus={}{}", group.least_tasks(), group.task_cpus(), amounts.chain(ranks).collect::<String>())
    };
    let place = arrangement(request);
    let per_task = request.demands.iter().find(|it| it.spelling.eq_ignore_ascii_case("pmem"));
    ResourceList {
        mem: asked.memory.map(size),
        pmem: if is_pro { None } else { per_task.map(|demand| size(Bytes(demand.amount))) },
        ncpus: asked.cpus,
        ngpus: Some(asked.gpus).filter(|&gpus| gpus > 0),
        nodect: asked.nodes,
        nodes: joined(&|group| (!is_pro && group.tasks == 0).then(|| nodes(group))),
        procs: joined(&|group| (!is_pro && group.tasks > 0).then(|| group.tasks.to_string())),
        place: is_pro.then(|| format!("{place}{}", if request.exclusive { ":excl" } else { "" })),
        select: joined(&|group| is_pro.then(|| chunk(group))),
        walltime: job.time_limit().map(hours_clock),
    }
}
