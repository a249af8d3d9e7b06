//! The log in a table of sled, which is how the last release reads it.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rota_proto::log::log_change::Change;
use rota_proto::log::{Ballot, Entry, LogId, Mark};

use super::storage::{Outline, Reader, Storage};
use super::{after, index_of};
use crate::store::database::{Batch, Database, Key};
use crate::store::disk::Disk;
use crate::store::mark::MarkFile;

pub const FOLDER: &str = "raft";
const VOTE: Key = Key(b'v', 0, 0);
const PURGED: Key = Key(b'p', 0, 0);
const REMOVALS_PER_STEP: u64 = 32;

fn entry_keys(indexes: Range<u64>) -> Range<Key> {
    Key(b'e', indexes.start, 0)..Key(b'e', indexes.end, 0)
}

pub struct Table {
    database: Arc<Database>,
    outline: Outline,
    /// The index after the last entry.
    end: u64,
    has_purged_entries: bool,
}

impl Table {
    /// Reads every entry, and refuses a log that is behind its mark.
    pub fn open(disk: &dyn Disk, dir: &Path, mark: Mark) -> io::Result<Self> {
        let database = Database::open(disk, &dir.join(FOLDER))?;
        let outline = Outline { vote: database.get(VOTE)?, purged: database.get(PURGED)? };
        let mut end = after(outline.purged);
        for stored in database.scan::<Entry>(entry_keys(end..u64::MAX)) {
            if index_of(&stored?.1) != end {
                return Err(database.damaged(format!("entry {end} is missing")));
            }
            end += 1;
        }
        let rank = |vote: Option<Ballot>| vote.map(|vote| (vote.term, vote.leader, vote.committed));
        if end < mark.log_end {
            return Err(database.damaged(format!("it ends at entry {end}, and had reached {}", mark.log_end)));
        } else if rank(outline.vote) < rank(mark.vote) {
            return Err(database.damaged("it has lost its latest vote"));
        }
        // The last process may have died between a write and its sync.
        database.sync()?;
        Ok(Self { database: database.into(), outline, end, has_purged_entries: true })
    }
}

impl Storage for Table {
    fn outline(&self) -> Outline {
        self.outline
    }

    fn reader(&self) -> Arc<dyn Reader> {
        self.database.clone()
    }

    fn write(&mut self, changes: Vec<Change>, mark: &mut MarkFile) -> io::Result<()> {
        let mut batch = Batch::default();
        for change in changes {
            match change {
                Change::Append(entry) => {
                    self.end = index_of(&entry) + 1;
                    batch.put(entry_keys(index_of(&entry)..u64::MAX).start, &entry)?;
                }
                Change::Vote(vote) => {
                    self.outline.vote = Some(vote);
                    batch.put(VOTE, &vote)?;
                }
                Change::Truncate(end) => {
                    // The mark must never be ahead of the log, or a crash here would look like damage.
                    mark.write_durably(Mark { log_end: mark.get().log_end.min(end), ..mark.get() })?;
                    self.end = self.end.min(end);
                    self.database.write(std::mem::take(&mut batch))?;
                    self.database.remove(&mut batch, entry_keys(end..u64::MAX))?;
                    self.database.write(std::mem::take(&mut batch))?;
                }
                Change::Purge(last) => {
                    (self.outline.purged, self.has_purged_entries) = (Some(last), true);
                    batch.put(PURGED, &last)?;
                }
            }
        }
        self.database.write(batch)
    }

    fn sync(&mut self, committed: Option<LogId>, mark: &mut MarkFile) -> io::Result<()> {
        self.database.sync()?;
        mark.advance(Mark { vote: self.outline.vote, log_end: self.end, committed, position: None })
    }

    fn reclaim(&mut self) -> io::Result<bool> {
        if !self.has_purged_entries {
            return Ok(false);
        }
        let end = after(self.outline.purged);
        let Some(Key(_, first, _)) = self.database.first_key(entry_keys(0..end))? else {
            self.has_purged_entries = false;
            return Ok(false);
        };
        let mut batch = Batch::default();
        self.database.remove(&mut batch, entry_keys(first..end.min(first + REMOVALS_PER_STEP)))?;
        self.database.write(batch).map(|()| true)
    }
}

impl Reader for Database {
    fn first(&self, indexes: Range<u64>) -> io::Result<Option<Entry>> {
        Ok(self.scan(entry_keys(indexes)).next().transpose()?.map(|(_, entry)| entry))
    }

    fn last(&self, indexes: Range<u64>) -> io::Result<Option<Entry>> {
        self.last_key(entry_keys(indexes))?.map_or(Ok(None), |key| self.get(key))
    }
}
