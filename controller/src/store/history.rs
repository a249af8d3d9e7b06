//! Ended jobs, pages of events and quarters of use, in the order of the log, with an index for each.
//!
//! Every replica puts the same entry at the same position, and one that is there already is skipped. Entries that
//! arrive together are stored together, as a piece under its last position. A reader names the length that its view
//! of the state has, and is shown nothing beyond.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use prost::Message;
use rota_model::{ArraySummary, AttemptId, Job, JobId, Moment, Seconds, Uid};
use rota_proto::convert::{Convert, read};
use rota_proto::log::history_entry::Entry;
use rota_proto::log::{HistoryEntry, HistoryPiece};
use rota_state::{EventPage, Quarter};

use super::database::{Batch, Database, Key};
use super::disk::Disk;
use super::history_index::*;

/// Entries are stamped by the leader of the day, and two leaders' clocks may differ by this much.
pub const CLOCK_SLACK: Seconds = Seconds(60);
const BYTES_PER_PIECE: usize = 16 << 10;
const PIECES_PER_BATCH: usize = 256;

fn decode(piece: &HistoryPiece) -> io::Result<Vec<HistoryEntry>> {
    piece.entries.iter().map(|entry| Ok(HistoryEntry::decode(&entry[..])?)).collect()
}

pub struct History {
    pub(super) database: Database,
    /// The position after the last stored entry.
    end: Mutex<u64>,
    /// Until it is set, no reader needs to ask whether a job was put back in the queue.
    pub(super) has_reruns: AtomicBool,
}

impl History {
    /// `synced_length` is the length that the snapshot relies on. The log brings back the rest.
    pub fn open(disk: &dyn Disk, dir: &Path, synced_length: u64) -> io::Result<Self> {
        let database = Database::open(disk, &dir.join("history"))?;
        let length = database.last_key(entry_keys(0..u64::MAX))?.map_or(0, |key| key.1 + 1);
        if length < synced_length {
            return Err(database.damaged(format!("it has {length} entries, and had {synced_length}")));
        }
        let has_reruns = database.first_key(Key(RERUNS, 0, 0)..Key(RERUNS, u64::MAX, 0))?.is_some().into();
        let history = Self { database, end: length.into(), has_reruns };
        history.complete_indexes(length)?;
        Ok(history)
    }

    /// Indexes what the last release has stored.
    fn complete_indexes(&self, length: u64) -> io::Result<()> {
        let complete_below = self.database.get(COMPLETE_BELOW)?.unwrap_or(0);
        let mut pieces = self.database.scan::<HistoryPiece>(entry_keys(complete_below..length)).peekable();
        while pieces.peek().is_some() {
            let mut batch = Batch::default();
            for stored in pieces.by_ref().take(PIECES_PER_BATCH) {
                let (_, piece) = stored?;
                let keys = index(piece.first_position, &decode(&piece)?).into_iter();
                let mut new_keys = keys.filter(|(key, _)| NEW_INDEXES.contains(&key.0));
                new_keys.try_for_each(|(key, value)| batch.put(key, &value))?;
            }
            self.database.write(batch)?;
        }
        if complete_below == length { Ok(()) } else { self.put(COMPLETE_BELOW, length) }
    }

