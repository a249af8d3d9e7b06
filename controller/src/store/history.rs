//! Ended jobs, pages of events and quarters of use, in the order of the log, with an index for each.
//!
//! Every replica puts the same entry at the same position, and one that is there already is skipped. Entries that
//! arrive together are stored together, as a piece under its last position. A reader names the length that its view
//! of the state has, and is shown nothing beyond.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use prost::Message;
use rota_proto::log::history_entry::Entry;
use rota_proto::log::{Family, HistoryEntry, HistoryPiece, Quarter};
use rota_proto::{EventList, Job};

use super::database::{Batch, Database, Key};
use super::disk::Disk;

/// Jobs with consecutive ids at consecutive positions are one key: the last id, and how many there are.
const JOBS: u8 = b'j';
const ARRAYS: u8 = b'a';
/// These two name pieces. The key is the array's or the user's id, and the piece's last position.
const TASKS: u8 = b't';
const USERS: u8 = b'u';
/// The key of a page is its last event's number. A page that is not all about jobs is in both indexes.
const PAGES: u8 = b'p';
const NOTABLE_PAGES: u8 = b'n';
/// The key of a quarter is its start and its position.
const QUARTERS: u8 = b'q';
/// Entries are stamped by the leader of the day, and two leaders' clocks may differ by this much.
pub const CLOCK_SLACK_MS: u64 = 60_000;
const BYTES_PER_PIECE: usize = 16 << 10;

fn entry_keys(positions: Range<u64>) -> Range<Key> {
    Key(b'e', positions.start, 0)..Key(b'e', positions.end, 0)
}

/// The index of a piece's entries. Each key holds a position.
fn index(first_position: u64, entries: &[HistoryEntry]) -> BTreeMap<Key, u64> {
    let (mut keys, last, mut run) = (BTreeMap::new(), first_position + entries.len() as u64 - 1, Key(JOBS, 0, 0));
    for (position, entry) in (first_position..).zip(entries) {
        match &entry.entry {
            Some(Entry::Job(job)) => {
                let goes_on = run.1 + 1 == job.id && keys.get(&run).is_some_and(|&at| at + 1 == position);
                run = Key(JOBS, job.id, if goes_on { keys.remove(&run).map_or(0, |_| run.2) + 1 } else { 1 });
                keys.extend([(run, position), (Key(USERS, job.user().uid.into(), last), first_position)]);
                keys.extend(job.array.as_ref().map(|part| (Key(TASKS, part.array_id, last), first_position)));
            }
            Some(Entry::Array(family)) => _ = keys.insert(Key(ARRAYS, family.id, 0), position),
            Some(Entry::Events(page)) => {
                let is_notable = page.events.iter().any(|event| !event.kind().is_about_jobs());
                keys.insert(Key(PAGES, page.next - 1, 0), position);
                keys.extend(is_notable.then_some((Key(NOTABLE_PAGES, page.next - 1, 0), position)));
            }
            Some(Entry::Quarter(quarter)) => _ = keys.insert(Key(QUARTERS, quarter.start_ms, position), position),
            None => {}
        }
    }
    keys
}

fn decode(piece: &HistoryPiece) -> io::Result<Vec<HistoryEntry>> {
    piece.entries.iter().map(|entry| Ok(HistoryEntry::decode(&entry[..])?)).collect()
}

pub struct History {
    database: Database,
    /// The position after the last stored entry.
    end: Mutex<u64>,
}

impl History {
    /// `synced_length` is the length that the snapshot relies on. The log brings back the rest.
    pub fn open(disk: &dyn Disk, dir: &Path, synced_length: u64) -> io::Result<Self> {
        let database = Database::open(disk, &dir.join("history"))?;
        let length = database.last_key(entry_keys(0..u64::MAX))?.map_or(0, |key| key.1 + 1);
        if length < synced_length {
            return Err(database.damaged(format!("it has {length} entries, and had {synced_length}")));
        }
        Ok(Self { database, end: length.into() })
    }

    /// The positions must ascend.
    pub fn add(&self, entries: impl IntoIterator<Item = (u64, HistoryEntry)>) -> io::Result<()> {
        let (mut end, mut batch) = (self.end.lock().unwrap_or_else(PoisonError::into_inner), Batch::default());
        let stored_end = *end;
        let mut entries = entries.into_iter().filter(|(position, _)| *position >= stored_end).peekable();
        while let Some(&(first_position, _)) = entries.peek() {
            let (mut piece, mut taken, mut bytes) =
                (HistoryPiece { first_position, entries: Vec::new() }, Vec::new(), 0);
            *end = first_position;
            while let Some((_, entry)) = entries.next_if(|(position, _)| *position == *end && bytes < BYTES_PER_PIECE) {
                bytes += piece.entries.push_mut(entry.encode_to_vec()).len();
                taken.push(entry);
                *end += 1;
            }
            batch.put(entry_keys(*end - 1..*end).start, &piece)?;
            index(first_position, &taken).iter().try_for_each(|(&key, position)| batch.put(key, position))?;
        }
        self.database.write(batch).inspect_err(|_| *end = stored_end)
    }

