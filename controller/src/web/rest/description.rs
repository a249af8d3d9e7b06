//! A job's description, which Slurm calls `job_desc_msg`. Its fields become options of `sbatch`, and so mean the same.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rota_dialects::Caller;
use rota_dialects::spelling::items;
use rota_listings::slurm::json::Notice;

use super::cancel::SIGNAL_FLAGS;
use super::failure::{Failure, Outcome, notice};
use super::input::{Field, INFINITE, Input, Role, fields};

const MAX_MESSAGE_CHARACTERS: usize = 4096;
const NOT_SET_UP: &str = "rota does not set that up";
const OF_SRUN: &str = "it is for srun";
const NO_BOARDS: &str = "a node has one board";

pub const JOB: &[Field] = fields! {
    "script": Text => Read("The batch script. Its directives are not read.");
    "argv": Texts => Read("The script's name, and then its arguments.");
    "environment": Variables => Read("The job's variables. Without any, it gets those of a login.");
    "rlimits": Object("job_rlimits", LIMITS) => Read("Process limits.");
    "user_id": Id => Read("Must be the token's user.");
    "group_id": Id => Read("Must be the token's group.");
    "current_working_directory": Text => Read("An absolute path. By default it is the user's home.");
    "standard_input": Text => Option("--input");
    "standard_output": Text => Option("--output");
    "standard_error": Text => Option("--error");
    "open_mode": Words(&["APPEND", "TRUNCATE"]) => Option("--open-mode");

    "name": Text => Option("--job-name");
    "account": Text => Option("--account");
    "partition": Text => Option("--partition");
    "qos": Text => Option("--qos");
    "reservation": Text => Option("--reservation");
    "wckey": Text => Option("--wckey");
    "comment": Text => Option("--comment");
    "extra": Text => Option("--extra");
    "clusters": Text => Option("--clusters");
    "array": Id => Option("--array");
    "dependency": Text => Option("--dependency");
    "hold": Flag => Read("Keeps it from starting. In a change, false releases it.");
    "nice": Whole => Option("--nice");
    "priority": Number => Read("0 holds it. In a change, an operator may set another.");
    "requeue": Flag => Read("As --requeue or --no-requeue of sbatch.");
    "mail_user": Text => Option("--mail-user");
    "mail_type": Words(MAIL_TYPES) => Read("As --mail-type of sbatch.");
    "flags": Words(FLAGS) => Read("TEST_NOW_ONLY submits nothing. The flags that only Slurm itself sets change nothing.");

    "begin_time": Number => Read("It starts no earlier. In seconds since 1970.");
    "deadline": Whole => Read("As --deadline of sbatch. In seconds since 1970.");
    "time_limit": Number => Read("In minutes.");
    "time_minimum": Number => Read("As --time-min of sbatch. In minutes.");
    "kill_warning_signal": Id => Read("As --signal of sbatch.");
    "kill_warning_delay": Number => Read("So many seconds before the time limit.");
    "kill_warning_flags": Words(SIGNAL_FLAGS) => Read("With BATCH_JOB, the script gets that signal.");

    "nodes": Id => Option("--nodes");
    "minimum_nodes": Whole => Read("The same as a number.");
    "maximum_nodes": Whole => Read("The upper end of that range.");
    "tasks": Whole => Option("--ntasks");
    "cpus_per_task": Whole => Option("--cpus-per-task");
    "minimum_cpus": Whole => Read("Of the whole job. It gets as many tasks as that takes.");
    "minimum_cpus_per_node": Whole => Option("--mincpus");
    "tasks_per_node": Whole => Option("--ntasks-per-node");
    "tasks_per_socket": Whole => Option("--ntasks-per-socket");
    "tasks_per_core": Whole => Option("--ntasks-per-core");
    "ntasks_per_tres": Whole => Option("--ntasks-per-gpu");
    "sockets_per_node": Whole => Option("--sockets-per-node");
    "threads_per_core": Whole => Option("--threads-per-core");
    "memory_per_node": Number => Read("In mebibytes. 0 is all of each node.");
    "memory_per_cpu": Number => Read("In mebibytes.");
    "temporary_disk_per_node": Whole => Option("--tmp");
    "tres_per_node": Text => Option("--gres");
    "tres_per_task": Text => Option("--tres-per-task");
    "tres_per_job": Text => Read("GPUs of the whole job, as in gres/gpu:4.");
    "tres_per_socket": Text => Read("GPUs on each socket.");
    "cpus_per_tres": Text => Read("CPUs for each GPU, as in gres/gpu:8.");
    "memory_per_tres": Text => Read("Mebibytes for each GPU.");
    "tres_bind": Text => Option("--tres-bind");
    "licenses": Text => Option("--licenses");
    "constraints": Text => Option("--constraint");
    "prefer": Text => Option("--prefer");
    "required_nodes": Texts => Option("--nodelist");
    "excluded_nodes": Texts => Option("--exclude");
    "distribution": Text => Option("--distribution");
    "overcommit": Flag => Read("As --overcommit of sbatch.");
    "shared": Words(&["none", "oversubscribe", "user", "mcs", "topo"]) => Read("none takes whole nodes.");
    "required_switches": Number => Read("As --switches of sbatch.");
    "wait_for_switch": Whole => Read("How many seconds it waits for those.");

    "job_id": Any => Moot("the path names the job");
    "hetjob_group": Any => Moot("a part's place in the list counts");
    "wait_all_nodes": Any => Moot("a job's nodes are always ready when it starts");
    "kill_on_node_fail": Any => Moot("a job ends when one of its nodes fails");
    "allocation_node_list": Any => Moot(OF_SRUN);
    "allocation_node_port": Any => Moot(OF_SRUN);
    "account_gather_frequency": Any => Ignored("peak memory and CPU time are always recorded");
    "profile": Any => Ignored("peak memory and CPU time are always recorded");
    "admin_comment": Any => Ignored("a job has only `comment` and `extra`");
    "cluster_constraint": Any => Ignored("there is one cluster");
    "contiguous": Any => Ignored("a job's nodes are near in the network, and not by name");
    "core_specification": Any => Ignored("the site sets cores aside for the system");
    "thread_specification": Any => Ignored("the site sets cores aside for the system");
    "cpu_binding": Any => Ignored(OF_SRUN);
    "cpu_binding_flags": Any => Ignored(OF_SRUN);
    "memory_binding": Any => Ignored(OF_SRUN);
    "memory_binding_type": Any => Ignored(OF_SRUN);
    "reserve_ports": Any => Ignored(OF_SRUN);
    "oom_kill_step": Any => Ignored("only the process that outgrows the memory is killed");
    "maximum_cpus": Any => Ignored("a job gets the CPUs that its tasks need");
    "minimum_boards_per_node": Any => Ignored(NO_BOARDS);
    "minimum_sockets_per_board": Any => Ignored(NO_BOARDS);
    "tasks_per_board": Any => Ignored(NO_BOARDS);
    "site_factor": Any => Ignored("priorities have no such factor");
    "end_time": Any => Ignored("it follows from `time_limit`");
    "delay_boot": Any => Ignored("no node is rebooted for a job");
    "cpu_frequency": Any => Ignored(NOT_SET_UP);
    "tres_freq": Any => Ignored(NOT_SET_UP);
    "power_flags": Any => Ignored(NOT_SET_UP);
    "network": Any => Ignored(NOT_SET_UP);
    "mcs_label": Any => Ignored(NOT_SET_UP);
    "spank_environment": Any => Ignored("there are no SPANK plugins");
    "x11": Any => Ignored(NOT_SET_UP);
    "x11_magic_cookie": Any => Ignored(NOT_SET_UP);
    "x11_target_host": Any => Ignored(NOT_SET_UP);
    "x11_target_port": Any => Ignored(NOT_SET_UP);
    "batch_features": Any => Refused("the script runs on the job's first node");
    "burst_buffer": Any => Refused("there are no burst buffers");
    "container": Any => Refused("OCI bundles are not run; give srun --container-image in the script");
    "container_id": Any => Refused("OCI bundles are not run");
    "crontab": Any => Refused("use scrontab");
    "distribution_plane_size": Any => Refused("there is no plane distribution");
    "immediate": Any => Refused("a batch job waits for its turn; give it a `deadline`");
    "reboot": Any => Refused("no node is rebooted for a job");
    "segment_size": Any => Refused("a job is not cut into segments");
    "selinux_context": Any => Refused(NOT_SET_UP);
};

