//! Entries of the history.

use rota_model::{Job, Moment};
use rota_proto::convert::store;
use rota_proto::log::history_entry::Entry;
use rota_proto::log::{HistoryEntry, StoredFile};

use crate::{Archived, EndedAttempt};

impl Archived {
    /// `time` is that of the effect.
    pub fn to_stored(&self, time: Moment) -> HistoryEntry {
        let entry = match self {
            Self::Job(ended) => Entry::Job(stored(ended, ended.show())),
            Self::EarlierAttempt(ended) => {
                Entry::EarlierAttempt(stored(ended, Job { was_requeued: true, ..ended.show() }))
            }
            Self::Array(array) => Entry::Array(store(array.clone())),
            Self::Events(page) => Entry::Events(store(page.clone())),
            Self::Quarter(quarter) => Entry::Quarter(store(quarter.clone())),
            Self::File(owner, file) => Entry::File(StoredFile { uid: owner.0, file: store(file.clone()) }),
            Self::Rerun(attempt) => Entry::Rerun(store(*attempt)),
        };
        let hashes = match self {
            Self::Job(ended) if ended.names_files => ended.view.record.files,
            _ => None,
        };
        let [script, environment] = hashes.map(|hashes| hashes.map(Vec::from)).unwrap_or_default();
        HistoryEntry { ended_ms: store(time), entry: Some(entry), script, environment }
    }
}

fn stored(ended: &EndedAttempt, shown: Job) -> rota_proto::Job {
    let has_no_launch = shown.spec.launch == Default::default() && ended.view.record.details.decode().launch.is_none();
    let mut job: rota_proto::Job = store(shown);
    // Release 0.2 tells a spec without a launch from one whose launch is empty, and replicas compare the bytes.
    if has_no_launch && let Some(spec) = &mut job.spec {
        spec.launch = None;
    }
    job
}
