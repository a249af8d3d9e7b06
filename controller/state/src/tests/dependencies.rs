//! Shared lists and walks come to the same as conditions that each record keeps itself, which the last release has.

use std::collections::BTreeMap;

use proptest::prelude::*;
use rota_model::*;
use rota_proto::NEW_LEVEL;

use super::commands::*;
use super::restored;
use crate::command::Action;
use crate::{Archived, Effect, State};

const PARENTS: [JobId; 2] = [JobId(1), JobId(2)];
const CHILD: JobId = JobId(3);

#[derive(Clone, Debug)]
enum Move {
    /// The parent's task starts if it waits, and exits with this code if it runs.
    Advance(JobId, u32, i32),
    Cancel(JobId, IndexRange),
    Hold(IndexRange),
    Depend(Option<IndexRange>, Dependencies),
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    use ConditionKind::*;
    let parent = || prop::sample::select(&PARENTS[..]);
    let tasks = || (0..6u32, 0..4u32, 1..3u32).prop_map(|(first, n, step)| IndexRange { first, last: first + n, step });
    let kind = prop::sample::select(&[After, AfterAny, AfterOk, AfterNotOk, AfterCorresponding, AfterCorresponding]);
    let condition = (kind, parent(), prop::option::of(0..5u32)).prop_map(|(kind, job, index)| Condition {
        kind,
        job,
        index,
        ..Condition::default()
    });
    let dependencies = (prop::collection::vec(condition, 1..4), any::<bool>())
        .prop_map(|(conditions, any)| Dependencies { conditions, any, keep_if_unsatisfiable: Some(true) });
    let one = prop_oneof![
        8 => (parent(), 0..5u32, 0..2).prop_map(|(parent, index, code)| Move::Advance(parent, index, code)),
        1 => (parent(), tasks()).prop_map(|(parent, tasks)| Move::Cancel(parent, tasks)),
        1 => tasks().prop_map(Move::Hold),
        3 => (prop::option::of(tasks()), dependencies).prop_map(|(tasks, new)| Move::Depend(tasks, new)),
    ];
    prop::collection::vec(one, 1..40)
}

fn action(state: &State, next: Move, ended: &[ArraySummary]) -> Option<Action> {
    let named = |id, tasks: Option<IndexRange>| JobRef { id, indices: Indices::new(tasks.as_slice()).unwrap() };
    Some(match next {
        Move::Advance(parent, index, code) => {
            let task = state.records_of(&JobRef::task(parent, index)).next()?;
            if !task.is_running() {
                let node = NODES[parent.0 as usize];
                let mut start = start(state, task.id, node, index % 4);
                start.index = Some(index);
                return Some(plan(start));
            }
            exit(NODES[parent.0 as usize], task.attempt(), code)
        }
        Move::Cancel(parent, tasks) => change(1000, named(parent, Some(tasks)), JobChange::Cancel),
        Move::Hold(tasks) => change(1000, named(CHILD, Some(tasks)), JobChange::Hold),
        Move::Depend(tasks, dependencies) => {
            let update =
                JobChange::Update(JobUpdate { dependencies: Some(dependencies), ..JobUpdate::default() }.into());
            let Action::ChangeJobs(mut command) = change(1000, named(CHILD, tasks), update) else { unreachable!() };
            command.ended_parents = ended.into();
            Action::ChangeJobs(command)
        }
    })
}

/// What each of the child's tasks shows.
fn tasks_of_child(state: &State) -> BTreeMap<u32, (ConditionState, Option<Dependencies>)> {
    let mut tasks = BTreeMap::new();
    for job in state.records_of(&JobRef::whole(CHILD)) {
        for index in job.array.as_ref().unwrap().indices().iter() {
            tasks.insert(index, (job.dependency_state(), state.show(job).spec.dependencies));
        }
    }
    tasks
}

fn submitted(level: u32, specs: Vec<JobSpec>) -> State {
    let mut state = founded_at(level);
    let submit = Action::Submit(submission(&state, 1000, specs));
    run(&mut state, submit).unwrap();
    state
}

proptest! {
    #![proptest_config(rota_model::seeded!())]

    #[test]
    fn tasks_come_to_the_same_verdicts_at_both_levels(moves in moves()) {
        let [old, new] = [NEW_LEVEL - 1, NEW_LEVEL].map(|level| {
            let mut state = submitted(level, vec![array(0..5), array(0..5), array(0..7)]);
            let (mut ended, mut shown) = (Vec::new(), Vec::new());
            for next in moves.clone() {
                let Some(action) = action(&state, next, &ended) else { continue };
                let entry = crate::command::Entry { time: state.now(), commands: vec![Ok(action.into())] };
                for effect in state.apply(entry).1 {
                    if let Effect::Archive { entry, .. } = effect
                        && let Archived::Array(array) = *entry
                    {
                        ended.push(ArraySummary::clone(&array));
                    }
                }
                settle(&mut state);
                shown.push(tasks_of_child(&state));
            }
            shown
        });
        prop_assert_eq!(old, new);
    }
}

