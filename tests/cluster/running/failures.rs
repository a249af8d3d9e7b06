//! Agents and supervisors that die, and nodes that fall silent or reboot.

use nix::sys::signal::{SIGCONT, SIGSTOP};

use super::*;
use crate::harness::{Cluster, Options};

fn with_short_node_timeout() -> Cluster {
    Options::toml(
        r#"nodes = [{ names = "n[1-2]", cpus = 1, memory = "1G" }]
        partitions = [{ name = "main", nodes = "ALL" }]
        licences = { solver = 1 }
        settings = { node_timeout = "5s" }"#,
    )
    .start()
}

#[test]
fn a_job_outlives_its_agent_and_keeps_its_exit_status() {
    let cluster = Cluster::start(ONE_NODE);
    let lasting = start(&cluster, "", "touch ready; sleep 600");
    let job = start(&cluster, "", &format!("echo $PPID >supervisor; echo ran >>log; touch ready; {GATE}; exit 7"));
    cluster.kill("n1");
    cluster.write("go", "");
    eventually(|| is_alive(&cluster, "supervisor"), false);
    cluster.revive("n1");
    assert_eq!(cluster.try_run(format!("rota wait {job}")).code, 7);
    assert_eq!(cluster.read("log"), "ran");

    assert_eq!(cluster.state(&lasting), "RUNNING");
    cluster.run(format!("scancel {lasting}"));
    cluster.await_state(&lasting, "CANCELLED");
    eventually(|| cluster.run("ls $ROTA_LOCAL_DIR/n1/attempts | xargs"), "boot term");
}

#[test]
fn jobs_run_once_each_while_their_agent_keeps_dying() {
    let cluster = Cluster::start(ONE_NODE);
    let job = cluster.submit("-a 1-300 -o /dev/null --wrap 'echo $SLURM_ARRAY_TASK_ID >>ran'");
    for share in 1..=5 {
        eventually(|| cluster.read("ran").lines().count() >= share * 40, true);
        cluster.kill("n1");
        cluster.revive("n1");
    }
    cluster.run(format!("rota wait {job}"));
    assert_eq!(cluster.run("sort -n ran"), cluster.run("seq 300"));
    // Only the agent and its spawner are left.
    cluster.await_output("grep -lz \"^$ROTA_LOCAL_DIR/n1$\" /proc/[0-9]*/cmdline | wc -l", "2");
}

#[test]
fn a_job_whose_supervisor_is_killed_is_cleared_away_before_it_ends() {
    let cluster = Cluster::start(ONE_NODE);
    let script =
        "echo $PPID >supervisor; (setsid env -i sh -c 'echo $$ >stray; touch ready; exec sleep 600' &); sleep 600";
    let job = start(&cluster, "", script);
    cluster.run("kill -KILL $(cat supervisor)");
    cluster.await_state(&job, "NODE_FAIL");
    assert!(!is_alive(&cluster, "stray"));
}

#[test]
fn a_node_that_cannot_set_jobs_up_is_drained_and_fails_none() {
    let cluster = Cluster::start(ONE_NODE);
    cluster.kill("n1");
    cluster.run("TMPDIR=$PWD/scratch rota local start n1");
    let job = cluster.submit("--wrap true");
    eventually(|| cluster.run("sinfo -h -o %E").contains("No such file or directory"), true);
    cluster.await_state(&job, "PENDING");
    cluster.run("mkdir scratch; rota resume n1");
    cluster.await_state(&job, "COMPLETED");
}

#[test]
fn a_reboot_fails_the_nodes_jobs_on_all_their_nodes_and_frees_their_licences() {
    let cluster = Cluster::start(&format!("{TWO_NODES}\nLicenses=solver:1"));
    let job = start(&cluster, "-N2 -L solver", "echo $$ >pid; touch ready; sleep 600");
    let next = cluster.submit("-L solver --wrap true");
    cluster.reboot("n2");
    cluster.await_state(&job, "NODE_FAIL");
    assert!(!is_alive(&cluster, "pid"));
    cluster.await_state(&next, "COMPLETED");
}

#[test]
fn a_silent_node_holds_its_share_until_it_shows_its_jobs_dead() {
    let cluster = with_short_node_timeout();
    let job = start(&cluster, "-w n1 -L solver", "echo $$ >pid; touch ready; sleep 600");
    let next = cluster.submit("-L solver -o next --wrap 'kill -0 $(cat pid) 2>/dev/null || echo alone'");
    cluster.signal("n1", SIGSTOP);
    cluster.await_state(&job, "NODE_FAIL");
    assert!(is_alive(&cluster, "pid"));
    cluster.run("sbatch --wait -w n2 --wrap true");
    assert_eq!(cluster.state(&next), "PENDING");

    cluster.signal("n1", SIGCONT);
    cluster.await_state(&next, "COMPLETED");
    assert_eq!(cluster.read("next"), "alone");
    cluster.run("sbatch --wait -w n1 --wrap true");
}

#[test]
fn a_job_that_asked_to_be_requeued_does_not_wait_for_its_silent_node() {
    let cluster = with_short_node_timeout();
    let script =
        r#"echo $SLURMD_NODENAME >>nodes; [ "$SLURM_RESTART_COUNT" ] || { echo $$ >pid; touch ready; sleep 600; }"#;
    let job = start(&cluster, "--requeue", script);
    let first = cluster.read("nodes");
    cluster.kill(&first);
    cluster.await_state(&job, "COMPLETED");
    assert_eq!(cluster.run("sort nodes"), "n1\nn2");
    cluster.revive(&first);
    eventually(|| is_alive(&cluster, "pid"), false);
}

#[test]
fn a_step_loses_no_byte_to_the_deaths_of_its_leader_and_agents() {
    let cluster = Options::slurm_conf(TWO_NODES).controllers(3).start();
    let feed = "for part in 1 2 3 4; do seq 50000; until [ -e go$part ]; do sleep 0.05; done; done";
    let srun = cluster.spawn(format!("({feed}) | srun -w n2 cat >copy"));
    for (part, victim) in (1..).zip(["leader", "n2", "login"]) {
        eventually(|| cluster.read("copy").lines().count(), part * 50_000);
        let killed = cluster.kill(victim);
        cluster.write(format!("go{part}"), "");
        cluster.revive(&killed);
    }
    cluster.write("go4", "");
    let ran = srun.finish();
    assert_eq!(ran.code, 0, "{ran:?}");
    cluster.run("for part in 1 2 3 4; do seq 50000; done | cmp - copy");
}
