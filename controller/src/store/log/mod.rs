//! The Raft log and the vote. One thread writes; recent entries are read from memory.

mod writer;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prost::Message;
use rota_proto::log::{Ballot, Entry, LogId, Mark};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use self::writer::{Change, Write, Writer};
use super::database::{Database, Key};
use super::disk::Disk;
use super::mark::MarkFile;

const VOTE: Key = Key(b'v', 0, 0);
const PURGED: Key = Key(b'p', 0, 0);
/// How many writes may wait for the disk before Raft does.
const QUEUED_WRITES: usize = 4096;
/// How much of what is on disk also stays in memory, for followers and for `apply`.
const RECENT_ENTRIES: usize = 4096;
const RECENT_BYTES: usize = 16 << 20;

fn entry_keys(indexes: Range<u64>) -> Range<Key> {
    Key(b'e', indexes.start, 0)..Key(b'e', indexes.end, 0)
}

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

struct Shared {
    database: Database,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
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
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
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
        let (mark, database) = (MarkFile::open(dir)?, Database::open(&**disk, &dir.join("raft"))?);
        let (vote, purged) = (database.get(VOTE)?, database.get(PURGED)?);
        let log_end = audit(&database, vote, purged, mark.get())?;
        // The last process may have died between a write and its sync.
        database.sync()?;
        let memory = Memory { vote, purged, committed: mark.get().committed, ..Memory::default() };
        let shared = Arc::new(Shared { database, memory: memory.into() });
        let (writes, queue) = mpsc::channel(QUEUED_WRITES);
        disk.start_writer(Box::pin(Writer::new(shared.clone(), mark, purged, log_end).run(disk.clone(), queue)))?;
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
        let (memory, database) = (self.shared.memory(), &self.shared.database);
        if let Some((_, entry)) = memory.recent.last_key_value() {
            return Ok(entry.id);
        }
        match database.last_key(entry_keys(after(memory.purged)..u64::MAX))? {
            Some(key) => Ok(database.get::<Entry>(key)?.and_then(|entry| entry.id)),
            None => Ok(memory.purged),
        }
    }

    /// Stops after the entry that passes `most_bytes`.
    pub fn entries(&self, indexes: Range<u64>, most_bytes: usize) -> io::Result<Vec<Entry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let mut next = indexes.start.max(after(self.purged()));
        while next < indexes.end && bytes < most_bytes {
            let memory = self.shared.memory();
            let entry = if memory.recent.first_key_value().is_some_and(|(&first, _)| first <= next) {
                memory.recent.range(next..indexes.end).next().map(|(_, entry)| entry.clone())
            } else {
                let recent = memory.recent.range(next..indexes.end).next().map(|(_, entry)| entry.clone());
                drop(memory);
                let stored = self.shared.database.scan(entry_keys(next..indexes.end)).next().transpose()?;
                stored.map(|(_, entry)| entry).or(recent)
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
        self.send(Write { change: Change::Append(entries), synced: Box::new(synced) }).await
    }

    pub async fn save_vote(&self, vote: Ballot) -> io::Result<()> {
        self.write(Change::Vote(vote)).await?;
        self.shared.memory().vote = Some(vote);
        Ok(())
    }

    pub async fn truncate_after(&self, last_kept: Option<LogId>) -> io::Result<()> {
        self.write(Change::Truncate { end: after(last_kept) }).await?;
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
        self.send(Write { change: Change::Purge(last), synced: Box::new(drop) }).await
    }

    async fn write(&self, change: Change) -> io::Result<()> {
        let (done, result) = oneshot::channel();
        self.send(Write { change, synced: Box::new(|result| drop(done.send(result))) }).await?;
        result.await.map_err(io::Error::other)?
    }

    async fn send(&self, write: Write) -> io::Result<()> {
        let room = self.writes.reserve().await.map_err(|_| io::Error::other("the log's writer has stopped"))?;
        self.shared.memory().unsynced += 1;
        room.send(write);
        Ok(())
    }
}

/// Reads every entry, and gives the index after the last.
fn audit(database: &Database, vote: Option<Ballot>, purged: Option<LogId>, mark: Mark) -> io::Result<u64> {
    let mut end = after(purged);
    for stored in database.scan::<Entry>(entry_keys(end..u64::MAX)) {
        if index_of(&stored?.1) != end {
            return Err(database.damaged(format!("entry {end} is missing")));
        }
        end += 1;
    }
    let rank = |vote: Option<Ballot>| vote.map(|vote| (vote.term, vote.leader, vote.committed));
    if end < mark.log_end {
        Err(database.damaged(format!("it ends at entry {end}, and had reached {}", mark.log_end)))
    } else if rank(vote) < rank(mark.vote) {
        Err(database.damaged("it has lost its latest vote"))
    } else {
        Ok(end)
    }
}
