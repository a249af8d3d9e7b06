//! Ended jobs, pages of events and quarters of use, in the order of the log, with an index for each.
//!
//! Every replica puts the same entry at the same position, so writing one again is harmless. A
//! reader names the length that its view of the state has, and is shown nothing beyond.

use std::io;
use std::ops::Range;
use std::path::Path;

use prost::Message;
use rota_proto::log::history_entry::Entry;
use rota_proto::log::{Family, HistoryEntry, HistoryPiece, Quarter};
use rota_proto::{EventList, Job};

use super::database::{Batch, Database, Key};
use super::disk::Disk;

/// Each holds the position of an entry. The key of a task is its array's id and that position.
const JOBS: u8 = b'j';
const ARRAYS: u8 = b'a';
const TASKS: u8 = b't';
/// The key of a page is its last event's number. A page that is not all about jobs is in both indexes.
const PAGES: u8 = b'p';
const NOTABLE_PAGES: u8 = b'n';
/// The key of a quarter is its start and its position.
const QUARTERS: u8 = b'q';
/// Entries are stamped by the leader of the day, and two leaders' clocks may differ by this much.
pub const CLOCK_SLACK_MS: u64 = 60_000;
const EXPIRED_PER_BATCH: usize = 256;

fn entry_keys(positions: Range<u64>) -> Range<Key> {
    Key(b'e', positions.start, 0)..Key(b'e', positions.end, 0)
}

fn index_keys(position: u64, entry: &HistoryEntry) -> impl Iterator<Item = Key> {
    let keys = match &entry.entry {
        Some(Entry::Job(job)) => {
            [Some(Key(JOBS, job.id, 0)), job.array.as_ref().map(|part| Key(TASKS, part.array_id, position))]
        }
        Some(Entry::Array(family)) => [Some(Key(ARRAYS, family.id, 0)), None],
        Some(Entry::Events(page)) => {
            let (last, is_notable) = (page.next - 1, page.events.iter().any(|event| !event.kind().is_about_jobs()));
            [Some(Key(PAGES, last, 0)), is_notable.then_some(Key(NOTABLE_PAGES, last, 0))]
        }
        Some(Entry::Quarter(quarter)) => [Some(Key(QUARTERS, quarter.start_ms, position)), None],
        None => [None, None],
    };
    keys.into_iter().flatten()
}

pub struct History(Database);

impl History {
    /// `synced_length` is the length that the snapshot relies on. The log brings back the rest.
    pub fn open(disk: &dyn Disk, dir: &Path, synced_length: u64) -> io::Result<Self> {
        let database = Database::open(disk, &dir.join("history"))?;
        let length = database.last_key(entry_keys(0..u64::MAX))?.map_or(0, |key| key.1 + 1);
        if length < synced_length {
            return Err(database.damaged(format!("it has {length} entries, and had {synced_length}")));
        }
        Ok(Self(database))
    }

    pub fn add(&self, entries: impl IntoIterator<Item = (u64, HistoryEntry)>) -> io::Result<()> {
        let mut batch = Batch::default();
        for (position, entry) in entries {
            batch.put(entry_keys(position..u64::MAX).start, &entry)?;
            index_keys(position, &entry).try_for_each(|key| batch.put(key, &position))?;
        }
        self.0.write(batch)
    }

    pub fn add_piece(&self, piece: &HistoryPiece) -> io::Result<()> {
        let entries: Result<Vec<_>, _> = piece.entries.iter().map(|entry| HistoryEntry::decode(&entry[..])).collect();
        self.add((piece.first_position..).zip(entries?))
    }

