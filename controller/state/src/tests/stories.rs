//! Each action in a story, with what the cluster answers, records and archives.

use std::fmt::Write;

use rota_model::*;

use super::commands::*;
use super::{action_kind, assert_has_every_action, restored};
use crate::command::{Action, CancelMatching, Entry, Target};
use crate::{Archived, Effect, JobRefused, State};

pub struct Story {
    pub state: State,
    pub transcript: String,
    actions: Vec<Action>,
}

impl Story {
    pub fn new() -> Self {
        Self { state: founded(), transcript: String::new(), actions: Vec::new() }
    }

    pub fn tell(&mut self, title: &str, action: Action) {
        let (first_event, out) = (self.state.journal().next(), &mut self.transcript);
        self.actions.push(action.clone());
        let entry = Entry { time: self.state.now() + STEP, commands: vec![Ok(action.into())] };
        let (mut replies, effects) = self.state.apply(entry);
        assert_eq!(self.state.check(), Ok(()));

        writeln!(out, "{title}").unwrap();
        match replies.remove(0) {
            Ok(reply) => {
                reply.job_refusals.iter().for_each(|(_, refused)| writeln!(out, "  refused: {refused}").unwrap())
            }
            Err(refused) => writeln!(out, "  refused: {refused}").unwrap(),
        }
        for event in self.state.journal().recent().filter(|event| event.number >= first_event) {
            let words = [event.kind.name().into(), event.subject(), event.remarks()];
            writeln!(
                out,
                "  {}",
                words.iter().filter(|word| !word.is_empty()).cloned().collect::<Vec<_>>().join(" | ")
            )
            .unwrap();
        }
        for effect in effects {
            let Effect::Archive { entry, .. } = effect else { continue };
            let (what, job) = match *entry {
                Archived::Job(ended) => ("job", ended.show()),
                Archived::EarlierAttempt(ended) => ("an earlier attempt of job", ended.show()),
                _ => continue,
            };
            let steps: Vec<_> = job.steps.iter().map(|step| step.state.name()).collect();
            writeln!(out, "  archived {what} {}: {}, steps {steps:?}", job.label(), job.state.name()).unwrap();
        }
    }

    pub fn submit(&mut self, title: &str, spec: JobSpec) -> JobId {
        self.tell(title, Action::Submit(submission(&self.state, 1000, vec![spec])));
        self.state.header().last_job_id
    }

    pub fn start(&mut self, title: &str, id: JobId, node: &str) -> AttemptId {
        self.tell(title, plan(start(&self.state, id, node, 0)));
        *self.state.ledger().node_named(node).unwrap().attempts.keys().next().unwrap()
    }
}

fn requeued_job() -> Story {
    let mut story = Story::new();
    let id = story.submit("alice submits a job", JobSpec { name: "solve".into(), ..JobSpec::default() });
    let first = story.start("it starts", id, "n1");
    story.tell("it starts a step", step(&story.state, first, false));
    story.tell("a second step finds its CPU taken", step(&story.state, first, false));
    story.tell("bob may not requeue it", change(1001, JobRef::whole(id), JobChange::Requeue(RequeueJob::default())));
    story.tell("alice does", change(1000, JobRef::whole(id), JobChange::Requeue(RequeueJob::default())));
    story.tell("its node reports it gone", exit("n1", first, 143));
    let second = story.start("it starts again", id, "n2");
    story.tell("a repeat of the old report changes nothing", exit("n1", first, 143));
    story.tell("it succeeds", exit("n2", second, 0));
    story
}

fn failed_chain() -> Story {
    let mut story = Story::new();
    let build = story.submit("an array", JobSpec { name: "build".into(), ..array(1..=3) });
    let dependencies = after(ConditionKind::AfterOk, [(build, Some(1))]);
    let test = story.submit("a job after its first task", JobSpec { dependencies, ..JobSpec::default() });
    let dependencies = after(ConditionKind::AfterOk, [(test, None)]);
    story.submit("a job after that one", JobSpec { dependencies, ..JobSpec::default() });
    story.start("the first task starts", build, "n1");
    story.tell("the ledger refuses the next on the same CPU", plan(start(&story.state, build, "n1", 0)));
    story.tell("the node reboots, and the chain names that task", hello("n1", 1));
    let cancel = CancelMatching { caller: caller(1000), filter: JobFilter::default() };
    story.tell("alice cancels all that she has", Action::CancelMatching(cancel));
    story
}

