//! A running digest of what entries change. Replicas compare it, to notice that they differ.

use prost::Message;
use rota_proto::log::Reply;

use crate::snapshot::store_job;
use crate::{Event, Job, JobId, State};

/// FNV-1a over protobuf. Unlike the standard library's hasher, both are fixed for all time.
#[derive(Clone, Copy)]
pub struct Digest(pub u64);

impl Default for Digest {
    fn default() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }
}

impl Digest {
    pub fn of(self, message: &impl Message) -> Self {
        let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        Self(message.encode_to_vec().iter().fold(self.0, mix))
    }
}

impl State {
    pub(crate) fn advance_digest(&mut self, first_new_job: JobId, replies: &[Reply]) {
        let of_job = |digest: Digest, job: &Job| match self.ledger.attempt(job.attempt()) {
            Some(attempt) => digest.of(&store_job(job)).of(&*attempt.allocation).of(&attempt.progress),
            None => digest.of(&store_job(job)),
        };
        // The header has the digest so far, and the counts of jobs, history and configurations.
        let mut digest = replies.iter().fold(Digest::default().of(&*self.header), Digest::of);
        digest = self.jobs.from(first_new_job).fold(digest, |digest, job| of_job(digest, job));
        let mut changed = std::collections::BTreeSet::new();
        for event in &self.events {
            digest = match event {
                Event::Archive { entry, .. } => digest.of(&**entry),
                Event::JobChanged(id) if *id < first_new_job && changed.insert(id) => {
                    self.jobs.get(*id).map_or(digest, |job| of_job(digest, job))
                }
                Event::NodeChanged(name) => {
                    self.ledger.node_named(name).map_or(digest, |node| digest.of(&*node.status))
                }
                _ => digest,
            };
        }
        self.header_mut().digest = digest.0;
    }
}
