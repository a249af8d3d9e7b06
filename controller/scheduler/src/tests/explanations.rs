//! What users are told of requests that cannot run, or cannot run yet.

use insta::assert_snapshot;
use rota_model::NodeChange;
use rota_state::command::{Action, ChangeNodes};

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
    assert_snapshot!(requests.map(|options| format!("{options}\n  {}\n", world.refusal(options))).concat(), @r#"
    --mem=64G
      job asks for 64G on one node; the largest has 32G. With --mem=32G it would fit
    -c 4 --mem-per-cpu=10G
      job asks for 40G on one node (4 CPUs x 10G); the largest has 32G. With --mem-per-cpu=8G it would fit
    -c 9
      job asks for 9 CPUs on one node; the largest has 8 CPUs. With 8 CPUs per task it would fit
    -n 41
      job asks for 41 tasks of 1 CPU each; partition main has room for 40. With 40 tasks it would fit
    -N 6
      job asks for 6 nodes; partition main has 5. With 5 nodes it would fit
    -n 20 --mem=20G/task
      job asks for 20 tasks of 20G each; partition main has room for 5. With --mem=8G/task it would fit
    -N 2 --ntasks-per-node=9
      job asks for 9 CPUs on one node; the largest has 8 CPUs
    --gres=gpu:1
      job asks for 1 GPU on one node; the largest has 0 GPUs. In partition gpu it would fit
    -p gpu --gres=gpu:v100:1
      there is no GPU type "v100"; the cluster has a100
    -p gpu --gres=gpu:3
      job asks for 3 GPUs on one node; the largest has 2 GPUs. With 2 GPUs per node it would fit
    -n 3 -L matlab:1/task
      job asks for 3 matlab licences, and the cluster has 2. With 2 tasks it would fit
    -L ansys
      there is no licence or resource "ansys"; the cluster has matlab
    -C opa
      there is no node feature "opa"; the cluster has ib
    -w g1
      job names g1, which it cannot use in partition main. Without naming its nodes it would fit
    -t 2-0
      job asks for 2d, and partition main allows 1d. With a time limit of 1d it would fit
    -p long
      there is no partition "long"; the cluster has main, gpu
    "#);
}

#[test]
fn a_shortage_is_counted_and_the_remedy_works() {
    let mut world = World::new(CLUSTER);
    world.submit_as("bob", "-N 3 --mem=16G -t 90 -J relax");
    let id = world.submit("-N 5 --mem=29G -t 10");
    assert_snapshot!(world.why(id), @"
    needs 3 more nodes with 29G free; 2 have it
    job 1 of bob holds 3 CPUs and 48G on n[1-3] for up to 1h 30m
    it is next in line, and expected to start in 1h 30m
    With --mem=16G it would start now
    With 2 nodes it would start now
    ");
    let remedied = world.submit("-N 5 --mem=16G -t 10");
    assert_eq!(world.status(remedied), "RUNNING");
}

#[test]
fn each_other_cause_is_named() {
    let mut world = World::with(CLUSTER, "[users.bob]\nmax_cpus = 4");
    let (nodes, change) = (vec!["g1".into()], NodeChange::Drain("fan".into()));
    world.must(Action::ChangeNodes(ChangeNodes { caller: user("root"), nodes, change }));
    let first = world.submit_as("bob", "-n 3 -t 60");
    let jobs = [
        world.submit_as("bob", "-n 2"),
        world.submit("--hold"),
        world.submit("--begin=now+2hours"),
        world.submit(&format!("-d afterok:{first}")),
        world.submit("--array=1-9%2"),
        world.submit("-p gpu"),
    ];
    assert_snapshot!(jobs.map(|id| format!("{}: {}\n", world.status(id), world.why(id))).concat(), @"
    USER_LIMIT: user bob has 3 CPUs running and may have 4 (max_cpus); the job needs 2 more
    enough of that is free in 1h at the latest, when job 1 ends
    it is number 2 in line, and expected to start in 1h
    With 1 task it would start now
    HELD_BY_USER: it is held; `rota release 3` lets it start
    BEGIN_TIME: it may not begin for another 2h
    it is number 3 in line, and expected to start in 2h
    DEPENDENCY: it waits for job 1 to succeed
    job 1 is running
    it is next in line, and expected to start in 1h
    ARRAY_THROTTLE: its array runs 2 tasks, which is as many as its throttle allows
    it is number 4 in line, and expected to start in 1d
    NODES_UNAVAILABLE: nodes that it needs are not available (g1: drained by root, fan)
    it is next in line, and its start cannot be foreseen
    ");
}
