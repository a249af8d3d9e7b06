//! The jobs and steps of `squeue` and `scontrol`.

use bstr::ByteSlice;
use rota_model::policy::BILLING_PARTS;
use rota_model::request::GPU;
use rota_model::{Allocation, Hold, Job, JobKind, JobState, Scope, Share, Topology, hostlist};

use super::Site;
use super::number::{Exit, Number, UNSET, ZERO, fraction, minutes, or_infinite, or_unset, set, stated, time};
use super::replies::listed;
use super::shape::{NO_WORDS, shape};
use crate::facts::{JobFacts, Stream, ranges};
use crate::slurm::nodes::{self, mebibytes};
use crate::slurm::steps::JobStep;
use crate::slurm::terms::{self, group};
use crate::slurm::tres;
use crate::users;

/// Slurm's values for plain numbers that are unset.
const NO_VALUE: u32 = u32::MAX - 1;
const NO_THREAD_SPEC: u32 = 0x7ffe;

listed!(Job: "openapi_job_info_resp", "jobs", "last_backfill", "last_update");
shape! { "job_info" for Job: |job, site|
    "job_id" => job.id.0;
    "name" => &job.spec.name;
    "job_state" => state(job);
    "state_reason" => terms::reason(job);
    "state_description system_comment" => job.message();
    "hold" => job.hold != Hold::None;
    "user_id" => job.user.uid.0;
    "user_name" => &job.user.name;
    "group_id" => job.user.gid;
    "group_name" => users::group_name(job.user.gid);
    "cluster" => &site.config.name;
    "account" => job.spec.account_name();
    "qos" => &job.spec.qos;
    "partition" => job.partitions().join(",");
    "resv_name" => &job.spec.request.reservation;
    "wckey" => &job.spec.wckey;
    "comment" => &job.spec.comment;
    "extra" => &job.spec.extra;
    "priority" => set(terms::priority(job));
    "nice" => job.spec.nice;
    "dependency" => not_null(terms::dependency(job));
    "array_job_id" => set(array_id(job));
    "array_task_id" => or_unset(job.index());
    "array_task_string" => waiting_tasks(job);
    "array_max_tasks" => set(throttle(job));
    "het_job_id" => set(job.het_part().map_or(0, |part| part.leader.0));
    "het_job_offset" => set(job.het_part().map_or(0, |part| part.offset));
    "het_job_id_set" => terms::het_ids(job).unwrap_or_default();

    "submit_time" => time(job.submitted);
    "eligible_time accrue_time" => time(job.eligible());
    "start_time" => time(terms::start(job));
    "end_time" => time(job.end());
    "deadline" => time(job.spec.request.deadline);
    "time_limit" => or_infinite(minutes(job.time_limit()));
    "time_minimum" => set(minutes(job.spec.request.min_time).unwrap_or(0));
    "suspend_time" => time(job.suspension.as_ref().map(|it| it.since));
    "pre_sus_time" => set(job.suspension.as_ref().map_or(0, |_| job.elapsed().0));
    "preempt_time" => time(job.preempted.as_ref().map(|it| it.at));
    "exit_code" => Exit(terms::exit_status(job.outcome.as_ref()));
    "derived_exit_code" => Exit(terms::exit_status(terms::worst_step(job)));
    "cron" => job.spec.timetable.as_ref().map_or("", |it| &it.times);
    "requeue" => job.spec.kind == JobKind::Batch && job.spec.requeue.covers_node_failure();
    "restart_cnt" => job.restarts;

    "cpus" => set(job.size().cpus);
    "node_count" => set(job.size().nodes);
    "max_nodes" => set(group(job).max_nodes);
    "tasks" => set(job.size().tasks);
    "cpus_per_task" => set(group(job).task_cpus());
    "tasks_per_node" => set(group(job).tasks_per_node);
    "tasks_per_socket" => or_infinite(stated(job.spec.request.layout.tasks_per_socket));
    "tasks_per_core" => or_infinite(stated(job.spec.request.layout.tasks_per_core));
    "tasks_per_tres" => set(group(job).tasks_per_gpu);
    "sockets_per_node" => or_unset(stated(job.spec.request.layout.min_sockets));
    "cores_per_socket" => or_unset(stated(job.spec.request.layout.min_cores_per_socket));
    "threads_per_core" => or_unset(stated(job.spec.request.layout.threads_per_core));
    "minimum_cpus_per_node" => set(terms::cpus_per_node(job));
    "memory_per_cpu" => memory(job, true);
    "memory_per_node" => memory(job, false);
    "minimum_tmp_disk_per_node" => set(mebibytes(job.spec.request.layout.min_tmp_disk));
    "cpus_per_tres" => as_gpu_tres(job.spec.request.cpus_per_gpu);
    "tres_per_job" => terms::gres_with(job, Scope::Job, '/');
    "tres_per_node" => terms::gres_with(job, Scope::Node, '/');
    "tres_per_socket" => as_gpu_tres(job.spec.request.layout.gpus_per_socket);
    "tres_per_task" => tres_per_task(job);
    "licenses" => terms::licences(job);
    "features" => &group(job).features;
    "prefer" => &job.spec.request.layout.preferred_features;
    "required_nodes" => hostlist::fold(&job.spec.request.required_nodes);
    "excluded_nodes" => hostlist::fold(&job.spec.request.excluded_nodes);
    "required_switches" => job.spec.request.layout.max_switches;
    "maximum_switch_wait_time" => job.spec.request.layout.switch_wait.unwrap_or_default().0;
    "shared" => sharing(job);
    "tres_req_str" => tres::list_of_job(job, &job.asked_resources());

    "nodes" => job.node_list();
    "batch_host" => job.nodes().next().map_or("", String::as_str);
    "tres_alloc_str" => job.allocation.as_ref().map(|it| tres::list_of_job(job, &it.resources())).unwrap_or_default();
    "billable_tres" => fraction(job.allocation.as_ref().map(|it| it.billing().units as f64 / BILLING_PARTS as f64));
    "gres_detail" => job.allocation.as_ref().map(gpus_of_each_node).unwrap_or_default();
    "job_resources" => job.allocation.as_ref().map(|_| Held(job));

    "batch_flag" => job.spec.kind == JobKind::Batch;
    "allocating_node" => &job.spec.launch.submit_host;
    "command" => text(&job.spec.launch.command);
    "container" => image(job);
    "current_working_directory" => job.work_dir().display().to_string();
    "standard_input" => path(job, Stream::In, site);
    "standard_output" => path(job, Stream::Out, site);
    "standard_error" => path(job, Stream::Err, site);
    "mail_type" => job.spec.mail.as_ref().map(terms::mail_types).unwrap_or_default();
    "mail_user" => terms::or(job.spec.mail.as_ref().map_or("", |mail| &mail.to), &job.user.name);

    "admin_comment batch_features burst_buffer burst_buffer_state cluster_features container_id failed_node \
     federation_origin federation_siblings_active federation_siblings_viable mcs_label memory_per_tres network \
     scheduled_nodes selinux_context tres_bind tres_freq" => "";
    "flags job_size_str power.flags priority_by_partition" => NO_WORDS;
    "association_id core_spec sockets_per_board" => 0;
    "thread_spec" => NO_THREAD_SPEC;
    "delay_boot last_sched_evaluation max_cpus preemptable_time resize_time tasks_per_board" => ZERO;
    "cpu_frequency_governor cpu_frequency_maximum cpu_frequency_minimum" => UNSET;
    "contiguous reboot" => false;
    "profile" => vec!["NOT_SET"];
}