    fn put(&self, key: Key, value: u64) -> io::Result<()> {
        let mut batch = Batch::default();
        batch.put(key, &value)?;
        self.database.write(batch)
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
                if matches!(entry.entry, Some(Entry::Rerun(_))) {
                    self.has_reruns.store(true, Ordering::Release);
                }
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
        let end = *self.end.lock().unwrap_or_else(PoisonError::into_inner);
        self.put(COMPLETE_BELOW, end)?;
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

    /// As its last attempt, unless it has been put back in the queue since.
    pub fn job(&self, id: JobId, length: u64) -> io::Result<Option<Job>> {
        Ok(self.ends(id, length)?.pop().map(|(_, job)| job).filter(|job| !job.was_requeued))
    }

    /// The attempts with which the job has ended, in their order. It was put back in the queue after all but the last.
    pub fn ends(&self, JobId(id): JobId, length: u64) -> io::Result<Vec<(u64, Job)>> {
        let run = self.database.scan::<u64>(Key(JOBS, id, 0)..Key(JOBS, u64::MAX, 0)).next().transpose()?;
        let run = run.filter(|(Key(_, last_id, run_length), _)| last_id - id < *run_length);
        let first = run.map(|(Key(_, last_id, _), last_position)| Ok(last_position - (last_id - id)));
        let later = self.database.scan::<u64>(Key(LATER_ENDS, id, 0)..Key(LATER_ENDS, id, length));
        let mut ends = Vec::new();
        for position in first.into_iter().chain(later.map(|stored| stored.map(|(_, position)| position))) {
            let position = position?;
            if let Some(job) = self.value_at(position, length, into_attempt)? {
                ends.push((position, self.marked_if_rerun(job, length)?));
            }
        }
        Ok(ends)
    }

    /// An array is here once all of its tasks are. The state has it again if some are put back in the queue.
    pub fn array(&self, JobId(id): JobId, length: u64) -> io::Result<Option<ArraySummary>> {
        let into_array = |entry| if let Entry::Array(array) = entry { Some(array) } else { None };
        let Some(latest) = self.database.last_key(Key(ARRAYS, id, 0)..Key(ARRAYS, id, length))? else {
            return Ok(None);
        };
        self.indexed(latest.alone(), length, into_array).next().transpose()
    }

    /// Each job that has ended, and has not been put back in the queue by now.
    pub fn jobs(&self, positions: Range<u64>) -> impl Iterator<Item = io::Result<(u64, Job)>> {
        let attempts = self.attempts_where(positions, u64::MAX, |_| true);
        attempts.filter(|stored| !matches!(stored, Ok((_, job)) if job.was_requeued))
    }

    /// This and the next two also give the attempts after which a job was requeued.
    pub fn attempts(&self, positions: Range<u64>) -> impl Iterator<Item = io::Result<(u64, Job)>> {
        self.attempts_where(positions.clone(), positions.end, |_| true)
    }

    pub fn tasks(&self, JobId(array): JobId, positions: Range<u64>) -> impl Iterator<Item = io::Result<(u64, Job)>> {
        let is_task = move |job: &rota_proto::Job| job.array.as_ref().is_some_and(|part| part.array_id == array);
        self.attempts_in(TASKS, array, positions, is_task)
    }

    pub fn attempts_of(&self, Uid(uid): Uid, positions: Range<u64>) -> impl Iterator<Item = io::Result<(u64, Job)>> {
        self.attempts_in(USERS, uid.into(), positions, move |job| job.user.as_ref().is_some_and(|user| user.uid == uid))
    }

    /// The positions of the last piece before `position` that has an attempt of this user's.
    pub fn piece_of_user_before(&self, Uid(uid): Uid, position: u64) -> io::Result<Option<Range<u64>>> {
        let keys = Key(USERS, uid.into(), 0)..Key(USERS, uid.into(), position);
        let Some(key) = self.database.last_key(keys)? else { return Ok(None) };
        Ok(self.database.get::<u64>(key)?.map(|first| first..key.2 + 1))
    }

    /// Those of one job, in their order.
    pub fn attempts_of_job(
        &self,
        id: JobId,
        positions: Range<u64>,
    ) -> io::Result<impl Iterator<Item = io::Result<(u64, Job)>> + use<'_>> {
        let Range { start, end } = positions;
        let mut ends = self.ends(id, end)?.into_iter().filter(move |(at, _)| *at >= start).peekable();
        let is_earlier = move |job: &rota_proto::Job| job.id == id.0 && job.was_requeued;
        let mut earlier = self.attempts_in(EARLIER_ATTEMPTS, id.0, positions, is_earlier).peekable();
        Ok(std::iter::from_fn(move || {
            let next_end = ends.peek().map_or(u64::MAX, |(at, _)| *at);
            earlier.next_if(|it| !matches!(it, Ok((at, _)) if *at > next_end)).or_else(|| ends.next().map(Ok))
        }))
    }

    /// The last `count` of those before attempt number `before`. A job of a crontab may have had very many.
    pub fn attempts_before(&self, before: AttemptId, count: usize, length: u64) -> io::Result<Vec<Job>> {
        let (id, mut from) = (before.job.0, length);
        // Each piece has at least one, and the last may be `before` itself.
        for _ in 0..count + 2 {
            let earlier = self.database.last_key(Key(EARLIER_ATTEMPTS, id, 0)..Key(EARLIER_ATTEMPTS, id, from))?;
            from = earlier.map_or(0, |Key(_, _, last_of_piece)| last_of_piece);
        }
        let all = self.attempts_of_job(before.job, from..length)?.map(|stored| stored.map(|(_, job)| job));
        let mut attempts = all.collect::<io::Result<Vec<_>>>()?;
        attempts.retain(|job| job.restarts < before.attempt);
        Ok(attempts.split_off(attempts.len().saturating_sub(count)))
    }

    /// The attempts that began before `quarter`, which is the start of one, and ended in it or later.
    pub fn attempts_across(&self, quarter: Moment, length: u64) -> impl Iterator<Item = io::Result<(u64, Job)>> {
        let candidates = keys_near(SPANS, quarter).flat_map(|keys| self.database.scan::<u64>(keys));
        let read = move |(Key(_, _, position), started_ms): (Key, u64)| match started_ms < quarter.as_millis() {
            true => Ok(self.value_at(position, length, into_attempt)?.map(|job| (position, job))),
            false => Ok(None),
        };
        candidates.filter_map(move |stored| stored.and_then(read).transpose())
    }

