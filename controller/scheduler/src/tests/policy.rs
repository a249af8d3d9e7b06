//! Who goes first, and what keeps a job waiting.

use rota_model::*;
use rota_state::command::*;

use super::{World, minutes, spec, user};

const ONE_CPU: &str = "NodeName=n1 CPUs=1 RealMemory=1024";

/// Ends the one running job after an hour, again and again, and gives the owners in their order.
fn turns(world: &mut World, count: usize) -> Vec<String> {
    let turn = |_| {
        let job = world.running().remove(0);
        world.wait(60);
        world.exit(job.id, 0);
        job.user.name.clone()
    };
    (0..count).map(turn).collect()
}

#[test]
fn users_take_turns_by_their_shares() {
    let mut world = World::with(ONE_CPU, "[users.bob]\nshares = 3");
    world.submit_as("ada", "--array=1-20");
    world.submit_as("bob", "--array=1-20");
    assert_eq!(turns(&mut world, 16).iter().filter(|owner| *owner == "bob").count(), 12);
}

#[test]
fn an_account_gains_nothing_from_having_more_users() {
    let mut world = World::with(ONE_CPU, "[accounts.large]\n[accounts.small]");
    for (owner, account) in [("ada", "large"), ("bob", "large"), ("cyril", "large"), ("dora", "small")] {
        world.submit_as(owner, &format!("--array=1-20 -A {account}"));
    }
    assert_eq!(turns(&mut world, 12).iter().filter(|owner| *owner == "dora").count(), 6);
}

#[test]
fn a_new_label_for_each_job_gains_nothing() {
    let mut world = World::new(ONE_CPU);
    (0..20).for_each(|number| _ = world.submit_as("ada", &format!("-A label{number}")));
    world.submit_as("bob", "--array=1-20");
    assert_eq!(turns(&mut world, 12).iter().filter(|owner| *owner == "bob").count(), 6);
}

#[test]
fn past_use_fades() {
    let next_after = |days: u64| {
        let mut world = World::new(ONE_CPU);
        let long = world.submit_as("ada", "");
        world.wait(600);
        world.exit(long, 0);
        world.wait(days * 1440);
        world.submit_as("bob", "--array=1-2");
        world.submit_as("ada", "");
        turns(&mut world, 2).remove(1)
    };
    assert_eq!([next_after(0), next_after(70)], ["bob", "ada"]);
}

#[test]
fn nice_goes_before_age() {
    let mut world = World::new(ONE_CPU);
    let [first, nice, young] = ["", "--nice=10", ""].map(|options| world.submit(options));
    world.exit(first, 0);
    assert_eq!([world.status(young), world.status(nice)], ["RUNNING", "RESOURCES"]);
}

#[test]
fn a_wide_job_starts_when_its_reservation_says() {
    let mut world = World::new("NodeName=n[1-2] CPUs=2 RealMemory=2048");
    world.submit("-N 1 -n 2 -t 15");
    world.submit("-N 1 -n 2 -t 30");
    let wide = world.submit("-N 2 -n 4 -t 10");
    let promised = world.job_with_forecast(wide).expected_start.unwrap();
    assert_eq!(promised, world.now + minutes(30));

    // Bob has used nothing, so fair-share alone would give him each CPU as it comes free.
    let mut backfilled = 0;
    while world.status(wide) != "RUNNING" {
        assert!(world.now < promised, "{}", world.why(wide));
        world.submit_as("bob", "-t 10");
        world.now = world.now + minutes(5);
        for job in world.running() {
            if job.started().unwrap() + job.spec.request.time_limit.length().unwrap() <= world.now {
                backfilled += usize::from(job.user.name == "bob");
                world.exit(job.id, 0);
            }
        }
    }
    assert_eq!((world.now, backfilled), (promised, 2));
}

#[test]
fn limits_hold_for_users_and_for_accounts() {
    let limits = "[users.\"*\"]\nmax_jobs = 2\n[accounts.lab]\nmax_gpus = 1";
    let mut world = World::with("NodeName=n1 CPUs=16 RealMemory=16384 Gres=gpu:4", limits);
    let adas = [(); 3].map(|()| world.submit(""));
    let labs = ["bob", "cyril"].map(|owner| world.submit_as(owner, "-A lab --gres=gpu:1"));
    assert_eq!(adas.map(|id| world.status(id)), ["RUNNING", "RUNNING", "USER_LIMIT"]);
    assert_eq!(labs.map(|id| world.status(id)), ["RUNNING", "ACCOUNT_LIMIT"]);
    world.exit(labs[0], 0);
    assert_eq!(world.status(labs[1]), "RUNNING");
}

