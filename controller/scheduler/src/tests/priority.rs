//! Tiers, the tree of accounts, a site's weights, and priorities that are set by hand.

use rota_model::*;

use super::World;
use crate::standings;

const ONE_CPU: &str = r#"
nodes = [{ names = "n1", cpus = 1, memory = "1G" }]
partitions = [
  { name = "main", nodes = "n1", default = true },
  { name = "favoured", nodes = "n1", priority = 10 },
  { name = "urgent", nodes = "n1", tier = 2 },
]
"#;
const TREE: &str = r#"
[accounts]
science = { shares = 3 }
physics = { parent = "science", members = ["ada", "bob"], shares = 2 }
chemistry = { parent = "science", members = ["cyril"] }
arts = { members = ["dora"] }
"#;
const WEIGHTS: &str = "policy.weights = { age = 100, fair_share = 1000, partition = 10000, qos = 100000 }\n";
const HIGH: &str = "qos.high.priority = 5\nusers.'*'.qos = ['+high']\n";

/// Queues the jobs behind one that runs, lets `meddle` change them, and gives the order in which they start.
fn order(policy: &str, jobs: &[(&str, &str)], meddle: impl Fn(&mut World, &[JobId])) -> Vec<usize> {
    let mut world = World::from_toml(&format!("{ONE_CPU}{policy}"));
    world.submit_as("root", "-t 1");
    let ids: Vec<_> = jobs.iter().map(|(owner, options)| world.submit_as(owner, &format!("-t 1 {options}"))).collect();
    meddle(&mut world, &ids);
    world.run_to_next_end();
    let ended = ids.iter().map(|_| world.run_to_next_end().id);
    ended.map(|id| ids.iter().position(|&it| it == id).unwrap()).collect()
}

fn update(world: &mut World, id: JobId, update: JobUpdate) {
    world.change(id, JobChange::Update(update.into()));
}

#[test]
fn each_level_of_the_tree_gets_its_shares_under_either_order() {
    for policy in ["", "policy.weights.fair_share = 1000\n"] {
        let mut world = World::from_toml(&format!("{ONE_CPU}{policy}{TREE}"));
        // Ada's are shorter than Bob's, which must gain her nothing.
        for (owner, limit) in [("ada", 20), ("bob", 30), ("cyril", 30), ("dora", 30)] {
            world.submit_as(owner, &format!("-t {limit} --array=1-99"));
        }
        let jobs: Vec<_> = (0..81).map(|_| world.run_to_next_end()).collect();
        for user in ["ada", "bob", "cyril", "dora"] {
            let own = jobs.iter().filter(|job| job.user.name == user);
            let hours = own.map(|job| job.spec.request.time_limit.length().unwrap().0).sum::<u64>() as f64 / 3600.0;
            assert!((8.1..9.9).contains(&hours), "{user} has had {hours} of 36 hours under {policy:?}");
        }
    }
}

#[test]
fn fair_tree_puts_every_user_of_an_account_that_has_had_less_first() {
    let mut world = World::from_toml(&format!("{ONE_CPU}{WEIGHTS}{TREE}"));
    for (owner, limit) in [("ada", 90), ("dora", 20)] {
        world.submit_as(owner, &format!("-t {limit}"));
        world.run_to_next_end();
    }
    let users = standings(&world.state, world.now).into_iter().filter_map(|row| Some((row.user?, row.fair_share?)));
    let factors: Vec<_> = users.map(|(user, factor)| format!("{user} {factor:.1}")).collect();
    assert_eq!(factors, ["root 1.0", "dora 0.8", "cyril 0.6", "ada 0.2", "bob 0.4"]);
}

#[test]
fn a_tier_goes_before_a_qos_and_that_before_age() {
    let jobs = [("ada", ""), ("ada", "-q high"), ("bob", "-p urgent")];
    for policy in [HIGH.into(), format!("{WEIGHTS}{HIGH}")] {
        assert_eq!(order(&policy, &jobs, |_, _| {}), [2, 1, 0], "{policy}");
    }
}

#[test]
fn naming_a_higher_tier_too_gains_nothing_in_the_lower() {
    let mut world = World::from_toml(
        r#"nodes = [{ names = "n[1-2]", cpus = 1, memory = "1G" }]
        partitions = [{ name = "main", nodes = "n1", default = true }, { name = "lab", nodes = "n2", tier = 9 }]"#,
    );
    let [in_main, _] = ["-t 5", "-p lab -t 600"].map(|options| world.submit(options));
    world.wait(1);
    let [bobs, adas] = [("bob", ""), ("ada", "-p main,lab")].map(|(owner, options)| world.submit_as(owner, options));
    world.exit(in_main, 0);
    assert_eq!([world.status(bobs), world.status(adas)], ["RUNNING", "RESOURCES"]);
}

#[test]
fn a_priority_is_the_sum_of_its_weighted_factors_less_its_nice_value() {
    let mut world = World::from_toml(&format!("{ONE_CPU}{WEIGHTS}{HIGH}"));
    world.submit_as("root", "");
    let id = world.submit("-q high --nice=7");
    world.wait(7 * 1440 / 2);
    assert_eq!(world.job(id).priority, 50 + 1000 + 1000 + 100_000 - 7);
    assert_eq!(order(WEIGHTS, &[("ada", ""), ("ada", "-p favoured")], |_, _| {}), [1, 0]);
}

#[test]
fn a_priority_by_hand_counts_on_the_scale_that_is_shown() {
    let set = |priorities: [u32; 2]| {
        move |world: &mut World, ids: &[JobId]| {
            update(world, ids[0], JobUpdate { priority: Some(priorities[0]), ..JobUpdate::default() });
            update(world, ids[2], JobUpdate { priority: Some(priorities[1]), ..JobUpdate::default() });
        }
    };
    let jobs = [("ada", ""), ("bob", ""), ("cyril", "")];
    assert_eq!(order("", &jobs, set([1, 2_000_000])), [2, 1, 0]);
    assert_eq!(order(WEIGHTS, &jobs, set([1, 9000])), [2, 1, 0]);
}

#[test]
fn top_puts_a_job_before_its_owners_others() {
    let top = |world: &mut World, ids: &[JobId]| update(world, ids[2], JobUpdate { top: true, ..JobUpdate::default() });
    for policy in ["", WEIGHTS] {
        assert_eq!(order(policy, &[("ada", ""), ("ada", ""), ("ada", "--nice=5")], top), [2, 0, 1]);
    }
}