const LIMITS: &[Field] = fields! {
    "as": Number => Read("In bytes.");
    "core": Number => Read("In bytes.");
    "cpu": Number => Read("In seconds.");
    "data": Number => Read("In bytes.");
    "fsize": Number => Read("In bytes.");
    "memlock": Number => Read("In bytes.");
    "nofile": Number => Read("Open files.");
    "nproc": Number => Read("Processes.");
    "rss": Number => Read("In bytes.");
    "stack": Number => Read("In bytes.");
};

#[rustfmt::skip]
const MAIL_TYPES: &[&str] = &[
    "BEGIN", "END", "FAIL", "REQUEUE", "TIME=100%", "TIME=90%", "TIME=80%", "TIME=50%", "STAGE_OUT", "ARRAY_TASKS",
    "INVALID_DEPENDENCY",
];

#[rustfmt::skip]
const FLAGS: &[&str] = &[
    "KILL_INVALID_DEPENDENCY", "NO_KILL_INVALID_DEPENDENCY", "GRES_BINDING_ENFORCED", "GRES_BINDING_DISABLED",
    "TEST_NOW_ONLY", "SPREAD_JOB", "PREFER_MINIMUM_NODE_COUNT", "TOP_PRIORITY_JOB",
    // Slurm keeps notes of its own in the rest.
    "ACCRUE_COUNT_CLEARED", "BACKFILL_ATTEMPTED", "CRON_JOB", "DEPENDENT", "EXACT_CPU_COUNT_REQUESTED",
    "EXACT_MEMORY_REQUESTED", "EXACT_TASK_COUNT_REQUESTED", "HAS_STATE_DIRECTORY", "HETEROGENEOUS_JOB",
    "JOB_ACCRUE_TIME_RESET", "JOB_KILL_HURRY", "JOB_WAS_RUNNING", "MAGNETIC", "PARTITION_ASSIGNED",
    "SCHEDULING_ATTEMPTED", "SEND_JOB_ENVIRONMENT", "SIBLING_CLUSTER_UPDATE_ONLY", "SKIP_TRES_STRING_ACCOUNTING",
    "STEPMGR_ENABLED", "TESTING_BACKFILL", "TESTING_WHOLE_NODE_BACKFILL", "USING_DEFAULT_ACCOUNT",
    "USING_DEFAULT_PARTITION", "USING_DEFAULT_QOS", "USING_DEFAULT_WCKEY",
];

