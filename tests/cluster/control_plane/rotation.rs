//! The certificate authority is replaced while jobs run.

use super::{UNTIL_GO, assert_mentions, three_controllers};
use crate::harness::{Cluster, Options, eventually};

const HOSTS: [&str; 6] = ["c1", "c2", "c3", "login", "n1", "n2"];

/// Makes a login host with the old key, as its thief would.
fn forge(cluster: &Cluster, name: &str) -> String {
    cluster.run(format!("rota cluster issue $ROTA_LOCAL_DIR {name} --grant login,root,admin --into ."));
    format!("exec rota agent --dir {name} --socket {name}/socket")
}

#[test]
fn the_old_key_opens_nothing_afterwards_and_jobs_go_on() {
    let mut cluster = three_controllers("");
    let (token, old) = (cluster.run("rota token create"), cluster.credentials("c1").trust());
    let steps = cluster.spawn(format!("srun -N2 sh -c 'touch began$SLURM_PROCID; {UNTIL_GO}; echo done'"));
    ["began0", "began1"].into_iter().for_each(|file| cluster.await_file(file));

    cluster.run("rota cluster rotate-authority");
    let new = cluster.credentials("c1").trust().issuer;
    assert_ne!(new, old.issuer);
    for host in HOSTS {
        eventually(|| cluster.credentials(host).trust().authorities, [new.clone()]);
        assert_eq!(cluster.credentials(host).trust().issuer, new);
    }
    cluster.run("touch go");
    let ran = steps.finish();
    assert_eq!((ran.code, ran.stdout.as_str()), (0, "done\ndone"), "{ran:?}");
    assert_eq!(cluster.run("rota token list --json"), "[]");
    cluster.refused(format!("ROTA_TIMEOUT=1 ROTA_TOKEN={token} squeue"));
    cluster.run("ROTA_TOKEN=$(rota token create) squeue");

    // The thief knows the new authority's certificate, which is public.
    let agent = forge(&cluster, "thief");
    cluster.run("cp $ROTA_LOCAL_DIR/login/ca.pem thief");
    let _thief = cluster.spawn(agent);
    cluster.await_file("thief/socket");
    let complaint = || cluster.refused("ROTA_TIMEOUT=1 ROTA_SOCKET=thief/socket squeue");
    eventually(|| complaint().contains("no controller answers"), true);

    cluster.run("rota cluster backup saved");
    let key = cluster.credentials("c1").authority().unwrap().key();
    assert!(!cluster.read("saved").contains(key.lines().nth(1).unwrap()));
    cluster.stop();
    cluster.resume();
    cluster.run("srun -N2 true && rota host invite gate --grant login | rota host join --dir gate");
}

#[test]
fn a_rotation_waits_for_every_host_and_outlives_its_leader() {
    let cluster = three_controllers("");
    cluster.kill("n2");
    let rotation = cluster.spawn("rota cluster rotate-authority");
    let progress = || cluster.try_run("rota cluster status").stderr;
    eventually(|| progress().contains("waits for n2 to trust"), true);
    cluster.revive(&cluster.kill("leader"));
    eventually(|| progress().contains("waits for n2 to trust"), true);
    cluster.revive("n2");
    assert_eq!(rotation.finish().code, 0);
    cluster.run("srun -N2 true && rota cluster verify");

    cluster.kill("c3");
    assert_mentions(cluster.refused("rota cluster rotate-authority"), "controller c3 did not take the new key");
    cluster.revive("c3");
    cluster.run("rota cluster rotate-authority && srun -N2 true");
}

#[test]
fn a_silent_node_is_left_out_only_on_request() {
    let cluster = Options::toml(
        r#"nodes = [{ names = "n[1-2]", cpus = 1, memory = "1G" }]
        partitions = [{ name = "main", nodes = "ALL" }]
        settings = { node_timeout = "5s" }"#,
    )
    .start();
    cluster.kill("n2");
    eventually(|| cluster.run("rota events --kind node_silent,node_lost").contains("n2"), true);
    assert_mentions(cluster.refused("rota cluster rotate-authority"), "n2 would be locked out");
    cluster.run("rota cluster rotate-authority --without-silent-nodes");
    eventually(|| cluster.credentials("c1").trust().authorities.len(), 1);
    cluster.run("rota host invite n2 --grant node,root | rota host join --dir $ROTA_LOCAL_DIR/n2");
    cluster.revive("n2");
    cluster.run("srun -N2 true");
}
