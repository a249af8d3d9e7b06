//! The state as a list of records, and back. Indexes are not stored: they are built anew.

use std::sync::Arc;

use rota_proto::indices::Indices;
use rota_proto::log::record::Record;
use rota_proto::log::{Class, File, Header, KeptConfig, NodeStatus, StoredAttempt, StoredFile, StoredJob, StoredStep};
use rota_proto::{Allocation, Config, Step};

use crate::jobs::Entry;
use crate::receipts::Key;
use crate::{Attempt, Hash, Job, JobId, State, Tasks};

impl State {
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let files = self.files.iter().map(|(&(uid, hash), content)| {
            Record::File(StoredFile { uid, file: Some(File { hash: hash.into(), content: content.clone() }) })
        });
        let steps = self.steps.iter().map(|((job, _), step)| StoredStep { job: job.0, step: Some(Step::clone(step)) });
        [Record::Header(Header::clone(&self.header)), Record::Config(Config::clone(&self.config))]
            .into_iter()
            .chain(self.ledger.nodes().map(|node| Record::Node(NodeStatus::clone(&node.status))))
            .chain(self.reservations().cloned().map(Record::Reservation))
            .chain(files)
            .chain(self.arrays.values().map(|array| Record::Array(array.family())))
            .chain(self.jobs.from(JobId::MIN).map(|job| Record::Job(store_job(job))))
            .chain(self.ledger.attempts().map(|attempt| Record::Attempt(store_attempt(attempt))))
            .chain(steps.map(Record::Step))
            .chain(self.receipts.iter().cloned().map(Record::Receipt))
            .chain(self.stagings.values().copied().map(Record::Staging))
            .chain(self.sweeps.iter().cloned().map(Record::Sweep))
            .chain(self.news.iter().cloned().map(Record::News))
            .chain(self.charges.iter().cloned().map(Record::Charge))
            .chain(self.tokens.values().cloned().map(Record::Token))
            .chain(self.hosts.invitations.values().cloned().map(Record::Invitation))
            .chain(self.removals().cloned().map(Record::Removal))
            .chain([Record::Events(self.journal.page()), Record::Totals(self.journal.totals.clone())])
            .chain([Record::Quarter(self.open_quarter())])
            .chain(self.kept_configs.iter().map(|kept| Record::KeptConfig(KeptConfig::clone(kept))))
            .chain(self.rotation().cloned().map(Record::Rotation))
    }
}

/// Builds a state from the records of another, in their order.
#[derive(Default)]
pub struct Restorer(State);

impl Restorer {
    pub fn add(&mut self, record: Record) -> Result<(), &'static str> {
        self.try_add(record).ok_or("a record is incomplete, or refers to one that is missing")
    }

    pub fn finish(self) -> State {
        self.0
    }

    fn try_add(&mut self, record: Record) -> Option<()> {
        let state = &mut self.0;
        match record {
            Record::Header(header) => state.header = header.into(),
            Record::Config(config) => {
                (state.ledger, state.config) = (state.ledger.reconfigured(&config), config.into())
            }
            Record::Node(status) => state.ledger.edit_status(state.ledger.node_id(&status.name)?, |it| *it = status),
            Record::Reservation(reservation) => {
                _ = state.reservations.insert(reservation.name.clone(), reservation.into())
            }
            Record::File(StoredFile { uid, file }) => {
                let file = file?;
                state.files.add(uid, file.hash.try_into().ok()?, &file.content);
            }
            Record::Array(family) => _ = state.arrays.insert(JobId(family.id), family.into()),
            Record::Job(stored) => {
                let job = restore_job(stored)?;
                state.files.count(&job, Entry::Add);
                state.jobs.insert(job);
            }
            Record::Attempt(StoredAttempt { id, class, allocation, progress }) => {
                let (allocation, progress) = (Arc::new(allocation?), progress?);
                (allocation.shares.len() == progress.released.len()).then_some(())?;
                state.ledger.insert(Attempt { id: id?, class: class?.into(), allocation, progress });
            }
            Record::Step(StoredStep { job, step }) => {
                let step = step?;
                state.steps.insert((JobId(job), step.id), step.into());
            }
            Record::Receipt(receipt) => state.receipts.push(receipt),
            Record::Staging(staging) => _ = state.stagings.insert(Key::of(&staging.once?), staging),
            Record::Sweep(sweep) => state.sweeps.push_back(sweep),
            Record::News(news) => state.news.push_back(news),
            Record::Charge(charge) => state.charges.insert(charge),
            Record::Token(token) => _ = state.tokens.insert(token.hash.clone(), token),
            Record::Events(events) => state.journal.restore(events),
            Record::Totals(totals) => state.journal.totals = totals,
            Record::Quarter(quarter) => state.tallies = quarter.into(),
            Record::KeptConfig(kept) => state.kept_configs.push_back(kept.into()),
            Record::Rotation(rotation) => state.rotation = Some(rotation.into()),
            Record::Invitation(it) => _ = state.hosts.invitations.insert(it.host().clone(), it),
            Record::Removal(it) => _ = state.hosts.removals.insert(it.host().clone(), it),
        }
        Some(())
    }
}

fn store_attempt(attempt: &Attempt) -> StoredAttempt {
    StoredAttempt {
        id: Some(attempt.id),
        class: Some(Class::clone(&attempt.class)),
        allocation: Some(Allocation::clone(&attempt.allocation)),
        progress: Some(attempt.progress.clone()),
    }
}

fn store_job(job: &Job) -> StoredJob {
    let [script, environment] = job.files.map(|hashes| hashes.map(Vec::from)).unwrap_or_default();
    StoredJob {
        id: job.id.0,
        class: Some(Class::clone(&job.class)),
        name: job.name.to_string(),
        details: job.details.to_vec(),
        script,
        environment,
        kind: job.kind.into(),
        nice: job.nice,
        hold: job.hold.into(),
        hold_cause: job.hold_cause.into(),
        requeue: job.requeue.into(),
        submitted_ms: job.submitted_ms,
        not_before_ms: job.not_before_ms,
        restarts: job.restarts,
        phase: job.phase.into(),
        waits: job.waits.as_deref().cloned(),
        array: job.array_part(),
        wants_mail: job.wants_mail,
        first_sweep: job.first_sweep,
    }
}

fn restore_job(stored: StoredJob) -> Option<Job> {
    let hash = |hash: &[u8]| Hash::try_from(hash).ok();
    let tasks = match &stored.array {
        Some(part) => {
            let indices = part.index.map(Indices::single).or_else(|| Indices::new(&part.indices).ok())?;
            Some(Tasks { array: JobId(part.array_id), indices })
        }
        None => None,
    };
    Some(Job {
        id: JobId(stored.id),
        kind: stored.kind(),
        phase: stored.phase(),
        hold: stored.hold(),
        hold_cause: stored.hold_cause(),
        requeue: stored.requeue(),
        files: hash(&stored.script).zip(hash(&stored.environment)).map(Into::into),
        class: stored.class?.into(),
        name: stored.name.into(),
        nice: stored.nice,
        submitted_ms: stored.submitted_ms,
        not_before_ms: stored.not_before_ms,
        restarts: stored.restarts,
        waits: stored.waits.map(Box::new),
        tasks,
        wants_mail: stored.wants_mail,
        first_sweep: stored.first_sweep,
        details: stored.details.into(),
    })
}