#[test]
fn only_jobs_that_end_in_time_start_before_maintenance() {
    let mut world = World::new("NodeName=n1 CPUs=4 RealMemory=4096");
    let (start, end) = (world.now + minutes(60), world.now + minutes(120));
    let window =
        Reservation { nodes: vec!["n1".into()], start, end: Some(end), maintenance: true, ..Reservation::named("m") };
    let change = ReservationChange::Create(window);
    world.must(Action::ChangeReservation(ChangeReservation { by: "root".into(), change }));
    let [long, short] = ["-t 61", "-t 60"].map(|options| world.submit(options));
    let inside = world.submit_as("root", "--reservation=m -t 5");
    assert_eq!([long, short, inside].map(|id| world.status(id)), ["NODES_UNAVAILABLE", "RUNNING", "RESERVATION"]);
    assert_eq!(world.job_with_forecast(long).expected_start, Some(end));
    world.wait(60);
    assert_eq!([long, inside].map(|id| world.status(id)), ["NODES_UNAVAILABLE", "RUNNING"]);
    world.wait(60);
    assert_eq!(world.status(long), "RUNNING");
}

#[test]
fn a_job_waits_for_its_begin_time() {
    let mut world = World::new(ONE_CPU);
    let id = world.submit("--begin=now+10minutes");
    world.wait(9);
    assert_eq!(world.status(id), "BEGIN_TIME");
    world.wait(1);
    assert_eq!(world.status(id), "RUNNING");
}

#[test]
fn an_array_keeps_to_its_steps_and_its_throttle() {
    let mut world = World::new("NodeName=n1 CPUs=8 RealMemory=8192");
    let array = world.submit("--array=0-12:3%2");
    let labels = |world: &World| world.running().iter().map(Job::label).collect::<Vec<_>>();
    assert_eq!(labels(&world), ["1_0", "1_3"]);
    world.exit(world.running()[0].id, 0);
    assert_eq!(labels(&world), ["1_3", "1_6"]);
    assert_eq!(world.job(array).label(), "1_[9-12:3%2]");
}

#[test]
fn each_kind_of_dependency_hears_of_success_and_of_failure() {
    let after_exit = |code| {
        let mut world = World::new("NodeName=n1 CPUs=16 RealMemory=16384");
        let [parent, other] = ["-J twin", "--hold"].map(|options| world.submit(options));
        let kinds =
            ["after:P", "afterok:P", "afternotok:P", "afterany:P", "singleton", "afterok:P?afterok:O", "afterok:P:O"];
        let options = kinds.map(|kind| kind.replace('P', &parent.to_string()).replace('O', &other.to_string()));
        let jobs =
            options.map(|it| world.submit(&format!("-d {it} -J {}", if it == "singleton" { "twin" } else { "x" })));
        assert!(jobs[1..].iter().all(|&id| world.status(id) == "DEPENDENCY"));
        world.exit(parent, code);
        jobs.map(|id| world.status(id)).join(" ")
    };
    assert_eq!(after_exit(0), "RUNNING RUNNING CANCELLED RUNNING RUNNING RUNNING DEPENDENCY");
    assert_eq!(after_exit(1), "RUNNING CANCELLED RUNNING RUNNING RUNNING DEPENDENCY CANCELLED");
}

#[test]
fn corresponding_tasks_follow_each_other() {
    let mut world = World::new("NodeName=n1 CPUs=16 RealMemory=16384");
    let parent = world.submit("--array=1-3");
    let tasks = world.running();
    let child = world.submit(&format!("--array=1-3 -d aftercorr:{parent}"));
    world.exit(tasks[1].id, 0);
    world.exit(tasks[2].id, 1);
    assert_eq!(Vec::from_iter(world.running().iter().map(Job::label)), [format!("{parent}_1"), format!("{child}_2")]);
    assert_eq!(
        world.ended.values().last().map(|job| (job.label(), job.state)),
        Some((format!("{child}_3"), JobState::Cancelled))
    );
}

#[test]
fn a_failure_at_the_head_of_a_chain_is_named_all_the_way_down() {
    let chain = |option: &str| {
        let mut world = World::new(ONE_CPU);
        let a = world.submit("-J A");
        let b = world.submit(&format!("-d afterok:{a} {option}"));
        let c = world.submit(&format!("-d afterok:{b} {option}"));
        world.exit(a, 1);
        (world.status(b), world.status(c), world.why(b), world.why(c))
    };
    let (b, c, why_b, why_c) = chain("");
    assert_eq!([b, c], ["CANCELLED"; 2]);
    assert!([why_b, why_c].iter().all(|why| why.contains("job 1 (A) ended as FAILED")));
    let (b, c, why_b, _) = chain("--kill-on-invalid-dep=no");
    assert_eq!([b, c], ["DEPENDENCY_NEVER_SATISFIED", "DEPENDENCY"]);
    assert!(why_b.contains("job 1 (A) ended as FAILED"), "{why_b}");
}

