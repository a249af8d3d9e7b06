//! The thread that writes the log. Whatever queues up during one sync shares the next.

use std::io;
use std::sync::Arc;

use rota_proto::log::{Ballot, Entry, LogId, Mark};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{PURGED, QUEUED_WRITES, Shared, VOTE, after, entry_keys, index_of};
use crate::store::database::Batch;
use crate::store::disk::Disk;
use crate::store::mark::MarkFile;

/// How many purged entries are removed before the queue is looked at again.
const REMOVALS_PER_STEP: u64 = 32;

pub struct Write {
    pub change: Change,
    pub synced: Box<dyn FnOnce(io::Result<()>) + Send>,
}

pub enum Change {
    Append(Vec<Entry>),
    Vote(Ballot),
    Truncate { end: u64 },
    Purge(LogId),
}

pub struct Writer {
    shared: Arc<Shared>,
    file: MarkFile,
    /// What the file will say after the next sync.
    mark: Mark,
    /// As the table has it, which may be behind what readers are told.
    purged: Option<LogId>,
    has_purged_entries: bool,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, file: MarkFile, purged: Option<LogId>, log_end: u64) -> Self {
        Self { shared, mark: Mark { log_end, ..file.get() }, file, purged, has_purged_entries: true }
    }

    /// It runs until the last `Log` is dropped.
    pub async fn run(mut self, disk: Arc<dyn Disk>, mut queue: mpsc::Receiver<Write>) {
        let mut writes = Vec::new();
        // After a failed sync nobody knows what the disk has, so every later write fails too.
        let mut health = Ok(());
        while queue.recv_many(&mut writes, QUEUED_WRITES).await > 0 {
            health = health.and_then(|()| writes.iter().try_for_each(|write| self.make(&write.change)));
            disk.before_sync().await;
            health = health.and_then(|()| self.sync());
            {
                let mut memory = self.shared.memory();
                memory.unsynced -= writes.len();
                memory.last_synced = Some(Instant::now());
            }
            for write in writes.drain(..) {
                (write.synced)(
                    health.as_ref().copied().map_err(|error| io::Error::new(error.kind(), error.to_string())),
                );
            }
            while self.has_purged_entries && health.is_ok() {
                health = self.remove_some_purged_entries();
                if !queue.is_empty() {
                    break;
                }
            }
        }
    }

    fn sync(&mut self) -> io::Result<()> {
        self.shared.database.sync()?;
        let mut memory = self.shared.memory();
        memory.shrink(self.mark.log_end);
        self.mark.committed = memory.committed.filter(|id| id.index < self.mark.log_end).or(self.mark.committed);
        drop(memory);
        self.file.advance(self.mark)
    }

    fn make(&mut self, change: &Change) -> io::Result<()> {
        let mut batch = Batch::default();
        match change {
            Change::Append(entries) => {
                for entry in entries {
                    self.mark.log_end = index_of(entry) + 1;
                    batch.put(entry_keys(index_of(entry)..u64::MAX).start, entry)?;
                }
            }
            Change::Vote(vote) => {
                self.mark.vote = Some(*vote);
                batch.put(VOTE, vote)?;
            }
            &Change::Truncate { end } => {
                // The mark must never be ahead of the log, or a crash here would look like damage.
                let written = self.file.get();
                self.file.write_durably(Mark { log_end: written.log_end.min(end), ..written })?;
                self.mark.log_end = self.mark.log_end.min(end);
                self.shared.database.remove(&mut batch, entry_keys(end..u64::MAX))?;
            }
            Change::Purge(last) => {
                self.purged = Some(*last);
                self.has_purged_entries = true;
                batch.put(PURGED, last)?;
            }
        }
        self.shared.database.write(batch)
    }

    fn remove_some_purged_entries(&mut self) -> io::Result<()> {
        let (end, database) = (after(self.purged), &self.shared.database);
        let Some(first) = database.first_key(entry_keys(0..end))? else {
            self.has_purged_entries = false;
            return Ok(());
        };
        let mut batch = Batch::default();
        database.remove(&mut batch, entry_keys(first.1..end.min(first.1 + REMOVALS_PER_STEP)))?;
        database.write(batch)
    }
}
