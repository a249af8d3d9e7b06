//! The site's programs stop and start real agents, and a hook reboots a node.

use super::*;
use crate::harness::Options;

const STATES: &str = "sinfo -h -N -o '%N %t' | xargs";

/// Each program notes its call in a file. If the file `hang` exists, the next `start` hangs until the test is over.
fn manage_power(cluster: &Cluster, keys: &str) {
    let each_node = |command| format!("for node in $(scontrol show hostnames $1); do {command} $node; done");
    let hang = "if mv hang hanging 2>/dev/null; then while [ -e hanging ]; do sleep 0.1; done; exit; fi";
    let start = format!("{hang}\n{}", each_node("[ -e dead.$node ] || rota local start"));
    let (folder, environment) =
        (cluster.path(""), cluster.run("echo export PATH=$PATH ROTA_LOCAL_DIR=$ROTA_LOCAL_DIR"));
    let mut table = String::from("\n[power]\nstop_timeout = \"0s\"\n");
    for (name, script) in [("stop", each_node("rota local kill")), ("start", start), ("fail", String::new())] {
        let script = format!("#!/bin/sh\n{environment}\ncd {}\necho $1 >> {name}.calls\n{script}\n", folder.display());
        cluster.write("program", script);
        cluster.run(format!("install program {name}"));
        table += &format!("{name}_program = {:?}\n", cluster.path(name));
    }
    cluster.write("power.toml", table + keys);
    cluster.run("rota config show | cat - power.toml > rota.toml; rota config apply rota.toml");
}

#[test]
fn idle_nodes_are_stopped_and_a_job_gets_one_started_across_a_failover() {
    let cluster = Options::slurm_conf(TWO_NODES).controllers(3).start();
    assert_mentions(cluster.refused("scontrol update NodeName=n1 State=POWER_DOWN"), "set power.stop_program");
    manage_power(&cluster, "idle_time = \"1s\"");
    cluster.await_output(STATES, "n1 idle~ n2 idle~");

    cluster.run("touch hang");
    let job = cluster.submit(format!("--wrap '{GATE}'"));
    cluster.await_file("hanging");
    assert_eq!(cluster.run(STATES), "n1 idle# n2 idle~");
    assert_mentions(cluster.run(format!("rota why {job}")), "waits for nodes to come up (n1: being started)");
    cluster.kill("leader");
    cluster.await_state(&job, "RUNNING");
    assert_eq!(cluster.read("start.calls"), "n1\nn1");

    cluster.run("scontrol update NodeName=n1 State=POWER_DOWN_ASAP");
    assert_eq!(cluster.run(STATES), "n1 drng! n2 idle~");
    cluster.run("touch go");
    cluster.await_output(STATES, "n1 idle~ n2 idle~");
    assert_eq!(cluster.run(format!("sacct -nXPD -j {job} -o State")), "COMPLETED");
    assert_eq!(cluster.run("srun -N2 printenv SLURMD_NODENAME | sort | xargs"), "n1 n2");
}

#[test]
fn a_node_that_does_not_start_is_reported_and_costs_no_job() {
    let cluster = Cluster::start(TWO_NODES);
    manage_power(&cluster, "[[power.nodes]]\nnames = \"n1\"\nstart_timeout = \"1s\"");
    cluster.run("touch dead.n1; rota power off 'n[1-2]'");
    cluster.await_output(STATES, "n1 idle~ n2 idle~");
    assert_eq!(cluster.run("srun printenv SLURMD_NODENAME"), "n2");
    cluster.await_output(STATES, "n1 down~ n2 idle");
    assert_eq!([cluster.read("fail.calls"), cluster.read("stop.calls")], ["n1", "n[1-2]\nn1"]);
    assert_eq!(cluster.run("sinfo -h -n n1 -o %E"), "it did not come up in time");

    cluster.run("rm dead.n1; rota resume n1");
    assert_eq!(cluster.run("sinfo -h -t powered_down -o '%N %t'"), "n1 idle~");
}

#[test]
fn a_node_reboots_when_its_jobs_have_ended() {
    let cluster = Cluster::start(TWO_NODES);
    assert_mentions(cluster.refused("scontrol reboot n1"), "node n1 has no hook `reboot`");
    install(&cluster, "n1", "reboot", "echo once >> rebooted");
    let job = cluster.submit(format!("-w n1 --wrap '{GATE}'"));
    cluster.await_state(&job, "RUNNING");
    cluster.await_output(format!("scontrol reboot n1 && {STATES}"), "n1 mix@ n2 idle");
    assert_eq!(cluster.run(format!("scontrol cancel_reboot n1; {STATES}")), "n1 mix n2 idle");
    assert_eq!(cluster.run(format!("scontrol reboot ASAP reason=kernel n1; {STATES}")), "n1 drng@ n2 idle");

    let next = cluster.submit("-w n1 --wrap true");
    cluster.run("touch go");
    cluster.await_file("rebooted");
    assert_eq!(
        [cluster.run(STATES), cluster.state(&job), cluster.state(&next)],
        ["n1 boot^ n2 idle", "COMPLETED", "PENDING"]
    );
    cluster.reboot("n1");
    cluster.await_state(&next, "COMPLETED");
    cluster.await_output(STATES, "n1 idle n2 idle");
    assert_eq!(cluster.read("rebooted"), "once");
}