#[test]
fn a_licence_is_free_once_its_holder_is_gone_in_any_way() {
    let ways: [fn(&mut World, JobId); 3] = [
        |world, id| world.change(id, JobChange::Requeue(RequeueJob { hold: true })),
        |world, id| world.change(id, JobChange::Cancel),
        |world, _| world.boot("n1", "second"),
    ];
    for way in ways {
        let mut world = World::new("Licenses=matlab:1\nNodeName=n[1-2] CPUs=1 RealMemory=1024");
        let [holder, next] = [(); 2].map(|()| world.submit("-L matlab"));
        way(&mut world, holder);
        if world.status(holder) == "COMPLETING" {
            assert_eq!(world.status(next), "LICENCES");
            world.exit(holder, 0);
        }
        world.schedule();
        assert_eq!(world.status(next), "RUNNING");
    }
}

#[test]
fn what_a_lost_node_held_waits_until_it_is_known_to_be_dead() {
    let mut world =
        World::new("Licenses=matlab:1\nNodeName=n1 CPUs=2 RealMemory=2048\nNodeName=n2 CPUs=4 RealMemory=4096");
    let [holder, rerun, next] = ["-L matlab", "--requeue", "-L matlab"].map(|options| world.submit(options));
    world.must(Action::Silence(NodeSilence { node: "n1".into(), liveness: Liveness::Lost }));
    world.schedule();
    assert_eq!([holder, rerun, next].map(|id| world.status(id)), ["NODE_FAIL", "RUNNING", "LICENCES"]);
    let (nodes, change) = (vec!["n1".into()], NodeChange::DeclareDead);
    world.must(Action::ChangeNodes(ChangeNodes { caller: user("root"), nodes, change }));
    world.schedule();
    assert_eq!(world.status(next), "RUNNING");
}

#[test]
fn a_job_over_several_nodes_is_stopped_on_all_when_one_fails() {
    let mut world = World::new("NodeName=n[1-2] CPUs=1 RealMemory=1024");
    let id = world.submit("-N 2");
    world.boot("n2", "second");
    let attempt = world.state.ledger().attempt(AttemptId { job: id, attempt: 0 }).unwrap();
    assert_eq!(world.state.assignment(attempt, "n1", &[]).stop.unwrap().why, "node n2 rebooted");
    world.exit(id, 0);
    assert_eq!(world.status(id), "NODE_FAIL");
}

#[test]
fn a_partitions_state_and_times_apply() {
    let mut world = World::new(&format!(
        "{ONE_CPU}\nPartitionName=up Nodes=ALL Default=YES DefaultTime=5 MaxTime=60
         PartitionName=down Nodes=ALL State=DOWN\nPartitionName=drain Nodes=ALL State=DRAIN"
    ));
    let [down, up] = ["-p down", ""].map(|options| world.submit(options));
    assert_eq!(
        (&*world.status(down), world.job(up).spec.request.time_limit.length()),
        ("PARTITION_DOWN", Some(Seconds(300)))
    );
    assert!(world.enqueue("ada", spec("-p drain")).is_err());
}

#[test]
fn a_job_without_a_time_limit_gets_that_of_the_partition_in_which_it_starts() {
    let mut world = World::new(
        "NodeName=n[1-3] CPUs=1 RealMemory=1000\nPartitionName=short Nodes=n1 DefaultTime=5 MaxTime=10
         PartitionName=long Nodes=n2 MaxTime=600\nPartitionName=endless Nodes=n3",
    );
    let jobs = [(); 3].map(|()| world.submit("-p short,long,endless"));
    assert_eq!(
        jobs.map(|job| world.job(job).spec.request.time_limit.length()),
        [Some(Seconds(300)), Some(Seconds(36_000)), None]
    );

    let [unstated, stated] = ["-p long,short", "-p long,short -t 7"].map(|options| world.submit(options));
    for (ending, next, limit) in [(jobs[0], unstated, 300), (unstated, stated, 420)] {
        world.exit(ending, 0);
        assert_eq!(
            (&*world.status(next), world.job(next).spec.request.time_limit.length()),
            ("RUNNING", Some(Seconds(limit)))
        );
    }
}
