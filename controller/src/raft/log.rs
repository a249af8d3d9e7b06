//! The store's log, as openraft asks for it.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};

use super::wire::{LogId, RaftEntry, Types, Vote, Wire};
use crate::blocking;
use crate::store::Log;

/// openraft counts only entries when it fills a message to a follower.
const BYTES_PER_APPEND: usize = 1 << 20;

/// Raft's thread must not wait for the disk.
async fn read(log: &Log, indexes: Range<u64>, most_bytes: usize) -> io::Result<Vec<RaftEntry>> {
    let entries = if log.is_in_memory(indexes.start) {
        log.entries(indexes, most_bytes)
    } else {
        let log = log.clone();
        blocking::run(move || log.entries(indexes, most_bytes)).await?
    };
    entries.map(Wire::from_wire)
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<RaftEntry>> {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(&before) => before + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        read(self, start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<RaftEntry>> {
        read(self, start..end, BYTES_PER_APPEND).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(Wire::from_wire(self.vote()))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState { last_purged_log_id: Wire::from_wire(self.purged()), last_log_id: Wire::from_wire(self.last()?) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        Log::save_vote(self, vote.to_wire()).await
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.note_committed(committed.to_wire());
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(Wire::from_wire(self.committed()))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry, IntoIter: Send> + Send,
    {
        let entries = entries.into_iter().map(Wire::to_wire).collect();
        Log::append(self, entries, |result| flushed.io_completed(result)).await
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        Log::truncate_after(self, last_kept.to_wire()).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.purge_through(last.to_wire()).await
    }
}
