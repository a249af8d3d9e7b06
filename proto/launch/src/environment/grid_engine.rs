//! Grid Engine's variables and host files.

use std::env::consts::ARCH;
use std::ffi::OsString;
use std::path::PathBuf;

use rota_proto::Job;

use super::{Node, Row, Scene, bytes, text};

const HOST_FILE: &str = "pe_hostfile";

pub const VARIABLES: &[Row] = &[
    ("JOB_ID", |scene| text(scene.array_id().unwrap_or(scene.job.id))),
    ("JOB_NAME REQUEST", |scene| text(&scene.job.spec().name)),
    ("QUEUE", |scene| text(&scene.job.allocation().partition)),
    ("HOSTNAME", |scene| text(&scene.node?.share.node)),
    ("ENVIRONMENT", |_| text("BATCH")),
    ("RESTARTED", |scene| text(u8::from(scene.job.restarts > 0))),
    ("NSLOTS", |scene| text(scene.ranks())),
    ("NHOSTS NQUEUES", |scene| text(scene.shares().len())),
    ("PE", |scene| text(&scene.job.spec().launch().parallel_environment)),
    ("PE_HOSTFILE", |scene| Some(scene.node.filter(|_| is_parallel(scene.job))?.folder.join(HOST_FILE).into())),
    ("TMP", |scene| Some(scene.node?.tmp_dir.into())),
    ("ARC SGE_ARCH", |_| text(format!("lx-{}", ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64")))),
    ("SGE_JOB_SPOOL_DIR", |scene| Some(scene.node?.folder.into())),
    // These come from whoever starts the script.
    ("JOB_SCRIPT SGE_STDIN_PATH SGE_STDOUT_PATH SGE_STDERR_PATH", |_| None),
    ("SGE_ACCOUNT", |scene| text(&scene.job.spec().account).or(text("sge"))),
    ("SGE_CLUSTER_NAME", |scene| text(scene.cluster)),
    ("SGE_O_HOST", |scene| text(&scene.job.spec().launch().submit_host)),
    ("SGE_O_WORKDIR", |scene| bytes(&scene.job.spec().launch().submit_dir)),
    ("SGE_CWD_PATH", |scene| bytes(&scene.job.spec().launch().work_dir)),
    ("SGE_TASK_ID", |scene| or_undefined(scene.array_index())),
    ("SGE_TASK_FIRST", |scene| or_undefined(scene.array_indices().and_then(|indices| indices.first()))),
    ("SGE_TASK_LAST", |scene| or_undefined(scene.array_indices().and_then(|indices| indices.last()))),
    ("SGE_TASK_STEPSIZE", |scene: &Scene| or_undefined(scene.array_step())),
];

fn or_undefined(number: Option<u32>) -> Option<OsString> {
    number.map_or(text("undefined"), text)
}

fn is_parallel(job: &Job) -> bool {
    !job.spec().launch().parallel_environment.is_empty()
}

pub fn files(job: &Job, node: &Node) -> Vec<(PathBuf, String)> {
    if !is_parallel(job) {
        return Vec::new();
    }
    let (queue, shares) = (&job.allocation().partition, &job.allocation().shares);
    let hosts = shares.iter().map(|share| format!("{0} {1} {queue}@{0} UNDEFINED\n", share.node, share.task_count()));
    let machines = shares.iter().map(|share| format!("{}\n", share.node).repeat(share.task_count() as usize));
    vec![(node.folder.join(HOST_FILE), hosts.collect()), (node.tmp_dir.join("machines"), machines.collect())]
}
