//! No entry's work grows with the size of a job's list, array or steps.
//!
//! Work is counted as the bytes that an entry allocates. The state's maps are persistent and a reader holds the last
//! view, so that covers everything that it copies, collects, encodes or changes.

use rota_model::*;

use super::commands::*;
use super::{action_kind, assert_has_every_action};
use crate::command::{Action, CancelMatching, Entry};
use crate::{Effect, State};

/// Above every count at which an entry leaves the rest to later ones.
const SMALL: u32 = 1100;

const SCATTERED: JobId = JobId(1);
const PARTED: JobId = JobId(2);
const WAITING: JobId = JobId(3);
const WITH_STEPS: AttemptId = AttemptId { job: JobId(4), attempt: 0 };
const ONCE_WAITED: JobId = JobId(5);

/// Indices among which no three are evenly spaced.
fn scattered(size: u32) -> impl Iterator<Item = u32> {
    (0..size).map(|n| n * 5 + n % 2)
}

fn cluster(size: u32) -> State {
    let mut state = founded();
    let on_each_task = after(ConditionKind::AfterOk, scattered(size).map(|index| (SCATTERED, Some(index))));
    let on_its_start = after(ConditionKind::After, (0..size).map(|_| (WITH_STEPS.job, None)));
    let batches = [
        vec![array(scattered(size)), array(0..size)],
        vec![JobSpec { dependencies: on_each_task, ..JobSpec::default() }, JobSpec::default()],
        vec![JobSpec { dependencies: on_its_start, ..array(0..10) }],
    ];
    for specs in batches {
        accept(&mut state, |state| Action::Submit(submission(state, 1000, specs)));
    }
    accept(&mut state, |state| plan(start(state, WITH_STEPS.job, "n1", 0)));
    for index in 0..size {
        accept(&mut state, |_| change(1000, JobRef::task(PARTED, index), JobChange::Hold));
        accept(&mut state, |state| step(state, WITH_STEPS, true));
    }
    state
}

fn accept(state: &mut State, action: impl FnOnce(&State) -> Action) {
    let action = action(state);
    assert_eq!(run(state, action).unwrap().job_refusals, []);
}

/// Gives the action for each turn, until there is none.
type Turns = fn(&State, usize) -> Option<Action>;

/// Each starts from the same cluster.
fn cases() -> Vec<(&'static str, Turns)> {
    fn whole(id: JobId, how: JobChange) -> Action {
        change(1000, JobRef::whole(id), how)
    }
    fn latest(state: &State) -> AttemptId {
        AttemptId { job: state.header().last_job_id, attempt: 0 }
    }
    fn rename() -> JobChange {
        JobChange::Update(JobUpdate { name: Some("other".into()), ..JobUpdate::default() }.into())
    }
    vec![
        ("a task of a list starts and ends, and its dependent hears of it", |state, turn| match turn {
            0 => Some(plan(start(state, SCATTERED, "n2", 0))),
            1 => Some(exit("n2", latest(state), 0)),
            _ => None,
        }),
        ("a task starts and ends whose array had a long list of conditions", |state, turn| match turn {
            0 => Some(plan(start(state, ONCE_WAITED, "n2", 0))),
            1 => Some(exit("n2", latest(state), 1)),
            _ => None,
        }),
        ("a job is submitted that waits for one task of each array", |state, turn| {
            let dependencies = after(ConditionKind::AfterOk, [(SCATTERED, Some(6)), (PARTED, Some(6))]);
            (turn == 0)
                .then(|| Action::Submit(submission(state, 1000, vec![JobSpec { dependencies, ..JobSpec::default() }])))
        }),
        ("jobs with long lists are changed", |_, turn| {
            let changes = [SCATTERED, WAITING].map(|id| [JobChange::Hold, rename()].map(|how| whole(id, how)));
            let of_one_task = change(1000, JobRef::task(SCATTERED, 500), JobChange::Hold);
            changes.into_iter().flatten().chain([of_one_task]).nth(turn)
        }),
        ("two tasks far apart are changed, by a list and by a step", |state, turn| {
            let last = state.array(PARTED)?.indices.last()?;
            let by_step = Indices::new(&[IndexRange { first: 0, last, step: last }]).unwrap();
            let references = [(PARTED, [0, last].into_iter().collect()), (PARTED, by_step)];
            references
                .map(|(id, indices)| change(1000, JobRef { id, indices }, JobChange::Release))
                .into_iter()
                .nth(turn)
        }),
        ("an array whose tasks have parted is changed", |_, turn| {
            [JobChange::Release, rename(), JobChange::Cancel]
                .map(|how| whole(PARTED, how))
                .into_iter()
                .chain([Action::Sweep])
                .nth(turn)
        }),
        ("jobs are cancelled by a filter", |_, turn| {
            let filter = JobFilter { nodes: vec!["n1".into()], ..JobFilter::default() };
            [Action::CancelMatching(CancelMatching { caller: caller(1000), filter }), Action::Sweep]
                .into_iter()
                .nth(turn)
        }),
        ("a job with many steps starts one, ends one, and ends", |state, turn| match turn {
            0 => Some(step(state, WITH_STEPS, false)),
            1 => Some(step_exit("n1", WITH_STEPS, 7)),
            2 => Some(whole(WITH_STEPS.job, JobChange::CancelStep(8))),
            3 => Some(exit("n1", WITH_STEPS, 0)),
            _ => None,
        }),
        ("its node is lost, and comes back", |_, turn| {
            [silence("n1", Liveness::Lost), hello("n1", 1)].into_iter().nth(turn)
        }),
        ("the cluster is administered", |_, turn| administration().into_iter().nth(turn)),
    ]
}

