//! How jobs end: by cancellation, at a limit, by their own request, and with processes left behind.

use super::*;
use crate::harness::{Cluster, Options};

#[test]
fn cancelling_reaches_every_process_and_gives_each_its_time() {
    let cluster = Cluster::start(ONE_NODE);
    let script = format!(
        "trap 'touch warned; {GATE}; exit 3' TERM
        (setsid env -i sh -c 'echo $$ >daemon; exec sleep 600' &)
        until [ -s daemon ]; do sleep 0.05; done; touch ready; sleep 600 & wait"
    );
    let job = start(&cluster, "", &script);
    cluster.run(format!("scancel {job}"));
    cluster.await_file("warned");
    eventually(|| is_alive(&cluster, "daemon"), false);
    assert_eq!(cluster.state(&job), "COMPLETING");
    cluster.write("go", "");
    cluster.await_state(&job, "CANCELLED");
    assert_mentions(cluster.read("out"), &format!("rota: job {job}: cancelled"));
}

#[test]
fn a_job_that_ignores_sigterm_is_killed() {
    let cluster = Cluster::start(&format!("{ONE_NODE}\nKillWait=1"));
    let job = start(&cluster, "", "trap '' TERM; echo $$ >pid; touch ready; sleep 600");
    cluster.run(format!("scancel {job}"));
    cluster.await_state(&job, "CANCELLED");
    assert!(!is_alive(&cluster, "pid"));
}

#[test]
fn what_a_job_leaves_behind_is_gone_before_its_resources_are_free() {
    let cluster = Cluster::start(ONE_NODE);
    let leave = |file| {
        format!("(trap '' TERM; setsid sh -c 'echo $$ >{file}; exec sleep 600' &); until [ -s {file} ]; do :; done")
    };
    cluster.write("task.sh", leave("of-task"));
    let script = format!("srun bash task.sh; kill -0 $(cat of-task) 2>/dev/null || echo gone\n{}", leave("of-script"));
    assert_eq!(output_of(&cluster, "", &script), "gone");
    assert!(!is_alive(&cluster, "of-script"));
}

#[test]
fn a_process_that_outlives_sigkill_keeps_its_resources_until_it_is_gone() {
    let cluster = Cluster::start(&format!("{ONE_NODE}\nKillWait=0"));
    // Its parent cannot collect a traced process before the tracer has. The numbers are PR_SET_PTRACER
    // and PTRACE_SEIZE.
    let python =
        |body: &str| format!("python3 -c 'import ctypes as c, os, time; libc = c.CDLL(None); {body}; time.sleep(600)'");
    let lingerer = python(r#"libc.prctl(0x59616d61, c.c_long(-1), 0, 0, 0); os.mkdir("ready")"#);
    let job = start(&cluster, "-c8", &format!("echo $$ >pid; exec {lingerer}"));
    let pid = cluster.read("pid");
    let tracer = cluster.spawn(python(&format!(r#"assert libc.ptrace(0x4206, {pid}, 0, 0) == 0; os.mkdir("traced")"#)));
    cluster.await_file("traced");
    cluster.run(format!("scancel {job}"));
    eventually(|| is_alive(&cluster, "pid"), false);
    let next = cluster.submit("--wrap true");
    assert_eq!([cluster.state(&job), cluster.state(&next)], ["COMPLETING", "PENDING"]);
    drop(tracer);
    cluster.await_state(&next, "COMPLETED");
}

#[test]
fn the_time_limit_is_announced_and_then_named_in_stderr() {
    let cluster = Options::toml(
        r#"nodes = [{ names = "n1", cpus = 2, memory = "1G" }]
        partitions = [{ name = "main", nodes = "ALL", default_time = "4s" }]"#,
    )
    .start();
    let job = start(&cluster, "--signal=B:USR1@1", "trap 'printf warned' USR1; touch ready; sleep 600 & wait; wait");
    cluster.await_state(&job, "TIMEOUT");
    assert_mentions(
        cluster.read("out"),
        &format!("warned\nrota: job {job}: stopped at its time limit of 4s; its memory peaked at"),
    );
}

#[test]
fn a_child_that_outlives_its_script_or_task_still_has_its_time_to_save() {
    let cluster = Cluster::start(ONE_NODE);
    // Saving takes longer than what a job leaves behind is ever given.
    cluster.write("trainer", "trap 'sleep 2; touch saved; exit' TERM; touch ready; while :; do sleep 0.1; done");
    for launch in ["bash trainer", "srun bash trainer", "srun bash -c 'bash trainer; echo finished'"] {
        let job = start(&cluster, "", &format!("{launch}; echo finished"));
        cluster.run(format!("scancel {job}"));
        cluster.await_state(&job, "CANCELLED");
        cluster.run("rm saved");
    }
}

#[test]
fn a_task_that_requeues_its_own_job_is_not_killed_by_that() {
    let cluster = Cluster::start(TWO_NODES);
    // The task outlasts SIGTERM, as those of workflow tools do. Its command has no handler.
    cluster.write("task.sh", "trap : TERM; rota requeue $SLURM_JOB_ID >/dev/null; echo exit $? >>log");
    let script = r#"[ "$SLURM_RESTART_COUNT" = 3 ] || srun -N1 -n1 -w n$((SLURM_RESTART_COUNT % 2 + 1)) bash task.sh"#;
    output_of(&cluster, "-N2", script);
    assert_eq!(cluster.read("log"), "exit 0\nexit 0\nexit 0");
}