/// A state, and the flag that goes with it.
fn state(job: &Job) -> Vec<&'static str> {
    match job.state {
        JobState::Completing => {
            vec![job.outcome.as_ref().map_or(JobState::Running, |it| it.state).name(), job.state.name()]
        }
        _ if job.is_held_by_exit_code() => vec![job.state.name(), terms::state(job)],
        state => vec![state.name()],
    }
}

pub(super) fn not_null(text: String) -> String {
    if text == terms::NULL { String::new() } else { text }
}

pub(super) fn text(bytes: &[u8]) -> String {
    bytes.to_str_lossy().into()
}

pub(super) fn image(job: &Job) -> String {
    job.spec.launch.container.as_ref().map(|it| text(&it.image)).unwrap_or_default()
}

pub(super) fn path(job: &Job, stream: Stream, site: &Site) -> String {
    match job.spec.kind {
        JobKind::Batch => job.path_given(stream, site.is_directory).display().to_string(),
        JobKind::Interactive | JobKind::Standing => String::new(),
    }
}

pub(super) fn array_id(job: &Job) -> u64 {
    job.array.as_ref().map_or(0, |part| part.array_id.0)
}

pub(super) fn waiting_tasks(job: &Job) -> String {
    terms::array_tasks(job).filter(|_| job.index().is_none()).unwrap_or_default()
}

pub(super) fn throttle(job: &Job) -> u32 {
    job.spec.array.as_ref().map_or(0, |array| array.throttle)
}

pub(super) fn memory(job: &Job, per_cpu: bool) -> Number {
    let (bytes, is_per_cpu) = terms::least_memory(job);
    or_unset((is_per_cpu == per_cpu).then(|| mebibytes(bytes)))
}

fn as_gpu_tres(count: u32) -> String {
    stated(count).map(|count| format!("gres/{GPU}:{count}")).unwrap_or_default()
}

fn tres_per_task(job: &Job) -> String {
    let cpus = stated(group(job).cpus_per_task).filter(|_| !group(job).cpus_per_task_is_implied);
    let gres = Some(terms::gres_with(job, Scope::Task, '/')).filter(|list| !list.is_empty());
    cpus.map(|count| format!("cpu={count}")).into_iter().chain(gres).collect::<Vec<_>>().join(",")
}