fn rerun_task() -> Story {
    let mut story = Story::new();
    let id = story.submit("an array", array(1..=2));
    let first = story.start("its first task starts", id, "n1");
    let again = |state: &State| Action::Rerun(rerun(state, first.job, task(id, 1), None).into());
    story.tell("a task that runs cannot come back", again(&story.state));
    story.tell("it fails", exit("n1", first, 1));
    let late = again(&story.state);
    story.tell("alice has it run again", late.clone());
    let second = story.start("it starts under its old id", first.job, "n1");
    story.tell("it succeeds", exit("n1", second, 0));
    story.tell("a command that was made before that is void", late);
    let array = story.state.array(id).unwrap();
    assert_eq!((second.attempt, array.failed_tasks.len(), array.outcome.as_ref().unwrap().exit_status()), (1, 0, 0));
    story
}

#[test]
fn the_end_of_a_step_on_one_node_concerns_no_other() {
    let mut story = Story::new();
    let job = story.submit("", JobSpec::default());
    let mut wide = start(&story.state, job, "n1", 0);
    wide.allocation.shares.extend(start(&story.state, job, "n2", 0).allocation.shares);
    story.tell("", plan(wide));
    let id = AttemptId { job, attempt: 0 };
    story.tell("", step(&story.state, id, false));
    let entry = Entry { time: story.state.now(), commands: vec![Ok(step_exit("n2", id, 0).into())] };
    assert_eq!(story.state.apply(entry).1, [Effect::NodeChanged("n2".into()), Effect::JobChanged(job)]);
}

#[test]
fn a_job_with_a_timetable_waits_for_its_next_time_until_it_is_cancelled() {
    let mut story = Story::new();
    let id = story.submit("", JobSpec { timetable: Some(hourly()), ..JobSpec::default() });
    let first = story.start("", id, "n1");
    story.tell("", exit("n1", first, 1));
    let next = Moment::EPOCH + Seconds(3600);
    assert_eq!(story.state.job(id).unwrap().not_before, Some(next));

    story.state.apply(Entry { time: next, commands: Vec::new() });
    let second = story.start("", id, "n1");
    story.tell("", change(1000, JobRef::whole(id), JobChange::Cancel));
    story.tell("", exit("n1", second, 143));
    assert_eq!((second.attempt, story.state.is_unfinished(id)), (1, false));
}

#[test]
fn the_history_gets_a_file_of_jobs_in_a_row_once_an_hour() {
    let (mut state, mut copies) = (founded(), 0);
    for minute in 1..=90 {
        let id = state.header().last_job_id.plus(1);
        let submit = Action::Submit(submission(&state, 1000, vec![JobSpec::default()]));
        let commands = [submit, change(1000, JobRef::whole(id), JobChange::Cancel)].map(|it| Ok(it.into())).into();
        let (_, effects) = state.apply(Entry { time: Moment::EPOCH + Seconds(60 * minute), commands });
        let is_file =
            |it: &&Effect| matches!(it, Effect::Archive { entry, .. } if matches!(**entry, Archived::File(..)));
        copies += effects.iter().filter(is_file).count();
    }
    assert_eq!(copies, 2);
}

fn administered() -> Story {
    let mut story = Story::new();
    for action in administration() {
        let debug = format!("{action:?}");
        story.tell(debug.split('(').next().unwrap(), action);
    }
    story
}

#[test]
fn every_action_has_a_story() {
    let stories = [
        ("requeued_job", requeued_job()),
        ("failed_chain", failed_chain()),
        ("rerun_task", rerun_task()),
        ("administered", administered()),
    ];
    for (name, story) in &stories {
        insta::assert_snapshot!(*name, story.transcript);
    }
    assert_has_every_action(&stories.iter().flat_map(|(_, story)| &story.actions).map(action_kind).collect::<Vec<_>>());
}

#[test]
fn run_time_adds_up_over_an_attempts_states() {
    let mut story = Story::new();
    let id = story.submit("", JobSpec::default());
    let attempt = story.start("", id, "n1");
    story.tell("", change(1000, JobRef::whole(id), JobChange::Cancel));
    let state = restored(&story.state);
    assert_eq!(state.ledger().attempt(attempt).unwrap().run_time(state.now() + STEP), Some(2 * STEP));
}

