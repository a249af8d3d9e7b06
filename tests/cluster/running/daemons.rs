//! `rota local`, and the founding of a cluster.

use super::*;
use crate::harness::{Cluster, Options};

#[test]
fn rota_local_exits_as_its_command_and_leaves_nothing_behind() {
    let outer = Cluster::start(ONE_NODE);
    outer.write(
        "inner.sh",
        "echo $ROTA_LOCAL_DIR >dir
        sbatch -Q --wrap 'echo $TMPDIR >tmp; echo $$ >job; exec sleep 600'
        until [ -s job ]; do sleep 0.05; done
        rota local start $(rota local kill n1); cat $ROTA_LOCAL_DIR/n1/pid >agent; exit 5",
    );
    let ran = outer.try_run("rota local --controllers 1 -- bash inner.sh");
    assert_eq!((ran.code, &*ran.stdout), (5, ""), "{ran:?}");
    assert!(!is_alive(&outer, "job") && !is_alive(&outer, "agent"));
    outer.run("test ! -e $(cat dir) && test ! -e $(cat tmp)");
}

#[test]
fn the_daemons_and_jobs_of_a_killed_rota_local_end_by_themselves() {
    let outer = Cluster::start(ONE_NODE);
    let command = "sbatch -Q --wrap 'echo \\$\\$ >job; exec sleep 600'; sleep 600";
    let local = outer.spawn(format!("exec rota local --controllers 1 --dir inner -- sh -c \"{command}\""));
    assert!(is_alive(&outer, "job"));
    drop(local);
    for file in ["job", "inner/c1/pid", "inner/n1/pid", "inner/login/pid"] {
        eventually(|| is_alive(&outer, file), false);
    }
}

#[test]
fn a_stopped_cluster_resumes_its_queue_and_fails_what_was_running() {
    let mut cluster = Cluster::start(ONE_NODE);
    let running = start(&cluster, "", "touch ready; sleep 600");
    let held = cluster.submit("--hold -o held --wrap 'echo ran'");
    cluster.stop();
    cluster.resume();
    assert_eq!(cluster.state(&running), "NODE_FAIL");
    cluster.run(format!("rota release {held} && rota wait {held}"));
    assert_eq!(cluster.read("held"), "ran");
}

#[test]
fn what_cannot_be_started_or_killed_is_named() {
    let cluster = Cluster::start(ONE_NODE);
    assert_mentions(cluster.refused("rota local start n1"), "n1 is already running");
    assert_mentions(cluster.refused("rota local kill n9"), "there is no daemon \"n9\"");
    assert_mentions(cluster.refused("rota local --dir $ROTA_LOCAL_DIR -- true"), "another `rota local` runs in");
    assert_mentions(cluster.refused("rota agent --dir $ROTA_LOCAL_DIR/n1 --socket s"), "is in use by process");
    cluster.kill("c1");
    assert_mentions(cluster.refused("rota local kill c1"), "c1 is not running");
    assert_mentions(cluster.refused("rota local start c1 --binary /bin/false"), "c1 has exited");
    cluster.run("mv $ROTA_LOCAL_DIR/c1/data lost");
    assert_mentions(cluster.refused("rota local start c1"), "c1 has exited");
    cluster.write("clash.conf", "NodeName=c[1-2] CPUs=1");
    assert_mentions(cluster.refused("rota local --slurm-conf clash.conf -- true"), "the name c1");
}

#[test]
fn a_cluster_is_founded_once_and_a_refusal_leaves_nothing() {
    let cluster = Cluster::start(ONE_NODE);
    cluster.run("rota config show >rota.toml");
    let init = |controllers: &str| format!("rota cluster init site --config rota.toml {controllers}");
    assert_mentions(cluster.refused(init("--controller a --controller b")), "1, 3 or 5 controllers");
    assert_mentions(cluster.refused(init("--controller a=nowhere")), "write HOST:PORT");
    assert!(!cluster.path("site").exists());
    cluster.run(init("--controller head"));
    assert_mentions(cluster.refused(init("--controller other")), "founded only once");

    cluster.run("rota cluster issue site 'n[1-2]'");
    assert_mentions(cluster.refused("rota cluster issue site n3 n2"), "n2 exists");
    assert_eq!(cluster.run("cd site; stat -c '%n %a' * | xargs"), "ca 700 head 700 n1 700 n2 700");
    assert_mentions(cluster.refused("rota controller --dir site/n1"), "n1, which is no controller");
}

#[test]
fn the_doctor_tells_of_drained_nodes_and_of_what_it_could_not_check() {
    let said = crate::harness::Cluster::start(ONE_NODE).run("rota drain n1; rota doctor");
    assert!(said.contains("no job starts on n1") && said.contains("are not checked"), "{said}");
}

#[test]
fn the_doctor_names_each_fault_with_its_remedy() {
    let cluster = Options::slurm_conf(TWO_NODES).controllers(3).start();
    let findings = || cluster.try_run("rota doctor --dir $ROTA_LOCAL_DIR/n1");
    let healthy = findings();
    assert_eq!(healthy.code, 0, "{healthy:?}");

    cluster.kill("n2");
    cluster.run("ulimit -n 500; rota local start n2; chmod 644 $ROTA_LOCAL_DIR/n1/host.key");
    eventually(|| findings().stdout.contains("500 on n2"), true);
    cluster.kill("n2");
    cluster.kill("c3");
    let ailing = findings();
    assert_eq!(ailing.code, 1);
    for fault in ["chmod 600", "c3 does not answer at 127.0.0.1:", "n2 cannot be reached"] {
        assert_mentions(&ailing.stdout, fault);
    }
}
