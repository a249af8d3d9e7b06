//! What Grid Engine makes of a script's exit code, and the signals with which it warns.

use super::*;

/// Without the tester's own profile.
const PLAIN: &str = "-S /bin/bash -v HOME";

#[test]
fn exit_code_100_holds_the_job_and_its_successors_until_it_is_cleared() {
    let cluster = Cluster::start(ONE_NODE);
    let parent = qsub(&cluster, "sge", PLAIN, "[ -e mended ] || exit 100");
    let child = qsub(&cluster, "sge", &format!("{PLAIN} -hold_jid {parent}"), "true");
    cluster.await_state(&parent, "SPECIAL_EXIT");
    assert_eq!(cluster.run("ROTA_QSUB_DIALECT=sge qstat | awk 'NR > 2 {print $5}' | xargs"), "Eqw hqw");
    assert_mentions(cluster.run(format!("rota why {parent}")), "exited with code 100");
    cluster.run(format!("touch mended; qmod -cj {parent}"));
    cluster.await_state(&child, "COMPLETED");
    assert_eq!(cluster.state(&parent), "COMPLETED");

    // To any other dialect, it is an error like the rest.
    cluster.await_state(&cluster.submit("--wrap 'exit 100'"), "FAILED");
}

#[test]
fn only_exit_code_100_keeps_a_corresponding_task_waiting() {
    let cluster = Cluster::start(ONE_NODE);
    let parent = qsub(&cluster, "sge", &format!("{PLAIN} -t 1-2"), "exit $((SGE_TASK_ID == 1 ? 100 : 3))");
    let child = qsub(&cluster, "sge", &format!("{PLAIN} -t 1-2 -hold_jid_ad {parent}"), "true");
    cluster.await_state(&format!("{child}_2"), "COMPLETED");
    cluster.await_state(&format!("{parent}_1"), "SPECIAL_EXIT");
    assert_eq!(cluster.state(&format!("{child}_1")), "PENDING");
}

#[test]
fn a_script_that_is_warned_at_its_soft_limit_runs_again_by_exit_code_99() {
    let cluster = Cluster::start(ONE_NODE);
    let script = "echo $RESTARTED >>runs; [ $RESTARTED = 1 ] && exit; trap 'exit 99' USR1; sleep 600 & wait";
    let job = qsub(&cluster, "sge", &format!("{PLAIN} -r n -l s_rt=4"), script);
    cluster.await_state(&job, "COMPLETED");
    assert_eq!(cluster.read("runs"), "0\n1");
}

#[test]
fn notify_announces_a_deletion_by_sigusr2_and_no_exit_code_undoes_that() {
    let cluster = Cluster::start(ONE_NODE);
    let script = "trap 'touch notified; exit 99' USR2; touch ready; while :; do sleep 0.1; done";
    let job = qsub(&cluster, "sge", &format!("{PLAIN} -notify"), script);
    cluster.await_file("ready");
    cluster.run(format!("qdel {job}"));
    cluster.await_state(&job, "CANCELLED");
    assert!(cluster.path("notified").exists());
}

#[test]
fn a_script_learns_where_it_and_its_output_are() {
    let cluster = Cluster::start(ONE_NODE);
    let script = r#"[ "$JOB_SCRIPT" = "$0" ] && [ "$TMP" = "$TMPDIR" ] && echo $SGE_STDOUT_PATH $SGE_STDIN_PATH"#;
    cluster.await_state(&qsub(&cluster, "sge", PLAIN, script), "COMPLETED");
    assert_eq!(cluster.read("out"), format!("{} /dev/null", cluster.path("out").display()));
}
