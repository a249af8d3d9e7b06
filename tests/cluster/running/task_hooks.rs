//! Task prologs and epilogs, of the site and of a step.

use super::*;

fn program(shell: &Shell, name: &str, script: &str) {
    shell.write("draft", format!("#!/bin/sh\n{script}\n"));
    shell.run(format!("install draft {name}"));
}

#[test]
fn the_sites_enclose_the_steps_and_also_run_for_the_script() {
    let cluster = Cluster::start(ONE_NODE);
    install(
        &cluster,
        "n1",
        "task-prolog",
        "echo export A=site; echo export B=site; echo print hello ${SLURM_STEP_ID-batch}",
    );
    install(&cluster, "n1", "task-epilog", "echo site ${SLURM_STEP_ID-batch} $SLURM_SCRIPT_CONTEXT >>log");
    program(&cluster, "before", "echo export B=$B and $SLURM_TASK_PID; echo unset GONE; echo not an order");
    // It takes longer than what a task leaves behind may.
    program(&cluster, "after", "sleep 1.5; echo own $SLURM_PROCID >>log; echo unseen; exit 3");
    let step =
        "GONE=1 srun --task-prolog=./before --task-epilog=./after sh -c 'echo $A, $B, ${GONE-gone} | sed s/$$/PID/'";
    let output = output_of(&cluster, "", &format!("echo $A; {step} 2>errors; echo $?"));
    assert_eq!(output, "hello batch\nsite\nhello 0\nsite, site and PID, gone\n0");
    assert_eq!(cluster.read("log"), "own 0\nsite 0 epilog_task\nsite batch epilog_task");
    assert_mentions(cluster.read("errors"), "the task epilog ./after has failed: exit status: 3");
}

#[test]
fn a_failed_prolog_fails_its_task_alone_and_the_epilog_runs_whatever_the_end() {
    let cluster = Cluster::start(ONE_NODE);
    program(&cluster, "before", "[ $SLURM_PROCID = 0 ]");
    program(&cluster, "after", "touch after.$SLURM_PROCID");
    let ran = cluster.try_run("srun -n2 --task-prolog=./before --task-epilog=./after printenv SLURM_PROCID");
    assert_eq!((ran.code, &*ran.stdout), (1, "0"));
    assert_mentions(ran.stderr, "the task prolog ./before has failed");
    assert_eq!(cluster.run("rm after.0 after.1; sinfo -h -o %E"), "none");

    install(&cluster, "n1", "task-epilog", "touch site.${SLURM_STEP_ID-batch}");
    let job = start(&cluster, "", "srun --task-epilog=./after sh -c 'touch ready; sleep 600'");
    cluster.run(format!("scancel {job}"));
    cluster.await_state(&job, "CANCELLED");
    assert_eq!(cluster.run("echo after.* site.*"), "after.0 site.0 site.batch");
}
