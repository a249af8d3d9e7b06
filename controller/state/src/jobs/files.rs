//! Scripts and environments, stored once per user and counted by the jobs that use them.

use std::sync::Arc;

use bytes::Bytes;
use imbl::OrdMap;
use rota_model::{JobFiles, Moment, Seconds, Uid};

use super::JobRecord;
use crate::command::File;
use crate::indexing::Indexing;
use crate::previous_release::Since3;
use crate::{Archived, State};

/// One user's jobs often have the same files. The history gets another copy only after so long, or so many others.
const ARCHIVED_FOR: Seconds = Seconds(3600);
const MOST_REMEMBERED: usize = 64;

/// A SHA-256 that a controller computed.
pub type Hash = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArchivedFile {
    pub key: (Uid, Hash),
    pub at: Moment,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    contents: OrdMap<(Uid, Hash), Bytes>,
    users: OrdMap<(Uid, Hash), u64>,
}

impl Files {
    pub fn iter(&self) -> impl Iterator<Item = (&(Uid, Hash), &Bytes)> {
        self.contents.iter()
    }

    /// A job must use it before the command ends, since only a job's end removes a file.
    pub fn add(&mut self, uid: Uid, hash: Hash, content: &[u8]) {
        // A copy, since a slice of the log entry would keep all of that entry alive.
        self.contents.entry((uid, hash)).or_insert_with(|| Bytes::copy_from_slice(content));
    }

    pub fn add_user(&mut self, job: &JobRecord) {
        for &hash in job.files.iter().flatten() {
            Indexing::Add.in_count(&mut self.users, (job.uid(), hash), 1);
        }
    }

    pub fn are_all_stored_and_used(&self) -> bool {
        self.contents.keys().eq(self.users.keys())
    }
}

impl JobRecord {
    /// Of its script and its environment.
    pub fn file_hashes(&self) -> Option<[Hash; 2]> {
        self.files
    }
}

impl State {
    pub fn has_file(&self, uid: Uid, hash: Hash) -> bool {
        self.files.contents.contains_key(&(uid, hash))
    }

    pub fn file(&self, uid: Uid, hash: Hash) -> Option<&Bytes> {
        self.files.contents.get(&(uid, hash))
    }

    /// Those that no other job uses move to the history.
    pub(super) fn release_files(&mut self, job: &JobRecord) {
        for key in job.files.iter().flatten().map(|&hash| (job.uid(), hash)) {
            if Indexing::Remove.in_count(&mut self.files.users, key, 1) == 0
                && let Some(content) = self.files.contents.remove(&key)
                && self.does(Since3::FilesAreArchived)
            {
                self.archive_file(key, content);
            }
        }
    }

    fn archive_file(&mut self, key @ (uid, hash): (Uid, Hash), content: Bytes) {
        let now = self.now();
        if self.header.archived_files.iter().any(|it| it.key == key && now < it.at + ARCHIVED_FOR) {
            return;
        }
        let latest = Arc::make_mut(&mut self.header_mut().archived_files);
        latest.push(ArchivedFile { key, at: now });
        latest.drain(..latest.len().saturating_sub(MOST_REMEMBERED));
        self.archive(Archived::File(uid, File { hash, content }));
    }

    pub fn files_of(&self, job: &JobRecord) -> Option<JobFiles> {
        let [script, environment] = job.files?.map(|hash| self.file(job.uid(), hash).cloned());
        Some(JobFiles { script: script?, environment: environment? })
    }
}
