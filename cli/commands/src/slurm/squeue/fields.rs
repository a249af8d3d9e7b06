//! The fields of `squeue`, for jobs and for steps.

use rota_dialects::states;
use rota_model::units::MIB;
use rota_model::{Bytes, Job, JobKind, JobState, Scope, Seconds, hostlist};

use crate::facts::{JobFacts, Stream};
use crate::slurm::format::{Cell, Fields, fields};
use crate::slurm::steps::JobStep;
use crate::slurm::terms::{self, NOT_APPLICABLE, NULL, length, moment, nullable, or};
use crate::slurm::tres;
use crate::users;

pub const JOBS: Fields<Job> = fields! { |job|
    "%i JobArrayID", "JOBID" => job.label();
    "%A JobID", "JOBID" => job.id;
    "%F ArrayJobID", "ARRAY_JOB_ID" => job.submission_id();
    "%K ArrayTaskID", "ARRAY_TASK_ID" => terms::array_tasks(job).unwrap_or(NOT_APPLICABLE.into());
    "%j Name", "NAME" => &job.spec.name;
    "%u UserName", "USER" => &job.user.name;
    "%U UserID", "UID" => job.user.uid;
    "%g GroupName", "GROUP" => users::group_name(job.user.gid);
    "%G GroupID", "GROUP" => job.user.gid;
    "%a Account", "ACCOUNT" => nullable(job.spec.account_name());
    "%q QOS", "QOS" => nullable(&job.spec.qos);
    "%w WCKey", "WCKEY" => nullable(&job.spec.wckey);
    "%k Comment", "COMMENT" => nullable(&job.spec.comment);
    "%P Partition", "PARTITION" => job.partitions().join(",");
    "%v Reservation", "RESERVATION" => nullable(&job.spec.request.reservation);
    "%t StateCompact", "ST" => if job.is_held_by_exit_code() { "SE" } else { states::code(job.state) };
    "%T State", "STATE" => terms::state(job);
    "%r Reason", "REASON" => terms::reason(job);
    "%R ReasonList", "NODELIST(REASON)" => nodes_or_reason(job);
    "%E Dependency", "DEPENDENCY" => terms::dependency(job);
    "%Q PriorityLong", "PRIORITY" => terms::priority(job);
    "%p Priority", "PRIORITY" => format!("{:.14}", f64::from(terms::priority(job)) / f64::from(u32::MAX));
    "%y Nice", "NICE" => job.spec.nice;
    "%V SubmitTime", "SUBMIT_TIME" => moment(job.submitted, NOT_APPLICABLE);
    "EligibleTime", "ELIGIBLE_TIME" => moment(job.eligible(), NOT_APPLICABLE);
    "AccrueTime", "ACCRUE_TIME" => moment(job.eligible(), NOT_APPLICABLE);
    "%S StartTime", "START_TIME" => moment(terms::start(job), NOT_APPLICABLE);
    "%e EndTime", "END_TIME" => moment(job.end(), if job.allocation.is_some() { "NONE" } else { NOT_APPLICABLE });
    "PendingTime", "PENDING_TIME" => job.waited().0;
    "%M TimeUsed", "TIME" => length(Some(job.elapsed()), "").uncut();
    "%l TimeLimit", "TIME_LIMIT" => length(job.time_limit(), "UNLIMITED").uncut();
    "TimeMin", "TIME_MIN" => length(job.spec.request.min_time, NOT_APPLICABLE);
    "%L TimeLeft", "TIME_LEFT"
        => length(job.time_limit().map(|it| Seconds(it.0.saturating_sub(job.elapsed().0))), "UNLIMITED").uncut();
    "%D NumNodes", "NODES" => job.size().nodes;
    "MaxNodes", "MAX_NODES" => terms::group(job).max_nodes;
    "%C NumCPUs", "CPUS" => job.size().cpus;
    "NumTasks", "TASKS" => job.size().tasks;
    "cpus-per-task CPUsPerTask", "CPUS_PER_TASK" => terms::group(job).task_cpus();
    "NTPerNode", "NTASKS_PER_NODE" => terms::group(job).tasks_per_node;
    "%c MinCPUs", "MIN_CPUS" => terms::cpus_per_node(job);
    "%m MinMemory", "MIN_MEMORY" => terms::memory(terms::least_memory(job).0);
    "%b tres-per-node Gres", "TRES_PER_NODE" => or(&terms::gres(job, Scope::Node), NOT_APPLICABLE);
    "tres-per-job", "TRES_PER_JOB" => or(&terms::gres(job, Scope::Job), NOT_APPLICABLE);
    "tres-per-task", "TRES_PER_TASK" => or(&terms::gres(job, Scope::Task), NOT_APPLICABLE);
    "tres-alloc Tres", "TRES_ALLOC" => tres::list_of_job(job, &job.resources());
    "%W Licenses", "LICENSES" => nullable(&terms::licences(job));
    "%f Feature", "FEATURES" => nullable(&terms::group(job).features);
    "%h OverSubscribe", "OVER_SUBSCRIBE" => terms::sharing(job);
    "%N NodeList", "NODELIST" => job.node_list();
    "%B BatchHost", "EXEC_HOST" => job.nodes().next().map_or("n/a", String::as_str);
    "%n ReqNodes", "REQ_NODES" => hostlist::fold(&job.spec.request.required_nodes);
    "%x ExcNodes", "EXC_NODES" => hostlist::fold(&job.spec.request.excluded_nodes);
    "AllocNodes", "ALLOC_NODES" => &job.spec.launch.submit_host;
    "%o Command", "COMMAND" => terms::command(job);
    "%Z WorkDir", "WORK_DIR" => job.work_dir().display();
    "StdIn", "STDIN" => job.path(Stream::In).display();
    "StdOut", "STDOUT" => job.path(Stream::Out).display();
    "StdErr", "STDERR" => job.path(Stream::Err).display();
    "BatchFlag", "BATCH_FLAG" => u32::from(job.spec.kind == JobKind::Batch);
    "Requeue", "REQUEUE" => u32::from(job.spec.requeue.covers_node_failure());
    "RestartCnt", "RESTART_COUNT" => job.restarts;
    "exit_code", "EXIT_CODE" => wait_status(job);
    "DerivedEC", "DERIVED_EC" => terms::derived_exit_code(job);
    "%d MinTmpDisk", "MIN_TMP_DISK" => terms::tmp_disk(job);
    "%O Contiguous", "CONTIGUOUS" => "0";
    "%H Sockets", "SOCKETS_PER_NODE" => terms::or_any(job.spec.request.layout.min_sockets);
    "%I Cores", "CORES_PER_SOCKET" => terms::or_any(job.spec.request.layout.min_cores_per_socket);
    "%J Threads", "THREADS_PER_CORE" => terms::or_any(job.spec.request.layout.threads_per_core);
    "%z SCT", "S:C:T" => "*:*:*";
    "%X CoreSpec", "CORE_SPEC" => NOT_APPLICABLE;
    "%Y SchedNodes", "SCHEDNODES" => NULL;
    "Deadline", "DEADLINE" => moment(job.spec.request.deadline, NOT_APPLICABLE);
    "PreemptTime", "PREEMPT_TIME" => moment(job.preempted.as_ref().map(|it| it.at), NOT_APPLICABLE);
    "Cluster", "CLUSTER" => NOT_APPLICABLE;
    "HetJobID", "HET_JOB_ID" => job.het_part().map_or(NOT_APPLICABLE.into(), |part| part.leader.to_string());
    "HetJobOffset", "HET_JOB_OFFSET" => job.het_part().map_or(NOT_APPLICABLE.into(), |part| part.offset.to_string());
    "HetJobIDSet", "HET_JOB_ID_SET" => terms::het_ids(job).unwrap_or(NOT_APPLICABLE.into());
};

