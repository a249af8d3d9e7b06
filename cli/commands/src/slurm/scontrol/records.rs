//! What `scontrol show` prints: records of `Key=value` words, in lines.

use rota_dialects::flags::SLURM_VERSION;
use rota_dialects::time::slurm_clock;
use rota_model::{Config, Job, JobKind, Licence, Mpi, Node, Partition, Reservation, Scope, Share, hostlist};

use super::policy;
use crate::facts::{JobFacts, NodeFacts, Stream, ranges};
use crate::slurm::nodes::{self, mebibytes};
use crate::slurm::steps::JobStep;
use crate::slurm::terms::{self, moment, nullable, or_any, time_limit};
use crate::slurm::tres;
use crate::users;

pub type Record = Vec<String>;

const UNKNOWN: &str = "Unknown";

/// Writes a record. Lines end with `;`, and a word whose `if` fails is left out.
macro_rules! record {
    ($($($key:literal $(if $condition:expr)? => $value:expr),+;)+) => {{
        let lines = [$([$((true $(&& $condition)?).then(|| format!("{}={}", $key, $value))),+]
            .into_iter().flatten().collect::<Vec<_>>().join(" ")),+];
        lines.into_iter().filter(|line| !line.is_empty()).collect::<Record>()
    }};
}
pub(super) use record;

/// With `nodes`, it gives the details.
pub fn job(job: &Job, nodes: Option<&[Node]>) -> Record {
    let (layout, with_details) = (&job.spec.request.layout, nodes.is_some());
    let (spec, request, user, size) = (&job.spec, &job.spec.request, &job.user, job.size());
    let (is_array, is_batch) = (job.array.is_some(), spec.kind == JobKind::Batch);
    let throttle = spec.array.as_ref().map_or(0, |array| array.throttle);
    let (memory, is_per_cpu) = terms::least_memory(job);
    let gres = |scope| terms::gres(job, scope);
    let (mail, part) = (spec.mail.clone().unwrap_or_default(), job.het_part());
    let mut record = record! {
        "JobId" => job.id, "ArrayJobId" if is_array => job.submission_id(),
            "ArrayTaskId" if is_array => terms::array_tasks(job).unwrap_or_default(),
            "ArrayTaskThrottle" if throttle > 0 => throttle, "HetJobId" if part.is_some() => job.leader_id(),
            "HetJobOffset" if part.is_some() => part.map_or(0, |part| part.offset), "JobName" => spec.name;
        "HetJobIdSet" if part.is_some() => terms::het_ids(job).unwrap_or_default();
        "UserId" => format!("{}({})", user.name, user.uid),
            "GroupId" => format!("{}({})", users::group_name(user.gid), user.gid), "MCS_label" => "N/A";
        "Priority" => terms::priority(job), "Nice" => spec.nice, "Account" => nullable(spec.account_name()),
            "QOS" => nullable(&spec.qos), "WCKey" if !spec.wckey.is_empty() => spec.wckey;
        "JobState" => terms::state(job), "Reason" => terms::reason(job), "Dependency" => terms::dependency(job);
        "Requeue" => u8::from(is_batch && spec.requeue.covers_node_failure()), "Restarts" => job.restarts,
            "BatchFlag" => u8::from(is_batch), "Reboot" => 0, "ExitCode" => terms::exit_code(job.outcome.as_ref());
        "DerivedExitCode" if with_details => terms::derived_exit_code(job);
        "RunTime" => slurm_clock(job.elapsed()), "TimeLimit" => time_limit(job.time_limit()),
            "TimeMin" => request.min_time.map_or("N/A".into(), slurm_clock);
        "SubmitTime" => moment(job.submitted, UNKNOWN), "EligibleTime" => moment(job.eligible(), UNKNOWN);
        "AccrueTime" => moment(job.eligible(), UNKNOWN);
        "StartTime" => moment(terms::start(job), UNKNOWN), "EndTime" => moment(job.end(), UNKNOWN),
            "Deadline" => moment(request.deadline, "N/A");
        "PreemptTime" if job.preempted.is_some() => moment(job.preempted.as_ref().map(|it| it.at), "None");
        "SuspendTime" => moment(job.suspension.as_ref().map(|it| it.since), "None"),
            "SecsPreSuspend" => job.suspension.as_ref().map_or(0, |_| job.elapsed().0);
        "Partition" => job.partitions().join(","), "AllocNode:Sid" => format!("{}:0", spec.launch.submit_host);
        "ReqNodeList" => nullable(&hostlist::fold(&request.required_nodes)),
            "ExcNodeList" => nullable(&hostlist::fold(&request.excluded_nodes));
        "NodeList" => job.node_list();
        "BatchHost" if job.allocation.is_some() => job.nodes().next().map_or("", String::as_str);
        "NumNodes" => size.nodes, "NumCPUs" => size.cpus, "NumTasks" => size.tasks,
            "CPUs/Task" => terms::group(job).task_cpus(),
            "ReqB:S:C:T" => format!("0:0:{}:{}", or_any(layout.min_cores_per_socket), or_any(layout.threads_per_core));
        "TRES" => tres::list_of_job(job, &job.resources());
        "ReqTRES" => tres::list_of_job(job, &job.asked_resources());
        "AllocTRES" => job.allocation.as_ref().map_or(terms::NULL.into(), |it| tres::list_of_job(job, &it.resources()));
        "Socks/Node" => or_any(layout.min_sockets),
            "NtasksPerN:B:S:C" => format!("{}:0:{}:{}",
                terms::group(job).tasks_per_node, or_any(layout.tasks_per_socket), or_any(layout.tasks_per_core)),
            "CoreSpec" => "*";
    };
    record.extend(nodes.into_iter().flat_map(|nodes| shares(job, nodes)));
    record.extend(record! {
        "MinCPUsNode" => terms::cpus_per_node(job), "MinMemoryCPU" if is_per_cpu => terms::memory(memory),
            "MinMemoryNode" if !is_per_cpu => terms::memory(memory), "MinTmpDiskNode" => terms::tmp_disk(job);
        "Features" => nullable(&terms::group(job).features), "DelayBoot" => "00:00:00";
        "Prefer" if !layout.preferred_features.is_empty() => layout.preferred_features;
        "Reservation" if !request.reservation.is_empty() => request.reservation;
        "OverSubscribe" => terms::sharing(job), "Contiguous" => 0,
            "Licenses" => nullable(&terms::licences(job)), "Network" => terms::NULL;
        "Command" => terms::command(job);
        "WorkDir" => job.work_dir().display();
        "CronJob" if spec.timetable.is_some() => "Yes",
            "CrontabSpec" if spec.timetable.is_some() => spec.timetable.iter().map(|it| format!("{:?}", it.times)).collect::<String>();
        "Container" if spec.launch.container.is_some()
            => spec.launch.container.iter().map(|it| String::from_utf8_lossy(&it.image)).collect::<String>();
        "SystemComment" if !job.message().is_empty() => job.message();
        "Comment" if !spec.comment.is_empty() => spec.comment;
        "Extra" if !spec.extra.is_empty() => spec.extra;
        "StdErr" if is_batch => job.path(Stream::Err).display();
        "StdIn" if is_batch => job.path(Stream::In).display();
        "StdOut" if is_batch => job.path(Stream::Out).display();
        "Switches" if layout.max_switches > 0
            => format!("{}{}", layout.max_switches, layout.switch_wait.map(|it| format!("@{}", slurm_clock(it))).unwrap_or_default());
        "GresEnforceBind" if layout.needs_cores_near_gpus => "Yes";
        "TresPerJob" if !gres(Scope::Job).is_empty() => gres(Scope::Job);
        "TresPerNode" if !gres(Scope::Node).is_empty() => gres(Scope::Node);
        "TresPerTask" if !gres(Scope::Task).is_empty() => gres(Scope::Task);
        "MailUser" if spec.mail.is_some() => terms::or(&mail.to, &user.name),
            "MailType" if spec.mail.is_some() => terms::or(&terms::mail_types(&mail).join(","), "NONE");
    });
    record
}

