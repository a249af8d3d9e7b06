//! Scripts and environments, stored once per user and counted by the jobs that use them.

use bytes::Bytes;
use imbl::OrdMap;
use rota_model::{JobFiles, Uid};

use super::JobRecord;
use crate::State;
use crate::indexing::Indexing;

/// A SHA-256 that a controller computed.
pub type Hash = [u8; 32];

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

    pub fn count(&mut self, job: &JobRecord, indexing: Indexing) {
        for key in job.files.iter().flatten().map(|&hash| (job.uid(), hash)) {
            if indexing.in_count(&mut self.users, key, 1) == 0 {
                self.contents.remove(&key);
            }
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

    pub fn files_of(&self, job: &JobRecord) -> Option<JobFiles> {
        let [script, environment] = job.files?.map(|hash| self.files.contents.get(&(job.uid(), hash)).cloned());
        Some(JobFiles { script: script?, environment: environment? })
    }
}
