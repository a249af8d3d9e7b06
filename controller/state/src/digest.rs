//! A running digest of what entries change. Replicas compare it, to notice that they differ.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prost::Message;
use rota_proto::log::{Class, Reply};

use crate::{Event, Job, JobId, State};

/// Mixes in eight bytes at a time. Unlike the standard library's hasher, it is fixed for all time.
#[derive(Clone, Copy, Default)]
pub struct Digest(pub u64);

impl Digest {
    pub fn of(self, message: &impl Message) -> Self {
        self.of_bytes(&message.encode_to_vec())
    }

    fn of_bytes(self, bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks();
        let last = rest.iter().fold(bytes.len() as u64, |word, &byte| word.rotate_left(8) ^ u64::from(byte));
        words.iter().map(|&word| u64::from_le_bytes(word)).fold(self, Self::of_word).of_word(last)
    }

    fn of_word(self, word: u64) -> Self {
        Self((self.0.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    fn of_job(self, job: &Job, class: Self) -> Self {
        let Job { id, name, kind, phase, nice, hold, requeue, submitted_ms, not_before_ms, restarts, .. } = job;
        let small = [*kind as i32, *phase as i32, *nice, *hold as i32, *requeue as i32].map(|number| number as u64);
        let words = [id.0, class.0, *submitted_ms, *not_before_ms, u64::from(*restarts)].into_iter().chain(small);
        let mut digest = words.fold(self, Self::of_word).of_bytes(name.as_bytes()).of_bytes(&job.details);
        digest = job.files.iter().flatten().fold(digest, |digest, hash| digest.of_bytes(hash));
        digest = job.waits.iter().fold(digest, |digest, waits| digest.of(&**waits));
        job.array_part().iter().fold(digest, Self::of)
    }
}

impl State {
    pub(crate) fn advance_digest(&mut self, first_new_job: JobId, replies: &[Reply]) {
        // Jobs share their class, so its address spares encoding it again.
        let mut classes = BTreeMap::<*const Class, Digest>::new();
        let mut of_job = |digest: Digest, job: &Job| {
            let class = *classes.entry(Arc::as_ptr(&job.class)).or_insert_with(|| Digest::default().of(&*job.class));
            match self.ledger.attempt(job.attempt()) {
                Some(attempt) => digest.of_job(job, class).of(&*attempt.allocation).of(&attempt.progress),
                None => digest.of_job(job, class),
            }
        };
        // The header has the digest so far, and the counts of jobs, history and configurations.
        let mut digest = replies.iter().fold(Digest::default().of(&*self.header), Digest::of);
        digest = self.jobs.from(first_new_job).fold(digest, |digest, job| of_job(digest, job));
        let mut changed = BTreeSet::new();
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
