//! Lending nodes to another scheduler, which here is a few files.

use super::*;
use crate::harness::{Cluster, Options};

/// The file `open` says that it has the node. `running` and `waiting` hold its counts, and `VERB.sh` is run first.
const OTHER: &str = r#"
[ ! -e "$1.sh" ] || . "./$1.sh"
case $1 in
  open) echo "$2" >open ;;
  close) rm -f open ;;
  *) cat "$1" ;;
esac"#;

fn beside_another(options: Options) -> Cluster {
    let cluster = options.start();
    cluster.run("echo 0 >running; echo 0 >waiting");
    install(&cluster, "n1", "lend-other", OTHER);
    cluster
}

#[track_caller]
fn await_reason(cluster: &Cluster, reason: &str) {
    cluster.await_output("sinfo -h -N -n n1 -o %E", reason);
}

#[test]
fn each_owners_jobs_end_before_the_other_gets_the_node() {
    let cluster = beside_another(Options::slurm_conf(ONE_NODE).controllers(3));
    let first = start(&cluster, "", &format!("touch ready; {GATE}; test ! -e open"));
    assert_eq!(cluster.run("rota nodes lend n1 --to other"), "n1 being lent to other");
    let second = cluster.submit("--wrap 'test ! -e open && grep -x 0 running'");
    cluster.kill("leader");
    await_reason(&cluster, "goes to other once it is empty");

    cluster.run("echo 2 >running; touch go; rota nodes lend n1 --to other --wait");
    assert_eq!([cluster.state(&first), cluster.read("open")], ["COMPLETED", "n1"]);
    assert_mentions(cluster.run(format!("rota why {second}")), "n1: lent to other");
    assert_mentions(cluster.refused("rota resume n1"), "`rota nodes reclaim n1`");
    assert_mentions(cluster.refused("rota nodes lend n1 --to third"), "has a loan to other");

    cluster.reboot("n1");
    cluster.run("rota nodes reclaim n1");
    eventually(|| cluster.path("open").exists(), false);
    assert_mentions(cluster.run("rota nodes --json"), r#""phase": "closing""#);
    assert_eq!(cluster.state(&second), "PENDING");
    cluster.run("echo 0 >running");
    cluster.await_state(&second, "COMPLETED");
}

#[test]
fn while_a_hook_fails_neither_has_the_node_and_the_cause_is_shown() {
    let cluster = beside_another(Options::slurm_conf(ONE_NODE));
    assert_mentions(cluster.refused("rota nodes lend n1 --to ohter --wait"), "there is no hook");
    assert_mentions(cluster.refused("rota nodes reclaim n1 --wait"), "there is no hook");
    cluster.run("rota nodes reclaim n1 --force --wait; srun true; rota nodes share n1 --with ohter --hold 1s");
    eventually(|| cluster.run("rota nodes").contains("shared with ohter; there is no hook"), true);
    cluster.run("touch open; rota nodes reclaim n1 --from other --wait && test ! -e open");
    cluster.refused("rota nodes lend n1 --to ohter --wait");

    cluster.write("open.sh", "echo its controller is down; exit 1");
    cluster.run("rota nodes lend n1 --to other");
    await_reason(&cluster, "is being opened in other; lend-other open: its controller is down");
    cluster.run("rm open.sh; echo some >running");
    await_reason(&cluster, "lent to other");
    assert_mentions(cluster.refused("rota nodes reclaim n1 --wait"), r#"printed "some", and not a number"#);
    assert_mentions(cluster.try_run("rota doctor").stdout, "the hook fails on n1");
    cluster.run("echo 0 >running; srun true");
}

#[test]
fn a_hook_that_outlives_its_agent_cannot_open_a_reclaimed_node() {
    let cluster = beside_another(Options::slurm_conf(ONE_NODE));
    cluster.write("open.sh", "touch ready; for _ in $(seq 2000); do [ -e go ] || sleep 0.05; done");
    cluster.run("rota nodes lend n1 --to other");
    cluster.await_file("ready");
    cluster.kill("n1");
    cluster.run("rota nodes reclaim n1");
    cluster.revive("n1");
    eventually(|| cluster.run("rota nodes").contains("a hook that an earlier agent started still runs"), true);
    cluster.run("touch go; srun test ! -e open");
}

#[test]
fn a_loan_that_the_cluster_has_forgotten_is_reclaimed_before_the_node_gets_a_job() {
    let cluster = beside_another(Options::slurm_conf(TWO_NODES));
    cluster.run("rota config show >both.toml; sed 's/n\\[1-2\\]/n2/' both.toml >one.toml");
    cluster.run("rota nodes lend n1 --to other --wait");
    cluster.kill("n1");
    cluster.run("rota config apply --yes one.toml && rota config restore 1");
    cluster.revive("n1");
    cluster.run("srun -w n1 test ! -e open");
}

#[test]
fn a_shared_node_follows_the_queues() {
    let cluster = beside_another(Options::slurm_conf(ONE_NODE));
    cluster.run("rota nodes share n1 --with other --hold 1s; echo 5 >waiting");
    for _ in 0..2 {
        await_reason(&cluster, "lent to other");
        cluster.run("srun test ! -e open");
    }
    cluster.run("rota nodes reclaim n1 --wait");
    assert_mentions(cluster.run("rota nodes --json"), r#""sharing": null"#);
}

#[test]
fn a_job_on_a_node_that_can_be_lent_finds_rotas_commands_first() {
    let cluster = beside_another(Options::slurm_conf(ONE_NODE));
    cluster.run("PATH=/usr/bin:/bin $(command -v sbatch) --wait -o out --wrap 'command -v srun; srun echo ran'");
    assert_eq!(cluster.read("out"), format!("{}/n1/commands/srun\nran", cluster.dir().display()));
}
