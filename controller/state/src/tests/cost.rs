//! No entry's work grows with the size of a job's list, array or steps.
//!
//! Work is counted as the bytes that an entry allocates. The state's maps are persistent and a reader holds the last
//! view, so that covers everything that it copies, collects, encodes or changes. A search allocates nothing, so the
//! records, conditions and index entries that it visits are counted too.

use std::time::Duration;

use rota_model::*;

use super::commands::*;
use super::{action_kind, assert_has_every_action};
use crate::command::{Action, CancelMatching, Command, Entry, Fate, Key, Once, Submit};
use crate::visits::VISITS;
use crate::{Effect, State};

/// Above every count at which an entry leaves the rest to later ones.
const SMALL: u32 = 1100;

const SCATTERED: JobId = JobId(1);
const PARTED: JobId = JobId(2);
const WAITING: JobId = JobId(3);
const WITH_STEPS: AttemptId = AttemptId { job: JobId(4), attempt: 0 };
const ONCE_WAITED: JobId = JobId(5);
/// Each of its records has two tasks.
const IN_PAIRS: JobId = JobId(6);
/// It waits for each task of `SCATTERED`, and for the corresponding ones of `IN_PAIRS`.
const WAITING_ARRAY: JobId = JobId(7);
/// It waits for the corresponding tasks of very many arrays.
const AFTER_MANY_ARRAYS: JobId = JobId(8);
const NAMESAKE: JobId = JobId(9);
/// Its tasks have parted, and wait for `NAMESAKE`.
const SINGLETON: JobId = JobId(10);
const UNBROKEN: JobId = JobId(11);
/// Very many of its tasks have failed, one by one.
const UNDER_WAY: JobId = JobId(12);

/// Indices among which no three are evenly spaced.
fn scattered(size: u32) -> impl Iterator<Item = u32> {
    (0..size).map(|n| n * 5 + n % 2)
}

