//! Controllers come, go and hand over while the cluster runs.

use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::net::TcpSocket;

use super::{UNTIL_GO, assert_mentions, compact_past, member, status, three_controllers, with_role};
use crate::harness::{Cluster, Running, eventually};

/// A controller that has joined and runs, and is no member yet.
struct Newcomer {
    named: String,
    process: Running,
    _port: TcpSocket,
}

fn newcomer(cluster: &Cluster, name: &str) -> Newcomer {
    let port = TcpSocket::new_v4().unwrap();
    port.set_reuseaddr(true).and_then(|()| port.bind(([127, 0, 0, 1], 0).into())).unwrap();
    let (address, dir) = (port.local_addr().unwrap(), format!("new-{name}"));
    cluster.run(format!("rota host invite {name} --grant controller | rota host join --dir {dir} --address {address}"));
    let process = cluster.spawn(format!("exec rota controller --dir {dir} 2>{dir}/log"));
    eventually(|| cluster.read(format!("{dir}/log")).contains("has started"), true);
    Newcomer { named: format!("{name}={address}"), process, _port: port }
}

fn names(cluster: &Cluster) -> String {
    let members = status(cluster)["members"].as_array().unwrap().clone();
    members.iter().map(|member| member["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_cluster_grows_from_a_snapshot_and_agents_remember_its_new_controllers() {
    let cluster = Cluster::start("NodeName=n1 CPUs=2 RealMemory=1000");
    cluster.run(
        "{ rota config show; printf '[settings]\\nsnapshot_entries = 10\\n'; } >rota.toml; rota config apply rota.toml",
    );
    cluster.run("sbatch --wait --wrap true");
    compact_past(&cluster, 1);
    let job = cluster.submit(format!("--wrap '{UNTIL_GO}; exit 7'"));
    cluster.await_state(&job, "RUNNING");

    let [c2, c3] = ["c2", "c3"].map(|name| newcomer(&cluster, name));
    cluster.run(format!("rota cluster add {} && rota cluster add {}", c2.named, c3.named));
    assert_mentions(cluster.read("new-c2/log"), "installed the leader's snapshot");
    cluster.run("rota cluster verify && rota cluster remove c1");
    cluster
        .await_output("grep -h name $ROTA_LOCAL_DIR/{login,n1}/cluster.toml | grep -o 'c[0-9]' | xargs", "c2 c3 c2 c3");
    eventually(|| cluster.log("c1").contains("c1 has been removed from the cluster"), true);

    ["login", "n1"].into_iter().for_each(|agent| cluster.revive(&cluster.kill(agent)));
    cluster.write("go", "");
    assert_eq!(cluster.try_run(format!("rota wait {job}")).code, 7);
    assert_eq!((&*names(&cluster), &*cluster.state("1")), ("c2 c3", "COMPLETED"));
}

#[test]
fn the_only_controller_can_be_replaced() {
    let cluster = Cluster::start("NodeName=n1 CPUs=2 RealMemory=1000");
    let c2 = newcomer(&cluster, "c2");
    cluster.run(format!("rota cluster replace c1 {} && sbatch --wait --wrap true", c2.named));
    assert_eq!(names(&cluster), "c2");
}

#[test]
fn agents_know_a_new_controller_by_the_time_that_it_is_added() {
    let cluster = Cluster::start("NodeName=n1 CPUs=2 RealMemory=1000");
    let [c2, c3] = ["c2", "c3"].map(|name| newcomer(&cluster, name));
    cluster.run(format!("rota cluster add {} && rota cluster add {} && rota local kill c1", c2.named, c3.named));
    cluster.await_output("sinfo -h -o %t", "idle");
    cluster.run("sbatch --wait --wrap true");
}

#[test]
fn a_controller_whose_disk_is_lost_is_rebuilt_in_its_place() {
    let cluster = three_controllers("");
    cluster.run("sbatch --wait --wrap true");
    let lost = cluster.kill("leader");
    let (address, dir) = (member(&cluster, &lost)["address"].clone(), format!("$ROTA_LOCAL_DIR/{lost}"));
    let join = format!("rota host join $(rota host invite {lost} --grant controller) --dir {dir} --address {address}");
    assert_mentions(cluster.refused(&join), "move it away first");
    cluster.run(format!("rm -r {dir} && {join}"));
    cluster.revive(&lost);
    assert_eq!(member(&cluster, &lost)["role"], "unreachable", "it must not vote as the old member");
    assert_mentions(cluster.refused(format!("rota cluster add {lost}={address}")), "use `rota cluster replace`");

    cluster.run(format!("rota cluster replace {lost} && rota cluster verify && rota cluster transfer {lost}"));
    cluster.kill(&with_role(&cluster, "follower"));
    cluster.run("sbatch --wait --wrap true");
    assert_eq!((&*names(&cluster), &*with_role(&cluster, "leader")), ("c1 c2 c3", &*lost));
}

#[test]
fn a_running_leader_is_replaced_by_a_namesake_and_then_stops() {
    let cluster = three_controllers("");
    let leader = with_role(&cluster, "leader");
    let new = newcomer(&cluster, &leader);
    cluster.run(format!("rota cluster replace {leader} {} && rota cluster verify", new.named));
    eventually(|| cluster.log(&leader).contains("its certificate is void"), true);
    cluster.run(format!("sbatch --wait --wrap true && rota cluster remove {leader}"));
    assert_mentions(cluster.read(format!("new-{leader}/log")), "has started");
    assert_eq!(new.process.finish().code, 1);
}

#[test]
fn an_agent_finds_a_leader_that_joined_while_it_was_away() {
    let cluster = three_controllers("");
    cluster.kill("n1");
    let new = newcomer(&cluster, "c4");
    cluster.run(format!("rota cluster add {} && rota cluster transfer c4", new.named));
    cluster.revive("n1");
    cluster.run("sbatch --wait -w n1 --wrap true");
}

#[test]
fn a_change_that_would_lose_the_quorum_is_refused() {
    let cluster = three_controllers("");
    let down = cluster.kill(&with_role(&cluster, "follower"));
    let up = with_role(&cluster, "follower");
    assert_mentions(cluster.refused(format!("rota cluster remove {up}")), "2 controllers, of which 1 answer");
    assert_mentions(cluster.refused("rota cluster add c4=127.0.0.1:1"), "start it first");
    assert_mentions(cluster.refused(format!("rota cluster transfer {down}")), "no voting member that answers");
    assert_mentions(cluster.refused("rota cluster remove c9"), "there is no controller");
    assert_mentions(cluster.refused("rota cluster drill"), "all of them up");
    assert_mentions(cluster.refused("rota cluster verify"), "not every controller");
    assert_eq!(names(&cluster), "c1 c2 c3");
    cluster.run(format!("rota cluster remove {down} && sbatch --wait --wrap true"));
}

#[test]
fn a_leader_hands_over_before_it_exits() {
    let cluster = three_controllers("");
    let first = with_role(&cluster, "leader");
    cluster.run("rota cluster transfer");
    let leader = with_role(&cluster, "leader");
    assert_ne!(leader, first);
    cluster.signal(&leader, Signal::SIGTERM);
    eventually(|| member(&cluster, &leader)["role"] == "unreachable", true);
    let (successor, log) = (with_role(&cluster, "leader"), cluster.log(&leader));
    assert_mentions(log.split_once("stopping").unwrap().1, &format!("leader=\"{successor}\""));
}

#[test]
fn a_drill_changes_the_leader_and_disturbs_no_job() {
    let cluster = three_controllers("");
    let job = cluster.submit(format!("--wrap 'echo once >>ran; {UNTIL_GO}'"));
    let report: Value = serde_json::from_str(&cluster.run("rota cluster drill --json")).unwrap();
    assert!(report["old_leader"] != report["new_leader"] && report["probes"].as_u64() >= Some(20), "{report}");
    assert!(report["lost"] == 0 && report["doubled"] == 0 && report["pause_ms"].as_u64() > Some(0), "{report}");
    cluster.await_output("squeue -h -o %i", &job);
    cluster.run(format!("touch go; rota wait {job}"));
    assert_eq!(cluster.read("ran"), "once");
    eventually(|| cluster.try_run("rota cluster verify").code, 0);
}
