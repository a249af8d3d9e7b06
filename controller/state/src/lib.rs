//! The replicated state machine: commands in, events out.
//!
//! It has no clock, randomness or I/O, so replicas that apply the same log agree. Its maps are
//! persistent: a clone costs a few pointers, and is the consistent view that readers work on.

#![deny(clippy::float_arithmetic)]

mod apply;
#[path = "jobs/arrays.rs"]
mod arrays;
mod attempts;
#[path = "jobs/changes.rs"]
mod changes;
mod check;
#[path = "site/configuration.rs"]
mod configuration;
#[path = "jobs/dependencies.rs"]
mod dependencies;
mod digest;
#[path = "jobs/ending.rs"]
mod ending;
#[path = "jobs/files.rs"]
mod files;
#[path = "site/hosts.rs"]
mod hosts;
#[path = "jobs/record.rs"]
mod job;
#[path = "jobs/table.rs"]
mod jobs;
#[path = "accounting/journal.rs"]
mod journal;
#[path = "nodes/ledger.rs"]
mod ledger;
#[path = "nodes/liveness.rs"]
mod liveness;
#[path = "nodes/loans.rs"]
mod loans;
#[path = "wire/packing.rs"]
mod packing;
mod receipts;
#[path = "refused.rs"]
pub mod refuse;
#[path = "nodes/reservations.rs"]
mod reservations;
#[path = "site/restore.rs"]
mod restore;
#[path = "site/revisions.rs"]
mod revisions;
#[path = "site/rotation.rs"]
mod rotation;
#[path = "wire/snapshot.rs"]
mod snapshot;
#[path = "attempts/steps.rs"]
mod steps;
#[path = "jobs/submission.rs"]
mod submission;
#[path = "jobs/sweeps.rs"]
mod sweeps;
#[path = "accounting/tallies.rs"]
mod tallies;
#[path = "site/tokens.rs"]
mod tokens;
#[path = "accounting/charges.rs"]
mod usage;
#[path = "jobs/view.rs"]
mod view;

use std::sync::Arc;

use imbl::{OrdMap, Vector};
use rota_proto::log::{Header, HistoryEntry, KeptConfig, News, Staging, Sweep, Token};
use rota_proto::settings::InForce;
use rota_proto::{Config, Reservation, Rotation, Step};

pub use crate::attempts::{Attempt, request_hash};
pub use crate::files::Hash;
pub use crate::job::{Job, JobId, Tasks};
pub use crate::jobs::{Place, Queue};
pub use crate::journal::{Journal, WAIT_BUCKETS_MS};
pub use crate::ledger::{Ledger, Load, Node, NodeId};
pub use crate::packing::Packer;
pub use crate::snapshot::Restorer;
pub use crate::tallies::QUARTER_MS;
pub use crate::usage::Payer;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    header: Arc<Header>,
    config: Arc<Config>,
    /// The latest revisions, oldest first.
    kept_configs: Vector<Arc<KeptConfig>>,
    reservations: OrdMap<String, Arc<Reservation>>,
    tokens: OrdMap<Vec<u8>, Token>,
    hosts: hosts::Hosts,
    rotation: Option<Arc<Rotation>>,

    jobs: jobs::Jobs,
    arrays: OrdMap<JobId, arrays::Array>,
    steps: OrdMap<(JobId, u32), Arc<Step>>,
    files: files::Files,
    ledger: Ledger,
    charges: usage::Charges,
    tallies: tallies::Tallies,
    journal: Journal,

    receipts: receipts::Receipts,
    stagings: OrdMap<receipts::Key, Staging>,
    sweeps: Vector<Sweep>,
    news: Vector<News>,

    /// Empty between entries.
    events: Vec<Event>,
}

/// What the world outside must do or know because of an entry.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// Store this in the history, before any reader sees the new state.
    Archive {
        position: u64,
        entry: Box<HistoryEntry>,
    },
    /// A job, or a task of this array, has started, ended or changed.
    JobChanged(JobId),
    /// This node has new orders.
    NodeChanged(String),
    Mail(Occasion, Box<rota_proto::Job>),
    /// Keep the state as of this entry under this number.
    Audit(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Began,
    Ended,
    Requeued,
}

impl State {
    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn is_founded(&self) -> bool {
        !self.header.cluster_id.is_empty()
    }

    /// Whether the last release may still be among the members, so that `apply` must decide as it does.
    pub fn is_at_old_level(&self) -> bool {
        self.header.level < rota_proto::NEW_LEVEL
    }

    /// `feature` completes the sentence "... needs feature level 3".
    pub fn require_new_level(&self, feature: &str) -> refuse::Result {
        if self.is_at_old_level() {
            let (needed, level) = (rota_proto::NEW_LEVEL, self.header.level);
            return Err(refuse::wrong_state(format!(
                "{feature} needs feature level {needed}, and the cluster is at level {level}; see `rota upgrade status`"
            )));
        }
        Ok(())
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn settings(&self) -> InForce {
        self.config.settings().in_force()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    fn header_mut(&mut self) -> &mut Header {
        Arc::make_mut(&mut self.header)
    }

    fn now(&self) -> u64 {
        self.header.now_ms
    }
}

#[cfg(test)]
mod tests;
