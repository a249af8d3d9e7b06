//! The Raft log and the vote. One thread writes; recent entries are read from memory.

mod segments;
mod storage;
mod table;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prost::Message;
use rota_proto::log::log_change::Change;
use rota_proto::log::{Ballot, Entry, LogId};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use self::segments::Segments;
use self::storage::{Outline, Reader, Storage};
use self::table::Table;
use self::writer::{Write, Writer};
use super::disk::Disk;
use super::mark::MarkFile;
use super::remove_folder_if_there;

/// How many writes may wait for the disk before Raft does.
const QUEUED_WRITES: usize = 4096;
/// How much of what is on disk also stays in memory, for followers and for `apply`.
const RECENT_ENTRIES: usize = 4096;
const RECENT_BYTES: usize = 16 << 20;

fn index_of(entry: &Entry) -> u64 {
    entry.id.unwrap_or_default().index
}

fn after(id: Option<LogId>) -> u64 {
    id.map_or(0, |id| id.index + 1)
}

#[derive(Clone)]
pub struct Log {
    shared: Arc<Shared>,
    writes: mpsc::Sender<Write>,
}

struct Shared(Mutex<Memory>);

struct Memory {
    stored: Arc<dyn Reader>,
    may_use_segments: bool,
    vote: Option<Ballot>,
    purged: Option<LogId>,
    committed: Option<LogId>,
    /// The end of the log, with every entry that is not yet on disk.
    recent: BTreeMap<u64, Entry>,
    recent_bytes: usize,
    /// The writes that wait for the disk.
    unsynced: usize,
    last_synced: Option<Instant>,
}

impl Shared {
    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Memory {
    fn forget(&mut self, indexes: Range<u64>) {
        let forgotten = self.recent.extract_if(indexes, |_, _| true);
        self.recent_bytes -= forgotten.map(|(_, entry)| entry.encoded_len()).sum::<usize>();
    }

    fn shrink(&mut self, synced_end: u64) {
        while self.recent.len() > RECENT_ENTRIES || self.recent_bytes > RECENT_BYTES {
            let Some(oldest) = self.recent.first_entry().filter(|oldest| *oldest.key() < synced_end) else { return };
            self.recent_bytes -= oldest.remove().encoded_len();
        }
    }
}

impl Log {
    /// Refuses a log that has lost anything it ever called durable.
    pub fn open(disk: &Arc<dyn Disk>, dir: &Path) -> io::Result<Self> {
        let mark = MarkFile::open(dir)?;
        let storage: Box<dyn Storage> = match mark.get().position {
            None => Box::new(Table::open(&**disk, dir, mark.get())?),
            Some(position) => {
                let segments = Segments::open(disk.clone(), dir, position)?;
                // A crash may have come before the table's removal, and before the mark was on disk.
                mark.sync()?;
                remove_folder_if_there(&dir.join(table::FOLDER))?;
                Box::new(segments)
            }
        };
        let (Outline { vote, purged }, stored) = (storage.outline(), storage.reader());
        let end = after(stored.last(after(purged)..u64::MAX)?.and_then(|entry| entry.id).or(purged));
        let shared = Arc::new(Shared(Mutex::new(Memory {
            stored,
            may_use_segments: false,
            vote,
            purged,
            committed: mark.get().committed,
            recent: BTreeMap::new(),
            recent_bytes: 0,
            unsynced: 0,
            last_synced: None,
        })));
        let (writes, queue) = mpsc::channel(QUEUED_WRITES);
        let writer = Writer { disk: disk.clone(), dir: dir.into(), shared: shared.clone(), storage, mark, end };
        disk.start_writer(Box::pin(writer.run(queue)))?;
        Ok(Self { shared, writes })
    }

    pub fn vote(&self) -> Option<Ballot> {
        self.shared.memory().vote
    }

    pub fn purged(&self) -> Option<LogId> {
        self.shared.memory().purged
    }

    pub fn committed(&self) -> Option<LogId> {
        self.shared.memory().committed
    }

