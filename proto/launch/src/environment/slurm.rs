//! Slurm's variables.

use std::ffi::OsString;

use rota_proto::request::MEMORY;
use rota_proto::units::MIB;
use rota_proto::{Demand, Dialect, Scope, Share, StepShare, hostlist};

use super::{Row, Scene, bytes, list, ranks, stated, text};

pub const VARIABLES: &[Row] = &[
    // The job.
    ("SLURM_JOB_ID SLURM_JOBID", |scene| text(scene.job.id)),
    ("SLURM_JOB_NAME", |scene| text(&scene.job.spec().name)),
    ("SLURM_JOB_USER", |scene| text(&scene.job.user().name)),
    ("SLURM_JOB_UID", |scene| text(scene.job.user().uid)),
    ("SLURM_JOB_GID", |scene| text(scene.job.user().gid)),
    ("SLURM_JOB_ACCOUNT", |scene| text(&scene.job.spec().account)),
    ("SLURM_JOB_QOS", |scene| text(&scene.job.spec().qos)),
    ("SLURM_JOB_PARTITION", |scene| text(&scene.job.allocation().partition)),
    ("SLURM_JOB_RESERVATION", |scene| text(&scene.job.spec().request().reservation)),
    ("SLURM_JOB_CONSTRAINTS", |scene| text(&scene.first_group().features)),
    ("SLURM_JOB_START_TIME", |scene| text(scene.job.allocation().started_ms / 1000)),
    ("SLURM_JOB_END_TIME", |scene| {
        text((scene.job.allocation().started_ms / 1000).saturating_add(scene.job.spec().request().time_limit()?))
    }),
    ("SLURM_RESTART_COUNT", |scene| stated(scene.job.restarts)),
    ("SLURM_CLUSTER_NAME", |scene| text(scene.cluster)),
    ("SLURM_SUBMIT_DIR", |scene| bytes(&scene.job.spec().launch().submit_dir)),
    ("SLURM_SUBMIT_HOST", |scene| text(&scene.job.spec().launch().submit_host)),
    ("SLURM_ARRAY_JOB_ID", |scene| text(scene.array_id()?)),
    ("SLURM_ARRAY_TASK_ID", |scene| text(scene.array_index()?)),
    ("SLURM_ARRAY_TASK_COUNT", |scene| text(scene.array_indices()?.len())),
    ("SLURM_ARRAY_TASK_MIN", |scene| text(scene.array_indices()?.first()?)),
    ("SLURM_ARRAY_TASK_MAX", |scene| text(scene.array_indices()?.last()?)),
    ("SLURM_ARRAY_TASK_STEP", |scene| text(scene.array_step()?)),
    // What it holds.
    ("SLURM_JOB_NODELIST SLURM_NODELIST", |scene| text(hostlist::fold(scene.job.nodes()))),
    ("SLURM_JOB_NUM_NODES", |scene| text(scene.shares().len())),
    ("SLURM_JOB_CPUS_PER_NODE", |scene| folded(scene.shares().iter().map(|share| share.cpus.len()))),
    ("SLURM_JOB_LICENSES", |scene| {
        list(scene.job.allocation().licences.iter().map(|(name, count)| format!("{name}:{count}")))
    }),
    ("SLURM_NTASKS_PER_NODE", |scene| {
        let group = scene.first_group();
        stated(group.tasks_per_node).filter(|_| has_plain_tasks(scene) && !group.tasks_per_node_is_implied)
    }),
    ("SLURM_MEM_PER_CPU", |scene| text(memory(scene).filter(|it| is_per_cpu(it))?.amount.div_ceil(MIB))),
    ("SLURM_MEM_PER_NODE", |scene| {
        let asked = memory(scene).filter(|it| !is_per_cpu(it) && !it.whole_node && it.amount_per_gpu == 0)?;
        let held = scene.node.map(|node| node.share).or(scene.shares().first())?.memory_bytes;
        // Where memory is not scheduled, a job holds none.
        text(if held > 0 { held } else { asked.amount }.div_ceil(MIB))
    }),
    ("SLURM_JOB_GPUS", |scene| list(&scene.node?.share.gpus)),
    ("SLURMD_NODENAME", |scene| text(&scene.node?.share.node)),
    // The step where there is one, else the job.
    ("SLURM_NNODES", |scene| text(scene.task.map_or(scene.shares().len(), |task| task.step.shares.len()))),
    ("SLURM_NTASKS SLURM_NPROCS", |scene| match (scene.task, scene.first_group()) {
        (Some(_), _) => text(step_tasks(scene)?.sum::<usize>()),
        (None, group) => text(scene.ranks()).filter(|_| group.tasks > 0 || group.tasks_per_node > 0),
    }),
    ("SLURM_TASKS_PER_NODE", |scene| match scene.task {
        Some(_) => folded(step_tasks(scene)?),
        None => folded(scene.shares().iter().map(|share| slots(scene, share))),
    }),
    ("SLURM_CPUS_PER_TASK", |scene| match (scene.task, scene.first_group()) {
        (_, group) if group.cpus_per_task_is_implied => None,
        (Some(task), group) if task.step.cpus_per_task > 1 || group.cpus_per_task > 0 => {
            stated(task.step.cpus_per_task)
        }
        (_, group) => stated(group.cpus_per_task).filter(|_| has_plain_tasks(scene)),
    }),
    ("SLURM_CPUS_ON_NODE", |scene| text(scene.task.map_or(&scene.node?.share.cpus, |task| &task.share().cpus).len())),
    ("SLURM_GPUS_ON_NODE", |scene| {
        stated(scene.task.map_or(&scene.node?.share.gpus, |task| &task.share().gpus).len() as u32)
    }),
    ("SLURM_NODEID", |scene| scene.node.and(text(scene.task.map_or(0, |task| task.node_number)))),
    ("SLURM_LOCALID", |scene| scene.node.and(text(scene.task.map_or(0, |task| task.local_number)))),
    ("SLURM_PROCID", |scene| scene.node.and(text(scene.task.map_or(0, |task| task.share().ranks[task.local_number])))),
    ("SLURM_GTIDS", |scene| scene.node.and(scene.task.map_or(text(0), |task| list(&task.share().ranks)))),
    ("SLURM_TASK_PID", |scene| scene.node.and(text(std::process::id()))),
    // The step.
    ("SLURM_STEP_ID SLURM_STEPID", |scene| text(scene.task?.step.id)),
    ("SLURM_STEP_NODELIST", |scene| text(hostlist::fold(step_shares(scene)?.iter().map(|share| &share.node)))),
    ("SLURM_STEP_NUM_NODES", |scene| text(step_shares(scene)?.len())),
    ("SLURM_STEP_NUM_TASKS", |scene| text(step_tasks(scene)?.sum::<usize>())),
    ("SLURM_STEP_TASKS_PER_NODE", |scene| folded(step_tasks(scene)?)),
    ("SLURM_STEP_GPUS", |scene| list(&scene.task?.share().gpus)),
    // These come from `srun`, which alone knows them.
    ("SLURM_LAUNCH_NODE_IPADDR SLURM_SRUN_COMM_HOST", |_| None),
];

