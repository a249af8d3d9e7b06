//! Between two passes, a new job gets what the last pass has left, and no more.

use rota_model::{Ended, JobId, Outcome, Report};
use rota_state::command::{Action, NodeReport};

use super::{World, spec};
use crate::{Leftovers, Memo, entries_of, keep_within_limits, plan, plan_with_leftovers};
use rota_dialects::config::from_toml;
use rota_state::command::ChangeDirectory;

/// n1 is full. n2 has one CPU left for an hour, after which a job has reserved it.
fn after_a_pass() -> (World, Leftovers) {
    let mut world = World::with("NodeName=n[1-2] CPUs=4 RealMemory=4096", "[users.bob]\nmax_jobs = 1");
    for options in ["-c 4 -t 600", "-c 3 -t 60", "-c 4 -t 60"] {
        world.submit(options);
    }
    let (_, leftovers) = plan_with_leftovers(&world.state, world.now, &Default::default(), None);
    (world, leftovers)
}

fn arrives_and_starts(world: &mut World, leftovers: &mut Leftovers, options: &str) -> bool {
    let id = world.enqueue("bob", spec(options)).unwrap();
    let plan = leftovers.plan_arrivals(&world.state, world.now, &Default::default());
    world.must(Action::Plan(plan));
    !world.is_waiting(id)
}

fn end_without_a_pass(world: &mut World, id: JobId) {
    let job = world.job(id);
    let report = Report::Ended(job.attempt(), Ended::new(Outcome::of_exit(0, 0)));
    world.must(Action::Report(NodeReport { node: job.shares()[0].node.clone(), report }));
}

#[test]
fn jobs_that_fit_start_one_after_another_without_a_pass() {
    let (mut world, mut leftovers) = after_a_pass();
    for id in 4..7 {
        assert!(arrives_and_starts(&mut world, &mut leftovers, "-t 30"));
        end_without_a_pass(&mut world, JobId(id));
    }
    assert!(!leftovers.needs_a_pass());
}

#[test]
fn only_a_burst_that_finds_room_calls_for_a_pass_at_once() {
    for (options, is_urgent) in [("-t 30", true), ("-t 61", false), ("-t 30 --hold", false)] {
        let (mut world, mut leftovers) = after_a_pass();
        (0..65).for_each(|_| _ = world.enqueue("bob", spec(options)).unwrap());
        leftovers.plan_arrivals(&world.state, world.now, &Default::default());
        assert_eq!(leftovers.has_a_burst(), is_urgent, "{options}");
    }
}

#[test]
fn a_new_job_delays_no_reservation() {
    let (mut world, mut leftovers) = after_a_pass();
    assert!(!arrives_and_starts(&mut world, &mut leftovers, "-t 61"));
    assert!(leftovers.needs_a_pass());
}

#[test]
fn what_a_job_gives_back_is_kept_for_the_queue() {
    let (mut world, mut leftovers) = after_a_pass();
    end_without_a_pass(&mut world, JobId(1));
    assert!(!arrives_and_starts(&mut world, &mut leftovers, "-c 2 -t 30"));
    assert!(leftovers.needs_a_pass());
}

#[test]
fn a_pass_and_an_arrival_do_not_both_use_the_last_of_a_limit() {
    let (mut world, mut leftovers) = after_a_pass();
    end_without_a_pass(&mut world, JobId(1));
    assert!(!arrives_and_starts(&mut world, &mut leftovers, "-c 4 -t 30"));
    let mut slow = plan(&world.state, world.now, &Default::default());
    assert_eq!(slow.starts[0].job, JobId(4));
    assert!(arrives_and_starts(&mut world, &mut leftovers, "-t 30"));
    keep_within_limits(&mut slow, &world.state, world.now);
    assert!(slow.starts.iter().all(|start| start.job != JobId(4)));
}

#[test]
fn a_limit_that_comes_free_is_kept_for_the_queue() {
    let mut world = World::with("NodeName=n[1-2] CPUs=4 RealMemory=4096", "[users.bob]\nmax_jobs = 1");
    let [first, _second] = [(); 2].map(|()| world.submit_as("bob", "-t 30"));
    let (_, mut leftovers) = plan_with_leftovers(&world.state, world.now, &Default::default(), None);
    end_without_a_pass(&mut world, first);
    assert!(!arrives_and_starts(&mut world, &mut leftovers, "-t 20"));
}

#[test]
fn a_long_queue_gets_the_same_plan_from_a_memo_and_in_several_entries() {
    let policy = |most: u32| {
        format!(
            r#"nodes = [{{ names = "n1", cpus = 1, memory = "9G" }}, {{ names = "n2", cpus = 3000, memory = "9G" }}]
            partitions = [{{ name = "main", nodes = "ALL" }}]
            policy.weights = {{ fair_share = 1000 }}
            accounts.lab = {{ open = true, max_cpus = {most} }}"#
        )
    };
    let mut world = World::from_toml(&policy(2101));
    world.submit("-A lab -w n1");
    (1..=1200).for_each(|size| _ = world.enqueue("ada", spec(&format!("-A lab -w n1 --mem={size}M"))).unwrap());
    world.enqueue("ada", spec("-A lab --mem=1M --array=1-2200")).unwrap();
    let with_memo = |world: &World, last| {
        let memo = Memo::after(last, &world.state, world.now);
        (plan_with_leftovers(&world.state, world.now, &Default::default(), memo.as_deref()).0, memo)
    };
    let (first, memo) = with_memo(&world, None);
    let (second, memo) = with_memo(&world, memo);
    assert!(memo.is_some() && first == second && first == plan(&world.state, world.now, &Default::default()));
    let entries = entries_of(first, &world.state);
    assert_eq!(entries.iter().map(|entry| entry.starts.len()).collect::<Vec<_>>(), [2048, 52]);

    world.must(Action::Plan(entries[0].clone()));
    let edits = world.state.directory().edits_to(&from_toml(policy(2050).as_bytes()).unwrap().directory);
    world.must(Action::ChangeDirectory(ChangeDirectory { by: "root".into(), edits, resets: Vec::new() }));
    assert_eq!(with_memo(&world, memo).0.starts.len(), 1);
}

#[test]
fn an_account_that_is_new_to_a_long_queue_gets_its_own_fair_share() {
    let mut world = World::from_toml(
        r#"nodes = [{ names = "n[1-2]", cpus = 1, memory = "9G" }]
        partitions = [{ name = "main", nodes = "ALL" }]
        policy.weights = { fair_share = 1000 }
        accounts = { busy.open = true, spent.open = true, fresh.open = true }"#,
    );
    world.submit_as("bob", "-A spent -t 60");
    world.run_to_next_end();
    world.submit("-A busy -w n1");
    world.wait(1);
    (1..=1200).for_each(|size| _ = world.enqueue("ada", spec(&format!("-A busy -w n1 --mem={size}M"))).unwrap());
    let memo = Memo::after(None, &world.state, world.now).unwrap();
    let starts =
        |world: &World| plan_with_leftovers(&world.state, world.now, &Default::default(), Some(&memo)).0.starts;
    assert_eq!(starts(&world), []);

    let [_, _, of_cyril] = [("bob", "-A spent"), ("ada", "-A busy"), ("cyril", "-A fresh")]
        .map(|(owner, options)| world.enqueue(owner, spec(options)).unwrap());
    assert_eq!(starts(&world).iter().map(|start| start.job).collect::<Vec<_>>(), [of_cyril]);
}