fn cluster(size: u32) -> State {
    let mut state = founded();
    let on_each_task = after(ConditionKind::AfterOk, scattered(size).map(|index| (SCATTERED, Some(index))));
    let on_its_start = after(ConditionKind::After, (0..size).map(|_| (WITH_STEPS.job, None)));
    let mut on_tasks_too = on_each_task.clone();
    let corresponding = |parent| after(ConditionKind::AfterCorresponding, [(parent, None)]);
    on_tasks_too.as_mut().unwrap().conditions.extend(corresponding(IN_PAIRS).unwrap().conditions);
    let many_arrays = (0..size).map(|n| (UNDER_WAY.plus(1 + u64::from(n)), None));
    let mut on_many_arrays = after(ConditionKind::AfterCorresponding, many_arrays);
    for condition in &mut on_many_arrays.as_mut().unwrap().conditions {
        (condition.job, condition.in_submission) = (JobId(condition.job.0 - AFTER_MANY_ARRAYS.0), true);
    }
    let in_turn = after(ConditionKind::Singleton, [(JobId(0), None)]);
    let mut later = vec![
        JobSpec { dependencies: on_many_arrays, ..array(0..10) },
        JobSpec { name: "turns".into(), ..JobSpec::default() },
        JobSpec { name: "turns".into(), dependencies: in_turn, ..array(0..size) },
        array(0..10 * size),
        array(0..10 * size),
    ];
    later.extend((0..size).map(|_| array(0..2)));
    let batches = [
        vec![array(scattered(size)), array(0..size)],
        vec![JobSpec { dependencies: on_each_task, ..JobSpec::default() }, JobSpec::default()],
        vec![JobSpec { dependencies: on_its_start, ..array(0..10) }, array(0..2 * size)],
        vec![JobSpec { dependencies: on_tasks_too, ..array(0..10) }],
        later,
    ];
    for specs in batches {
        accept(&mut state, |state| Action::Submit(submission(state, 1000, specs)));
    }
    accept(&mut state, |state| plan(start(state, WITH_STEPS.job, "n1", 0)));
    for index in 0..size {
        accept(&mut state, |_| change(1000, JobRef::task(PARTED, index), JobChange::Hold));
        accept(&mut state, |_| change(1000, JobRef::task(SINGLETON, index), JobChange::Hold));
        accept(&mut state, |state| step(state, WITH_STEPS, true));
        // By a change, each pair would cost a walk past all the others.
        state.split_off(IN_PAIRS, &[2 * index, 2 * index + 1].into_iter().collect());
    }
    for index in scattered(2 * size) {
        accept(&mut state, |_| change(1000, JobRef::task(UNDER_WAY, index), JobChange::Cancel));
    }
    settle(&mut state);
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
    fn then_sweeps(turn: usize, action: Action) -> Option<Action> {
        [action, Action::Sweep].into_iter().nth(turn)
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
        ("a job ends while it waits for very many", |_, turn| then_sweeps(turn, whole(WAITING, JobChange::Cancel))),
        ("a task parts from an array that waits for very many", |_, turn| {
            [WAITING_ARRAY, AFTER_MANY_ARRAYS]
                .map(|id| change(1000, JobRef::task(id, 3), JobChange::Hold))
                .into_iter()
                .nth(turn)
        }),
        ("news of its corresponding task parts one from such an array", |state, turn| match turn {
            0 => Some(plan(start(state, UNDER_WAY.plus(1), "n2", 0))),
            1 => Some(exit("n2", latest(state), 0)),
            _ => None,
        }),
        ("an array is submitted after the corresponding tasks of one that is under way", |state, turn| {
            let parents = [PARTED, UNDER_WAY, IN_PAIRS].map(|parent| (parent, None));
            let dependencies = after(ConditionKind::AfterCorresponding, parents);
            let spec = JobSpec { dependencies, ..state.show(state.job(UNBROKEN)?).spec };
            then_sweeps(turn, Action::Submit(submission(state, 1000, vec![spec])))
        }),
        ("an array whose tasks have parted gets new dependencies, behind another change", |_, turn| {
            let dependencies = after(ConditionKind::AfterOk, [(WAITING, None)]);
            let update = JobChange::Update(JobUpdate { dependencies, ..JobUpdate::default() }.into());
            [whole(PARTED, rename()), whole(PARTED, update)].into_iter().nth(turn)
        }),
        ("it is the turn of such an array", |_, turn| then_sweeps(turn, whole(NAMESAKE, JobChange::Cancel))),
        ("a task is named among very many records of several", |_, turn| {
            then_sweeps(turn, change(1000, JobRef::task(IN_PAIRS, 7), JobChange::Hold))
        }),
        ("a job is submitted that waits for such a task", |state, turn| {
            let spec =
                JobSpec { dependencies: after(ConditionKind::AfterOk, [(IN_PAIRS, Some(7))]), ..JobSpec::default() };
            then_sweeps(turn, Action::Submit(submission(state, 1000, vec![spec])))
        }),
        ("a step picks out very many tasks", |_, turn| {
            let indices = Indices::new(&[IndexRange { first: 0, last: u32::MAX, step: 3 }]).unwrap();
            then_sweeps(turn, change(1000, JobRef { id: UNBROKEN, indices }, JobChange::Hold))
        }),
        ("one range names very many of a list's", |_, turn| {
            let indices = Indices::new(&[IndexRange { first: 1, last: u32::MAX, step: 1 }]).unwrap();
            (turn == 0).then(|| change(1000, JobRef { id: SCATTERED, indices }, JobChange::Hold))
        }),
        ("the waiting tasks of a list are cancelled", |_, turn| then_sweeps(turn, whole(SCATTERED, JobChange::Cancel))),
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
        ("it is suspended, goes on, and is preempted by an array", |state, turn| match turn {
            0 => Some(change(0, JobRef::whole(WITH_STEPS.job), JobChange::Suspend)),
            1 => Some(suspended(state, "n1", WITH_STEPS)),
            2 => Some(change(0, JobRef::whole(WITH_STEPS.job), JobChange::Resume)),
            3 => Some(takeover(state, SCATTERED, "n1", vec![victim(WITH_STEPS, Fate::Suspend, None)])),
            4 => Some(resume(WITH_STEPS)),
            5 => Some(takeover(state, SCATTERED, "n1", vec![victim(WITH_STEPS, Fate::Requeue, None)])),
            6 => Some(exit("n1", WITH_STEPS, 0)),
            _ => None,
        }),
        ("an array misses its deadline", |_, turn| {
            let request = Some(Request { deadline: Some(Moment::from_millis(1)), ..Request::default() });
            then_sweeps(turn, whole(SCATTERED, JobChange::Update(JobUpdate { request, ..JobUpdate::default() }.into())))
        }),
        ("one of very many failed tasks runs again", |state, turn| {
            let rerun = rerun(state, state.header().last_job_id, task(UNDER_WAY, 6), None);
            (turn == 0).then(|| Action::Rerun(rerun.into()))
        }),
        ("its node is lost, and comes back", |_, turn| {
            [silence("n1", Liveness::Lost), hello("n1", 1)].into_iter().nth(turn)
        }),
        ("the cluster is administered", |_, turn| administration().into_iter().nth(turn)),
    ]
}

