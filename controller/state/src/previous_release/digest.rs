//! The last release's digest, which is of encoded messages. It travels in snapshots, so a controller that is rolled
//! back goes on from it, and it must be the same to the bit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_model::JobId;
use rota_proto::convert::store;
use rota_proto::log;

use crate::command::Reply;
use crate::digest::Digest;
use crate::{Class, Effect, JobRecord, State, wire};

impl State {
    /// `None` once the cluster has left that release behind.
    pub(crate) fn previous_digest(&self, first_new_job: JobId, replies: &[Reply]) -> Option<Digest> {
        if !self.is_at_old_level() {
            return None;
        }
        // Jobs share their class, so its address spares encoding it again.
        let mut classes = BTreeMap::<*const Class, Digest>::new();
        let mut of_job = |digest: Digest, job: &JobRecord| {
            let of_class = || Digest::default().of::<log::Class>(job.class.clone());
            let digest = digest.of_stored_job(job, *classes.entry(Arc::as_ptr(&job.class)).or_insert_with(of_class));
            match self.attempt_of(job) {
                Some(attempt) => {
                    digest.of::<rota_proto::Allocation>(attempt.allocation.clone()).of_message(&wire::progress(attempt))
                }
                None => digest,
            }
        };
        let mut digest = Digest::default().of::<log::Header>(self.header.clone());
        digest = replies.iter().fold(digest, |digest, reply| digest.of_message(&wire::write_reply(reply.clone())));
        digest = self.jobs.from(first_new_job).fold(digest, |digest, job| of_job(digest, job));
        let mut changed = BTreeSet::new();
        for effect in &self.effects {
            digest = match effect {
                Effect::Archive { time, entry, .. } => digest.of_message(&entry.to_stored(*time)),
                Effect::JobChanged(id) if *id < first_new_job && changed.insert(id) => {
                    self.jobs.get(*id).map_or(digest, |job| of_job(digest, job))
                }
                Effect::NodeChanged(name) => self
                    .ledger
                    .node_named(name)
                    .map_or(digest, |node| digest.of::<log::NodeStatus>(node.status.clone())),
                _ => digest,
            };
        }
        Some(digest)
    }
}

impl Digest {
    fn of_stored_job(self, job: &JobRecord, class: Self) -> Self {
        let phase = wire::phase(&job.phase).into();
        let small: [i32; 5] = [store(job.kind), phase, job.nice, store(job.hold), store(job.requeue)];
        let mut digest = self
            .of_words([job.id.0, class.0, store(job.submitted), store(job.not_before), job.restarts.into()])
            .of_words(small.map(|number| number as u64))
            .of_bytes(job.name.as_bytes())
            .of_bytes(job.details.as_bytes());
        digest = job.files.iter().flatten().fold(digest, |digest, hash| digest.of_bytes(hash));
        digest = job.waits.iter().fold(digest, |digest, waits| digest.of_message(&wire::store_waits(waits)));
        job.array.iter().fold(digest, |digest, part| digest.of::<rota_proto::ArrayPart>(part.clone()))
    }
}
