//! A job that could start does start, whatever else is queued.

use rota_model::{JobId, Reservation, ReservationChange, Seconds};
use rota_state::command::{Action, ChangeReservation};

use super::{World, minutes, spec};

const TWO_PARTITIONS: &str = "NodeName=n1,g1 CPUs=4 RealMemory=8192
    PartitionName=main Nodes=n1 Default=YES\nPartitionName=other Nodes=g1";

/// Starts four jobs a minute apart, so that they never end together.
fn stagger(world: &mut World, owner: &str, options: &str) {
    for _ in 0..4 {
        world.submit_as(owner, options);
        world.wait(1);
    }
}

/// How many jobs end before this one starts, up to 100.
fn ends_before(world: &mut World, id: JobId) -> usize {
    let mut ends = 0;
    while world.is_waiting(id) && ends < 100 {
        world.run_to_next_end();
        ends += 1;
    }
    ends
}

#[test]
fn no_number_of_blocked_requests_hides_a_job_that_fits() {
    let mut world = World::new(TWO_PARTITIONS);
    world.submit("-c 3 --mem=1G -t 60");
    (1..=3000).for_each(|i| _ = world.enqueue("ada", spec(&format!("-c 2 --mem={i}M -t 60"))).unwrap());
    let jobs = ["-p other", "--mem=1G -t 5"].map(|options| world.submit(options));
    assert_eq!(jobs.map(|id| world.status(id)), ["RUNNING"; 2]);
    assert!(world.why(JobId(3001)).starts_with("needs 1 node with 2 CPUs"), "{}", world.why(JobId(3001)));
}

#[test]
fn no_number_of_throttled_arrays_hides_a_job_of_their_class() {
    let mut world = World::new("NodeName=n1 CPUs=400 RealMemory=400000");
    (0..300).for_each(|_| _ = world.enqueue("ada", spec("--array=1-9%1")).unwrap());
    let last = world.submit("");
    assert_eq!((world.running().len(), &*world.status(last)), (301, "RUNNING"));
}

#[test]
fn jobs_that_wait_for_something_else_take_no_reservation_from_a_wide_job() {
    let cluster = "Licenses=solver:1\nNodeName=n1 CPUs=4 RealMemory=8192
        NodeName=g1 CPUs=1 RealMemory=99999 Gres=gpu:1 Features=big
        PartitionName=main Nodes=ALL Default=YES\nPartitionName=other Nodes=g1";
    for elsewhere in ["-p other", "--gres=gpu:1", "--mem=50G", "-C big", "-w g1", "-L solver"] {
        let mut world = World::new(cluster);
        world.submit("-w g1 -L solver -t 6000");
        (1..=20).for_each(|limit| _ = world.submit(&format!("{elsewhere} -t {limit}")));
        stagger(&mut world, "ada", "-t 60");
        let wide = world.submit("-c 4 -t 60");
        world.submit("--array=1-1000 -t 60");
        assert_eq!(ends_before(&mut world, wide), 4, "{elsewhere}");
    }
}

#[test]
fn a_short_job_is_promised_its_place_whichever_resource_makes_it_large() {
    for large in ["-c 4 --mem=1G", "--gres=gpu:4 --mem=1G", "--mem=8G", "--mem=1G -L solver:4"] {
        let cluster = "Licenses=solver:4\nNodeName=n1 CPUs=4 RealMemory=8192 Gres=gpu:4";
        let mut world = World::with(cluster, "[users.bob]\nshares = 100000");
        let earlier = world.submit("-c 4 -t 60");
        world.wait(60);
        world.exit(earlier, 0);
        let small = "--gres=gpu:1 --mem=2G -L solver -t 5";
        stagger(&mut world, "bob", small);
        world.submit_as("bob", &format!("{small} --array=1-1000"));
        let id = world.submit(&format!("{large} -t 5"));
        assert!(world.why(id).contains("its place is promised"), "{large}: {}", world.why(id));
        assert_eq!(ends_before(&mut world, id), 4, "{large}");
    }
}

#[test]
fn a_job_without_a_time_limit_is_promised_its_place_once_fleeting_jobs_have_passed_it() {
    let mut world = World::with("NodeName=n1 CPUs=4 RealMemory=8192", "[users.bob]\nshares = 100000");
    let earlier = world.submit("-c 4");
    world.wait(60);
    world.exit(earlier, 0);
    world.wait(1);
    world.submit_as("bob", "--array=1-1000");
    let wide = world.submit("-c 4");
    for _ in 0..8 {
        assert!(world.is_waiting(wide));
        world.now = world.now + Seconds(1);
        world.exit(world.running()[0].id, 0);
    }
    assert_eq!(world.status(wide), "RUNNING");
}

