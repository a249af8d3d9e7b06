//! What the history keeps so that a job can run again: its files, and whether it has.

use std::io;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use rota_model::{AttemptId, Job, JobId, Moment, Uid};
use rota_proto::log::HistoryEntry;
use rota_proto::log::history_entry::Entry;
use rota_state::Hash;

use super::History;
use super::database::Key;
use super::history_index::{FILES, RERUNS, hash_start};

impl History {
    /// Of the script and the environment of an ended job. `None` if it had none, or ended below level 3.
    pub fn file_hashes(&self, id: JobId, length: u64) -> io::Result<Option<[Hash; 2]>> {
        let Some((position, _)) = self.ends(id, length)?.pop() else { return Ok(None) };
        let HistoryEntry { script, environment, .. } = self.entry_at(position)?.unwrap_or_default();
        Ok(Hash::try_from(script).ok().zip(Hash::try_from(environment).ok()).map(Into::into))
    }

    /// A file comes here when the last job that uses it has ended.
    pub fn file(&self, Uid(owner): Uid, hash: Hash) -> io::Result<Option<Bytes>> {
        let (start, mut below) = (hash_start(&hash), u64::MAX);
        while let Some(Key(_, _, position)) = self.database.last_key(Key(FILES, start, 0)..Key(FILES, start, below))? {
            if let Some(Entry::File(stored)) = self.entry_at(position)?.and_then(|it| it.entry)
                && let Some(file) = stored.file.filter(|file| stored.uid == owner && file.hash == hash)
            {
                return Ok(Some(file.content));
            }
            below = position;
        }
        Ok(None)
    }

    /// When the job that ended with this attempt was put back in the queue.
    pub fn rerun_time(&self, ended: AttemptId) -> io::Result<Option<Moment>> {
        let Some(position) = self.rerun_position(ended)? else { return Ok(None) };
        Ok(self.entry_at(position)?.map(|entry| Moment::from_millis(entry.ended_ms)))
    }

    /// An entry never changes, so it is here that an end becomes an earlier attempt.
    pub(super) fn marked_if_rerun(&self, mut job: Job, length: u64) -> io::Result<Job> {
        job.was_requeued |= self.rerun_position(job.attempt())?.is_some_and(|position| position < length);
        Ok(job)
    }

    fn rerun_position(&self, AttemptId { job, attempt }: AttemptId) -> io::Result<Option<u64>> {
        if !self.has_reruns.load(Ordering::Acquire) {
            return Ok(None);
        }
        self.database.get(Key(RERUNS, job.0, attempt.into()))
    }

    fn entry_at(&self, position: u64) -> io::Result<Option<HistoryEntry>> {
        Ok(self.entries(position..position + 1).next().transpose()?.map(|(_, entry)| entry))
    }
}
