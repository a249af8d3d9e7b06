//! Slurm's variables.

use std::ffi::OsString;

use rota_model::request::MEMORY;
use rota_model::units::MIB;
use rota_model::{BitSet, Demand, Dialect, Scope, Share, StepShare, Topology, hostlist};

use super::{JobContext, Row, Task, bytes, list, ranks, stated, text};

pub const VARIABLES: &[Row] = &[
    // The job.
    ("SLURM_JOB_ID SLURM_JOBID", |context| text(context.job.leader_id())),
    ("SLURM_JOB_NAME", |context| text(&context.job.spec.name)),
    ("SLURM_JOB_USER", |context| text(&context.job.user.name)),
    ("SLURM_JOB_UID", |context| text(context.job.user.uid)),
    ("SLURM_JOB_GID", |context| text(context.job.user.gid)),
    ("SLURM_JOB_ACCOUNT", |context| text(context.job.spec.account_name())),
    ("SLURM_JOB_QOS", |context| text(&context.job.spec.qos)),
    ("SLURM_JOB_PARTITION", |context| text(&context.allocation()?.partition)),
    ("SLURM_JOB_RESERVATION", |context| text(&context.job.spec.request.reservation)),
    ("SLURM_JOB_CONSTRAINTS", |context| text(&context.first_group().features)),
    ("SLURM_JOB_START_TIME", |context| text(context.allocation()?.started.as_secs())),
    ("SLURM_JOB_END_TIME", |context| {
        text(context.allocation()?.started.as_secs().saturating_add(context.job.spec.request.time_limit.length()?.0))
    }),
    ("SLURM_RESTART_COUNT", |context| stated(context.job.restarts)),
    ("SLURM_CLUSTER_NAME", |context| text(context.cluster)),
    ("SLURM_SUBMIT_DIR", |context| bytes(&context.job.spec.launch.submit_dir)),
    ("SLURM_SUBMIT_HOST", |context| text(&context.job.spec.launch.submit_host)),
    ("SLURM_ARRAY_JOB_ID", |context| text(context.array_id()?)),
    ("SLURM_ARRAY_TASK_ID", |context| text(context.job.index()?)),
    ("SLURM_ARRAY_TASK_COUNT", |context| text(context.array_outline()?.count)),
    ("SLURM_ARRAY_TASK_MIN", |context| text(context.array_outline()?.first)),
    ("SLURM_ARRAY_TASK_MAX", |context| text(context.array_outline()?.last)),
    ("SLURM_ARRAY_TASK_STEP", |context| text(context.array_step()?)),
    // What it holds.
    ("SLURM_JOB_NODELIST SLURM_NODELIST", |context| text(hostlist::fold(context.job.nodes()))),
    ("SLURM_JOB_NUM_NODES", |context| text(context.shares().len())),
    ("SLURM_JOB_CPUS_PER_NODE", |context| folded(context.shares().iter().map(|share| in_use(context, share)))),
    ("SLURM_JOB_LICENSES", |context| {
        list(context.allocation()?.licences.iter().map(|(name, count)| format!("{name}:{count}")))
    }),
    ("SLURM_NTASKS_PER_NODE", |context| {
        let group = context.first_group();
        if has_plain_tasks(context) && !group.tasks_per_node_is_implied { stated(group.tasks_per_node) } else { None }
    }),
    ("SLURM_NTASKS_PER_SOCKET", |context| stated(context.job.spec.request.layout.tasks_per_socket)),
    ("SLURM_NTASKS_PER_CORE", |context| stated(context.job.spec.request.layout.tasks_per_core)),
    ("SLURM_MEM_PER_CPU", |context| text(memory(context).filter(|it| is_per_cpu(it))?.amount.div_ceil(MIB))),
    ("SLURM_MEM_PER_NODE", |context| {
        let asked = memory(context).filter(|it| !is_per_cpu(it) && !it.whole_node && it.amount_per_gpu == 0)?;
        let held = context.node.map(|node| node.share).or(context.shares().first())?.memory.0;
        // Where memory is not scheduled, a job holds none.
        text(if held > 0 { held } else { asked.amount }.div_ceil(MIB))
    }),
    ("SLURM_JOB_GPUS", |context| list(context.node?.share.gpus.iter())),
    ("SLURMD_NODENAME", |context| text(&context.node?.share.node)),
    // The step where there is one, else the job.
    ("SLURM_NNODES", |context| text(context.task.map_or(context.shares().len(), |task| task.step.shares.len()))),
    ("SLURM_NTASKS SLURM_NPROCS", |context| match (context.task, context.first_group()) {
        (Some(_), _) => text(step_tasks(context)?.sum::<usize>()),
        (None, group) if group.tasks > 0 || group.tasks_per_node > 0 => text(context.ranks()),
        _ => None,
    }),
    ("SLURM_TASKS_PER_NODE", |context| match context.task {
        Some(_) => folded(step_tasks(context)?),
        None => folded(context.shares().iter().map(|share| slots(context, share))),
    }),
    ("SLURM_CPUS_PER_TASK", |context| match (context.task, context.first_group()) {
        (_, group) if group.cpus_per_task_is_implied => None,
        (Some(task), group) if task.step.cpus_per_task > 1 || group.cpus_per_task > 0 => {
            stated(task.step.cpus_per_task)
        }
        (_, group) if has_plain_tasks(context) => stated(group.cpus_per_task),
        _ => None,
    }),
    ("SLURM_CPUS_ON_NODE", |context| {
        let share = context.node?.share;
        let of_step = |task: Task| share.in_use(&task.share().cpus, task.step.threads_per_core).len();
        text(context.task.map_or_else(|| in_use(context, share), of_step))
    }),
    ("SLURM_GPUS_ON_NODE", |context| {
        stated(context.task.map_or(&context.node?.share.gpus, |task| &task.share().gpus).len() as u32)
    }),
    ("SLURM_NODEID", |context| context.node.and(text(context.task.map_or(0, |task| task.node_number)))),
    ("SLURM_LOCALID", |context| context.node.and(text(context.task.map_or(0, |task| task.local_number)))),
    ("SLURM_PROCID", |context| {
        context.node.and(text(context.task.map_or(0, |task| task.share().ranks[task.local_number])))
    }),
    ("SLURM_GTIDS", |context| context.node.and(context.task.map_or(text(0), |task| list(&task.share().ranks)))),
    ("SLURM_TASK_PID", |context| context.node.and(text(std::process::id()))),
    // The step.
    ("SLURM_STEP_ID SLURM_STEPID", |context| text(context.task?.step.id)),
    ("SLURM_STEP_NODELIST", |context| text(hostlist::fold(step_shares(context)?.iter().map(|share| &share.node)))),
    ("SLURM_STEP_NUM_NODES", |context| text(step_shares(context)?.len())),
    ("SLURM_STEP_NUM_TASKS", |context| text(step_tasks(context)?.sum::<usize>())),
    ("SLURM_STEP_TASKS_PER_NODE", |context| folded(step_tasks(context)?)),
    ("SLURM_STEP_GPUS", |context| list(context.task?.share().gpus.iter())),
    // These come from `srun`, which alone knows them.
    ("SLURM_LAUNCH_NODE_IPADDR SLURM_SRUN_COMM_HOST", |_| None),
];