/// It has no variable, file or host, so every controller makes the same job of a request, and knows a retry.
pub fn caller() -> Caller {
    Caller {
        environment: Arc::default(),
        directory: Default::default(),
        host: String::new(),
        umask: 0o022,
        limits: Vec::new(),
        now: Timestamp::now(),
        zone: || TimeZone::UTC,
        read_file: |_| Err(std::io::Error::other("a controller reads no file for a request")),
        is_directory: |_| false,
    }
}

pub struct Arguments {
    place: String,
    all: Vec<Argument>,
}

/// An option, and the field that it stands for.
#[derive(Clone, Default)]
struct Argument {
    option: String,
    field: &'static str,
    source: String,
}

impl Arguments {
    /// In a change, an empty text or list takes a value away. In a new job, it is the same as none.
    pub fn of(job: &Input, is_a_change: bool) -> Outcome<Self> {
        let emptied = job.empty_lists.iter().filter(|field| is_a_change && matches!(field.role, Role::Option(_)));
        let given = job.values().filter(|(_, words)| is_a_change || *words != [""]);
        let mut all = Vec::new();
        for (field, words) in given.chain(emptied.map(|field| (*field, &[][..]))) {
            let options = match field.role {
                Role::Option(option) => Ok(vec![format!("{option}={}", words.join(","))]),
                _ => options(field.name, words, job, is_a_change),
            };
            let options = options.map_err(|error| job.fault(field.name, error))?;
            let argument = |option| Argument { option, field: field.name, source: job.source(field.name) };
            all.extend(options.into_iter().map(argument));
        }
        Ok(Self { place: job.place.clone(), all })
    }

    /// Of the parts of a heterogeneous job, which stand at `place`.
    pub fn joined(place: String, parts: Vec<Self>) -> Self {
        let parts: Vec<_> = parts.into_iter().map(|part| part.all).collect();
        Self { place, all: parts.join(&Argument { option: ":".into(), ..Argument::default() }) }
    }