    /// The first entries at these positions, up to a gap or about `most_bytes`.
    pub fn piece(&self, positions: Range<u64>, most_bytes: usize) -> io::Result<Option<HistoryPiece>> {
        let (mut piece, mut bytes) = (None, 0);
        for stored in self.entries(positions) {
            let (position, entry) = stored?;
            let HistoryPiece { first_position, entries } =
                piece.get_or_insert(HistoryPiece { first_position: position, entries: Vec::new() });
            if bytes >= most_bytes || position != *first_position + entries.len() as u64 {
                break;
            }
            bytes += entry.encoded_len();
            entries.push(entry.encode_to_vec());
        }
        Ok(piece)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    pub fn entries(&self, positions: Range<u64>) -> impl Iterator<Item = io::Result<(u64, HistoryEntry)>> {
        self.0.scan(entry_keys(positions)).map(|stored| stored.map(|(key, entry)| (key.1, entry)))
    }

    pub fn job(&self, id: u64, length: u64) -> io::Result<Option<Job>> {
        Ok(self.look_up(Key(JOBS, id, 0), length)?.and_then(into_job))
    }

    /// An array is here once all of its tasks are.
    pub fn array(&self, id: u64, length: u64) -> io::Result<Option<Family>> {
        match self.look_up(Key(ARRAYS, id, 0), length)?.and_then(|entry| entry.entry) {
            Some(Entry::Array(family)) => Ok(Some(family)),
            _ => Ok(None),
        }
    }

    pub fn jobs(&self, positions: Range<u64>) -> impl Iterator<Item = io::Result<(u64, Job)>> {
        self.entries(positions).filter_map(|stored| stored.map(|(at, entry)| Some((at, into_job(entry)?))).transpose())
    }

    pub fn tasks(&self, array: u64, positions: Range<u64>) -> impl Iterator<Item = io::Result<(u64, Job)>> {
        let index = self.0.scan(Key(TASKS, array, positions.start)..Key(TASKS, array, positions.end));
        let task = |(_, at)| Ok(self.at(at)?.and_then(into_job).map(|job| (at, job)));
        index.filter_map(move |stored| stored.and_then(task).transpose())
    }

    /// The pages that end among the events with these numbers. Where only `notable` ones are wanted, others may be left out.
    pub fn pages(&self, numbers: Range<u64>, notable: bool) -> impl Iterator<Item = io::Result<EventList>> {
        let index = if notable { NOTABLE_PAGES } else { PAGES };
        self.indexed(Key(index, numbers.start, 0)..Key(index, numbers.end, 0), u64::MAX, |entry| match entry {
            Entry::Events(page) => Some(page),
            _ => None,
        })
    }

    pub fn quarters(&self, starts_ms: Range<u64>, length: u64) -> impl Iterator<Item = io::Result<Quarter>> {
        self.indexed(Key(QUARTERS, starts_ms.start, 0)..Key(QUARTERS, starts_ms.end, 0), length, |entry| match entry {
            Entry::Quarter(quarter) => Some(quarter),
            _ => None,
        })
    }

    fn indexed<T>(
        &self,
        keys: Range<Key>,
        length: u64,
        open: fn(Entry) -> Option<T>,
    ) -> impl Iterator<Item = io::Result<T>> {
        let read = move |(_, position)| if position < length { self.at(position) } else { Ok(None) };
        self.0.scan(keys).filter_map(move |stored| stored.and_then(read).map(|entry| open(entry?.entry?)).transpose())
    }

    /// A number before which every event happened earlier than `time_ms`.
    pub fn event_at(&self, time_ms: u64, archived: u64) -> io::Result<u64> {
        let (mut low, mut high) = (0, archived);
        while low < high {
            let middle = low.midpoint(high);
            match self.pages(middle..high, false).next().transpose()? {
                Some(page) if page.events.iter().all(|it| it.time_ms + CLOCK_SLACK_MS < time_ms) => low = page.next,
                _ => high = middle,
            }
        }
        Ok(low)
    }

    /// A position before which everything ended earlier than `time_ms`.
    pub fn position_at(&self, time_ms: u64, length: u64) -> io::Result<u64> {
        let (mut low, mut high) = (0, length);
        while low < high {
            let middle = low.midpoint(high);
            match self.entries(middle..high).next().transpose()? {
                Some((position, entry)) if entry.ended_ms + CLOCK_SLACK_MS < time_ms => low = position + 1,
                _ => high = middle,
            }
        }
        Ok(low)
    }

    /// Removes what ended before `time_ms`. The last entry stays, as proof of the length.
    pub fn expire(&self, time_ms: u64, length: u64) -> io::Result<()> {
        loop {
            let (mut batch, mut removed) = (Batch::default(), 0);
            for stored in self.entries(0..length.saturating_sub(1)).take(EXPIRED_PER_BATCH) {
                let (position, entry) = stored?;
                if entry.ended_ms >= time_ms {
                    break;
                }
                let mut keys = index_keys(position, &entry).map(Key::alone).chain([entry_keys(position..position + 1)]);
                keys.try_for_each(|keys| self.0.remove(&mut batch, keys))?;
                removed += 1;
            }
            if removed == 0 {
                return Ok(());
            }
            self.0.write(batch)?;
        }
    }

    fn look_up(&self, key: Key, length: u64) -> io::Result<Option<HistoryEntry>> {
        self.0.get::<u64>(key)?.filter(|&position| position < length).map_or(Ok(None), |position| self.at(position))
    }

    fn at(&self, position: u64) -> io::Result<Option<HistoryEntry>> {
        self.0.get(entry_keys(position..u64::MAX).start)
    }
}

fn into_job(entry: HistoryEntry) -> Option<Job> {
    match entry.entry? {
        Entry::Job(job) => Some(job),
        _ => None,
    }
}
