//! At the last release's level, this build decides and stores as that release does.
//!
//! `tests/upgrade/record-log` has that release apply random logs, and keeps them with the digests that it came to.

use std::path::{Path, PathBuf};
use std::{env, fs};

use bytes::Bytes;
use prost::Message;
use rota_proto::{NEW_LEVEL, log, released};

use super::commands::{config, founding};
use super::random::Dice;
use crate::State;
use crate::command::{Command, Entry};
use crate::digest::Digest;

const OLD_LEVEL: u32 = NEW_LEVEL - 1;
const ENTRIES_PER_LOG: usize = 250;

/// An entry without commands ends each log.
fn random_logs(count: u64) -> Vec<u8> {
    let mut logs = Vec::new();
    for seed in 0..count {
        let commands = founding(OLD_LEVEL, config(4)).map(|action| Command::from(action).encode()).collect();
        let (mut state, mut entry) = (State::default(), log::LogEntry { time_ms: 10_000, commands });
        for mut dice in Dice::series(seed).take(ENTRIES_PER_LOG) {
            let mut next = state.clone();
            next.apply(Entry::from(&entry));
            if next.is_at_old_level() {
                state = next;
                logs.extend(entry.encode_length_delimited_to_vec());
            }
            entry = dice.entry(&state);
        }
        logs.extend(log::LogEntry::default().encode_length_delimited_to_vec());
    }
    logs
}

/// For each log: the running digest, and one of the snapshot.
fn digests(mut logs: Bytes) -> Vec<String> {
    let (mut state, mut digests) = (State::default(), Vec::new());
    while !logs.is_empty() {
        let entry = log::LogEntry::decode_length_delimited(&mut logs).unwrap();
        if entry.commands.is_empty() {
            let records = state.records().map(|record| log::Record { record: Some(record) });
            let snapshot = records.fold(Digest::default(), |digest, record| digest.of_message(&record));
            digests.push(format!("{:016x} {:016x}", state.header().digest, snapshot.0));
            state = State::default();
        } else {
            state.apply(Entry::from(&entry));
        }
    }
    digests
}

#[test]
fn recorded_logs_give_the_digests_that_they_gave_in_the_last_release() {
    let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/upgrade/level-{OLD_LEVEL}"));
    let folder = env::var_os("RANDOM_LOGS_DIR").map_or(kept, PathBuf::from);
    if let Ok(count) = env::var("WRITE_RANDOM_LOGS") {
        return fs::write(folder.join("random.log"), random_logs(count.parse().unwrap())).unwrap();
    }
    let expected = fs::read_to_string(folder.join("random.txt")).unwrap();
    let digests = digests(fs::read(folder.join("random.log")).unwrap().into());
    let differing: Vec<_> = expected.lines().enumerate().filter(|&(log, line)| digests[log] != line).collect();
    assert_eq!((differing, digests.len()), (Vec::new(), expected.lines().count()));
}

/// This holds for fields that are yet to be added too, once the random commands reach them.
#[test]
fn nothing_that_the_last_release_lacks_is_stored_at_its_level() {
    let (mut logs, mut state) = (Bytes::from(random_logs(4)), State::default());
    while !logs.is_empty() {
        let entry = log::LogEntry::decode_length_delimited(&mut logs).unwrap();
        for effect in state.apply(Entry::from(&entry)).1 {
            if let crate::Effect::Archive { time, entry, .. } = effect {
                assert!(released::has_all_of("rota.v1.log.HistoryEntry", &entry.to_stored(time)), "{entry:?}");
            }
        }
        for record in state.records().map(|record| log::Record { record: Some(record) }) {
            assert!(released::has_all_of("rota.v1.log.Record", &record), "{record:?}");
        }
        if entry.commands.is_empty() {
            state = State::default();
        }
    }
}
