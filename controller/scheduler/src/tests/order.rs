//! Small jobs go first, users get their shares, and no job waits for ever.

use std::collections::BTreeMap;

use rota_model::Seconds;

use super::{World, minutes};

const EIGHT_CPUS: &str = "NodeName=n[1-2] CPUs=4 RealMemory=4096";

/// Ada's part of the CPU time of the jobs that end in so many hours.
fn adas_part(world: &mut World, hours: u64) -> f64 {
    let (until, mut used) = (world.now + minutes(60 * hours), BTreeMap::<String, u64>::new());
    while world.now < until {
        let job = world.run_to_next_end();
        let cpus = job.allocation.unwrap().cpus();
        *used.entry(job.user.name).or_default() += cpus * job.spec.request.time_limit.length().unwrap().0;
    }
    used.get("ada").copied().unwrap_or(0) as f64 / used.values().sum::<u64>() as f64
}

#[test]
fn two_users_get_their_shares_however_they_cut_up_their_work() {
    // Each lasts for so many hours, which is long enough for the jobs of both to be old.
    let cuts = [
        ("-n 8 -t 120", "-t 240", 120),
        ("-n 4 -t 240", "-n 2 -t 90", 120),
        ("-t 600", "-n 8 -t 60", 240),
        ("-n 8 -t 12:00:00", "-t 3-0", 1440),
    ];
    for ((adas, bobs, hours), shares) in cuts.into_iter().flat_map(|cut| [(cut, 1), (cut, 3)]) {
        let mut world = World::with(EIGHT_CPUS, &format!("[users.bob]\nshares = {shares}"));
        world.submit_as("bob", &format!("{bobs} --array=1-9999"));
        world.submit_as("ada", &format!("{adas} --array=1-9999"));
        let part = adas_part(&mut world, hours) * f64::from(1 + shares);
        assert!((0.9..1.1).contains(&part), "{adas} against {bobs} with {shares} shares: {part}");
    }
}

#[test]
fn use_is_remembered_for_longer_where_jobs_run_for_days() {
    for (adas, bobs) in
        [("-n 8 -t 3-0", "-n 4 -t 12:00:00"), ("-n 8 -t 7-0", "-n 4 -t 1-0"), ("-t 14-0", "-n 8 -t 1-0")]
    {
        let mut world = World::with(EIGHT_CPUS, "");
        world.submit_as("bob", &format!("{bobs} --array=1-9999"));
        world.submit_as("ada", &format!("{adas} --array=1-9999"));
        let part = adas_part(&mut world, 24 * 365) * 2.0;
        assert!((0.9..1.1).contains(&part), "{adas} against {bobs}: {part}");
    }
}

#[test]
fn a_small_share_holds_though_each_turn_takes_the_whole_cluster_for_a_week() {
    let (wide, half, narrow) = ("-n 8 -t 7-0", "-n 4 -t 2-0", "-t 7-0");
    for (adas, bobs, shares) in [(wide, wide, 3), (wide, half, 3), (narrow, half, 3), (wide, wide, 9)] {
        let mut world = World::with(EIGHT_CPUS, &format!("[users.bob]\nshares = {shares}"));
        world.submit_as("bob", &format!("{bobs} --array=1-9999"));
        world.submit_as("ada", &format!("{adas} --array=1-9999"));
        let part = adas_part(&mut world, 24 * 7 * 20 * (1 + shares)) * (1 + shares) as f64;
        assert!((0.9..1.1).contains(&part), "{adas} against {bobs} with {shares} shares: {part}");
    }
}

#[test]
fn old_jobs_do_not_keep_a_newcomer_waiting() {
    for flood in ["-t 180", "-n 8 -t 180"] {
        let mut world = World::new(EIGHT_CPUS);
        world.submit(&format!("{flood} --array=1-9999"));
        adas_part(&mut world, 120);
        let newcomer = world.submit_as("bob", "-t 60");
        world.run_to_next_end();
        assert_eq!(world.status(newcomer), "RUNNING", "{flood}");
    }
}

#[test]
fn of_users_who_come_and_go_the_one_whose_jobs_have_been_short_goes_first() {
    let mut world = World::new("NodeName=n1 CPUs=1 RealMemory=1024");
    // Bob has used more than Ada, but his last jobs were short.
    for (owner, length) in [("ada", 60), ("bob", 90), ("bob", 1), ("bob", 1)] {
        let id = world.submit_as(owner, "-t 600");
        world.wait(length);
        world.exit(id, 0);
    }
    let running = world.submit_as("cyril", "-t 600");
    world.wait(1);
    let [adas, bobs] = ["ada", "bob"].map(|owner| world.submit_as(owner, "-t 600"));
    world.exit(running, 0);
    assert_eq!([world.status(adas), world.status(bobs)], ["RESOURCES", "RUNNING"]);
}

#[test]
fn a_job_that_has_waited_two_days_goes_before_those_of_lighter_users() {
    let mut world = World::with(EIGHT_CPUS, "[users.bob]\nshares = 100000");
    world.submit("-n 8 -t 600");
    world.run_to_next_end();
    world.wait(1);
    world.submit_as("bob", "-t 300 --array=1-9999");
    let (wide, submitted) = (world.submit("-n 8 -t 600"), world.now);
    while world.is_waiting(wide) {
        world.run_to_next_end();
    }
    assert_eq!(Seconds::from(world.now - submitted), minutes(50 * 60));
}

#[test]
fn its_owners_jobs_in_another_partition_do_not_keep_a_job_from_being_overdue() {
    let cluster = "NodeName=n[1-2] CPUs=4 RealMemory=4096
        PartitionName=main Nodes=n1 Default=YES\nPartitionName=other Nodes=n2";
    for elsewhere in ["-t 300 --array=1-9999", "-n 4 -t 40-0 --array=1-2"] {
        let mut world = World::with(cluster, "[users.bob]\nshares = 100000");
        world.submit(&format!("-p other {elsewhere}"));
        world.submit_as("bob", "-t 300 --array=1-9999");
        let (wide, submitted) = (world.submit("-n 4 -t 600"), world.now);
        while world.is_waiting(wide) {
            world.run_to_next_end();
        }
        assert_eq!(Seconds::from(world.now - submitted), minutes(50 * 60), "{elsewhere}");
    }
}

#[test]
fn short_wide_jobs_win_their_share_from_long_narrow_ones_that_end_one_by_one() {
    let mut world = World::new("NodeName=n1 CPUs=16 RealMemory=16384");
    // Each of Bob's ends after two of Ada's, so that no two of his come free together.
    for limit in 0..14 {
        world.submit_as("bob", &format!("-t {}", 45 + 40 * limit));
    }
    world.submit("-n 2 -t 20 --array=1-9999");
    world.submit_as("bob", "-t 600 --array=1-9999");
    let part = adas_part(&mut world, 60);
    assert!((0.45..0.6).contains(&part), "{part}");
}