    /// It reaches the disk with some later write. It only lets a restart apply more by itself.
    pub fn note_committed(&self, id: Option<LogId>) {
        self.shared.memory().committed = id;
    }

    /// Now, while a write waits for the disk.
    pub fn last_busy(&self) -> Option<Instant> {
        let memory = self.shared.memory();
        if memory.unsynced > 0 { Some(Instant::now()) } else { memory.last_synced }
    }

    pub fn last(&self) -> io::Result<Option<LogId>> {
        let memory = self.shared.memory();
        if let Some((_, entry)) = memory.recent.last_key_value() {
            return Ok(entry.id);
        }
        Ok(memory.stored.last(after(memory.purged)..u64::MAX)?.map_or(memory.purged, |entry| entry.id))
    }

    pub fn is_in_memory(&self, index: u64) -> bool {
        self.shared.memory().recent.first_key_value().is_some_and(|(&first, _)| first <= index)
    }

    /// Stops after the entry that passes `most_bytes`.
    pub fn entries(&self, indexes: Range<u64>, most_bytes: usize) -> io::Result<Vec<Entry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let mut next = indexes.start.max(after(self.purged()));
        while next < indexes.end && bytes < most_bytes {
            let memory = self.shared.memory();
            let recent = memory.recent.range(next..indexes.end).next().map(|(_, entry)| entry.clone());
            let older = next..memory.recent.first_key_value().map_or(indexes.end, |(&first, _)| first.min(indexes.end));
            let entry = if older.is_empty() {
                recent
            } else {
                let stored = memory.stored.clone();
                drop(memory);
                stored.first(older)?.or(recent)
            };
            let Some(entry) = entry else { break };
            (next, bytes) = (index_of(&entry) + 1, bytes + entry.encoded_len());
            entries.push(entry);
        }
        Ok(entries)
    }

    /// The entries can be read on return. `synced` is called once they are on disk.
    pub async fn append(
        &self,
        entries: Vec<Entry>,
        synced: impl FnOnce(io::Result<()>) + Send + 'static,
    ) -> io::Result<()> {
        {
            let mut memory = self.shared.memory();
            for entry in &entries {
                memory.recent_bytes += entry.encoded_len();
                memory.recent.insert(index_of(entry), entry.clone());
            }
        }
        self.send(Write { changes: entries.into_iter().map(Change::Append).collect(), synced: Box::new(synced) }).await
    }

    pub async fn save_vote(&self, vote: Ballot) -> io::Result<()> {
        self.write(vec![Change::Vote(vote)]).await?;
        self.shared.memory().vote = Some(vote);
        Ok(())
    }

    pub async fn truncate_after(&self, last_kept: Option<LogId>) -> io::Result<()> {
        self.write(vec![Change::Truncate(after(last_kept))]).await?;
        self.shared.memory().forget(after(last_kept)..u64::MAX);
        Ok(())
    }

    /// The entries vanish at once. Their space is won back little by little.
    ///
    /// It waits for no sync, which would stop a leader's heartbeats. A crash only brings the entries back.
    pub async fn purge_through(&self, last: LogId) -> io::Result<()> {
        {
            let mut memory = self.shared.memory();
            memory.purged = Some(last);
            memory.forget(0..last.index + 1);
        }
        self.send(Write { changes: vec![Change::Purge(last)], synced: Box::new(drop) }).await
    }

    /// For when the last release can no longer be started on this folder.
    pub async fn move_to_segments(&self) -> io::Result<()> {
        self.shared.memory().may_use_segments = true;
        self.write(Vec::new()).await
    }

    async fn write(&self, changes: Vec<Change>) -> io::Result<()> {
        let (done, result) = oneshot::channel();
        self.send(Write { changes, synced: Box::new(|result| drop(done.send(result))) }).await?;
        result.await.map_err(io::Error::other)?
    }

    async fn send(&self, write: Write) -> io::Result<()> {
        let room = self.writes.reserve().await.map_err(|_| io::Error::other("the log's writer has stopped"))?;
        self.shared.memory().unsynced += 1;
        room.send(write);
        Ok(())
    }
}
