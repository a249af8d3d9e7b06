//! Grid Engine's variables and host files.

use std::env::consts::ARCH;
use std::ffi::OsString;
use std::path::PathBuf;

use rota_model::{Allocation, Job};

use super::{JobContext, Node, Row, bytes, text};

const HOST_FILE: &str = "pe_hostfile";

pub const VARIABLES: &[Row] = &[
    ("JOB_ID", |context| text(context.array_id().unwrap_or(context.job.id))),
    ("JOB_NAME REQUEST", |context| text(&context.job.spec.name)),
    ("QUEUE", |context| text(&context.allocation()?.partition)),
    ("HOSTNAME", |context| text(&context.node?.share.node)),
    ("ENVIRONMENT", |_| text("BATCH")),
    ("RESTARTED", |context| text(u8::from(context.job.restarts > 0))),
    ("NSLOTS", |context| text(context.ranks())),
    ("NHOSTS NQUEUES", |context| text(context.shares().len())),
    ("PE", |context| text(&context.job.spec.launch.parallel_environment)),
    (
        "PE_HOSTFILE",
        |context| if is_parallel(context.job) { Some(context.node?.folder.join(HOST_FILE).into()) } else { None },
    ),
    ("TMP", |context| Some(context.node?.tmp_dir.into())),
    ("ARC SGE_ARCH", |_| text(format!("lx-{}", ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64")))),
    ("SGE_JOB_SPOOL_DIR", |context| Some(context.node?.folder.into())),
    // These come from whoever starts the script.
    ("JOB_SCRIPT SGE_STDIN_PATH SGE_STDOUT_PATH SGE_STDERR_PATH", |_| None),
    ("SGE_ACCOUNT", |context| text(context.job.spec.account_name()).or(text("sge"))),
    ("SGE_CLUSTER_NAME", |context| text(context.cluster)),
    ("SGE_O_HOST", |context| text(&context.job.spec.launch.submit_host)),
    ("SGE_O_WORKDIR", |context| bytes(&context.job.spec.launch.submit_dir)),
    ("SGE_CWD_PATH", |context| bytes(&context.job.spec.launch.work_dir)),
    ("SGE_TASK_ID", |context| or_undefined(context.job.index())),
    ("SGE_TASK_FIRST", |context| or_undefined(context.array_outline().map(|all| all.first))),
    ("SGE_TASK_LAST", |context| or_undefined(context.array_outline().map(|all| all.last))),
    ("SGE_TASK_STEPSIZE", |context: &JobContext| or_undefined(context.array_step())),
];

fn or_undefined(number: Option<u32>) -> Option<OsString> {
    number.map_or(text("undefined"), text)
}

fn is_parallel(job: &Job) -> bool {
    !job.spec.launch.parallel_environment.is_empty()
}

pub fn files(job: &Job, node: &Node) -> Vec<(PathBuf, String)> {
    let Some(Allocation { partition: queue, shares, .. }) = &job.allocation else { return Vec::new() };
    if !is_parallel(job) {
        return Vec::new();
    }
    let hosts = shares.iter().map(|share| format!("{0} {1} {queue}@{0} UNDEFINED\n", share.node, share.task_count()));
    let machines = shares.iter().map(|share| format!("{}\n", share.node).repeat(share.task_count() as usize));
    vec![(node.folder.join(HOST_FILE), hosts.collect()), (node.tmp_dir.join("machines"), machines.collect())]
}