fn sharing(job: &Job) -> Vec<&'static str> {
    match terms::sharing(job) {
        "NO" => vec!["none"],
        "USER" => vec!["user"],
        "YES" => vec!["oversubscribe"],
        _ => Vec::new(),
    }
}

/// The type is named if all of the job's GPUs have it.
fn gpus_of_each_node(allocation: &Allocation) -> Vec<String> {
    let only_type = allocation.typed_gpus.iter().find(|(_, count)| **count == allocation.gpus());
    let kind = only_type.and_then(|(name, _)| name.split_once(':')).map_or("", |(_, kind)| kind);
    let describe = |share: &Share| match share.gpus.len() {
        0 => String::new(),
        count => format!("{}(IDX:{})", nodes::gpus(kind, count), ranges(&share.gpus)),
    };
    allocation.shares.iter().filter(|_| allocation.gpus() > 0).map(describe).collect()
}

struct Held<'a>(&'a Job);

shape! { "job_res" for Held<'_>: |it, site|
    "select_type" => vec!["CORE"];
    "nodes.count" => it.0.size().nodes;
    "nodes.select_type" => vec![if it.0.spec.request.exclusive { "RESERVED" } else { "ONE_ROW" }];
    "nodes.list" => it.0.node_list();
    "nodes.whole" => it.0.spec.request.exclusive;
    "nodes.allocation" => it.0.shares().iter().zip(0..).map(|(share, index)| OnNode { share, index }).collect::<Vec<_>>();
    "cpus" => it.0.size().cpus;
    "threads_per_core" => or_unset(stated(it.0.spec.request.layout.threads_per_core));
}

struct OnNode<'a> {
    share: &'a Share,
    index: u32,
}

shape! { "job_res_node" for OnNode<'_>: |it, site|
    "index" => it.index;
    "name" => &it.share.node;
    "cpus.count cpus.used" => it.share.cpus.len();
    "memory.allocated memory.used" => mebibytes(it.share.memory);
    "sockets" => sockets(it.share);
}

struct Socket {
    index: u32,
    cores: Vec<Core>,
}

struct Core {
    index: u32,
    is_held: bool,
}

shape! { "job_res_socket" for Socket: |it, site|
    "index" => it.index;
    "cores" => &it.cores;
}

shape! { "job_res_core" for Core: |it, site|
    "index" => it.index;
    "status" => vec![if it.is_held { "ALLOCATED" } else { "UNALLOCATED" }];
}

fn sockets(share: &Share) -> Vec<Socket> {
    let flat = || Topology::flat(share.cpus.iter().last().map_or(0, |cpu| cpu + 1));
    let Topology { sockets, cores_per_socket, threads_per_core } = share.topology.unwrap_or_else(flat);
    let core = |socket: u32, index: u32| {
        let first_cpu = (socket * cores_per_socket + index) * threads_per_core;
        Core { index, is_held: (first_cpu..first_cpu + threads_per_core).any(|cpu| share.cpus.contains(cpu)) }
    };
    let socket = |index| Socket { index, cores: (0..cores_per_socket).map(|it| core(index, it)).collect() };
    (0..sockets).map(socket).collect()
}

/// A job, or one task of an array.
pub struct TaskState(pub Job);

listed!(TaskState: "openapi_job_state_resp", "jobs");
shape! { "job_state_resp_job" for TaskState: |it, site|
    "job_id" => it.0.label();
    "state" => state(&it.0);
}

listed!(JobStep: "openapi_step_info_resp", "steps", "last_update");
shape! { "step_info" for JobStep: |it, site|
    "id" => format!("{}.{}", it.job.id, it.id());
    "name" => &it.step.name;
    "state" => vec![it.step.state.name()];
    "user" => &it.job.user.name;
    "cluster" => &site.config.name;
    "partition" => it.job.partitions().join(",");
    "array.job_id" => array_id(&it.job);
    "array.task_id" => it.job.index().unwrap_or(NO_VALUE);
    "nodes" => it.node_list();
    "number_cpus" => it.size().cpus;
    "number_tasks" => it.size().tasks;
    "tres.allocation" => tres::list(&it.resources());
    "time.start" => time(it.step.started);
    "time.running" => set(it.elapsed().0);
    "time.limit" => or_infinite(minutes(it.job.time_limit()));
    "srun.host" => &it.step.origin;
    "container" => image(&it.job);

    "container_id network reserved_ports submit_line tres.binding tres.frequency tres.per.cpu tres.per.memory \
     tres.per.node tres.per.socket tres.per.step tres.per.task" => "";
    "cpu.frequency.governor cpu.frequency.max cpu.frequency.min" => UNSET;
    "srun.pid" => 0;
    "task.distribution" => "Unknown";
}