#[test]
fn a_users_later_jobs_do_not_keep_their_limit_from_an_earlier_one() {
    let mut world = World::with("NodeName=n1 CPUs=16 RealMemory=16384", "[users.ada]\nmax_cpus = 4");
    stagger(&mut world, "ada", "-t 60");
    let wide = world.submit("-c 4 -t 60");
    world.submit("--array=1-1000 -t 60");
    let other = world.submit_as("bob", "-c 12 -t 600");
    assert_eq!(world.status(other), "RUNNING");
    assert_eq!(ends_before(&mut world, wide), 4);
}

#[test]
fn a_range_shrinks_to_what_limits_and_licences_allow() {
    let cluster = "Licenses=solver:5\nNodeName=n[1-4] CPUs=4 RealMemory=8192 Gres=gpu:1";
    let cpus_of = |options: &str, max_tasks| {
        let mut world =
            World::with(cluster, "[accounts.any]\n[accounts.nine]\nmax_cpus = 9\n[accounts.one]\nmax_gpus = 1");
        let mut spec = spec(options);
        spec.request.groups[0].max_tasks = max_tasks;
        let id = world.enqueue("ada", spec).unwrap();
        world.schedule();
        world.job(id).allocation.map(|allocation| allocation.cpus())
    };
    assert_eq!(cpus_of("-A any -N 1-4 -c 4", 0), Some(16));
    assert_eq!(cpus_of("-A nine -N 1-4 -c 4", 0), Some(8));
    assert_eq!(cpus_of("-A nine -n 2", 16), Some(9));
    assert_eq!(cpus_of("-A any -n 2 -L solver:1/task", 16), Some(5));
    assert_eq!(cpus_of("-A one -N 1-4 -n 4 --gres=gpu:1", 0), Some(4));
}

#[test]
fn whole_nodes_are_chosen_within_a_limit_or_else_refused() {
    let cluster = "NodeName=s[1-2] CPUs=4 RealMemory=8192\nNodeName=large CPUs=16 RealMemory=8192";
    let mut world = World::with(cluster, "[accounts.two]\nmax_cpus = 2\n[accounts.eight]\nmax_cpus = 8");
    let id = world.submit("-A eight --exclusive -n 8");
    assert_eq!(Vec::from_iter(world.job(id).nodes()), ["s1", "s2"]);
    assert_eq!(
        world.refusal("-A two --exclusive"),
        "job would get, on the nodes that it needs, 4 CPUs, and account two may use 2 at once (max_cpus)"
    );
}

#[test]
fn a_job_that_waits_for_gpus_is_told_who_holds_them() {
    let mut world = World::new("NodeName=g1 CPUs=8 RealMemory=8192 Gres=gpu:a100:4");
    world.submit_as("bob", "--gres=gpu:3 -t 90");
    let id = world.submit("--gres=gpu:2 -t 10");
    world.now = world.now + minutes(30);
    assert!(
        world.why(id).contains("job 1 of bob holds 3 GPUs, 1 CPU and 1G on g1 for up to 1h\n"),
        "{}",
        world.why(id)
    );
}

#[test]
fn a_reservation_that_is_far_off_and_has_no_end_changes_nothing_now() {
    let mut world = World::new("NodeName=n1 CPUs=4 RealMemory=4096");
    let far_off =
        Reservation { nodes: vec!["n1".into()], start: world.now + Seconds::days(30), ..Reservation::named("r") };
    let change = ReservationChange::Create(Reservation { maintenance: true, ..far_off });
    world.must(Action::ChangeReservation(ChangeReservation { by: "root".into(), change }));
    let jobs = ["-t 10", "-c 4 -t 10", "-t 600"].map(|options| world.submit(options));
    assert_eq!(jobs.map(|id| world.status(id)), ["RUNNING", "RESOURCES", "PRIORITY"]);
}

#[test]
fn groups_share_a_node_where_two_would_pass_a_limit() {
    let cluster = "NodeName=n1 CPUs=2 RealMemory=8192 Gres=gpu:2\nNodeName=n2 CPUs=8 RealMemory=8192 Gres=gpu:2";
    let mut world = World::with(cluster, "[users.ada]\nmax_gpus = 1");
    let mut spec = spec("-c 2 --gres=gpu:1");
    spec.request.groups.push(Default::default());
    let id = world.enqueue("ada", spec).unwrap();
    world.schedule();
    assert_eq!(Vec::from_iter(world.job(id).nodes()), ["n2"]);
}
