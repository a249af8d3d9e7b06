//! Which nodes a job gets: by switches, by weights, and by features that are preferred, alike or counted.

use super::*;

/// Three leaves of four nodes, of which the first two have a switch to themselves.
fn tree(more: &str) -> World {
    World::from_toml(&format!(
        r#"nodes = [{{ names = "n[1-12]", cpus = 2, memory = "4G" }}, {{ names = "lone", cpus = 2, memory = "4G" }}]
        partitions = [{{ name = "main", nodes = "ALL" }}]
        [network]
        {more}
        switches = [
            {{ name = "a", nodes = "n[1-4]" }}, {{ name = "b", nodes = "n[5-8]" }}, {{ name = "c", nodes = "n[9-12]" }},
            {{ name = "ab", switches = "a,b" }}, {{ name = "top", switches = "ab,c" }},
        ]"#
    ))
}

fn occupy(world: &mut World, nodes: &str) -> JobId {
    world.submit(&format!("--exclusive -t 60 -w {nodes}"))
}

#[test]
fn a_job_spans_the_fewest_leaves_under_the_lowest_switch() {
    let mut world = tree("");
    occupy(&mut world, "n[1,5-6]");
    let jobs = ["-N 2 --exclusive", "-n 8", "-N 3 --exclusive"].map(|options| world.submit(options));
    assert_eq!(jobs.map(|id| world.nodes(id)), ["n[7-8]", "n[9-12]", "n[2-4]"]);

    let mut world = tree("");
    occupy(&mut world, "n[1,5]");
    let wide = world.submit("-N 6");
    assert_eq!(world.nodes(wide), "n[2-4,6-8]");
    assert!(world.refusal("-N 13").contains("not under switches that are joined"));
}

#[test]
fn a_job_waits_for_its_switches_only_as_long_as_it_said() {
    let mut world = tree("max_wait = \"1h\"");
    occupy(&mut world, "n[1,5,9]");
    let job = world.submit("-N 4 --exclusive --switches=1@10");
    assert!(world.why(job).starts_with("there is room for it, but not under at most 1 of the leaf switches"));
    world.wait(9);
    assert!(world.is_waiting(job));
    world.wait(1);
    assert_eq!(world.job(job).nodes().count(), 4);
}

#[test]
fn a_job_never_spans_more_blocks_than_it_needs() {
    let mut world = tree("block_size = 4");
    let in_the_way = occupy(&mut world, "n[1-2,5]");
    occupy(&mut world, "n9");
    let job = world.submit("-N 4 --exclusive -t 10");
    world.wait(30);
    assert!(world.is_waiting(job));
    world.exit(in_the_way, 0);
    assert_eq!(world.nodes(job), "n[1-4]");
}

const MIXED: &str = "NodeName=n[1-2] CPUs=4 RealMemory=8000 Weight=10 Features=intel,rack1
    NodeName=n3 CPUs=4 RealMemory=8000 Weight=10 Features=intel,amd,rack2
    NodeName=n4 CPUs=16 RealMemory=8000 Weight=50 Features=amd,rack2";

fn nodes_of(options: &str) -> String {
    let mut world = World::new(MIXED);
    let id = world.submit(options);
    world.nodes(id)
}

#[test]
fn lighter_nodes_go_first_even_if_it_takes_more_of_them() {
    assert_eq!(["-n 8", "-n 13", "-N 1-4"].map(nodes_of), ["n[1-2]", "n4", "n[1-4]"]);
}

#[test]
fn features_may_be_preferred_alike_or_counted() {
    assert_eq!(["--prefer=amd -c 8", "--prefer=amd -N 3"].map(nodes_of), ["n4", "n[1-3]"]);
    assert_eq!(["-C [rack2|rack1] -N 2", "-C [rack1|rack2] -n 9"].map(nodes_of), ["n[1-2]", "n4"]);
    assert_eq!(
        ["-C [amd*1&intel*3]", "-C amd*1 -N 2 -n 20", "-C [amd*1&rack2*1]"].map(nodes_of),
        ["n[1-4]", "n[3-4]", "n[3-4]"]
    );
}

#[test]
fn the_leaf_that_holds_the_job_is_found_behind_those_with_more_nodes() {
    let mut world = tree("block_size = 4");
    for options in ["-w n1", "-w n2", "-w n3", "-w n[5-6] --exclusive", "-w n[9-12] --exclusive"] {
        world.submit(options);
    }
    let first = world.submit("-N 2 --ntasks-per-node=2");
    assert_eq!(world.nodes(first), "n[7-8]");
    world.exit(first, 0);
    let second = world.submit("-N 2 -n 4");
    assert_eq!(world.nodes(second), "n[7-8]");
}

#[test]
fn counted_features_are_found_within_a_leaf_and_alike_ones_on_the_lightest_nodes() {
    let mut world = World::from_toml(
        r#"nodes = [
            { names = "n[1,3-4]", cpus = 2, memory = "4G", features = ["a"], weight = 9 },
            { names = "n2", cpus = 2, memory = "4G", features = ["b"] },
        ]
        partitions = [{ name = "main", nodes = "ALL" }]
        network.switches = [{ name = "left", nodes = "n[1-2]" }, { name = "right", nodes = "n[3-4]" }]"#,
    );
    let jobs = ["-C a*2", "-C [a|b]"].map(|options| world.submit(options));
    assert_eq!(jobs.map(|id| world.nodes(id)), ["n[3-4]", "n2"]);
}

#[test]
fn no_later_job_takes_the_nodes_with_which_one_would_stop_waiting_for_switches() {
    let mut world = tree("");
    occupy(&mut world, "n[2-4,6-12]");
    let job = world.submit("-N 2 --exclusive --switches=1 -t 60");
    let later = world.submit("-w n5 -t 60");
    world.wait(5);
    assert_eq!([job, later].map(|id| world.is_waiting(id)), [false, true]);
}
