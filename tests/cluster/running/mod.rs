//! What happens on the nodes: how jobs and steps start, are confined, end, and outlive failures.

mod daemons;
mod ending;
mod failures;
mod hooks;
mod identity;
mod interactive;
mod loans;
mod starting;
mod steps;
mod terminal;

use crate::harness::{Shell, eventually};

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

/// Whether the process whose id is in `file` runs.
fn is_alive(shell: &Shell, file: &str) -> bool {
    eventually(|| shell.read(file).is_empty(), false);
    rota_agent::process::tree::start_time(nix::unistd::Pid::from_raw(shell.read(file).parse().unwrap())).is_some()
}

#[track_caller]
fn assert_mentions(text: impl AsRef<str>, wanted: &str) {
    assert!(text.as_ref().contains(wanted), "{:?} lacks {wanted:?}", text.as_ref());
}
