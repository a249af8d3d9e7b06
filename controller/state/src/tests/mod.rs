//! Any log whatever leaves a sound state, and the same one on every replica.

mod commands;
mod cost;
mod dependencies;
mod directory;
mod heterogeneous;
mod interruptions;
mod previous_release;
mod random;
mod stories;

use std::collections::BTreeSet;
use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use proptest::prelude::*;
use prost::Message;
use prost::encoding::{WireType, encode_key};
use rota_model::{JobId, JobSpec, RefusalKind, Uid};
use rota_proto::convert::store;
use rota_proto::{LEVELS, log};

use self::commands::{founded, founded_at, run, run_once, submission};
use self::random::Dice;
use crate::command::{Action, Command, Entry, Key, Made, Once, Submit};
use crate::{Archived, Effect, Refused, Restorer, State};

fn restored(state: &State) -> State {
    let mut restorer = Restorer::default();
    state.records().for_each(|record| restorer.add(record).unwrap());
    restorer.finish().unwrap()
}

fn action_kind(action: &Action) -> Discriminant<log::command::Action> {
    discriminant(&store(action.clone()))
}

/// An action is whatever field of a command decodes as one, so a new one fails here until the test has it.
#[track_caller]
fn assert_has_every_action(kinds: &[Discriminant<log::command::Action>]) {
    for number in 2..1000 {
        for wire_type in [WireType::Varint, WireType::SixtyFourBit, WireType::LengthDelimited] {
            let mut bytes = Vec::new();
            encode_key(number, wire_type, &mut bytes);
            bytes.extend(vec![0; if wire_type == WireType::SixtyFourBit { 8 } else { 1 }]);
            if let Ok(log::Command { action: Some(action), .. }) = log::Command::decode(&bytes[..]) {
                assert!(kinds.contains(&discriminant(&action)), "{action:?} is left out");
            }
        }
    }
}

proptest! {
    #![proptest_config(rota_model::seeded!())]

    #[test]
    fn random_commands_keep_every_invariant(level in 2..=3u32, rolls in prop::collection::vec(any::<[u8; 32]>(), 1..120)) {
        let (mut state, mut archived) = (founded_at(level), BTreeSet::new());
        for roll in rolls {
            let entry = Entry::from(&Dice::new(roll).entry(&state));
            let mut replica = restored(&state);
            let (replies, effects) = state.apply(entry.clone());
            prop_assert_eq!(state.check(), Ok(()));
            prop_assert_eq!(replica.apply(entry), (replies, effects.clone()));
            prop_assert!(replica.records().eq(state.records()));
            for effect in effects {
                let Effect::Archive { entry, .. } = effect else { continue };
                if let Archived::Job(ended) = &*entry {
                    let job = ended.show();
                    prop_assert!(job.state.has_ended() && archived.insert(job.id), "job {} ended twice", job.id);
                } else if let Archived::Rerun(attempt) = *entry {
                    archived.remove(&attempt.job);
                }
            }
            prop_assert!(state.jobs().all(|job| !archived.contains(&job.id)));
            for node in state.ledger().nodes().filter(|node| !node.attempts.is_empty()) {
                prop_assert!(node.size.covers(&node.used), "{} is over its size", node.name());
            }
            let (totals, (pending, running)) = (&state.journal().totals, state.census());
            if state.stagings.is_empty() && state.sweeps.is_empty() {
                prop_assert_eq!(totals.submitted, pending + running + totals.ended.iter().sum::<u64>());
            }
            prop_assert_eq!(state.directory().validate(), Ok(()));
            prop_assert!(state.ledger().licences_used("matlab") <= 2);
        }
    }

    #[test]
    fn a_command_reads_as_it_was_written(roll: [u8; 32]) {
        let command = Dice::new(roll).command(&founded());
        prop_assert_eq!(Command::decode(command.clone().encode()), Ok(command));
    }

    #[test]
    fn below_its_level_a_command_acts_as_one_that_is_unknown(roll: [u8; 32]) {
        let [mut knowing, mut unknowing] = [founded_at(1), founded_at(1)];
        let loan = Command { once: Some(KEY), action: Dice::new(roll).loan(&knowing, "n1".into()) };
        let entry = |command| Entry::from(&log::LogEntry { time_ms: 50_000, commands: vec![command] });
        let unknown = log::Command { once: store(KEY), action: None }.encode_to_vec().into();
        prop_assert_eq!(knowing.apply(entry(loan.encode())), unknowing.apply(entry(unknown)));
        prop_assert!(knowing == unknowing);
    }

    #[test]
    fn bytes_that_are_no_command_change_no_job(command in prop::collection::vec(any::<u8>(), 0..64)) {
        let mut state = founded();
        let submit = Action::Submit(submission(&state, 1000, vec![JobSpec::default()]));
        let id = run(&mut state, submit).unwrap().made.first_job().unwrap();
        let before = state.job(id).cloned().unwrap();
        state.apply(Entry { time: state.now(), commands: vec![Command::decode(command.into())] });
        prop_assert_eq!((state.check(), state.job(id)), (Ok(()), Some(&before)));
    }
}

