//! A cancel by filter, whose sweep takes many entries, hits only what matched when it was made.

use rota_model::*;
use rota_state::command::*;

use super::{World, spec, user};

/// More than the entries of a test sweep.
const DEEP_QUEUE: usize = 5000;

fn with_deep_queue() -> World {
    let mut world = World::new("NodeName=n1 CPUs=1 RealMemory=1024");
    (0..DEEP_QUEUE).for_each(|_| _ = world.enqueue("ada", spec("--hold -J doomed")).unwrap());
    world
}

fn cancel(world: &mut World, filter: JobFilter) {
    world.must(Action::CancelMatching(CancelMatching { caller: user("ada"), filter }));
}

fn finish_sweeping(world: &mut World) {
    assert_eq!(world.state.next_work(), Some(Moment::EPOCH), "the sweep ended before the test had its turn");
    while world.state.next_work() == Some(Moment::EPOCH) {
        world.schedule();
    }
}

#[test]
fn a_job_that_is_requeued_meanwhile_is_spared() {
    let mut world = with_deep_queue();
    let running = world.submit("");
    cancel(&mut world, JobFilter { states: vec![JobState::Pending], ..JobFilter::default() });
    world.change(running, JobChange::Requeue(RequeueJob::default()));
    world.exit(running, 0);
    finish_sweeping(&mut world);
    assert_eq!((&*world.status(running), world.state.jobs().count()), ("RUNNING", 1));
}

#[test]
fn a_job_that_is_renamed_meanwhile_is_spared_but_not_by_the_next_cancel() {
    let mut world = with_deep_queue();
    let other = world.submit("--hold -J other");
    let by_name = JobFilter { names: vec!["doomed".into()], ..JobFilter::default() };
    cancel(&mut world, by_name.clone());
    world.change(other, JobChange::Update(JobUpdate { name: Some("doomed".into()), ..JobUpdate::default() }.into()));
    finish_sweeping(&mut world);
    assert_eq!(world.status(other), "HELD_BY_USER");
    cancel(&mut world, by_name);
    assert_eq!(world.status(other), "CANCELLED");
}

#[test]
fn a_rare_name_is_cancelled_at_once_and_leaves_no_work_behind() {
    let mut world = with_deep_queue();
    let [own, others] = ["ada", "bob"].map(|owner| world.submit_as(owner, "--hold -J rare"));
    cancel(&mut world, JobFilter { names: vec!["rare".into(), "nothing".into()], ..JobFilter::default() });
    assert_eq!([own, others].map(|id| world.status(id)), ["CANCELLED", "HELD_BY_USER"]);
    assert_eq!((world.state.next_work(), world.state.jobs().count()), (None, DEEP_QUEUE + 1));
}