    pub fn words<T: From<String>>(&self) -> Vec<T> {
        self.all.iter().map(|it| it.option.clone().into()).collect()
    }

    /// The same message with fields in place of options. It is about the first of them.
    pub fn reword(&self, message: &str) -> Notice {
        // A message may quote a value of any size. One about a later part begins with that part's number.
        let message = format!("{message:.MAX_MESSAGE_CHARACTERS$}");
        let part = message.strip_prefix("part ").and_then(|rest| rest.split_once(':')?.0.parse().ok());
        let of_part = self.all.split(|it| it.option == ":").nth(part.unwrap_or(0)).unwrap_or_default();
        let (mut first, mut text) = (None, String::new());
        let is_in_a_name = |c: char| c == '-' || c.is_ascii_lowercase();
        for piece in message.split_inclusive(|c| !is_in_a_name(c)) {
            let word = piece.trim_end_matches(|c| !is_in_a_name(c));
            let found = of_part.iter().find(|it| it.option.split('=').next() == Some(word));
            first = first.or(found);
            text += &found.map_or(piece.into(), |it| piece.replacen(word, it.field, 1));
        }
        match first {
            Some(it) => notice(&it.source, text.strip_prefix(&format!("{}: ", it.field)).unwrap_or(&text)),
            None => notice(&self.place, text),
        }
    }

    pub fn fault(&self, error: anyhow::Error) -> Failure {
        self.blame(Failure::invalid("#", error))
    }

    pub fn blame(&self, mut failure: Failure) -> Failure {
        failure.notice = Notice { code: failure.notice.code, ..self.reword(&failure.notice.description) };
        failure
    }
}

/// For a field that is not simply an option's value.
fn options(name: &str, words: &[String], job: &Input, is_a_change: bool) -> anyhow::Result<Vec<String>> {
    let value = words[0].as_str();
    let count = |name| job.text(name).map(rota_dialects::quantity::number::<u64>).transpose();
    let least_nodes = job.text("minimum_nodes").or(job.text("nodes")).and_then(|range| range.split('-').next());
    let option = match (name, value) {
        ("flags", _) => return Ok(words.iter().filter_map(|flag| option_of_flag(flag)).map(String::from).collect()),
        ("current_working_directory", _) => {
            ensure!(value.starts_with('/'), "must be an absolute path");
            format!("--chdir={value}")
        }
        ("hold", "true") | ("priority", "0") if !is_a_change => "--hold".into(),
        ("priority", "0" | INFINITE) | ("begin_time" | "deadline", "0") => return Ok(Vec::new()),
        ("priority", _) => format!("--priority={value}"),
        ("requeue", "true") => "--requeue".into(),
        ("requeue", _) => "--no-requeue".into(),
        ("overcommit", "true") => "--overcommit".into(),
        ("overcommit", _) if is_a_change => bail!("cannot be taken back; cancel the job and submit it again"),
        ("minimum_cpus", _) if is_a_change => bail!("cannot change; change tasks or cpus_per_task"),
        ("maximum_nodes", _) if is_a_change && least_nodes.is_none() => bail!("needs minimum_nodes in a change"),
        ("kill_warning_delay", _) if value != "0" && job.text("kill_warning_signal").is_none() => {
            bail!("needs kill_warning_signal")
        }
        ("wait_for_switch", _) if value != "0" && job.text("required_switches").is_none() => {
            bail!("needs required_switches")
        }
        ("mail_type", _) => {
            format!("--mail-type={}", words.iter().map(|it| mail_type(it)).collect::<Vec<_>>().join(","))
        }
        ("begin_time", _) => format!("--begin={}", date(value)?),
        ("deadline", _) => format!("--deadline={}", date(value)?),
        ("time_limit", _) => format!("--time={}", minutes(value)?),
        ("time_minimum", _) => format!("--time-min={}", minutes(value)?),
        ("kill_warning_signal", _) => {
            let target = if job.has("kill_warning_flags", "BATCH_JOB") { "B:" } else { "" };
            format!("--signal={target}{value}@{}", job.text("kill_warning_delay").unwrap_or("60"))
        }
        ("minimum_nodes", _) if job.text("maximum_nodes").is_some() => return Ok(Vec::new()),
        ("minimum_nodes", _) => format!("--nodes={value}"),
        ("maximum_nodes", _) => format!("--nodes={}-{value}", least_nodes.unwrap_or("1")),
        ("minimum_cpus", _) => {
            let tasks = count("minimum_cpus")?.unwrap_or(0).div_ceil(count("cpus_per_task")?.unwrap_or(1).max(1));
            let nodes = least_nodes.and_then(|count| count.parse().ok());
            let on_the_nodes = count("tasks_per_node")?.unwrap_or(1).saturating_mul(nodes.unwrap_or(1));
            match count("tasks")? {
                stated if stated.unwrap_or(on_the_nodes) >= tasks => return Ok(Vec::new()),
                Some(stated) => bail!("is more than {stated} tasks get; raise tasks or cpus_per_task"),
                None => format!("--ntasks={tasks}"),
            }
        }
        ("memory_per_node", INFINITE) => "--mem=0".into(),
        ("memory_per_node", _) => format!("--mem={value}"),
        ("memory_per_cpu", _) => format!("--mem-per-cpu={value}"),
        ("tres_per_job", _) => format!("--gpus={}", of_gpus(value)?),
        ("tres_per_socket", _) => format!("--gpus-per-socket={}", of_gpus(value)?),
        ("cpus_per_tres", _) => format!("--cpus-per-gpu={}", of_gpus(value)?),
        ("memory_per_tres", _) => format!("--mem-per-gpu={}", of_gpus(value)?),
        ("shared", "none") => "--exclusive".into(),
        ("shared", "oversubscribe") => "--oversubscribe".into(),
        ("shared", _) => format!("--exclusive={value}"),
        ("required_switches", "0" | INFINITE) => return Ok(Vec::new()),
        ("required_switches", _) => match job.text("wait_for_switch") {
            Some(seconds) => format!("--switches={value}@{seconds}s"),
            None => format!("--switches={value}"),
        },
        // The rest go with one of those above, or are no option.
        _ => return Ok(Vec::new()),
    };
    Ok(vec![option])
}

