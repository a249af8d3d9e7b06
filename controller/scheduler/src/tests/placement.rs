//! Where jobs land.

use insta::assert_snapshot;

use super::World;

const UNEQUAL_NODES: &str = "
    NodeName=compute-0-[0-3] CPUs=8 RealMemory=24109
    NodeName=compute-0-4 CPUs=8 RealMemory=16053
    NodeName=compute-0-[5-9,11-12] CPUs=8 RealMemory=12013
    NodeName=compute-0-10 CPUs=2 RealMemory=12013
    NodeName=compute-0-[13-17] CPUs=8 RealMemory=7985";

#[test]
fn memory_per_task_is_kept_on_unequal_nodes() {
    let mut world = World::new(UNEQUAL_NODES);
    let [first, second, third] = [(); 3].map(|()| world.submit("-n 24 --mem=3700M/task -t 6:00:00"));
    assert_snapshot!(world.shares(first), @"
    compute-0-0: 6 tasks, 6 CPUs, 21.7G
    compute-0-1: 6 tasks, 6 CPUs, 21.7G
    compute-0-2: 6 tasks, 6 CPUs, 21.7G
    compute-0-3: 6 tasks, 6 CPUs, 21.7G
    ");
    assert_snapshot!(world.shares(second), @"
    compute-0-4: 4 tasks, 4 CPUs, 14.5G
    compute-0-5: 3 tasks, 3 CPUs, 10.8G
    compute-0-6: 3 tasks, 3 CPUs, 10.8G
    compute-0-7: 3 tasks, 3 CPUs, 10.8G
    compute-0-8: 3 tasks, 3 CPUs, 10.8G
    compute-0-9: 3 tasks, 3 CPUs, 10.8G
    compute-0-10: 2 tasks, 2 CPUs, 7400M
    compute-0-11: 3 tasks, 3 CPUs, 10.8G
    ");
    assert_snapshot!(world.why(third), @"
    needs room for 24 tasks of 1 CPU and 3700M each; there is room for 13
    job 1 of ada holds 24 CPUs and 86.7G on compute-0-[0-3] for up to 6h
    it is next in line, and expected to start in 6h
    With --mem=1996M/task it would start now
    With 13 tasks it would start now
    ");
    world.exit(first, 0);
    assert_eq!(world.status(third), "RUNNING");
}

#[test]
fn tasks_as_large_as_a_node_get_one_each() {
    let mut world = World::new("NodeName=n[01-30] CPUs=16 RealMemory=64000");
    let id = world.submit("-n 24 -c 16");
    let shares: Vec<_> = world.job(id).shares().iter().map(|it| (it.task_count(), it.cpus.len())).collect();
    assert_eq!(shares, [(1, 16); 24]);
}

#[test]
fn tasks_spread_evenly_over_exclusive_nodes() {
    let mut world = World::new("NodeName=n[1-9] CPUs=16 RealMemory=65536");
    let small = world.submit("-n 1");
    let id = world.submit("-n 24 -N 8 --exclusive");
    assert_eq!(world.shares(small), "n1: 1 tasks, 1 CPUs, 4G\n");
    assert_snapshot!(world.shares(id), @"
    n2: 3 tasks, 16 CPUs, 64G
    n3: 3 tasks, 16 CPUs, 64G
    n4: 3 tasks, 16 CPUs, 64G
    n5: 3 tasks, 16 CPUs, 64G
    n6: 3 tasks, 16 CPUs, 64G
    n7: 3 tasks, 16 CPUs, 64G
    n8: 3 tasks, 16 CPUs, 64G
    n9: 3 tasks, 16 CPUs, 64G
    ");
}

#[test]
fn memory_and_licences_per_job_are_not_multiplied() {
    let mut world = World::new("Licenses=matlab:2\nNodeName=n[1-3] CPUs=16 RealMemory=65536");
    let [first, second, third] = [(); 3].map(|()| world.submit("-c 10 --mem=40G/job -L matlab:1"));
    assert_eq!(world.shares(first) + &world.shares(second), "n1: 1 tasks, 10 CPUs, 40G\nn2: 1 tasks, 10 CPUs, 40G\n");
    assert_eq!(world.state.ledger().licences_used("matlab"), 2);
    assert_snapshot!(world.why(third), @"
    needs 1 matlab licence; 0 of 2 are free for it
    job 1 of ada holds 1 matlab, with no time limit
    job 2 of ada holds 1 matlab, with no time limit
    it is next in line, and its start cannot be foreseen
    ");
    assert_snapshot!(world.refusal("-c 10 --mem-per-cpu=40G"), @"job asks for 400G on one node (10 CPUs x 40G); the largest has 64G. With --mem-per-cpu=6G it would fit");
}

#[test]
fn it_takes_the_fewest_nodes_and_then_the_tightest() {
    let mut world = World::new("NodeName=large CPUs=32 RealMemory=32768\nNodeName=small[1-3] CPUs=8 RealMemory=8192");
    let [fits_small, needs_large] = ["-n 8", "-n 12"].map(|options| world.submit(options));
    assert_eq!(world.shares(fits_small), "small1: 8 tasks, 8 CPUs, 8G\n");
    assert_eq!(world.shares(needs_large), "large: 12 tasks, 12 CPUs, 12G\n");
}

#[test]
fn gpu_nodes_are_kept_for_gpu_jobs_and_types_are_honoured() {
    let mut world =
        World::new("NodeName=g1 CPUs=4 RealMemory=4096 Gres=gpu:v100:1,gpu:a100:2\nNodeName=n1 CPUs=8 RealMemory=8192");
    let jobs = ["-n 1", "--gres=gpu:a100:1", "--gres=gpu:2"].map(|options| world.submit(options));
    assert_snapshot!(jobs.map(|id| world.shares(id)).concat(), @"
    n1: 1 tasks, 1 CPUs, 1G
    g1: 1 tasks, 1 CPUs, 1G, GPUs [1]
    g1: 1 tasks, 1 CPUs, 1G, GPUs [0, 2]
    ");
}

#[test]
fn a_node_range_takes_what_is_free() {
    let mut world = World::new("NodeName=n[1-4] CPUs=1 RealMemory=1024");
    world.submit("-w n2");
    let id = world.submit("-N 2-8");
    assert_eq!(Vec::from_iter(world.job(id).nodes()), ["n1", "n3", "n4"]);
}

#[test]
fn features_exclusions_and_partitions_narrow_the_choice() {
    let mut world = World::new(
        "NodeName=a[1-2] CPUs=1 RealMemory=1024 Features=intel,ib\nNodeName=b1 CPUs=1 RealMemory=1024 Features=amd,ib
         PartitionName=one Nodes=a[1-2] Default=YES\nPartitionName=two Nodes=a2,b1",
    );
    let jobs = ["-C ib&(intel|amd) -x a1", "-p one,two -C amd", "-p two,one"].map(|options| world.submit(options));
    let place = |id| format!("{} in {}", world.job(id).shares()[0].node, world.job(id).partitions()[0]);
    assert_eq!(jobs.map(place), ["a2 in one", "b1 in two", "a1 in one"]);
}