    fn attempts_in(
        &self,
        index: u8,
        id: u64,
        Range { start, end }: Range<u64>,
        is_meant: impl Fn(&rota_proto::Job) -> bool + Copy,
    ) -> impl Iterator<Item = io::Result<(u64, Job)>> {
        let pieces = self.database.scan::<u64>(Key(index, id, start)..Key(index, id, u64::MAX));
        pieces.flat_map(move |stored| {
            let (piece, failure) = match stored {
                Ok((Key(_, _, last), first)) => (first..last + 1, None),
                Err(error) => (0..0, Some(Err(error))),
            };
            self.attempts_where(piece.start.max(start)..piece.end.min(end), end, is_meant).chain(failure)
        })
    }

    fn attempts_where(
        &self,
        positions: Range<u64>,
        length: u64,
        is_meant: impl Fn(&rota_proto::Job) -> bool,
    ) -> impl Iterator<Item = io::Result<(u64, Job)>> {
        let open = move |(position, entry): (u64, HistoryEntry)| {
            let job: Option<Job> = read(entry.entry.and_then(into_attempt).filter(&is_meant))?;
            job.map(|job| Ok((position, self.marked_if_rerun(job, length)?))).transpose()
        };
        self.entries(positions).filter_map(move |stored| stored.and_then(&open).transpose())
    }

    /// The pages that end among the events with these numbers. Where only `notable` ones are wanted, others may be
    /// left out.
    pub fn pages(&self, numbers: Range<u64>, notable: bool) -> impl Iterator<Item = io::Result<EventPage>> {
        let index = if notable { NOTABLE_PAGES } else { PAGES };
        let into_page = |entry| if let Entry::Events(page) = entry { Some(page) } else { None };
        self.indexed(Key(index, numbers.start, 0)..Key(index, numbers.end, 0), u64::MAX, into_page)
    }

    pub fn quarters(&self, starts: Range<Moment>, length: u64) -> impl Iterator<Item = io::Result<Quarter>> {
        let into_quarter = |entry| if let Entry::Quarter(quarter) = entry { Some(quarter) } else { None };
        let key = |start: Moment| Key(QUARTERS, start.as_millis(), 0);
        self.indexed(key(starts.start)..key(starts.end), length, into_quarter)
    }

    fn indexed<M: Convert<W>, W>(
        &self,
        keys: Range<Key>,
        length: u64,
        open: fn(Entry) -> Option<W>,
    ) -> impl Iterator<Item = io::Result<M>> {
        let read = move |(_, position)| self.value_at(position, length, open);
        self.database.scan(keys).filter_map(move |stored| stored.and_then(read).transpose())
    }

    /// `None` if that is beyond `length`, or has expired.
    fn value_at<M: Convert<W>, W>(
        &self,
        position: u64,
        length: u64,
        open: fn(Entry) -> Option<W>,
    ) -> io::Result<Option<M>> {
        let stored = self.entries(position..length.min(position + 1)).next().transpose()?;
        Ok(read(stored.and_then(|(_, entry)| open(entry.entry?)))?)
    }

    /// A number before which every event happened earlier than `time`.
    pub fn event_at(&self, time: Moment, archived: u64) -> io::Result<u64> {
        let (mut low, mut high) = (0, archived);
        while low < high {
            let middle = low.midpoint(high);
            match self.pages(middle..high, false).next().transpose()? {
                Some(page) if page.events.iter().all(|event| event.time + CLOCK_SLACK < time) => low = page.next,
                _ => high = middle,
            }
        }
        Ok(low)
    }

    /// A position before which everything ended earlier than `time`.
    pub fn position_at(&self, time: Moment, length: u64) -> io::Result<u64> {
        let (mut low, mut high) = (0, length);
        while low < high {
            let middle = low.midpoint(high);
            match self.entries(middle..high).next().transpose()? {
                Some((position, entry)) if Moment::from_millis(entry.ended_ms) + CLOCK_SLACK < time => {
                    low = position + 1
                }
                _ => high = middle,
            }
        }
        Ok(low)
    }

    /// Removes what ended before `time`. The last piece stays, as proof of the length.
    pub fn expire(&self, time: Moment, length: u64) -> io::Result<()> {
        for stored in self.database.scan::<HistoryPiece>(entry_keys(0..length.saturating_sub(1))) {
            let (key, piece) = stored?;
            let (entries, mut batch) = (decode(&piece)?, Batch::default());
            if entries.iter().any(|entry| entry.ended_ms >= time.as_millis()) {
                break;
            }
            let mut keys = index(piece.first_position, &entries).into_keys().chain([key]);
            keys.try_for_each(|key| self.database.remove(&mut batch, key.alone()))?;
            self.database.write(batch)?;
        }
        Ok(())
    }
}

fn into_attempt(entry: Entry) -> Option<rota_proto::Job> {
    match entry {
        Entry::Job(job) | Entry::EarlierAttempt(job) => Some(job),
        _ => None,
    }
}
