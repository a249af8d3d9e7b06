//! The site's prolog, epilog and health check.

use super::*;
use crate::harness::{Cluster, Options};

fn await_drain(cluster: &Cluster, node: &str, reason: &str) {
    cluster.await_output(format!("sinfo -h -N -n {node} -o %E"), reason);
}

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