fn every(step: u32, last: u32) -> Indices {
    Indices::new(&[IndexRange { first: 0, last, step }]).unwrap()
}

fn tasks_where(state: &State, array: JobId, is_wanted: impl Fn(&crate::JobRecord) -> bool) -> Vec<u32> {
    let records = state.records_of(&JobRef::whole(array)).filter(|job| is_wanted(job));
    let mut tasks: Vec<_> =
        records.flat_map(|job| Vec::from_iter(job.array.as_ref().unwrap().indices().iter())).collect();
    tasks.sort_unstable();
    tasks
}

/// It is restored from a snapshot between any two entries.
fn settle_with_restarts(state: &mut State) {
    while state.has_deferred_work() {
        assert_eq!(state.check(), Ok(()));
        *state = restored(state);
        run(state, Action::Sweep).unwrap();
    }
    assert_eq!(state.check(), Ok(()));
}

#[test]
fn a_step_that_picks_out_very_many_tasks_reaches_those_and_their_dependents() {
    let mut state = submitted(NEW_LEVEL, vec![array(0..9000)]);
    let child =
        JobSpec { dependencies: after(ConditionKind::AfterCorresponding, [(JobId(1), None)]), ..array(0..9000) };
    let submit = |state: &mut State| {
        let submit = Action::Submit(submission(state, 1000, vec![child.clone()]));
        run(state, submit).unwrap().made.first_job().unwrap()
    };
    let early = submit(&mut state);
    run(&mut state, change(1000, JobRef { id: JobId(1), indices: every(3, 9000) }, JobChange::Cancel)).unwrap();
    assert!(state.is_being_changed(JobId(1)));
    let late = submit(&mut state);
    settle_with_restarts(&mut state);
    for array in [JobId(1), early, late] {
        assert!(tasks_where(&state, array, |_| true).into_iter().eq((0..9000).filter(|index| index % 3 != 0)));
    }
}

#[test]
fn new_dependencies_of_a_large_array_hear_of_a_parent_that_ends_before_they_have_reached_it_all() {
    let mut state = submitted(NEW_LEVEL, vec![array(0..400), array(399..400), JobSpec::default()]);
    for index in 0..400 {
        run(&mut state, change(1000, JobRef::task(JobId(1), index), JobChange::Release)).unwrap();
    }
    let mut dependencies = after(ConditionKind::AfterCorresponding, [(JobId(2), None)]).unwrap();
    dependencies.conditions.extend(after(ConditionKind::AfterNotOk, [(JobId(3), None)]).unwrap().conditions);
    let update = JobUpdate { dependencies: Some(dependencies), ..JobUpdate::default() };
    run(&mut state, change(1000, JobRef::whole(JobId(1)), JobChange::Update(update.into()))).unwrap();

    let start = plan(start(&state, JobId(2), "n1", 0));
    run(&mut state, start).unwrap();
    let attempt = AttemptId { job: state.header().last_job_id, attempt: 0 };
    run(&mut state, exit("n1", attempt, 0)).unwrap();
    run(&mut state, change(1000, JobRef::whole(JobId(3)), JobChange::Cancel)).unwrap();
    assert!(state.is_being_changed(JobId(1)));
    settle_with_restarts(&mut state);
    assert_eq!(tasks_where(&state, JobId(1), |job| job.is_ready()).len(), 400);
}

#[test]
fn the_turn_of_a_large_singleton_array_reaches_every_task() {
    let named = |spec| JobSpec { name: "turns".into(), ..spec };
    let in_turn = JobSpec { dependencies: after(ConditionKind::Singleton, [(JobId(0), None)]), ..array(0..400) };
    let mut state = submitted(NEW_LEVEL, vec![named(JobSpec::default()), named(in_turn)]);
    for index in 0..400 {
        run(&mut state, change(1000, JobRef::task(JobId(2), index), JobChange::Release)).unwrap();
    }
    assert_eq!(tasks_where(&state, JobId(2), |job| job.is_ready()), []);
    run(&mut state, change(1000, JobRef::whole(JobId(1)), JobChange::Cancel)).unwrap();
    settle_with_restarts(&mut state);
    assert_eq!(tasks_where(&state, JobId(2), |job| job.is_ready()).len(), 400);
}

#[test]
fn a_long_list_goes_with_its_last_member_and_its_event_is_short() {
    let scattered = || (0..100).map(|n| n * 5 + n % 2);
    let mut state = submitted(NEW_LEVEL, vec![array(scattered())]);
    let dependencies = after(ConditionKind::AfterOk, scattered().map(|index| (JobId(1), Some(index))));
    let submit = Action::Submit(submission(&state, 1000, vec![JobSpec { dependencies, ..array(scattered()) }]));
    run(&mut state, submit).unwrap();
    run(&mut state, change(1000, JobRef::whole(JobId(2)), JobChange::Cancel)).unwrap();
    let subject = state.journal().recent().last().unwrap().subject();
    assert_eq!(subject, "2_[0,6,10,16,20,26,30,36,40,46,50,56,60,66,70,76,...,496]");
    settle_with_restarts(&mut state);
    assert_eq!(state.jobs.lists, Default::default());
}