/// Nodes that follow each other, and of which it has the same, are on one line.
fn shares(job: &Job, all: &[Node]) -> Vec<String> {
    let held = |share: &Share| {
        let node = nodes::named(std::slice::from_ref(&share.node), all).next();
        let typed = node.map_or(vec![("", share.gpus.clone())], |node| nodes::by_type(node, &share.gpus).collect());
        let gpus = typed.iter().filter(|(_, numbers)| !numbers.is_empty());
        let gpus: Vec<_> =
            gpus.map(|(kind, it)| format!("{}(IDX:{})", nodes::gpus(kind, it.len()), ranges(it))).collect();
        format!("CPU_IDs={} Mem={} GRES={}", ranges(&share.cpus), mebibytes(share.memory), gpus.join(","))
    };
    let lines: Vec<_> = job.shares().iter().map(|share| (&share.node, held(share))).collect();
    let line =
        |alike: &[(&String, String)]| format!("  Nodes={} {}", hostlist::fold(alike.iter().map(|it| it.0)), alike[0].1);
    lines.chunk_by(|a, b| a.1 == b.1).map(line).collect()
}

pub fn step(it: &JobStep) -> Record {
    let size = it.size();
    record! {
        "StepId" => it.label(), "UserId" => it.job.user.uid, "StartTime" => moment(it.step.started, UNKNOWN),
            "TimeLimit" => time_limit(it.job.time_limit());
        "State" => it.step.state.name(), "Partition" => it.job.partitions().join(","), "NodeList" => it.node_list();
        "Nodes" => size.nodes, "CPUs" => size.cpus, "Tasks" => size.tasks, "Name" => it.step.name;
        "TRES" => tres::list(&size.resources());
    }
}