/// For jobs of the other dialects. Slurm's commands send these along, as they were written.
pub const GPU_OPTIONS: &[Row] = &[
    ("SLURM_GPUS", |scene| gpus(scene, Scope::Job)),
    ("SLURM_GPUS_PER_NODE", |scene| gpus(scene, Scope::Node)),
    ("SLURM_GPUS_PER_TASK", |scene| gpus(scene, Scope::Task)),
];

/// How many ranks `mpirun` starts on a node. If the job states no tasks, as many as its CPUs there hold.
fn slots(scene: &Scene, share: &Share) -> usize {
    let group = scene.first_group();
    let is_slurm = scene.job.spec().launch().dialect() == Dialect::Slurm;
    let held = share.cpus.len() / if group.cpus_per_task_is_implied { 1 } else { group.task_cpus() as usize };
    let is_open = is_slurm && has_plain_tasks(scene) && group.tasks == 0 && group.tasks_per_node == 0;
    (ranks(scene.job, share) as usize).max(if is_open { held } else { 0 })
}

/// Whether one count describes all of the job's ranks, as it always does in Slurm.
fn has_plain_tasks(scene: &Scene) -> bool {
    matches!(scene.job.spec().request().task_groups(), [group] if group.ranks_per_task <= 1)
}

fn memory<'a>(scene: &Scene<'a>) -> Option<&'a Demand> {
    scene.job.spec().request().all_demands().find(|demand| demand.resource == MEMORY)
}

fn is_per_cpu(demand: &Demand) -> bool {
    demand.scope() == Scope::Cpu && !demand.whole_node
}

/// As it was asked for: `2`, or `a100:2`.
fn gpus(scene: &Scene, scope: Scope) -> Option<OsString> {
    let demands = scene.job.spec().request().all_demands().filter(|demand| demand.is_gpu() && demand.scope() == scope);
    list(demands.map(|demand| match demand.resource.split_once(':') {
        Some((_, kind)) => format!("{kind}:{}", demand.amount),
        None => demand.amount.to_string(),
    }))
}

fn step_shares<'a>(scene: &Scene<'a>) -> Option<&'a [StepShare]> {
    Some(&scene.task?.step.shares)
}

fn step_tasks(scene: &Scene) -> Option<impl Iterator<Item = usize>> {
    Some(step_shares(scene)?.iter().map(|share| share.ranks.len()))
}

/// `4,4,8` as `4(x2),8`.
fn folded(counts: impl Iterator<Item = usize>) -> Option<OsString> {
    list(counts.collect::<Vec<_>>().chunk_by(|a, b| a == b).map(|run| match run.len() {
        1 => run[0].to_string(),
        times => format!("{}(x{times})", run[0]),
    }))
}
