//! Nodes whose disk is full, or which have less than is declared. They lose no job.

use super::*;
use crate::harness::{Options, Running};

#[test]
#[ignore = "needs root, and mount namespaces"]
fn a_full_spool_drains_its_node_and_neither_fails_a_job_nor_ends_the_agent() {
    // Out of blocks with room for no record, or for no script; and out of inodes.
    for (size, pages_left) in [("size=256k", 0), ("size=256k", 1), ("size=256k,nr_inodes=12", 16)] {
        let cluster = Cluster::start(TWO_NODES);
        cluster.await_output("ls $ROTA_LOCAL_DIR/n1/attempts | xargs", "boot term");
        let spool = cluster.dir().join("n1/attempts").display().to_string();
        let mounts = format!(
            "cp -a {spool} saved; mount -t tmpfs -o {size},mode=711 none {spool}; cp -a saved/. {spool}
            mkdir {spool}/fill; head -c 1M /dev/zero >{spool}/fill/0 || truncate -s -$(({pages_left} * 4096)) {spool}/fill/0
            touch $(seq -f {spool}/fill/%g 20) || true"
        );
        restart_with_mounts(&cluster, "n1", &mounts);
        let pinned = cluster.submit("-w n1 --wrap true");
        cluster.run("sbatch --wait -a 1-20 -o /dev/null --wrap true");
        eventually(|| cluster.run("sinfo -h -n n1 -o %E").contains("No space left on device"), true);
        cluster.await_state(&pinned, "PENDING");

        // A new leader has a new term, which the agent records.
        cluster.revive(&cluster.kill("leader"));
        cluster.run(format!("rm -r /proc/$(cat $ROTA_LOCAL_DIR/n1/pid)/root{spool}/fill"));
        cluster.run("rota resume n1");
        cluster.await_state(&pinned, "COMPLETED");
    }
}

#[test]
fn a_node_whose_spool_is_deleted_goes_on() {
    let cluster = Cluster::start(ONE_NODE);
    cluster.await_output("ls $ROTA_LOCAL_DIR/n1/attempts | xargs", "boot term");
    cluster.run("rm -r $ROTA_LOCAL_DIR/n1/attempts; sbatch --wait --wrap true");
}

/// Replaces the agent of n1 by one that measures the machine, as those of `rota local` do not.
fn measuring_agent(cluster: &Cluster) -> Running {
    cluster.kill("n1");
    let places = "--dir $ROTA_LOCAL_DIR/n1 --socket agent.sock --hooks hooks --address 127.0.0.1:0";
    cluster.spawn(format!("exec rota agent {places}"))
}

fn with_node(size: &str) -> String {
    format!("nodes = [{{ names = 'n1', {size} }}]\npartitions = [{{ name = 'main', nodes = 'ALL' }}]")
}

#[test]
fn a_node_with_less_than_is_declared_is_drained_with_the_numbers_and_its_jobs_wait() {
    let cluster = Options::toml(&with_node("cpus = 4000, memory = '900T', gpus = 'a100:60'")).start();
    let _agent = measuring_agent(&cluster);
    let (cpus, memory) = rota_system::machine::size().unwrap();
    eventually(|| cluster.run("sinfo -h -o %t"), "drain");
    let reason = cluster.run("sinfo -h -o %E");
    assert!(reason.starts_with(&format!("it has {cpus} CPU")) && reason.ends_with("of the 60 declared"), "{reason}");
    assert_mentions(&reason, &format!("of the 4000 declared, and {}M of memory of the 943718400M", memory >> 20));
    assert_mentions(cluster.refused("rota resume n1"), &reason);
    let large = cluster.submit("-c 4000 --mem=800T --gres=gpu:60 --wrap true");
    assert_mentions(cluster.run(format!("rota why {large}")), &reason);

    // It returns by itself. Where no size is declared, the system keeps some memory.
    let small = cluster.submit("--mem=100M --wrap true");
    cluster.run(format!("scancel {large}; rota config show | grep -vE '^(cpus|memory|gpus) ' >mended.toml"));
    cluster.run("rota config apply mended.toml");
    cluster.await_state(&small, "COMPLETED");
    let offered: u64 = cluster.run("sinfo -h -o %m").parse().unwrap();
    assert!((memory / 2..=memory - (100 << 20)).contains(&(offered << 20)), "{offered}M of {memory}");
}