/// The bytes allocated, and the effects, which the controller must deal with one by one.
fn work_of(state: &mut State, action: Action) -> (u64, Vec<Effect>) {
    let (_view, mut effects) = (state.clone(), Vec::new());
    let entry = Entry { time: state.now(), commands: vec![Ok(action.into())] };
    let allocated = allocation_counter::measure(|| effects = state.apply(entry).1);
    (allocated.bytes_total, effects)
}

#[test]
fn ten_times_the_size_is_no_more_work_for_any_action() {
    let (small, large, mut kinds) = (cluster(SMALL), cluster(10 * SMALL), Vec::new());
    for (case, action_for) in cases() {
        let (mut small, mut large) = (small.clone(), large.clone());
        for turn in 0.. {
            let (Some(action), Some(same)) = (action_for(&small, turn), action_for(&large, turn)) else { break };
            kinds.push(action_kind(&action));
            let ((few_bytes, few_effects), (bytes, effects)) = (work_of(&mut small, action), work_of(&mut large, same));
            // Trees are a level deeper, and a page of events may fill up.
            assert!(bytes < 2 * few_bytes + 4096, "{case}, turn {turn}: {few_bytes} bytes, then {bytes}");
            assert!(effects.len() < 2 * few_effects.len() + 4, "{case}, turn {turn}: {} effects", effects.len());
        }
    }
    assert_has_every_action(&kinds);
}

#[test]
fn a_task_takes_the_same_room_in_the_history_however_long_its_arrays_lists_are() {
    let archived_bytes = |size, id, changes: &[JobChange], starts| {
        let mut state = cluster(size);
        // The first task takes the list of indices to the history, for them all.
        accept(&mut state, |_| change(1000, JobRef::task(id, 0), JobChange::Cancel));
        let second = state.job(id).unwrap().array.as_ref().and_then(ArrayPart::first).unwrap();
        for how in changes {
            accept(&mut state, |_| change(1000, JobRef::task(id, second), JobChange::clone(how)));
        }
        let record = state.records_of(&JobRef::task(id, second)).next().unwrap().id;
        let end = if starts {
            accept(&mut state, |state| plan(start(state, record, "n2", 0)));
            exit("n2", AttemptId { job: state.header().last_job_id, attempt: 0 }, 0)
        } else {
            change(1000, JobRef::task(id, second), JobChange::Cancel)
        };
        let entries = work_of(&mut state, end).1.into_iter().filter_map(|effect| match effect {
            Effect::Archive { time, entry, .. } => Some(prost::Message::encoded_len(&entry.to_stored(time))),
            _ => None,
        });
        entries.sum::<usize>()
    };
    for id in [SCATTERED, ONCE_WAITED] {
        for (changes, starts) in [(&[][..], true), (&[JobChange::Hold, JobChange::Release], true), (&[], false)] {
            let [small, large] = [20, 200].map(|size| archived_bytes(size, id, changes, starts));
            assert!(0 < small && large < small + 8, "{changes:?}: {small} bytes, then {large}");
        }
    }
}
