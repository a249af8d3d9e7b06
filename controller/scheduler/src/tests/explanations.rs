//! What users are told of requests that cannot run, or cannot run yet.

use insta::assert_snapshot;
use rota_proto::log::{ChangeNodes, command::Action};
use rota_proto::{ChangeNodesRequest, change_nodes_request};

use super::{World, user};

const CLUSTER: &str = "Licenses=matlab:2
    NodeName=n[1-5] CPUs=8 RealMemory=32768 Features=ib
    NodeName=g1 CPUs=8 RealMemory=32768 Gres=gpu:a100:2
    PartitionName=main Nodes=n[1-5] Default=YES MaxTime=1-0
    PartitionName=gpu Nodes=g1";

#[test]
fn the_impossible_is_refused_with_its_arithmetic() {
    let mut world = World::new(CLUSTER);
    let requests = [
        "--mem=64G",
        "-c 4 --mem-per-cpu=10G",
        "-c 9",
        "-n 41",
        "-N 6",
        "-n 20 --mem=20G/task",
        "-N 2 --ntasks-per-node=9",
        "--gres=gpu:1",
        "-p gpu --gres=gpu:v100:1",
        "-p gpu --gres=gpu:3",
        "-n 3 -L matlab:1/task",
        "-L ansys",
        "-C opa",
        "-w g1",
        "-t 2-0",
        "-p long",
    ];
    assert_snapshot!(requests.map(|options| format!("{options}\n  {}\n", world.refusal(options))).concat(), @"");
}

#[test]
fn a_shortage_is_counted_and_the_remedy_works() {
    let mut world = World::new(CLUSTER);
    world.submit_as("bob", "-N 3 --mem=16G -t 90 -J relax");
    let id = world.submit("-N 5 --mem=29G -t 10");
    assert_snapshot!(world.why(id), @"");
    let remedied = world.submit("-N 5 --mem=16G -t 10");
    assert_eq!(world.status(remedied), "RUNNING");
}

#[test]
fn each_other_cause_is_named() {
    let mut world = World::with(CLUSTER, "[users.bob]\nmax_cpus = 4");
    let drain = Some(change_nodes_request::Action::Drain("fan".into()));
    let request = Some(ChangeNodesRequest { nodes: vec!["g1".into()], action: drain });
    world.must(Action::ChangeNodes(ChangeNodes { caller: Some(user("root")), request }));
    let first = world.submit_as("bob", "-n 3 -t 60");
    let jobs = [
        world.submit_as("bob", "-n 2"),
        world.submit("--hold"),
        world.submit("--begin=now+2hours"),
        world.submit(&format!("-d afterok:{first}")),
        world.submit("--array=1-9%2"),
        world.submit("-p gpu"),
    ];
    assert_snapshot!(jobs.map(|id| format!("{}: {}\n", world.status(id), world.why(id))).concat(), @"");
}
