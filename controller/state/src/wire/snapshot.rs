//! The state as a list of records, and back. Indexes are not stored: they are built anew.

use std::collections::BTreeMap;
use std::sync::Arc;

use rota_model::{Allocation, ArraySummary, JobId, Removal, Reservation, Uid};
use rota_proto::convert::{Malformed, read, store};
use rota_proto::log::record::Record;
use rota_proto::log::{self, StoredFile, StoredJob, StoredStep};

use super::conditions::{read_ended_tasks, store_ended_tasks};
use super::records::{read_attempt, read_charge, read_job, store_attempt, store_charge, store_job};
use crate::command::{File, Token};
use crate::jobs::{RestoredClass, Staging};
use crate::previous_release::Since3;
use crate::{Class, Invitation, JobRecord, NodeStatus, Quarter, State};

impl State {
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let files = self.files.iter().map(|(&(Uid(uid), hash), content)| {
            Record::File(StoredFile { uid, file: store(File { hash, content: content.clone() }) })
        });
        let steps = self.ledger.attempts().flat_map(|attempt| {
            attempt
                .steps
                .iter()
                .map(|step| Record::Step(StoredStep { job: attempt.id.job.0, step: store(step.clone()) }))
        });
        let directory = self.does(Since3::DirectoryIsKeptApart).then(|| self.directory().records());
        let by_number = self.does(Since3::ClassesAreStoredOnce);
        let classes: Vec<_> = self.jobs.classes().keys().filter(|_| by_number).collect();
        // Each job has the very copy of its class that the table has.
        let numbers: BTreeMap<_, u32> = classes.iter().copied().map(Arc::as_ptr).zip(0..).collect();
        let job = move |job: &Arc<JobRecord>| store_job(job, by_number.then(|| numbers[&Arc::as_ptr(&job.class)]));
        [Record::Header(store(self.header.clone())), Record::Config(store(self.config.clone()))]
            .into_iter()
            .chain(directory.into_iter().flatten().map(store).map(Record::Directory))
            .chain(self.ledger.nodes().map(|node| Record::Node(store(node.status.clone()))))
            .chain(self.reservations().cloned().map(store).map(Record::Reservation))
            .chain(files)
            .chain(self.arrays.values().cloned().map(store).map(Record::Array))
            .chain(self.jobs.lists.iter().cloned().map(store).map(Record::SharedList))
            .chain(classes.into_iter().cloned().map(store).map(Record::Class))
            .chain(self.jobs.from(JobId::MIN).map(job).map(Record::Job))
            .chain(self.ledger.attempts().map(|attempt| Record::Attempt(store_attempt(attempt))))
            .chain(steps)
            .chain(self.receipts.iter().cloned().map(store).map(Record::Receipt))
            .chain(self.stagings.values().copied().map(store).map(Record::Staging))
            .chain(self.sweeps.iter().cloned().map(store).map(Record::Sweep))
            .chain(self.deliveries.iter().cloned().map(store).map(Record::News))
            .chain(self.charges.iter().map(|(payer, charge)| Record::Charge(store_charge(payer, charge))))
            .chain(self.tokens.values().cloned().map(store).map(Record::Token))
            .chain(self.hosts.invitations.values().cloned().map(store).map(Record::Invitation))
            .chain(self.removals().cloned().map(store).map(Record::Removal))
            .chain([Record::Events(store(self.journal.page())), Record::Totals(store(self.journal.totals.clone()))])
            .chain([Record::Quarter(store(self.open_quarter()))])
            .chain(self.kept_configs.iter().cloned().map(store).map(Record::KeptConfig))
            .chain(self.rotation().cloned().map(store).map(Record::Rotation))
            .chain(self.walks.iter().cloned().map(store).map(Record::Walk))
            .chain(self.list_deliveries.iter().cloned().map(store).map(Record::ListNews))
            .chain(self.ended_tasks.iter().map(|(&id, ended)| Record::EndedTasks(store_ended_tasks(id, ended.clone()))))
    }
}

/// Builds a state from the records of another, in their order.
#[derive(Default)]
pub struct Restorer {
    state: State,
    classes: Vec<RestoredClass>,
    /// Jobs that run, until their attempts come.
    running: BTreeMap<JobId, StoredJob>,
}

