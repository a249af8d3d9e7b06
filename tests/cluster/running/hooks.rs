//! The site's prolog, epilog and health check.

use super::*;
use crate::harness::{Cluster, Options};

#[test]
fn hooks_surround_the_job_and_see_nothing_that_its_user_chose() {
    let cluster = Cluster::start(ONE_NODE);
    install(&cluster, "n1", "prolog", "echo prolog $SLURM_JOB_ID ${CHOSEN-unset} >>log");
    install(&cluster, "n1", "epilog", "echo epilog $SLURM_JOB_ID >>log");
    let job = cluster.run("CHOSEN=1 sbatch --parsable --wait --wrap 'echo script >>log'");
    assert_eq!(cluster.read("log"), format!("prolog {job} unset\nscript\nepilog {job}"));
}

#[test]
fn a_failed_prolog_drains_the_node_and_the_job_runs_elsewhere() {
    let cluster = Cluster::start(TWO_NODES);
    for node in ["n1", "n2"] {
        install(&cluster, node, "prolog", "[ -e bad ] && exit; echo $SLURMD_NODENAME >bad; echo no scratch; exit 1");
    }
    let job = cluster.submit("--wait --no-requeue --wrap 'echo $SLURMD_NODENAME >>ran'");
    assert_eq!(cluster.run("sort bad ran"), "n1\nn2");
    await_drain(&cluster, &cluster.read("bad"), &format!("prolog: no scratch (job {job})"));
}

#[test]
fn a_job_that_is_cancelled_during_its_prolog_never_starts() {
    let cluster = Cluster::start(ONE_NODE);
    install(&cluster, "n1", "prolog", &format!("[ -e ready ] && exit; touch ready; {GATE}"));
    let job = start(&cluster, "", "touch ran");
    cluster.run(format!("scancel {job}"));
    // Orders reach a node in turn, so the stop is there once a later job has run.
    cluster.run("sbatch --wait --wrap true; touch go");
    cluster.await_state(&job, "CANCELLED");
    assert!(!cluster.path("ran").exists());
}

#[test]
fn an_epilog_that_hangs_or_a_failed_health_check_drains_the_node() {
    let options = Options::slurm_conf(TWO_NODES).variable("ROTA_AGENT_HOOK_TIMEOUT", "2s");
    let cluster = options.variable("ROTA_AGENT_HEALTH_INTERVAL", "1s").start();
    install(&cluster, "n1", "epilog", "sleep 600");
    install(&cluster, "n2", "health", "echo checking; echo the fan of $SLURMD_NODENAME has stopped >&2; exit 1");
    let job = cluster.submit("--wait -w n1 --wrap true");
    await_drain(&cluster, "n1", &format!("epilog: did not finish within 2s (job {job})"));
    await_drain(&cluster, "n2", "health: the fan of n2 has stopped");
}

#[test]
fn a_hook_that_others_can_change_is_not_run() {
    let cluster = Cluster::start(ONE_NODE);
    install(&cluster, "n1", "prolog", "touch ran");
    cluster.run("chmod o+w $ROTA_LOCAL_DIR/n1/hooks/prolog");
    assert_mentions(cluster.refused("srun true"), "is not run while other users can change it");
    assert!(!cluster.path("ran").exists());
}

#[test]
fn nothing_starts_on_a_node_until_a_health_check_has_passed() {
    let cluster = Cluster::start(ONE_NODE);
    cluster.kill("n1");
    install(&cluster, "n1", "health", &format!("{GATE}; [ -e mounted ] || {{ echo no scratch; exit 1; }}"));
    cluster.revive("n1");
    await_drain(&cluster, "n1", "its first health check is running");
    let job = cluster.submit("--wrap 'touch ran'");
    assert_mentions(cluster.run(format!("rota why {job}")), "its first health check is running");
    cluster.write("go", "");
    await_drain(&cluster, "n1", "health: no scratch");

    // A resume is no pass.
    cluster.run("rota resume n1");
    await_drain(&cluster, "n1", "health: no scratch");
    cluster.await_state(&job, "PENDING");
    assert!(!cluster.path("ran").exists());
    cluster.run("touch mounted; rota resume n1");
    cluster.await_state(&job, "COMPLETED");
}

#[test]
fn a_job_is_queued_again_if_any_of_its_nodes_cannot_start_it() {
    let cluster = Cluster::start(TWO_NODES);
    install(&cluster, "n2", "prolog", "[ -e mended ]");
    let job = cluster.submit("-N2 --wrap 'srun true'");
    await_drain(&cluster, "n2", &format!("prolog: exit status: 1 (job {job})"));
    cluster.await_state(&job, "PENDING");
    cluster.run("touch mended; rota resume n2");
    cluster.await_state(&job, "COMPLETED");
}
