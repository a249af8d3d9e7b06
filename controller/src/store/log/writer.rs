//! The thread that writes the log. Whatever queues up during one sync shares the next.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rota_proto::log::log_change::Change;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::segments::Segments;
use super::storage::Storage;
use super::{QUEUED_WRITES, Shared, after, index_of, table};
use crate::store::disk::Disk;
use crate::store::mark::MarkFile;
use crate::store::remove_folder_if_there;

/// While the log moves to segments. An entry has about 1 MiB at most.
const ENTRIES_PER_COPY: usize = 16;

pub struct Write {
    pub changes: Vec<Change>,
    pub synced: Box<dyn FnOnce(io::Result<()>) + Send>,
}

pub struct Writer {
    pub disk: Arc<dyn Disk>,
    pub dir: PathBuf,
    pub shared: Arc<Shared>,
    pub storage: Box<dyn Storage>,
    pub mark: MarkFile,
    /// The index after the last entry that was written.
    pub end: u64,
}

impl Writer {
    /// It runs until the last `Log` is dropped.
    pub async fn run(mut self, mut queue: mpsc::Receiver<Write>) {
        let mut writes = Vec::new();
        // After a failed sync nobody knows what the disk has, so every later write fails too.
        let mut health = Ok(());
        while queue.recv_many(&mut writes, QUEUED_WRITES).await > 0 {
            let changes = writes.iter_mut().flat_map(|write| write.changes.drain(..)).collect();
            health = health.and_then(|()| self.write(changes));
            self.disk.before_sync().await;
            health = health.and_then(|()| self.sync()).and_then(|()| self.move_to_segments_if_allowed());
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
            health = health.and_then(|()| {
                while self.storage.reclaim()? && queue.is_empty() {}
                Ok(())
            });
        }
    }

    fn write(&mut self, changes: Vec<Change>) -> io::Result<()> {
        for change in &changes {
            match change {
                Change::Append(entry) => self.end = index_of(entry) + 1,
                Change::Truncate(end) => self.end = self.end.min(*end),
                Change::Vote(_) | Change::Purge(_) => {}
            }
        }
        self.storage.write(changes, &mut self.mark)
    }

    fn sync(&mut self) -> io::Result<()> {
        let committed = self.shared.memory().committed.filter(|id| id.index < self.end);
        self.storage.sync(committed.or(self.mark.get().committed), &mut self.mark)?;
        self.shared.memory().shrink(self.end);
        Ok(())
    }

    /// Until the mark names a position, the table counts and the segments do not.
    fn move_to_segments_if_allowed(&mut self) -> io::Result<()> {
        if self.mark.get().position.is_some() || !self.shared.memory().may_use_segments {
            return Ok(());
        }
        let (outline, table) = (self.storage.outline(), self.storage.reader());
        let mut segments = Segments::create(self.disk.clone(), &self.dir, outline)?;
        let (mut next, mut changes) = (after(outline.purged), Vec::new());
        while let Some(entry) = table.first(next..u64::MAX)? {
            next = index_of(&entry) + 1;
            changes.push(Change::Append(entry));
            if changes.len() == ENTRIES_PER_COPY {
                segments.write(std::mem::take(&mut changes), &mut self.mark)?;
            }
        }
        segments.write(changes, &mut self.mark)?;
        segments.sync(self.mark.get().committed, &mut self.mark)?;
        self.mark.sync()?;

        self.shared.memory().stored = segments.reader();
        self.storage = Box::new(segments);
        drop(table);
        remove_folder_if_there(&self.dir.join(table::FOLDER))
    }
}
