//! Stories of jobs that are suspended, preempted, or too late.

use std::time::Duration;

use rota_model::*;

use super::commands::*;
use super::stories::Story;
use super::*;
use crate::Payer;
use crate::command::Fate;

fn running_and_waiting() -> (Story, AttemptId, JobId) {
    let mut story = Story::new();
    let [first, second] = [(); 2].map(|()| story.submit("", JobSpec::default()));
    let attempt = story.start("", first, "n1");
    story.transcript.clear();
    (story, attempt, second)
}

#[test]
fn a_suspended_job_lends_its_cpus_once_its_node_has_said_so() {
    let (mut story, first, second) = running_and_waiting();
    let by = |uid, how| change(uid, JobRef::whole(first.job), how);
    story.tell("its owner suspends job 1", by(1000, JobChange::Suspend));
    story.tell("root resumes it", by(0, JobChange::Resume));
    story.tell("root suspends it", by(0, JobChange::Suspend));
    let late = suspended(&story.state, "n1", first);
    story.tell("root resumes it before its node has answered", by(0, JobChange::Resume));
    story.tell("root suspends it again", by(0, JobChange::Suspend));
    story.tell("the answer to the first suspension comes", late);
    story.tell("job 2 is to have its CPU", plan(start(&story.state, second, "n1", 0)));
    story.tell("the answer to the second comes", suspended(&story.state, "n1", first));
    story.tell("a plan resumes it unasked", resume(first));
    story.tell("job 2 is to have its CPU", plan(start(&story.state, second, "n1", 0)));
    story.tell("root resumes it", by(0, JobChange::Resume));
    story.tell("a plan does, too early", resume(first));
    story.tell("job 2 ends", exit("n1", AttemptId { job: second, attempt: 0 }, 0));
    story.tell("a plan resumes it", resume(first));
    insta::assert_snapshot!(story.transcript);
}

#[test]
fn suspended_time_is_not_charged() {
    let (mut story, first, _) = running_and_waiting();
    let payer = Payer::User(Uid(1000));
    let so_far = |state: &State| Duration::from_millis(state.load(&payer).unwrap().use_so_far(state.now()) as u64);
    story.tell("", change(0, JobRef::whole(first.job), JobChange::Suspend));
    story.tell("", Action::Sweep);
    assert_eq!(so_far(&story.state), STEP);
    story.tell("", change(0, JobRef::whole(first.job), JobChange::Resume));
    story.tell("", Action::Sweep);
    let shown = story.state.show(story.state.job(first.job).unwrap());
    assert_eq!((so_far(&story.state), shown.run_time(story.state.now())), (2 * STEP, Some(2 * STEP)));
    story.tell("", exit("n1", first, 0));
    assert_eq!(story.state.past_use(&payer, story.state.now()), 3 * STEP.as_millis() as u64);
}

#[test]
fn a_preempted_job_has_its_grace_time_and_is_requeued() {
    let (mut story, first, second) = running_and_waiting();
    let victims = || vec![victim(first, Fate::Requeue, Some(Seconds(25)))];
    story.tell("job 2 is to have its CPU, without a victim", takeover(&story.state, second, "n1", Vec::new()));
    story.tell("job 1 is the victim, with 25 s of grace", takeover(&story.state, second, "n1", victims()));
    story.tell("it is the victim again", takeover(&story.state, second, "n1", victims()));
    story.tell("root suspends it", change(0, JobRef::whole(first.job), JobChange::Suspend));
    let attempt = story.state.ledger().attempt(first).unwrap().clone();
    assert_eq!((attempt.job_state(), attempt.signals.len()), (JobState::Running, 1));
    assert_eq!(story.state.next_work(), Some(story.state.now() + Seconds(5)));
    story.tell("the time is up", Action::Sweep);
    story.tell("job 2 is to start", plan(start(&story.state, second, "n1", 0)));
    story.tell("the node reports the end", exit("n1", first, 143));
    story.tell("job 2 is to start", plan(start(&story.state, second, "n1", 0)));
    insta::assert_snapshot!(story.transcript);
}

#[test]
fn in_its_grace_time_an_exit_counts_as_preempted_and_a_cancel_as_a_cancel() {
    for is_cancelled in [false, true] {
        let (mut story, first, second) = running_and_waiting();
        story.tell("", takeover(&story.state, second, "n1", vec![victim(first, Fate::Requeue, Some(Seconds(600)))]));
        if is_cancelled {
            story.tell("", change(1000, JobRef::whole(first.job), JobChange::Cancel));
        }
        story.tell("", exit("n1", first, 0));
        assert_eq!(story.state.is_unfinished(first.job), !is_cancelled);
    }
}

#[test]
fn a_job_that_waits_past_its_latest_start_ends() {
    let mut story = Story::new();
    let (deadline, time_limit) = (Some(story.state.now() + Seconds(140)), TimeLimit::Of(Seconds(100)));
    let request = Request { deadline, time_limit, ..Request::default() };
    let id = story.submit("three tasks must start within 40 s", JobSpec { request, ..array(0..3) });
    let first = story.start("one does", id, "n1");
    story.tell("30 s", Action::Sweep);
    story.tell("40 s", Action::Sweep);
    story.tell("50 s", Action::Sweep);
    story.tell(
        "the first is requeued",
        change(1000, JobRef::whole(first.job), JobChange::Requeue(RequeueJob::default())),
    );
    story.tell("its node reports the end", exit("n1", first, 143));
    insta::assert_snapshot!(story.transcript);
}
