//! The variables and node files of Torque and PBS Pro.

use std::path::PathBuf;

use rota_model::{Job, JobKind};

use super::{Node, Row, bytes, ranks, text};

const NODE_FILE: &str = "nodes";
const GPU_FILE: &str = "gpus";

pub const VARIABLES: &[Row] = &[
    ("PBS_JOBID", |context| match context.array_id().zip(context.job.index()) {
        Some((array, index)) => text(format!("{array}[{index}].{}", context.cluster)),
        None => text(format!("{}.{}", context.job.id, context.cluster)),
    }),
    ("PBS_JOBNAME", |context| text(&context.job.spec.name)),
    ("PBS_QUEUE PBS_O_QUEUE", |context| text(&context.allocation()?.partition)),
    ("PBS_SERVER PBS_O_SERVER", |context| text(context.cluster)),
    ("PBS_O_HOST", |context| text(&context.job.spec.launch.submit_host)),
    ("PBS_O_WORKDIR", |context| bytes(&context.job.spec.launch.submit_dir)),
    ("PBS_ENVIRONMENT", |context| match context.job.spec.kind {
        JobKind::Batch => text("PBS_BATCH"),
        JobKind::Interactive | JobKind::Standing => text("PBS_INTERACTIVE"),
    }),
    ("PBS_NODEFILE", |context| Some(context.node?.folder.join(NODE_FILE).into())),
    ("PBS_NODENUM", |_| text(0)),
    ("PBS_TASKNUM", |_| text(1)),
];

pub const TORQUE: &[Row] = &[
    ("PBS_ARRAYID", |context| text(context.job.index()?)),
    ("PBS_NP", |context| text(context.ranks())),
    ("PBS_NUM_NODES", |context| text(context.shares().len())),
    ("PBS_NUM_PPN", |context| text(context.first_group().tasks_per_node.max(1))),
    ("PBS_VNODENUM", |_| text(0)),
    ("PBS_WALLTIME", |context| text(context.job.spec.request.time_limit.length()?.0)),
    ("PBS_O_INITDIR", |context| bytes(&context.job.spec.launch.work_dir)),
    ("PBS_GPUFILE", |context| Some(context.node?.folder.join(GPU_FILE).into())),
];

pub const PBS_PRO: &[Row] = &[
    ("PBS_ARRAY_ID", |context| text(format!("{}[].{}", context.array_id()?, context.cluster))),
    ("PBS_ARRAY_INDEX", |context| text(context.job.index()?)),
    ("PBS_O_SYSTEM", |_| text("Linux")),
    // This comes from whoever starts the script.
    ("PBS_JOBDIR", |_| None),
    ("NCPUS OMP_NUM_THREADS", |context| match context.first_group().threads_per_rank {
        0 => text(context.first_group().task_cpus()),
        threads => text(threads),
    }),
];

pub fn files(job: &Job, node: &Node) -> Vec<(PathBuf, String)> {
    let shares = job.shares();
    let nodes = shares.iter().map(|share| format!("{}\n", share.node).repeat(ranks(job, share) as usize));
    let gpus = shares.iter().flat_map(|share| share.gpus.iter().map(|gpu| format!("{}-gpu{gpu}\n", share.node)));
    vec![(node.folder.join(NODE_FILE), nodes.collect()), (node.folder.join(GPU_FILE), gpus.collect())]
}
