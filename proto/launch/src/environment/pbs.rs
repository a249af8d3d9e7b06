//! The variables and node files of Torque and PBS Pro.

use std::path::PathBuf;

use rota_proto::{Job, JobKind};

use super::{Node, Row, bytes, ranks, text};

const NODE_FILE: &str = "nodes";
const GPU_FILE: &str = "gpus";

pub const VARIABLES: &[Row] = &[
    ("PBS_JOBID", |scene| match scene.array_id().zip(scene.array_index()) {
        Some((array, index)) => text(format!("{array}[{index}].{}", scene.cluster)),
        None => text(format!("{}.{}", scene.job.id, scene.cluster)),
    }),
    ("PBS_JOBNAME", |scene| text(&scene.job.spec().name)),
    ("PBS_QUEUE PBS_O_QUEUE", |scene| text(&scene.job.allocation().partition)),
    ("PBS_SERVER PBS_O_SERVER", |scene| text(scene.cluster)),
    ("PBS_O_HOST", |scene| text(&scene.job.spec().launch().submit_host)),
    ("PBS_O_WORKDIR", |scene| bytes(&scene.job.spec().launch().submit_dir)),
    ("PBS_ENVIRONMENT", |scene| match scene.job.spec().kind() {
        JobKind::Batch => text("PBS_BATCH"),
        JobKind::Interactive | JobKind::Standing => text("PBS_INTERACTIVE"),
    }),
    ("PBS_NODEFILE", |scene| Some(scene.node?.folder.join(NODE_FILE).into())),
    ("PBS_NODENUM", |_| text(0)),
    ("PBS_TASKNUM", |_| text(1)),
];

pub const TORQUE: &[Row] = &[
    ("PBS_ARRAYID", |scene| text(scene.array_index()?)),
    ("PBS_NP", |scene| text(scene.ranks())),
    ("PBS_NUM_NODES", |scene| text(scene.shares().len())),
    ("PBS_NUM_PPN", |scene| text(scene.first_group().tasks_per_node.max(1))),
    ("PBS_VNODENUM", |_| text(0)),
    ("PBS_WALLTIME", |scene| text(scene.job.spec().request().time_limit()?)),
    ("PBS_O_INITDIR", |scene| bytes(&scene.job.spec().launch().work_dir)),
    ("PBS_GPUFILE", |scene| Some(scene.node?.folder.join(GPU_FILE).into())),
];

pub const PBS_PRO: &[Row] = &[
    ("PBS_ARRAY_ID", |scene| text(format!("{}[].{}", scene.array_id()?, scene.cluster))),
    ("PBS_ARRAY_INDEX", |scene| text(scene.array_index()?)),
    ("PBS_O_SYSTEM", |_| text("Linux")),
    // This comes from whoever starts the script.
    ("PBS_JOBDIR", |_| None),
    ("NCPUS OMP_NUM_THREADS", |scene| match scene.first_group().threads_per_rank {
        0 => text(scene.first_group().task_cpus()),
        threads => text(threads),
    }),
];

pub fn files(job: &Job, node: &Node) -> Vec<(PathBuf, String)> {
    let shares = &job.allocation().shares;
    let nodes = shares.iter().map(|share| format!("{}\n", share.node).repeat(ranks(job, share) as usize));
    let gpus = shares.iter().flat_map(|share| share.gpus.iter().map(|gpu| format!("{}-gpu{gpu}\n", share.node)));
    vec![(node.folder.join(NODE_FILE), nodes.collect()), (node.folder.join(GPU_FILE), gpus.collect())]
}