#[test]
fn changes_to_a_large_array_reach_every_task_in_order_and_none_starts_meanwhile() {
    let (mut state, id) = parted_array();
    run(&mut state, change(1000, JobRef::whole(id), JobChange::Hold)).unwrap();
    run(&mut state, change(1000, JobRef::task(id, 299), JobChange::Release)).unwrap();
    let unreached = state.records_of(&JobRef::task(id, 298)).next().unwrap().clone();
    let early_start = plan(start(&state, unreached.id, "n1", 0));
    assert!(unreached.is_ready());
    assert_eq!((run(&mut state, early_start).unwrap().job_refusals.len(), state.check()), (1, Ok(())));

    run(&mut state, Action::Sweep).unwrap();
    let ready: Vec<_> = state.jobs().filter(|job| job.is_ready()).map(|job| job.index()).collect();
    assert_eq!((ready, state.is_being_changed(id)), (vec![Some(299)], false));
}

/// An array of 400 tasks, of which 300 have a record each.
fn parted_array() -> (State, JobId) {
    let (mut state, id) = (founded(), JobId(1));
    let submit = Action::Submit(submission(&state, 1000, vec![array(0..400)]));
    run(&mut state, submit).unwrap();
    for index in 0..300 {
        run(&mut state, change(1000, JobRef::task(id, index), JobChange::Release)).unwrap();
    }
    (state, id)
}

#[test]
fn a_change_to_a_large_array_is_refused_only_if_no_task_allows_it() {
    let (mut state, id) = parted_array();
    let requeue = Target { job: JobRef::whole(id), change: JobChange::Requeue(RequeueJob::default()) };
    assert_eq!(state.allows_for_any_task(&requeue, &caller(1000)), Err(JobRefused::NotRunning { job: id }));
    let late_start = plan(start(&state, state.header().last_job_id, "n1", 0));
    run(&mut state, late_start).unwrap();
    assert_eq!(state.allows_for_any_task(&requeue, &caller(1000)), Ok(()));
}

#[test]
fn new_dependencies_do_not_overtake_an_earlier_change_to_a_large_array() {
    let (mut state, id) = parted_array();
    for (name, dependencies) in [("first", None), ("second", Some(Dependencies::default()))] {
        let update = JobUpdate { name: Some(name.into()), dependencies, ..JobUpdate::default() };
        run(&mut state, change(1000, JobRef::whole(id), JobChange::Update(update.into()))).unwrap();
    }
    run(&mut state, Action::Sweep).unwrap();
    assert!(state.jobs().all(|job| &*job.name == "second"));
}

#[test]
fn a_requeue_does_not_lift_an_administrators_hold() {
    let mut story = Story::new();
    let id = story.submit("", JobSpec::default());
    let attempt = story.start("", id, "n1");
    story.tell("", change(0, JobRef::whole(id), JobChange::Hold));
    story.tell("", change(1000, JobRef::whole(id), JobChange::Requeue(RequeueJob { hold: true })));
    story.tell("", exit("n1", attempt, 143));
    assert_eq!(story.state.job(id).unwrap().hold, Hold::Administrator);
}

#[test]
fn a_script_cannot_ask_to_run_again_after_a_cancel_that_follows_its_time_limit() {
    for is_cancelled in [false, true] {
        let mut story = Story::new();
        let id = story.submit("", JobSpec::default());
        let mut on_two_nodes = start(&story.state, id, "n1", 0);
        on_two_nodes.allocation.shares.extend(start(&story.state, id, "n2", 0).allocation.shares);
        story.tell("", plan(on_two_nodes));
        let attempt = AttemptId { job: id, attempt: 0 };
        story.tell(
            "",
            report("n2", Report::Ended(attempt, Ended::new(Outcome::because(JobState::Timeout, Cause::from("late"))))),
        );
        if is_cancelled {
            story.tell("", change(1000, JobRef::whole(id), JobChange::Cancel));
        }
        story.state = restored(&story.state);
        let ended = Ended { requeue: Some(RequeueJob::default()), ..Ended::new(Outcome::of_exit(99, 0)) };
        story.tell("", report("n1", Report::Ended(attempt, ended)));
        assert_eq!(story.state.is_unfinished(id), !is_cancelled);
    }
}

#[test]
fn a_logged_filter_for_an_unknown_state_cancels_nothing() {
    let mut story = Story::new();
    let id = story.submit("", JobSpec::default());
    let filter = Some(rota_proto::JobFilter { states: vec![-1], ..Default::default() });
    let logged = rota_proto::log::CancelMatching { caller: Some(caller(1000).into()), filter };
    story.tell("", Action::CancelMatching(logged.try_into().unwrap()));
    assert!(story.state.is_unfinished(id));
}
