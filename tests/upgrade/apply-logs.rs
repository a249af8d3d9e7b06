//! `record-log` builds this against the last release. For each log on stdin, it prints the running digest, and one of
//! the snapshot.

use std::io::Read;

use prost::Message;
use rota_proto::log::{LogEntry, Record};
use rota_state::State;

/// The state's own `Digest::of_bytes`, which that release does not export.
fn mix(digest: u64, bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let last = rest.iter().fold(bytes.len() as u64, |word, &byte| word.rotate_left(8) ^ u64::from(byte));
    let words = words.iter().map(|&word| u64::from_le_bytes(word)).chain([last]);
    words.fold(digest, |digest, word| (digest.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

fn main() {
    let mut logs = Vec::new();
    std::io::stdin().read_to_end(&mut logs).unwrap();
    let (mut rest, mut state) = (&logs[..], State::default());
    while !rest.is_empty() {
        let entry = LogEntry::decode_length_delimited(&mut rest).unwrap();
        if entry.commands.is_empty() {
            let records = state.records().map(|record| Record { record: Some(record) }.encode_to_vec());
            println!("{:016x} {:016x}", state.header().digest, records.fold(0, |digest, bytes| mix(digest, &bytes)));
            state = State::default();
        } else {
            state.apply(&entry);
        }
    }
}
