//! What happens on the nodes: how jobs and steps start, are confined, end, and outlive failures.

mod accounts;
mod containers;
mod daemons;
mod ending;
mod errands;
mod failures;
mod gpus;
mod grid_engine;
mod heterogeneous;
mod hooks;
mod identity;
mod interactive;
mod interruptions;
mod loans;
mod login;
mod memory;
mod power;
mod reuse;
mod samples;
mod sickness;
mod starting;
mod steps;
mod task_hooks;
mod terminal;

use crate::harness::{Cluster, Shell, assert_mentions, eventually};

const ONE_NODE: &str = "DefMemPerCPU=500\nNodeName=n1 CPUs=8 RealMemory=8000";
const TWO_NODES: &str = "DefMemPerCPU=500\nNodeName=n[1-2] CPUs=4 RealMemory=8000";
/// Holds a script until the test creates the file `go`.
const GATE: &str = "until [ -e go ]; do sleep 0.05; done";

/// Runs a bash script as a job, and returns its output.
#[track_caller]
fn output_of(shell: &Shell, options: &str, script: &str) -> String {
    shell.write("job.sh", format!("#!/bin/bash\n{script}\n"));
    shell.try_run(format!("rm -f out; sbatch --wait -o out {options} job.sh"));
    shell.read("out")
}

/// Submits a bash script, and returns its id once it has created the file `ready`.
#[track_caller]
fn start(shell: &Shell, options: &str, script: &str) -> String {
    shell.write("job.sh", format!("#!/bin/bash\n{script}\n"));
    shell.run("rm -f ready");
    let job = shell.submit(format!("-o out {options} job.sh"));
    shell.await_file("ready");
    job
}

/// Installs a hook. Within it, the working directory is the test's.
fn install(shell: &Shell, node: &str, name: &str, script: &str) {
    shell.write("hook", format!("#!/bin/sh\ncd {}\n{script}\n", shell.path("").display()));
    shell.run(format!("cd $ROTA_LOCAL_DIR/{node}; mkdir -pm755 hooks; chmod 755 ~/hook; mv ~/hook hooks/{name}"));
}

#[track_caller]
fn await_drain(cluster: &Cluster, node: &str, reason: &str) {
    cluster.await_output(format!("sinfo -h -N -n {node} -o %E"), reason);
}

/// Restarts a node's agent in a mount namespace of its own, in which `mounts` has run.
fn restart_with_mounts(cluster: &Cluster, node: &str, mounts: &str) {
    cluster.kill(node);
    cluster.write("mounts.sh", format!("{mounts}\nrota local start {node}"));
    cluster.run("unshare --mount sh -e mounts.sh");
}

/// Submits a script through `qsub`, and returns its id. Its output goes to the file `out`.
#[track_caller]
fn qsub(shell: &Shell, dialect: &str, options: &str, script: &str) -> String {
    shell.write("job.sh", script);
    let own = if dialect == "sge" { "-terse -cwd -j y" } else { "-j oe" };
    let id = shell.run(format!("rm -f out; ROTA_QSUB_DIALECT={dialect} qsub {own} -o $PWD/out {options} job.sh"));
    id.split('.').next().unwrap().into()
}

/// Whether the process whose id is in `file` runs.
fn is_alive(shell: &Shell, file: &str) -> bool {
    eventually(|| shell.read(file).is_empty(), false);
    rota_system::process::tree::start_time(nix::unistd::Pid::from_raw(shell.read(file).parse().unwrap())).is_some()
}