struct Work {
    bytes: u64,
    visits: u64,
    /// The controller must deal with them one by one.
    effects: Vec<Effect>,
}

fn work_of(state: &mut State, action: Action) -> Work {
    let (_view, mut effects) = (state.clone(), Vec::new());
    let entry = Entry { time: state.now(), commands: vec![Ok(action.into())] };
    VISITS.set(0);
    let allocated = allocation_counter::measure(|| effects = state.apply(entry).1);
    Work { bytes: allocated.bytes_total, visits: VISITS.get(), effects }
}

#[test]
fn ten_times_the_size_is_no_more_work_for_any_action() {
    let (small, large, mut kinds) = (cluster(SMALL), cluster(10 * SMALL), Vec::new());
    let mut grown = Vec::new();
    for (case, action_for) in cases() {
        let (mut small, mut large) = (small.clone(), large.clone());
        for turn in 0.. {
            let (Some(action), Some(same)) = (action_for(&small, turn), action_for(&large, turn)) else { break };
            kinds.push(action_kind(&action));
            let (little, much) = (work_of(&mut small, action), work_of(&mut large, same));
            // Trees are a level deeper, and a page of events may fill up.
            for (what, little, much, slack) in [
                ("bytes", little.bytes, much.bytes, 4096),
                ("visits", little.visits, much.visits, 8),
                ("effects", little.effects.len() as u64, much.effects.len() as u64, 4),
            ] {
                if much >= 2 * little + slack {
                    grown.push(format!("{case}, turn {turn}: {little} {what}, then {much}"));
                }
            }
        }
    }
    assert!(grown.is_empty(), "{grown:#?}");
    assert_has_every_action(&kinds);
}

#[test]
fn an_array_that_was_split_while_staged_is_activated_or_discarded_in_parts() {
    let most_bytes = |size: u32, is_completed: bool| {
        let mut state = founded();
        let once = Some(Once { key: Key(1, 1), fingerprint: 1, age: Duration::ZERO });
        let part = |state: &mut State, offset, spec| {
            let action = Action::Submit(Submit { total: 2, offset, ..submission(state, 1000, vec![spec]) });
            state.apply(Entry { time: state.now(), commands: vec![Ok(Command { once, action })] }).0.remove(0).unwrap();
        };
        part(&mut state, 0, array(0..size));
        (1..size).for_each(|index| _ = state.split_off(JobId(1), &Indices::single(index)));
        if is_completed {
            part(&mut state, 1, JobSpec::default());
        } else {
            state.header_mut().now = state.next_work().unwrap();
        }
        let mut most = 0;
        while state.next_work().is_some() {
            most = work_of(&mut state, Action::Sweep).bytes.max(most);
        }
        assert_eq!(state.jobs().filter(|job| job.is_ready()).count() as u32, if is_completed { size + 1 } else { 0 });
        state.check().unwrap();
        most
    };
    for is_completed in [true, false] {
        let [small, large] = [2 * SMALL, 20 * SMALL].map(|size| most_bytes(size, is_completed));
        assert!(large < 2 * small, "{small} bytes, then {large}");
    }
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
        let entries = work_of(&mut state, end).effects.into_iter().filter_map(|effect| match effect {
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

#[test]
fn a_snapshot_has_a_long_list_once_however_many_records_wait_on_it() {
    let bytes = |state: &State| state.records().map(|record| record.encoded_len()).sum::<usize>();
    let growth = |size| {
        let mut state = cluster(size);
        let before = bytes(&state);
        for id in [WAITING_ARRAY, AFTER_MANY_ARRAYS] {
            accept(&mut state, |_| change(1000, JobRef::task(id, 3), JobChange::Hold));
        }
        bytes(&state) - before
    };
    let [small, large] = [20, 200].map(growth);
    assert!(large < small + 32, "{small} bytes, then {large}");
}