    pub fn add_piece(&self, piece: &HistoryPiece) -> io::Result<()> {
        self.add((piece.first_position..).zip(decode(piece)?))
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
        self.database.sync()
    }

    pub fn entries(&self, positions: Range<u64>) -> impl Iterator<Item = io::Result<(u64, HistoryEntry)>> {
        let Range { start, end } = positions;
        let pieces = self.database.scan::<HistoryPiece>(entry_keys(start..u64::MAX));
        let pieces = pieces.take_while(move |stored| !matches!(stored, Ok((_, piece)) if piece.first_position >= end));
        pieces.flat_map(move |stored| {
            let (piece, failure) =
                stored.map_or_else(|error| (HistoryPiece::default(), Some(Err(error))), |(_, it)| (it, None));
            let wanted = (piece.first_position..).zip(piece.entries).filter(move |(at, _)| (start..end).contains(at));
            wanted.map(|(position, entry)| Ok((position, HistoryEntry::decode(&entry[..])?))).chain(failure)
        })
    }

    pub fn job(&self, id: u64, length: u64) -> io::Result<Option<Job>> {
        let run = self.database.scan::<u64>(Key(JOBS, id, 0)..Key(JOBS, u64::MAX, 0)).next().transpose()?;
        let position = run.filter(|(Key(_, last, count), _)| last - id < *count).map(|(key, at)| at - (key.1 - id));
        Ok(position.filter(|&at| at < length).map(|at| self.at(at)).transpose()?.flatten().and_then(into_job))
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
        self.jobs_in(TASKS, array, positions, move |job| job.array.as_ref().is_some_and(|part| part.array_id == array))
    }

    pub fn jobs_of(&self, uid: u32, positions: Range<u64>) -> impl Iterator<Item = io::Result<(u64, Job)>> {
        self.jobs_in(USERS, uid.into(), positions, move |job| job.user().uid == uid)
    }

    fn jobs_in(
        &self,
        index: u8,
        id: u64,
        Range { start, end }: Range<u64>,
        is_meant: impl Fn(&Job) -> bool,
    ) -> impl Iterator<Item = io::Result<(u64, Job)>> {
        let pieces = self.database.scan::<u64>(Key(index, id, start)..Key(index, id, u64::MAX));
        let jobs = pieces.flat_map(move |stored| {
            let (piece, failure) =
                stored.map_or_else(|error| (0..0, Some(Err(error))), |(key, first)| (first..key.2 + 1, None));
            self.jobs(piece.start.max(start)..piece.end.min(end)).chain(failure)
        });
        jobs.filter(move |stored| !matches!(stored, Ok((_, job)) if !is_meant(job)))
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
        self.database
            .scan(keys)
            .filter_map(move |stored| stored.and_then(read).map(|entry| open(entry?.entry?)).transpose())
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

    /// Removes what ended before `time_ms`. The last piece stays, as proof of the length.
    pub fn expire(&self, time_ms: u64, length: u64) -> io::Result<()> {
        for stored in self.database.scan::<HistoryPiece>(entry_keys(0..length.saturating_sub(1))) {
            let (key, piece) = stored?;
            let (entries, mut batch) = (decode(&piece)?, Batch::default());
            if entries.iter().any(|entry| entry.ended_ms >= time_ms) {
                break;
            }
            let mut keys = index(piece.first_position, &entries).into_keys().chain([key]);
            keys.try_for_each(|key| self.database.remove(&mut batch, key.alone()))?;
            self.database.write(batch)?;
        }
        Ok(())
    }

    fn look_up(&self, key: Key, length: u64) -> io::Result<Option<HistoryEntry>> {
        self.database
            .get::<u64>(key)?
            .filter(|&position| position < length)
            .map_or(Ok(None), |position| self.at(position))
    }

    fn at(&self, position: u64) -> io::Result<Option<HistoryEntry>> {
        Ok(self.entries(position..position + 1).next().transpose()?.map(|(_, entry)| entry))
    }
}

fn into_job(entry: HistoryEntry) -> Option<Job> {
    match entry.entry? {
        Entry::Job(job) => Some(job),
        _ => None,
    }
}