impl Restorer {
    pub fn add(&mut self, record: Record) -> Result<(), Malformed> {
        let state = &mut self.state;
        match record {
            Record::Header(header) => state.header = read(header)?,
            Record::Config(config) => {
                state.config = read(config)?;
                state.ledger = state.ledger.reconfigured(state.config());
            }
            Record::Directory(record) => state.config.directory_mut().put(read(record)?),
            Record::Node(status) => {
                let status: NodeStatus = read(status)?;
                let id = state.ledger.node_id(&status.name).ok_or(Malformed::Has("a node that is not configured"))?;
                state.ledger.edit_status(id, |unseen| *unseen = status);
            }
            Record::Reservation(reservation) => {
                let reservation: Arc<Reservation> = read(reservation)?;
                state.reservations.insert(reservation.name.clone(), reservation);
            }
            Record::File(StoredFile { uid, file }) => {
                let File { hash, content } = read(file)?;
                state.files.add(Uid(uid), hash, &content);
            }
            Record::Array(array) => {
                let array: Arc<ArraySummary> = read(array)?;
                state.arrays.insert(array.id, array);
            }
            Record::Class(class) => self.classes.push(read::<Arc<Class>, _>(class)?.into()),
            Record::Job(job) if job.phase() == log::Phase::Running => _ = self.running.insert(JobId(job.id), job),
            Record::Job(job) => self.add_job(job, None)?,
            Record::Attempt(attempt) => {
                let attempt = read_attempt(attempt)?;
                if !attempt.is_abandoned() {
                    let job = self.running.remove(&attempt.id.job).filter(|job| job.restarts == attempt.id.attempt);
                    let job = job.ok_or(Malformed::Missing("job"))?;
                    self.add_job(job, Some(attempt.allocation.clone()))?;
                }
                self.state.ledger.insert(attempt);
            }
            Record::Step(StoredStep { job, step }) => {
                let attempt = state.ledger.latest_attempt(JobId(job)).ok_or(Malformed::Missing("attempt"))?;
                state.ledger.attempt_mut(attempt).steps.insert(read(step)?);
            }
            Record::Receipt(receipt) => state.receipts.push(read(receipt)?),
            Record::Staging(staging) => {
                let staging: Staging = read(staging)?;
                state.stagings.insert(staging.once.key, staging);
            }
            Record::Sweep(sweep) => state.sweeps.push_back(read(sweep)?),
            Record::SharedList(list) => state.jobs.lists.insert(read(list)?),
            Record::EndedTasks(ended) => state.ended_tasks.extend([read_ended_tasks(ended)?]),
            Record::Walk(walk) => state.walks.push(read(walk)?),
            Record::ListNews(news) => state.list_deliveries.push_back(read(news)?),
            Record::News(news) => state.deliveries.push_back(read(news)?),
            Record::Charge(charge) => state.charges.extend([read_charge(charge)?]),
            Record::Token(token) => {
                let token: Token = read(token)?;
                state.tokens.insert(token.hash.clone(), token);
            }
            Record::Invitation(invitation) => {
                let invitation: Invitation = read(invitation)?;
                state.hosts.invitations.insert(invitation.host.clone(), invitation);
            }
            Record::Removal(removal) => {
                let removal: Removal = read(removal)?;
                state.hosts.removals.insert(removal.host.clone(), removal);
            }
            Record::Events(page) => state.journal.restore(read(page)?),
            Record::Totals(totals) => state.journal.totals = read(totals)?,
            Record::Quarter(quarter) => state.tallies = read::<Quarter, _>(quarter)?.into(),
            Record::KeptConfig(kept) => state.kept_configs.push_back(read(kept)?),
            Record::Rotation(rotation) => state.rotation = Some(read(rotation)?),
        }
        Ok(())
    }

    fn add_job(&mut self, stored: StoredJob, allocation: Option<Arc<Allocation>>) -> Result<(), Malformed> {
        let (number, state) = (stored.class_number, &mut self.state);
        let job = read_job(stored, allocation, &state.jobs.lists, &self.classes)?;
        match number {
            Some(number) => {
                state.files.add_user(&job);
                state.jobs.restore(job, &mut self.classes[number as usize]);
            }
            None => state.add_record(job),
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<State, Malformed> {
        self.classes.into_iter().for_each(|class| self.state.jobs.adopt(class));
        self.state.count_loads_anew();
        if self.running.is_empty() { Ok(self.state) } else { Err(Malformed::Missing("attempt")) }
    }
}
