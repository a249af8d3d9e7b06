//! Jobs that share CPUs, and jobs that keep other users off their nodes.

use super::*;

fn shared(setting: &str) -> World {
    World::new(&format!(
        "NodeName=n1 CPUs=4 RealMemory=8000\nDefMemPerCPU=100\nPartitionName=shared Nodes=n1 Default=YES OverSubscribe={setting}\n\
         PartitionName=other Nodes=n1"
    ))
}

#[test]
fn free_cpus_go_first_and_then_those_with_the_fewest_jobs() {
    let mut world = shared("FORCE:3");
    let jobs = [2, 3, 3, 4, 1].map(|cpus| world.submit(&format!("-c {cpus}")));
    assert_eq!(jobs.map(|id| world.cpus(id)), ["0-1", "0,2-3", "1-3", "0-3", ""]);
    world.exit(jobs[0], 0);
    assert_eq!(world.cpus(jobs[4]), "0");
}

#[test]
fn only_jobs_of_one_partition_that_both_agree_share() {
    let mut world = shared("YES:2");
    let (willing, unwilling) = (world.submit("-c 2 -s -t 10"), world.submit("-c 2 -t 10"));
    let second = world.submit("-c 2 -s -t 5");
    assert_eq!([willing, unwilling, second].map(|id| world.cpus(id)), ["0-1", "2-3", "0-1"]);
    world.exit(second, 0);
    let others = ["-c 1 -t 5", "-c 1 -s -p other -t 5", "-c 1 -s --mem=7800 -t 5"].map(|options| world.submit(options));
    assert!(others.iter().all(|&id| world.is_waiting(id)));
}

#[test]
fn sharing_does_not_delay_a_job_that_waits_for_the_cpus() {
    let mut world = shared("FORCE:2");
    world.submit("-c 4 -t 30");
    let whole = world.submit_as("bob", "-c 4 -p other -t 10");
    let (long, short) = (world.submit_as("ada", "-c 4 -t 60"), world.submit_as("ada", "-c 4 -t 20"));
    assert_eq!([whole, long, short].map(|id| world.is_waiting(id)), [true, true, false]);
    world.run_to_next_end();
    world.run_to_next_end();
    assert_eq!([whole, long].map(|id| world.is_waiting(id)), [false, true]);
}

#[test]
fn a_job_that_can_be_preempted_shares_nothing() {
    let mut world = World::new(
        "NodeName=n1 CPUs=2 RealMemory=8000\nDefMemPerCPU=100\nPreemptType=preempt/partition_prio\n\
         PartitionName=low Nodes=n1 Default=YES OverSubscribe=FORCE:2 PreemptMode=CANCEL\nPartitionName=high Nodes=n1 PriorityTier=2",
    );
    let jobs = [world.submit("-c 2"), world.submit("-c 2")];
    assert_eq!(jobs.map(|id| world.is_waiting(id)), [false, true]);
}

#[test]
fn a_node_is_kept_for_one_user_only_once_the_others_have_left() {
    let mut world = World::new("NodeName=n1 CPUs=4 RealMemory=8000");
    let first = world.submit_as("bob", "-t 30");
    let private = world.submit("--exclusive=user -t 30");
    let (long, short) = (world.submit_as("bob", "-t 60"), world.submit_as("bob", "-t 10"));
    assert_eq!([private, long, short].map(|id| world.is_waiting(id)), [true, true, false]);
    world.wait(10);
    world.exit(short, 0);
    world.exit(first, 0);
    let own = world.submit("-t 10");
    assert_eq!([private, own, long].map(|id| world.is_waiting(id)), [false, false, true]);
    assert!(world.why(long).contains("n1: kept for one user's jobs"), "{}", world.why(long));
}

fn suspend(world: &mut World, id: JobId) {
    world.change(id, JobChange::Suspend);
    let job = world.job(id);
    let report = Report::Suspended(job.attempt(), job.suspension.unwrap().number);
    world.must(Action::Report(NodeReport { node: "n1".into(), report }));
    world.schedule();
}

#[test]
fn a_suspended_job_goes_on_beside_its_sharer_but_not_beside_a_stranger() {
    let mut world = World::new(
        "NodeName=n1 CPUs=4 RealMemory=8000\nPartitionName=shared Nodes=n1 Default=YES OverSubscribe=FORCE:2",
    );
    let jobs = [world.submit("-c 4"), world.submit("-c 4")];
    suspend(&mut world, jobs[0]);
    world.change(jobs[0], JobChange::Resume);
    assert_eq!(jobs.map(|id| world.status(id)), ["RUNNING", "RUNNING"]);

    let mut world = World::new("NodeName=n1 CPUs=4 RealMemory=8000");
    let private = world.submit("--exclusive=user");
    suspend(&mut world, private);
    let strangers = [world.submit_as("bob", ""), world.submit_as("bob", "")];
    world.exit(strangers[0], 0);
    world.change(private, JobChange::Resume);
    assert_eq!(world.status(private), "SUSPENDED");
    world.exit(strangers[1], 0);
    assert_eq!(world.status(private), "RUNNING");
}