pub fn node(node: &Node, with_details: bool) -> Record {
    let features = nullable(&node.features.join(","));
    let topology = node.topology_or_flat();
    let since = node.drain.as_ref().map(|drain| format!(" [{}@{}]", drain.by, moment(drain.since, UNKNOWN)));
    record! {
        "NodeName" => node.name, "CoresPerSocket" => topology.cores_per_socket;
        "CPUAlloc" => node.used_cpus, "CPUEfctv" => node.cpus, "CPUTot" => topology.cpus(), "CPULoad" => nodes::load(node);
        "AvailableFeatures" => features;
        "ActiveFeatures" => features;
        "Gres" => nodes::gres(node);
        "GresUsed" if with_details => nodes::gres_used(node);
        "NodeAddr" => nodes::address(node), "NodeHostName" => node.name,
            "Version" => terms::or(node.version(), "N/A");
        "RealMemory" => mebibytes(node.memory), "AllocMem" => mebibytes(node.used_memory),
            "FreeMem" => nodes::free_memory(node), "Sockets" => topology.sockets,
            "Boards" => 1;
        "State" => nodes::conditions(node).join("+").to_uppercase(), "ThreadsPerCore" => topology.threads_per_core,
            "TmpDisk" => mebibytes(node.tmp_disk), "Weight" => node.weight.unwrap_or(1), "Owner" => "N/A", "MCS_label" => "N/A";
        "Partitions" if !node.partitions.is_empty() => node.partitions.join(",");
        "CfgTRES" => nodes::all_tres(node);
        "AllocTRES" => nodes::used_tres(node);
        "Reason" if node.trouble().is_some()
            => node.trouble().unwrap_or_default() + &since.unwrap_or_default();
        "ReservationName" if !node.reservations.is_empty() => node.reservations.join(",");
    }
}

pub fn reservation(it: &Reservation, all: &[Node]) -> Record {
    let (size, (users, groups)) = (nodes::reserved(it, all), nodes::users_and_groups(it));
    record! {
        "ReservationName" => it.name, "StartTime" => moment(it.start, UNKNOWN),
            "EndTime" => moment(it.end, UNKNOWN), "Duration" => nodes::reservation_length(it);
        "Nodes" => hostlist::fold(&it.nodes), "NodeCnt" => size.nodes, "CoreCnt" => size.cpus,
            "Flags" => nodes::reservation_flags(it).join(",");
        "TRES" => format!("cpu={}", size.cpus);
        "Users" => nullable(&users), "Groups" => nullable(&groups),
            "Accounts" => nullable(&it.accounts.join(",")), "State" => nodes::reservation_state(it);
    }
}

pub fn licence(it: &Licence) -> Record {
    record! {
        "LicenseName" => it.name;
        "Total" => it.total, "Used" => it.used, "Free" => it.total.saturating_sub(it.used), "Reserved" => 0,
            "Remote" => "no";
    }
}

/// The keys of `slurm.conf` that tools ask about, with what holds here.
pub fn config(config: &Config) -> Vec<(String, String)> {
    let settings = config.settings.in_force();
    let licences: Vec<_> = config.licences.iter().map(|(name, count)| format!("{name}:{count}")).collect();
    let mpi = match config.settings.mpi {
        Mpi::None => "none",
        Mpi::Pmi => "pmi2",
        Mpi::Auto | Mpi::Pmix => "pmix",
    };
    let all = |holds: fn(&Partition) -> bool| !config.partitions.is_empty() && config.partitions.iter().all(holds);
    let unit = if all(|it| it.policy.whole_sockets) { "SOCKET" } else { "CORE" };
    let topology = match &config.network {
        network if network.switches.is_empty() => "topology/default",
        network if network.block_size > 0 => "topology/block",
        _ => "topology/tree",
    };
    let keeps = config.settings.keep_unsatisfiable_jobs;
    let own: [(&str, String); _] = [
        ("ClusterName", config.name.clone()),
        ("DependencyParameters", if keeps { terms::NULL } else { "kill_invalid_depend" }.into()),
        ("GresTypes", if config.nodes.iter().all(|it| it.gpus.is_empty()) { terms::NULL } else { "gpu" }.into()),
        ("JobRequeue", u8::from(config.settings.requeue == Some(true)).to_string()),
        ("KillWait", format!("{} sec", settings.kill_wait.0)),
        ("Licenses", nullable(&licences.join(","))),
        ("MailProg", nullable(config.settings.mail_program.as_deref().unwrap_or_default())),
        ("MaxArraySize", settings.max_array_tasks.to_string()),
        ("MaxJobCount", settings.max_jobs.to_string()),
        ("MinJobAge", "300 sec".into()),
        ("MpiDefault", mpi.into()),
        ("PriorityDecayHalfLife", slurm_clock(settings.fair_share_half_life)),
        ("SchedulerType", "sched/backfill".into()),
        ("SelectType", "select/cons_tres".into()),
        ("SelectTypeParameters", format!("CR_{unit}{}", if all(|it| it.ignores_memory) { "" } else { "_MEMORY" })),
        ("SlurmdTimeout", format!("{} sec", settings.node_timeout.0)),
        ("SLURM_VERSION", SLURM_VERSION.into()),
        ("TopologyPlugin", topology.into()),
    ];
    let mut all: Vec<_> =
        own.into_iter().map(|(key, value)| (key.into(), value)).chain(policy::settings(config)).collect();
    all.sort_by_key(|(key, _)| key.to_lowercase().replace('_', "~"));
    all
}