#[test]
fn the_random_commands_have_every_action() {
    let (mut state, mut kinds) = (founded_at(*LEVELS.end()), Vec::new());
    for mut dice in Dice::series(0).take(3000) {
        let command = dice.command(&state);
        kinds.push(action_kind(&command.action));
        state.apply(Entry { time: state.now(), commands: vec![Ok(command)] });
    }
    assert_has_every_action(&kinds);
}

const KEY: Once = Once { key: Key(1, 2), fingerprint: 3, age: Duration::ZERO };

#[test]
fn a_key_makes_one_job_and_serves_one_request() {
    let mut state = founded();
    let submit = Action::Submit(submission(&state, 1000, vec![JobSpec::default()]));
    let tries = [KEY, Once { age: Duration::from_secs(5), ..KEY }];
    let ids = tries.map(|once| run_once(&mut state, once, submit.clone()).unwrap().made.first_job());
    assert_eq!((ids, state.jobs().count()), ([Some(JobId(1)); 2], 1));
    assert_eq!(run_once(&mut state, Once { fingerprint: 4, ..KEY }, submit), Err(Refused::KeyWasUsed));
}

#[test]
fn calls_that_share_a_command_each_get_a_receipt_and_an_event() {
    let mut state = founded();
    let key = |number| Once { key: Key(7, number), ..KEY };
    let together = |state: &State, calls: [u64; 2]| {
        let submit = submission(state, 1000, vec![JobSpec::default(); 2]);
        Action::Submit(Submit { calls: calls.map(key).into(), ..submit })
    };
    let (events, first) = (state.journal.next(), together(&state, [1, 2]));
    assert_eq!(run(&mut state, first).unwrap().made, Made::Jobs { first: JobId(1) });
    assert_eq!((state.journal.next() - events, state.journal.totals.submitted), (2, 2));

    for with_a_retry in [[3, 2], [3, 3]] {
        let action = together(&state, with_a_retry);
        assert_eq!(run(&mut state, action), Err(Refused::ChangedDuringSubmission));
    }
    let alone = Action::Submit(submission(&state, 1000, vec![JobSpec::default()]));
    let ids = [2, 1, 3].map(|number| run_once(&mut state, key(number), alone.clone()).unwrap().made.first_job());
    assert_eq!((ids, state.jobs().count()), ([2, 1, 3].map(|id| Some(JobId(id))), 3));
}

#[test]
fn a_retry_after_the_receipt_has_expired_makes_no_second_job() {
    let mut state = founded();
    let submit = Action::Submit(submission(&state, 1000, vec![JobSpec::default()]));
    run_once(&mut state, KEY, submit.clone()).unwrap();
    let began = state.now();
    (0..9000).for_each(|_| drop(run(&mut state, Action::Sweep)));
    let late = Once { age: state.now() - began + commands::STEP, ..KEY };
    let refusal = run_once(&mut state, late, submit).map_err(|refused| refused.kind());
    assert_eq!((refusal, state.jobs().count()), (Err(RefusalKind::OutcomeUnknown), 1));
}

#[test]
fn a_submission_in_parts_is_all_or_nothing() {
    let part = |state: &State, offset| {
        Action::Submit(Submit { total: 4, offset, ..submission(state, 1000, vec![JobSpec::default(); 2]) })
    };
    let mut state = founded();
    let (first, second) = (part(&state, 0), part(&state, 2));
    run_once(&mut state, KEY, first).unwrap();
    assert_eq!(state.jobs().count(), 0);

    let mut abandoned = state.clone();
    (0..40).for_each(|_| drop(run(&mut abandoned, Action::Sweep)));
    assert_eq!((abandoned.jobs.len(), abandoned.has_file(Uid(1000), [0; 32])), (0, false));
    assert_eq!(
        (run_once(&mut state, KEY, second).unwrap().made, state.jobs().count()),
        (Made::Jobs { first: JobId(1) }, 4)
    );
}
