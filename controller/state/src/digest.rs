//! A running digest of what entries change. Replicas compare it, to notice that they differ.
//!
//! It takes in numbers and users' own text, and no sentence of rota's. It costs as much as the entry has changed.

use std::collections::BTreeSet;

use rota_model::{JobId, Moment, Outcome};

use crate::command::Reply;
use crate::{Archived, Attempt, Effect, JobRecord, NodeRecord, State};

/// Mixes in eight bytes at a time. Unlike the standard library's hasher, it is fixed for all time.
#[derive(Clone, Copy, Default)]
pub struct Digest(pub u64);

impl Digest {
    pub fn of_word(self, word: u64) -> Self {
        Self((self.0.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    pub fn of_words(self, words: impl IntoIterator<Item = u64>) -> Self {
        words.into_iter().fold(self, Self::of_word)
    }

    pub fn of_bytes(self, bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks();
        let last = rest.iter().fold(bytes.len() as u64, |word, &byte| word.rotate_left(8) ^ u64::from(byte));
        self.of_words(words.iter().map(|&word| u64::from_le_bytes(word))).of_word(last)
    }

    fn of_reply(self, reply: &Reply) -> Self {
        match reply {
            Ok(accepted) => {
                let refusals = accepted.job_refusals.iter();
                let refusals = refusals.flat_map(|(position, refused)| [u64::from(*position), refused.kind() as u64]);
                self.of_word(accepted.made.number()).of_words(refusals)
            }
            Err(refused) => self.of_words([u64::MAX, refused.kind() as u64]),
        }
    }

    fn of_job(self, job: &JobRecord) -> Self {
        let request = job.request();
        let (least, time_limit) = (request.least(), request.time_limit.length().unwrap_or_default());
        let times = [job.submitted, job.not_before.unwrap_or(Moment::EPOCH)].map(Moment::as_millis);
        let choices = [job.kind as u64, job.hold as u64, job.requeue as u64, job.dependency_state() as u64];
        self.of_words([job.id.0, job.uid().0.into(), job.restarts.into(), job.nice as u64, job.is_ready().into()])
            .of_words([least.tasks, least.cpus, least.nodes, time_limit.0, job.count()])
            .of_words(times.into_iter().chain(choices))
            .of_words(job.array.iter().flat_map(|part| part.first()).map(u64::from))
            .of_words(job.waits.iter().map(|waits| waits.open_count() as u64))
            .of_bytes(job.name.as_bytes())
            .of_bytes(job.class.account.as_deref().unwrap_or_default().as_bytes())
            .of_bytes(job.details.as_bytes())
    }

    fn of_attempt(self, attempt: &Attempt) -> Self {
        let counts = [attempt.revision, attempt.released.len() as u64, attempt.steps.count.into()];
        let digest = self.of_word(attempt.allocation.started.as_millis()).of_words(counts);
        let digest = digest
            .of_words(attempt.suspension().map(|it| it.number))
            .of_words(attempt.grace().map(|it| it.until.as_millis()));
        attempt
            .ending()
            .map_or(digest, |ending| digest.of_outcome(&ending.outcome).of_word(ending.requeue.is_some().into()))
    }

    fn of_outcome(self, outcome: &Outcome) -> Self {
        self.of_words([outcome.state as u64, outcome.exit_code as u64, outcome.signal as u64])
    }

    fn of_node(self, node: &NodeRecord) -> Self {
        let status = &node.status;
        self.of_bytes(status.name.as_bytes())
            .of_words([status.liveness as u64, status.drain.is_some().into(), node.used.memory.0])
            .of_words(status.loan.iter().flat_map(|loan| [loan.phase as u64, loan.number]))
            .of_words(status.power.iter().flat_map(|power| [power.phase as u64, power.number]))
            .of_words(status.power_request.iter().map(|request| request.goal as u64))
            .of_words(node.used_cpus.iter().chain(node.used_gpus.iter()).map(u64::from))
    }

    fn of_archived(self, entry: &Archived) -> Self {
        match entry {
            Archived::Job(ended) | Archived::EarlierAttempt(ended) => {
                self.of_word(ended.view.record.id.0).of_outcome(&ended.outcome)
            }
            Archived::Array(array) => self.of_words([array.id.0, array.failed_tasks.len() as u64]),
            Archived::Events(page) => self.of_words(page.events.iter().map(|event| event.kind as u64)),
            Archived::File(_, file) => self.of_bytes(&file.hash),
            Archived::Rerun(attempt) => self.of_words([attempt.job.0, attempt.attempt.into()]),
            Archived::Quarter(quarter) => self.of_words(quarter.tallies.iter().map(|tally| tally.cpu_ms)),
        }
    }
}

impl State {
    pub(crate) fn advance_digest(&mut self, first_new_job: JobId, replies: &[Reply]) {
        let digest =
            self.previous_digest(first_new_job, replies).unwrap_or_else(|| self.digest(first_new_job, replies));
        self.header_mut().digest = digest.0;
    }

    fn digest(&self, first_new_job: JobId, replies: &[Reply]) -> Digest {
        let header = &self.header;
        let counts = [header.last_job_id.0, header.history_length, header.config_revision, self.journal.next()];
        let mut digest =
            Digest(header.digest).of_word(header.now.as_millis()).of_words(counts).of_word(header.last_list.0);
        digest = digest.of_words(header.preemptors.last().map(|last| last.number));
        digest = replies.iter().fold(digest, Digest::of_reply);

        let (mut jobs, mut nodes) = (BTreeSet::new(), BTreeSet::new());
        for effect in &self.effects {
            match effect {
                Effect::Archive { entry, .. } => digest = digest.of_archived(entry),
                Effect::JobChanged(id) if *id < first_new_job => _ = jobs.insert(*id),
                Effect::NodeChanged(name) => _ = nodes.insert(name),
                _ => {}
            }
        }
        for job in jobs.into_iter().filter_map(|id| self.jobs.get(id)).chain(self.jobs.from(first_new_job)) {
            digest =
                self.attempt_of(job).into_iter().fold(digest.of_job(job), |digest, attempt| digest.of_attempt(attempt));
        }
        nodes.into_iter().filter_map(|name| self.ledger.node_named(name)).fold(digest, Digest::of_node)
    }
}
