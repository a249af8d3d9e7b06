//! The parts of a heterogeneous job start together or not at all, and share their end.

use rota_model::*;

use super::commands::*;
use crate::State;
use crate::command::{Action, Plan, Start};

const PARTS: [JobId; 2] = [JobId(1), JobId(2)];

fn waiting(requeue: Requeue) -> State {
    let mut state = founded();
    let specs = (0..2).map(|offset| het_part(offset, 2, JobSpec { requeue, ..JobSpec::default() })).collect();
    let submit = Action::Submit(submission(&state, 1000, specs));
    run(&mut state, submit).unwrap();
    state
}

/// Gives how many starts were refused.
fn start_on(state: &mut State, nodes: &[&str], edit: impl Fn(&mut Start)) -> usize {
    let mut starts: Vec<_> = PARTS.iter().zip(nodes).map(|(&id, node)| start(state, id, node, 0)).collect();
    starts.iter_mut().for_each(edit);
    run(state, Action::Plan(Plan { starts, ..Plan::default() })).unwrap().job_refusals.len()
}

fn running(requeue: Requeue) -> State {
    let mut state = waiting(requeue);
    assert_eq!(start_on(&mut state, &["n1", "n2"], |_| {}), 0);
    state
}

fn after_all(state: &mut State, actions: impl IntoIterator<Item = Action>) -> Vec<(JobState, u32)> {
    for action in actions {
        assert_eq!(run(state, action).unwrap().job_refusals, []);
        assert_eq!(state.check(), Ok(()));
    }
    state.jobs().map(|job| (state.show(job).state, job.restarts)).collect()
}

fn gone(part: usize) -> Action {
    exit(NODES[part], AttemptId { job: PARTS[part], attempt: 0 }, 0)
}

#[test]
fn no_part_starts_unless_all_do() {
    let mut state = waiting(Requeue::Never);
    assert_eq!(start_on(&mut state, &["n1"], |_| {}), 1);
    assert_eq!(start_on(&mut state, &["n1", "n1"], |_| {}), 2);
    assert_eq!(start_on(&mut state, &["n1", "n2"], |it| _ = it.allocation.licences.insert("matlab".into(), 2)), 2);
    run(&mut state, change_node("n2", NodeChange::Drain("a fan".into()))).unwrap();
    assert_eq!(start_on(&mut state, &["n1", "n2"], |_| {}), 2);
    assert_eq!(after_all(&mut state, []), [(JobState::Pending, 0); 2]);
    assert_eq!(start_on(&mut state, &["n1", "n3"], |_| {}), 0);
}

#[test]
fn a_submission_that_lacks_a_part_is_refused() {
    let mut state = founded();
    let submit = Action::Submit(submission(&state, 1000, vec![het_part(0, 2, JobSpec::default()), JobSpec::default()]));
    assert!(run(&mut state, submit).is_err());
}

#[test]
fn the_end_of_one_part_ends_all_once_every_node_has_answered() {
    let mut state = running(Requeue::Never);
    assert_eq!(after_all(&mut state, [gone(0)]), [(JobState::Completing, 0); 2]);
    assert_eq!(after_all(&mut state, [gone(1)]), []);
    assert_eq!(
        after_all(&mut waiting(Requeue::Never), [change(1000, JobRef::task(PARTS[0], 1), JobChange::Cancel)]),
        []
    );
}

#[test]
fn all_parts_run_again_unless_one_is_cancelled() {
    let lost = || silence("n2", Liveness::Lost);
    assert_eq!(after_all(&mut running(Requeue::OnNodeFailure), [lost(), gone(0)]), [(JobState::Pending, 1); 2]);
    let requeue = || change(1000, JobRef::whole(PARTS[0]), JobChange::Requeue(RequeueJob::default()));
    assert_eq!(after_all(&mut running(Requeue::OnRequest), [requeue(), gone(1), gone(0)]), [(JobState::Pending, 1); 2]);
    let cancel = change(1000, JobRef::whole(PARTS[1]), JobChange::Cancel);
    assert_eq!(after_all(&mut running(Requeue::OnRequest), [requeue(), cancel, gone(0), gone(1)]), []);
}

#[test]
fn a_hold_is_for_the_parts_that_it_names() {
    let mut state = waiting(Requeue::Never);
    let holds = |state: &State| PARTS.map(|id| state.job(id).unwrap().hold);
    after_all(&mut state, [change(1000, JobRef::whole(PARTS[0]), JobChange::Hold)]);
    assert_eq!(holds(&state), [Hold::User; 2]);
    after_all(&mut state, [change(1000, JobRef::task(PARTS[0], 0), JobChange::Release)]);
    assert_eq!(holds(&state), [Hold::None, Hold::User]);
    assert_eq!(start_on(&mut state, &["n1", "n2"], |_| {}), 2);
}
