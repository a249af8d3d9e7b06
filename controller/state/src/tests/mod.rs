//! Any log whatever leaves a sound state, and the same one on every replica.

mod random;

use std::mem::discriminant;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use prost::Message;
use prost::encoding::{WireType, encode_key};
use rota_proto::log::command::Action;
use rota_proto::log::{Command, LogEntry, Once, Reply};
use rota_proto::{Done, RefusalKind};

use self::random::{Dice, founding, submission};
use crate::{Event, JobId, Restorer, State};

fn entry(time_ms: u64, commands: impl IntoIterator<Item = Command>) -> LogEntry {
    LogEntry { time_ms, commands: commands.into_iter().map(|command| command.encode_to_vec().into()).collect() }
}

fn run(state: &mut State, once: Option<Once>, action: Action) -> Reply {
    state.apply(&entry(state.now() + 10_000, [Command { once, action: Some(action) }])).0.remove(0)
}

fn founded() -> State {
    founded_at(*rota_proto::LEVELS.end())
}

fn founded_at(level: u32) -> State {
    let mut state = State::default();
    founding(level).for_each(|action| assert_eq!(run(&mut state, None, action).refusal, None));
    state
}

fn restored(state: &State) -> State {
    let mut restorer = Restorer::default();
    state.records().for_each(|record| restorer.add(record).unwrap());
    restorer.finish()
}

proptest! {
    #![proptest_config(rota_proto::seeded!())]

    #[test]
    fn random_commands_keep_every_invariant(rolls in prop::collection::vec(any::<[u8; 32]>(), 1..120)) {
        let (mut state, mut archived) = (founded(), std::collections::BTreeSet::new());
        for roll in rolls {
            let mut dice = Dice::new(roll);
            let entry = entry(dice.time(&state), [dice.command(&state)]);
            let mut replica = restored(&state);
            let (replies, events) = state.apply(&entry);
            prop_assert_eq!(state.check(), Ok(()));
            prop_assert_eq!(replica.apply(&entry), (replies, events.clone()));
            prop_assert!(replica.records().eq(state.records()));
            for event in events {
                if let Event::Archive { entry, .. } = event
                    && let Some(rota_proto::log::history_entry::Entry::Job(job)) = entry.entry
                {
                    prop_assert!(job.state().has_ended() && archived.insert(job.id), "job {} ended twice", job.id);
                }
            }
            prop_assert!(state.jobs().all(|job| !archived.contains(&job.id.0)));
            for node in state.ledger().nodes().filter(|node| !node.attempts.is_empty()) {
                prop_assert!(node.size.covers(&node.used), "{} is over its size", node.name());
            }
            let (totals, (pending, running)) = (&state.journal().totals, state.census());
            if state.stagings.is_empty() && state.sweeps.is_empty() {
                prop_assert_eq!(totals.submitted, pending + running + totals.ended.iter().sum::<u64>());
            }
            prop_assert!(state.ledger().licences_used("matlab") <= 2);
        }
    }

    #[test]
    fn below_its_level_a_command_acts_as_one_that_is_unknown(roll: [u8; 32]) {
        let [mut knowing, mut unknowing] = [founded_at(1), founded_at(1)];
        let loan = Dice::new(roll).loan(&knowing, "n1".into());
        let entry = |action| entry(50_000, [Command { once: Some(KEY), action }]);
        prop_assert_eq!(knowing.apply(&entry(Some(loan))), unknowing.apply(&entry(None)));
        prop_assert!(knowing == unknowing);
    }

    #[test]
    fn bytes_that_are_no_command_change_no_job(command in prop::collection::vec(any::<u8>(), 0..64)) {
        let mut state = founded();
        let submit = Action::Submit(submission(&state, 1000, vec![Default::default()]));
        let id = JobId(run(&mut state, None, submit).id);
        let before = state.job(id).cloned().unwrap();
        state.apply(&LogEntry { time_ms: state.now(), commands: vec![command.into()] });
        prop_assert_eq!((state.check(), state.job(id)), (Ok(()), Some(&before)));
    }
}

#[test]
fn the_random_commands_have_every_action() {
    let mut state = founded();
    let lend = Dice::new([0; 32]).loan(&state, "n1".into());
    run(&mut state, None, lend);
    let mut runner = proptest::test_runner::TestRunner::deterministic();
    let mut roll = || Dice::new(any::<[u8; 32]>().new_tree(&mut runner).unwrap().current()).command(&state).action;
    let rolled: Vec<_> = (0..5000).filter_map(|_| roll()).map(|action| discriminant(&action)).collect();

    // An action is whatever field of a command decodes as one, so a new one is missed here until it is rolled.
    for number in 2..1000 {
        for wire_type in [WireType::Varint, WireType::SixtyFourBit, WireType::LengthDelimited] {
            let mut bytes = Vec::new();
            encode_key(number, wire_type, &mut bytes);
            bytes.extend(vec![0; if wire_type == WireType::SixtyFourBit { 8 } else { 1 }]);
            if let Ok(Command { action: Some(action), .. }) = Command::decode(&bytes[..]) {
                assert!(rolled.contains(&discriminant(&action)), "{action:?} is never rolled");
            }
        }
    }
}

const KEY: Once = Once { key_high: 1, key_low: 2, fingerprint: 3, age_ms: 0 };

#[test]
fn a_key_makes_one_job_and_serves_one_request() {
    let mut state = founded();
    let submit = Action::Submit(submission(&state, 1000, vec![Default::default()]));
    let ids = [KEY, Once { age_ms: 5000, ..KEY }].map(|once| run(&mut state, Some(once), submit.clone()).id);
    assert_eq!((ids, state.jobs().count()), ([1, 1], 1));
    let other = run(&mut state, Some(Once { fingerprint: 4, ..KEY }), submit);
    assert_eq!(other.refusal.map(|refusal| refusal.kind()), Some(RefusalKind::Invalid));
}

#[test]
fn a_retry_after_the_receipt_has_expired_makes_no_second_job() {
    let mut state = founded();
    let submit = Action::Submit(submission(&state, 1000, vec![Default::default()]));
    run(&mut state, Some(KEY), submit.clone());
    let began = state.now();
    (0..9000).for_each(|_| drop(run(&mut state, None, Action::Sweep(Done {}))));
    let late = Once { age_ms: state.now() + 10_000 - began, ..KEY };
    let refusal = run(&mut state, Some(late), submit).refusal.map(|refusal| refusal.kind());
    assert_eq!((refusal, state.jobs().count()), (Some(RefusalKind::OutcomeUnknown), 1));
}

#[test]
fn a_submission_in_parts_is_all_or_nothing() {
    let part = |state: &State, offset| {
        Action::Submit(rota_proto::log::Submit {
            total: 4,
            offset,
            ..submission(state, 1000, vec![Default::default(); 2])
        })
    };
    let mut state = founded();
    let (first, second) = (part(&state, 0), part(&state, 2));
    run(&mut state, Some(KEY), first);
    assert_eq!(state.jobs().count(), 0);

    let mut abandoned = state.clone();
    (0..40).for_each(|_| drop(run(&mut abandoned, None, Action::Sweep(Done {}))));
    assert_eq!((abandoned.jobs.len(), abandoned.has_file(1000, [0; 32])), (0, false));
    assert_eq!((run(&mut state, Some(KEY), second).id, state.jobs().count()), (1, 4));
}
