//! The keys under which the history's entries are found. All of them follow from the entries.

use std::collections::BTreeMap;
use std::ops::Range;

use rota_model::{Event, EventKind, Moment};
use rota_proto::convert::read;
use rota_proto::log::HistoryEntry;
use rota_proto::log::history_entry::Entry;
use rota_state::Quarter;

use super::Subject;
use super::database::Key;

/// Jobs with consecutive ids at consecutive positions are one key: the last id, and how many there are.
pub const JOBS: u8 = b'j';
pub const ARRAYS: u8 = b'a';
/// From level 3, a job can end more than once. An end after a restart is here, by its id and position, and not in `JOBS`.
pub const LATER_ENDS: u8 = b'l';
/// By job and attempt: the ends after which a job was put back in the queue.
pub const RERUNS: u8 = b'R';
/// By the start of a file's hash, and its position.
pub const FILES: u8 = b'f';
/// These three name pieces. The key is the array's, the user's or the job's id, and the piece's last position.
pub const TASKS: u8 = b't';
pub const USERS: u8 = b'u';
pub const EARLIER_ATTEMPTS: u8 = b'r';
/// The key of a page is its last event's number. A page that is not all about jobs is in both indexes.
pub const PAGES: u8 = b'p';
pub const NOTABLE_PAGES: u8 = b'n';
/// The key of a quarter is its start and its position.
pub const QUARTERS: u8 = b'q';
/// Attempts that ran from one quarter into another, by the bits of their length, their end and their position. One
/// that was running at some moment has ended within its length of it, so each length needs only a short scan.
pub const SPANS: u8 = b's';
/// The same for the time from submission to end, and by the piece. The key has its last position, and holds its first.
pub const STAYS: u8 = b'w';
/// The key is the hash of a subject, and the number of an event about it.
pub const SUBJECTS: u8 = b'b';
/// The last release keeps none of these three.
pub const NEW_INDEXES: [u8; 3] = [SPANS, STAYS, SUBJECTS];
const END_BITS: u32 = 56;
/// It holds a position, below which they are complete.
pub const COMPLETE_BELOW: Key = Key(b'c', 1, 0);

pub fn entry_keys(positions: Range<u64>) -> Range<Key> {
    Key(b'e', positions.start, 0)..Key(b'e', positions.end, 0)
}

/// The index of a piece's entries. Each key holds a position, apart from those of spans.
pub fn index(first_position: u64, entries: &[HistoryEntry]) -> BTreeMap<Key, u64> {
    let (mut keys, mut run) = (BTreeMap::new(), Key(JOBS, 0, 0));
    let last_position = first_position + entries.len() as u64 - 1;
    let of_piece = |table, id| (Key(table, id, last_position), first_position);
    for (position, entry) in (first_position..).zip(entries) {
        if let Some(job) = attempt(entry) {
            keys.extend(job.user.as_ref().map(|user| of_piece(USERS, user.uid.into())));
            keys.extend(job.array.as_ref().map(|part| of_piece(TASKS, part.array_id)));
            keys.extend(span(position, entry));
        }
        match &entry.entry {
            Some(Entry::Job(job)) if job.restarts > 0 && !entry.script.is_empty() => {
                keys.insert(Key(LATER_ENDS, job.id, position), position);
            }
            Some(Entry::Job(job)) => {
                let Key(_, last_id, count) = run;
                if last_id + 1 == job.id && keys.get(&run).is_some_and(|&at| at + 1 == position) {
                    keys.remove(&run);
                    run = Key(JOBS, job.id, count + 1);
                } else {
                    run = Key(JOBS, job.id, 1);
                }
                keys.insert(run, position);
            }
            Some(Entry::EarlierAttempt(job)) => keys.extend([of_piece(EARLIER_ATTEMPTS, job.id)]),
            Some(Entry::Array(array)) => {
                keys.insert(Key(ARRAYS, array.id, if array.has_ended_before { position } else { 0 }), position);
            }
            Some(Entry::Rerun(ended)) => _ = keys.insert(Key(RERUNS, ended.job, ended.attempt.into()), position),
            Some(Entry::File(stored)) => {
                keys.extend(stored.file.iter().map(|file| (Key(FILES, hash_start(&file.hash), position), position)));
            }
            Some(Entry::Events(page)) => {
                keys.insert(Key(PAGES, page.next - 1, 0), position);
                keys.extend(page.events.iter().flat_map(subject_keys).map(|key| (key, position)));
                if !page.events.iter().all(|event| read(event.kind).is_ok_and(EventKind::is_about_jobs)) {
                    keys.insert(Key(NOTABLE_PAGES, page.next - 1, 0), position);
                }
            }
            Some(Entry::Quarter(quarter)) => _ = keys.insert(Key(QUARTERS, quarter.start_ms, position), position),
            None => {}
        }
    }
    keys.extend(stay(last_position, entries).map(|key| (key, first_position)));
    keys
}

pub fn hash_start(hash: &[u8]) -> u64 {
    hash.first_chunk().map_or(0, |start| u64::from_be_bytes(*start))
}

fn subject_keys(event: &rota_proto::Event) -> Vec<Key> {
    if read(event.kind).is_ok_and(Subject::has_none) {
        return Vec::new();
    }
    let subjects = Event::try_from(event.clone()).map(|event| Subject::all_of(&event)).unwrap_or_default();
    subjects.iter().map(|subject| Key(SUBJECTS, subject.hash(), event.number)).collect()
}

fn attempt(entry: &HistoryEntry) -> Option<&rota_proto::Job> {
    match &entry.entry {
        Some(Entry::Job(job) | Entry::EarlierAttempt(job)) => Some(job),
        _ => None,
    }
}

/// If the entry belongs in the index of spans: its key there, which holds its start.
fn span(position: u64, entry: &HistoryEntry) -> Option<(Key, u64)> {
    let job = attempt(entry)?;
    let started_ms = job.allocation.as_ref()?.started_ms;
    Some((key_if_across(SPANS, started_ms..job.ended_ms, position)?, started_ms))
}

fn stay(last_position: u64, entries: &[HistoryEntry]) -> Option<Key> {
    let jobs = || entries.iter().filter_map(attempt);
    let (submitted_ms, ended_ms) = (jobs().map(|job| job.submitted_ms).min()?, jobs().map(|job| job.ended_ms).max()?);
    key_if_across(STAYS, submitted_ms..ended_ms, last_position)
}

/// `None` for a time that lies within one quarter.
fn key_if_across(index: u8, Range { start, end }: Range<u64>, position: u64) -> Option<Key> {
    let is_across = start < Quarter::start_for(Moment::from_millis(end)).as_millis();
    is_across.then(|| key_by_length(index, (end - start).ilog2() + 1, end, position))
}

/// The keys among which are those of all spans, or stays, that had begun and not ended at `moment`.
pub fn keys_near(index: u8, moment: Moment) -> impl Iterator<Item = Range<Key>> {
    let (from_ms, key) = (moment.as_millis(), move |bits, ended_ms| key_by_length(index, bits, ended_ms, 0));
    (1..END_BITS).map(move |bits| key(bits, from_ms)..key(bits, from_ms.saturating_add(1 << bits)))
}

fn key_by_length(index: u8, length_bits: u32, ended_ms: u64, position: u64) -> Key {
    Key(index, u64::from(length_bits) << END_BITS | ended_ms.min((1 << END_BITS) - 1), position)
}
