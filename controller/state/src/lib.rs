//! The replicated state machine: commands in, effects out.
//!
//! It has no clock, randomness or I/O, so replicas that apply the same log agree. Its maps are persistent: a clone
//! costs a few pointers, and is the consistent view that readers work on. Only `wire/` and `previous_release/` see
//! messages.

#![deny(clippy::float_arithmetic)]

mod accounting;
mod apply;
mod archive;
mod attempts;
mod check;
pub mod command;
mod digest;
mod effect;
mod indexing;
mod jobs;
mod nodes;
mod previous_release;
mod receipts;
mod refused;
mod site;
mod validation;
mod visits;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, Vector};
use rota_model::config::InForce;
use rota_model::{ArraySummary, Config, JobId, Moment, Reservation, Rotation, Seconds};

pub use crate::accounting::{
    EventPage, Journal, Load, Part, Payer, QUARTER, Quarter, Run, Totals, WAIT_BUCKETS, tally_of,
};
pub use crate::archive::{Archived, EndedAttempt};
pub use crate::attempts::{Attempt, AttemptState, Ending, Grace, RunTime};
pub use crate::effect::{Effect, Notice, Occasion};
pub use crate::jobs::{Class, Hash, JobPhase, JobRecord, JobView, Place, Queue, SHORT_LIST, Waits, conditions_hash};
pub use crate::nodes::{Ledger, NodeId, NodeRecord, NodeStatus, Switches};
pub use crate::refused::{JobRefused, Refused};
pub use crate::site::{Invitation, Rulebook};
pub use crate::wire::{AdmittedJob, Packer, Restorer, WrittenConfig, read_reply, request_hash, write_reply};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    header: Arc<Header>,
    config: WrittenConfig,
    /// The latest revisions, oldest first.
    kept_configs: Vector<Arc<site::KeptConfig>>,
    reservations: OrdMap<String, Arc<Reservation>>,
    /// By their hashes.
    tokens: OrdMap<Vec<u8>, command::Token>,
    hosts: site::Hosts,
    rotation: Option<Arc<Rotation>>,

    jobs: jobs::JobTable,
    arrays: OrdMap<JobId, Arc<ArraySummary>>,
    /// By array, for those that were submitted since the upgrade to level 3.
    ended_tasks: OrdMap<JobId, jobs::EndedTasks>,
    files: jobs::Files,
    ledger: Ledger,
    loads: accounting::Loads,
    charges: accounting::Charges,
    tallies: accounting::Tallies,
    journal: Journal,

    receipts: receipts::Receipts,
    stagings: OrdMap<command::Key, jobs::Staging>,
    /// Work that is too much for one entry. Later entries do it, in order.
    sweeps: Vector<jobs::Sweep>,
    walks: jobs::Walks,
    deliveries: Vector<jobs::Delivery>,
    list_deliveries: Vector<jobs::ListDelivery>,

    /// Empty between entries.
    effects: Vec<Effect>,
}

/// The values of which the cluster has one each.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    /// Empty until the cluster is founded.
    pub cluster_id: String,
    pub level: u32,
    pub format: u32,
    pub config_revision: u64,
    /// How many of the latest revisions have changed only the directory.
    pub directory_changes: u64,
    pub last_job_id: JobId,
    /// How many entries the history has had.
    pub history_length: u64,
    /// The time of the last entry.
    pub now: Moment,
    /// Advances with that time, but never by a jump.
    pub steady: Duration,
    /// By the steady time: receipts up to here may be gone.
    pub horizon: Option<Duration>,
    /// Blocked jobs that keep their place while nodes are emptied for them.
    pub promised: Vec<JobId>,
    /// The jobs for which others are giving way, oldest first.
    pub preemptors: Arc<Vec<Arc<command::Preemptor>>>,
    /// 0 until a backup is restored, and then the time of that, in milliseconds.
    pub epoch: u64,
    /// Of everything that entries have changed so far.
    pub digest: u64,
    /// How many sweeps have begun that cancel by a filter.
    pub cancel_sweeps: u64,
    /// The latest shared list of conditions.
    pub(crate) last_list: jobs::ListId,
    /// Of past use, as it came with the configuration.
    pub half_life: Option<Seconds>,
    pub(crate) run_lengths: Option<accounting::RunLengths>,
    /// How many commands have put ended jobs back in the queue.
    pub reruns: u64,
    /// The latest, oldest first.
    pub(crate) archived_files: Arc<Vec<jobs::ArchivedFile>>,
}

impl Default for Header {
    fn default() -> Self {
        Self {
            cluster_id: String::new(),
            level: 0,
            format: 0,
            config_revision: 0,
            directory_changes: 0,
            last_job_id: JobId(0),
            history_length: 0,
            now: Moment::EPOCH,
            steady: Duration::ZERO,
            horizon: None,
            promised: Vec::new(),
            preemptors: Arc::default(),
            epoch: 0,
            digest: 0,
            cancel_sweeps: 0,
            last_list: jobs::ListId(0),
            half_life: None,
            run_lengths: None,
            reruns: 0,
            archived_files: Arc::default(),
        }
    }
}

impl State {
    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn is_founded(&self) -> bool {
        !self.header.cluster_id.is_empty()
    }

    /// Without its directory, which [`Self::directory`] gives.
    pub fn config(&self) -> &Config {
        self.config.parsed()
    }

    /// With their defaults, which is why `apply` does not read them.
    pub fn settings(&self) -> InForce {
        self.config().settings.in_force()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    fn header_mut(&mut self) -> &mut Header {
        Arc::make_mut(&mut self.header)
    }

    fn now(&self) -> Moment {
        self.header.now
    }
}

#[cfg(test)]
mod tests;
