//! Hosts join, renew their certificates and are removed, and tokens are revoked.

use rota_model::Moment;

use super::{assert_mentions, three_controllers};
use crate::harness::{Cluster, Running, eventually};

const TWO_NODES: &str = "NodeName=n[1-2] CPUs=2 RealMemory=1000";

/// Its commands are run with `ROTA_SOCKET=NAME/socket`.
fn start_login_host(cluster: &Cluster, name: &str) -> Running {
    let agent = cluster.spawn(format!("exec rota agent --dir {name} --socket {name}/socket 2>{name}/log"));
    cluster.await_file(format!("{name}/socket"));
    agent
}

#[test]
fn each_invited_host_joins_once() {
    let cluster = three_controllers("");
    let token = cluster.run("rota host invite 'gate[1-2]' --grant login,root");
    let join = |options: &str| format!("rota host join {token} {options}");
    assert_mentions(cluster.refused(join("--dir other --name n1")), "invites gate[1-2], and not n1");
    cluster.run(join("--dir gate1 --name gate1"));
    assert_mentions(cluster.refused(join("--dir other --name gate1")), "has already joined");
    assert_mentions(cluster.refused(join("--dir gate1 --name gate2")), "belongs to another host");
    assert_mentions(cluster.refused(format!("rota host join {} --dir other", &token[..200])), "not a whole token");
    assert_mentions(cluster.refused(format!("ROTA_TOKEN={token} squeue")), "not a whole token");

    let _agent = start_login_host(&cluster, "gate1");
    cluster.run("ROTA_SOCKET=gate1/socket sbatch --wait --wrap true");
    assert_mentions(cluster.refused("ROTA_SOCKET=gate1/socket rota host invite n1"), "only an administrator");
    assert_mentions(cluster.refused("ROTA_TOKEN=$(rota token create) rota host invite n1"), "not with a token");
    assert_mentions(cluster.refused("rota host invite n3"), "no node \"n3\"");

    cluster.run("rota host remove gate2");
    assert_mentions(cluster.refused(join("--dir other --name gate2")), "withdrawn");
    let late = cluster.refused("rota host invite n1 --lifetime 1s | { sleep 2; rota host join --dir other; }");
    assert_mentions(late, "expired");
}

#[test]
fn a_removed_host_loses_its_open_calls_and_makes_no_new_ones() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("rota host invite gate --grant login,root | rota host join --dir gate");
    let _agent = start_login_host(&cluster, "gate");
    let waiting = cluster.spawn("ROTA_SOCKET=gate/socket sbatch --wait --wrap 'touch began; sleep 600'");
    cluster.await_file("began");
    assert_mentions(cluster.refused("rota host remove login"), "from another host");
    cluster.run("rota host remove gate");
    assert_mentions(waiting.finish().stderr, "gate has been removed");
    assert_mentions(cluster.refused("ROTA_SOCKET=gate/socket squeue"), "gate has been removed");
    eventually(|| cluster.read("gate/log").contains("gate has been removed"), true);
    assert_mentions(cluster.try_run("rota doctor --dir gate").stdout, "gate has been removed");
}

#[test]
fn a_removed_node_gets_no_job_until_it_joins_again() {
    let cluster = Cluster::start(TWO_NODES);
    let job = cluster.submit("-w n1 --wrap 'echo $$ >task; exec sleep 600'");
    cluster.await_file("task");
    assert_mentions(cluster.refused("rota host remove n1"), "node n1 has 1 job");
    cluster.run("rota host remove n1 --force");
    cluster.await_state(&job, "NODE_FAIL");
    eventually(|| cluster.log("n1").contains("n1 has been removed"), true);
    let next = cluster.submit("-w n1 --wrap true");
    assert_mentions(cluster.run("rota nodes"), "removed from the cluster");

    let join = "rota host invite n1 --grant node,root | rota host join --dir $ROTA_LOCAL_DIR/n1";
    assert_mentions(cluster.refused(join), "stop its daemon first");
    cluster.kill("n1");
    cluster.run(join);
    cluster.revive("n1");
    cluster.await_state(&next, "COMPLETED");
    eventually(|| cluster.try_run("kill -0 $(cat task)").code, 1);
}

#[test]
fn a_revoked_token_ends_its_open_calls_and_makes_no_new_ones() {
    let cluster = Cluster::start(TWO_NODES);
    let [revoked, kept] = [(); 2].map(|()| cluster.run("rota token create"));
    let waiting = cluster.spawn(format!("ROTA_TOKEN={revoked} sbatch --wait --wrap 'touch began; sleep 600'"));
    cluster.await_file("began");
    assert_eq!(cluster.run(format!("rota token revoke {revoked}")), "1 token revoked");
    assert_mentions(waiting.finish().stderr, "revoked");
    assert_mentions(cluster.refused(format!("ROTA_TOKEN={revoked} squeue")), "revoked");

    cluster.run(format!("ROTA_TOKEN={kept} squeue"));
    assert_mentions(cluster.refused("rota token revoke 0123"), "no token 0123");
    cluster.run("rota token revoke $(rota token list | awk 'NR > 1 { print $1 }')");
    assert_mentions(cluster.refused(format!("ROTA_TOKEN={kept} squeue")), "revoked");
}

#[test]
fn every_host_renews_its_certificate_and_goes_on_with_it() {
    let mut cluster = three_controllers("certificate_lifetime = '2h'");
    let hours_left =
        |host| (cluster.credentials(host).certificate().expires_ms - Moment::now().as_millis()).div_ceil(3_600_000);
    let all = || ["c1", "c2", "c3", "login", "n1", "n2"].map(hours_left);
    eventually(all, [2; 6]);
    cluster.run("rota config show | sed 's/^certificate_lifetime.*/certificate_lifetime = \"9h\"/' >rota.toml");
    cluster.run("rota config apply rota.toml");
    eventually(all, [9; 6]);
    cluster.kill("leader");
    cluster.run("srun -N2 true");
    cluster.stop();
    cluster.resume();
    cluster.run("srun -N2 true");
}