/// For jobs of the other dialects. Slurm's commands send these along, as they were written.
pub const GPU_OPTIONS: &[Row] = &[
    ("SLURM_GPUS", |context| gpus(context, Scope::Job)),
    ("SLURM_GPUS_PER_NODE", |context| gpus(context, Scope::Node)),
    ("SLURM_GPUS_PER_TASK", |context| gpus(context, Scope::Task)),
];

/// How many ranks `mpirun` starts on a node. If the job states no tasks, as many as its CPUs there hold.
fn slots(context: &JobContext, share: &Share) -> usize {
    let group = context.first_group();
    let is_slurm = context.job.spec.launch.dialect == Dialect::Slurm;
    let held = in_use(context, share) / if group.cpus_per_task_is_implied { 1 } else { group.task_cpus() as usize };
    let is_open = is_slurm && has_plain_tasks(context) && group.tasks == 0 && group.tasks_per_node == 0;
    (ranks(context.job, share) as usize).max(if is_open { held.min(most_tasks(context, share)) } else { 0 })
}

/// By the job's limits for each core and each socket.
fn most_tasks(context: &JobContext, share: &Share) -> usize {
    let (layout, Some(topology)) = (&context.job.spec.request.layout, share.topology) else { return usize::MAX };
    let most = |each: u32, part_of: fn(Topology, u32) -> u32| match each {
        0 => usize::MAX,
        _ => share.cpus.iter().map(|cpu| part_of(topology, cpu)).collect::<BitSet>().len() * each as usize,
    };
    most(layout.tasks_per_core, Topology::core_of).min(most(layout.tasks_per_socket, Topology::socket_of))
}

/// Without the threads that the job leaves idle.
fn in_use(context: &JobContext, share: &Share) -> usize {
    share.in_use(&share.cpus, context.job.spec.request.layout.threads_per_core).len()
}

/// Whether one count describes all of the job's ranks, as it always does in Slurm.
fn has_plain_tasks(context: &JobContext) -> bool {
    matches!(context.job.spec.request.task_groups(), [group] if group.ranks_per_task <= 1)
}

fn memory<'a>(context: &JobContext<'a>) -> Option<&'a Demand> {
    context.job.spec.request.all_demands().find(|demand| demand.resource == MEMORY)
}

fn is_per_cpu(demand: &Demand) -> bool {
    demand.scope == Scope::Cpu && !demand.whole_node
}

/// As it was asked for: `2`, or `a100:2`.
fn gpus(context: &JobContext, scope: Scope) -> Option<OsString> {
    let demands = context.job.spec.request.all_demands().filter(|demand| demand.is_gpu() && demand.scope == scope);
    list(demands.map(|demand| match demand.resource.split_once(':') {
        Some((_, kind)) => format!("{kind}:{}", demand.amount),
        None => demand.amount.to_string(),
    }))
}

fn step_shares<'a>(context: &JobContext<'a>) -> Option<&'a [StepShare]> {
    Some(&context.task?.step.shares)
}

fn step_tasks(context: &JobContext) -> Option<impl Iterator<Item = usize>> {
    Some(step_shares(context)?.iter().map(|share| share.ranks.len()))
}

/// `4,4,8` as `4(x2),8`.
fn folded(counts: impl Iterator<Item = usize>) -> Option<OsString> {
    list(counts.collect::<Vec<_>>().chunk_by(|a, b| a == b).map(|run| match run.len() {
        1 => run[0].to_string(),
        times => format!("{}(x{times})", run[0]),
    }))
}