fn option_of_flag(flag: &str) -> Option<&'static str> {
    Some(match flag {
        "KILL_INVALID_DEPENDENCY" => "--kill-on-invalid-dep=yes",
        "NO_KILL_INVALID_DEPENDENCY" => "--kill-on-invalid-dep=no",
        "GRES_BINDING_ENFORCED" => "--gres-flags=enforce-binding",
        "GRES_BINDING_DISABLED" => "--gres-flags=disable-binding",
        "TEST_NOW_ONLY" => "--test-only",
        "SPREAD_JOB" => "--spread-job",
        "PREFER_MINIMUM_NODE_COUNT" => "--use-min-nodes",
        "TOP_PRIORITY_JOB" => "--top",
        _ => return None,
    })
}

fn mail_type(word: &str) -> String {
    let word = word.replace("TIME=100%", "TIME_LIMIT").replace("TIME=", "TIME_LIMIT_").replace('%', "");
    word.replace("DEPENDENCY", "DEPEND")
}

/// To `sbatch`, a sign would mean more or less time, and -1 no limit.
fn minutes(value: &str) -> anyhow::Result<&str> {
    ensure!(!value.starts_with('-'), "must not be negative");
    Ok(value)
}

fn date(seconds: &str) -> anyhow::Result<String> {
    let moment = seconds.parse::<u32>().ok().and_then(|seconds| Timestamp::from_second(seconds.into()).ok());
    let moment = moment.context("must be a time before 2106, in seconds since 1970")?;
    Ok(moment.to_string().trim_end_matches('Z').into())
}

/// `a100:2` for `gres/gpu:a100:2`.
fn of_gpus(list: &str) -> anyhow::Result<String> {
    let each = items(list).map(|item| {
        let bare = item.trim_start_matches("gres/").trim_start_matches("gres:").replace('=', ":");
        let amount = bare.strip_prefix("gpu:").or((bare == "gpu").then_some("1"));
        amount.map(String::from).with_context(|| format!("{item:?} is not an amount for GPUs, such as gres/gpu:2"))
    });
    Ok(each.collect::<anyhow::Result<Vec<_>>>()?.join(","))
}