/// For `--noconvert`.
pub const MEMORY_IN_MEBIBYTES: Fields<Job> = fields! { |job|
    "%m MinMemory", "MIN_MEMORY" => in_mebibytes(terms::least_memory(job).0);
};

pub const STEPS: Fields<JobStep> = fields! { |it|
    "%i StepID", "STEPID" => it.label();
    "JobID", "JOBID" => it.job.id;
    "ArrayJobID", "ARRAY_JOB_ID" => it.job.submission_id();
    "ArrayTaskID", "ARRAY_TASK_ID" => terms::array_tasks(&it.job).unwrap_or(NOT_APPLICABLE.into());
    "%j StepName", "NAME" => &it.step.name;
    "StepState", "STATE" => it.step.state.name();
    "%u UserName", "USER" => &it.job.user.name;
    "%U UserID", "UID" => it.job.user.uid;
    "%P Partition", "PARTITION" => it.job.partitions().join(",");
    "%S StartTime", "START_TIME" => moment(it.step.started, NOT_APPLICABLE);
    "%M TimeUsed", "TIME" => length(Some(it.elapsed()), "").uncut();
    "%l TimeLimit", "TIME_LIMIT" => length(it.job.time_limit(), "UNLIMITED").uncut();
    "%N Nodes", "NODELIST" => it.node_list();
    "%A NumTasks", "TASKS" => it.size().tasks;
    "NumCPUs", "CPUS" => it.size().cpus;
};

fn in_mebibytes(Bytes(bytes): Bytes) -> String {
    terms::scaled(bytes.div_ceil(MIB), "M")
}

fn nodes_or_reason(job: &Job) -> String {
    match job.state {
        JobState::Running | JobState::Suspended | JobState::Completing | JobState::Completed | JobState::Cancelled => {
            job.node_list()
        }
        _ => format!("({})", terms::reason(job)),
    }
}

/// As `wait(2)` gives it.
fn wait_status(job: &Job) -> Cell {
    let Some(outcome) = &job.outcome else { return 0.into() };
    if outcome.signal == 0 { outcome.exit_code << 8 } else { outcome.signal }.into()
}
