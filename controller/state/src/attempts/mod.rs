//! The life of an attempt: it starts, may be suspended or preempted, is told to stop, and ends when its nodes say so.

mod attempt;
mod preempting;
mod reports;
mod starting;
mod steps;
mod stopping;
mod suspending;

use std::sync::Arc;

use rota_model::{Assignment, AttemptId, Job, JobKind, Share, Step, StopOrder};

pub use self::attempt::{Attempt, AttemptState, Ending, Grace, RunTime};
pub use self::steps::Steps;
use crate::indexing::Indexing;
use crate::{Effect, JobRecord, State};

impl State {
    /// The present attempt of a job that runs.
    pub fn attempt_of(&self, job: &JobRecord) -> Option<&Arc<Attempt>> {
        job.is_running().then(|| self.ledger.known(job.attempt()))
    }

    /// Changes an attempt in a way that its nodes must hear of.
    pub(crate) fn edit_attempt(&mut self, id: AttemptId, edit: impl FnOnce(&mut Attempt)) {
        edit(self.ledger.attempt_mut(id));
        self.tell_nodes(id);
    }

    /// The same, where only one of them must.
    fn edit_attempt_for(&mut self, id: AttemptId, node: &str, edit: impl FnOnce(&mut Attempt)) {
        let attempt = self.ledger.attempt_mut(id);
        edit(attempt);
        attempt.revision += 1;
        self.effects.extend([Effect::NodeChanged(node.into()), Effect::JobChanged(id.job)]);
    }

    fn set_attempt_state(&mut self, id: AttemptId, state: AttemptState) {
        let since = self.ledger.known(id).suspension().map(|suspension| suspension.since);
        let is_suspended = matches!(state, AttemptState::Suspended(..));
        if since.is_some() == is_suspended {
            self.ledger.set_state(id, state);
        } else {
            let suspended = since.map(|since| self.now() - since).unwrap_or_default();
            self.index_load(id, Indexing::Remove);
            self.ledger.attempt_mut(id).suspended += suspended;
            self.ledger.set_state(id, state);
            self.index_load(id, Indexing::Add);
        }
        self.tell_nodes(id);
    }

    fn tell_nodes(&mut self, id: AttemptId) {
        let attempt = self.ledger.attempt_mut(id);
        attempt.revision += 1;
        self.effects.extend(attempt.held_shares().map(|(_, share)| Effect::NodeChanged(share.node.clone())));
        self.effects.push(Effect::JobChanged(id.job));
    }

    /// What a node is to do about an attempt. The script and environment are the caller's to add, and so is each
    /// share that is not among `shares`.
    pub fn assignment(&self, attempt: &Attempt, node: &str, shares: &[Share]) -> Assignment {
        let is_here = |step: &&Step| step.shares.iter().any(|share| share.node == node && !share.ended);
        let job = (!attempt.is_abandoned()).then(|| Job {
            steps: attempt.live_steps().filter(is_here).cloned().collect(),
            ..self.show_with(self.jobs.known(attempt.id.job), Some(attempt.allocation.with_shares(shares.to_vec())))
        });
        let stop = |ending: &Ending| StopOrder { why: ending.outcome.message(), requeue: ending.requeue.is_some() };
        let gpus = || self.ledger.node_named(node).into_iter().flat_map(|node| &node.shape.gpus);
        let settings = self.settings();
        let runs_script = |job: &&Job| job.spec.kind == JobKind::Batch && attempt.allocation.shares[0].node == node;
        let parts =
            job.as_ref().filter(runs_script).into_iter().flat_map(|job| self.het_parts(self.jobs.known(job.id)));
        let het_parts = parts.map(|part| self.show(part)).collect();
        Assignment {
            id: attempt.id,
            job,
            files: None,
            stop: attempt.ending().map(stop),
            signals: attempt.signals.clone(),
            kill_wait: settings.kill_wait,
            max_processes: settings.max_processes,
            origin: attempt.class.origin.clone(),
            level: self.header.level,
            node_has_gpus: self.ledger.node_named(node).is_some_and(|node| !node.shape.gpus.is_empty()),
            gpu_sockets: gpus().map(|gpu| gpu.socket).collect::<Option<_>>().unwrap_or_default(),
            gpu_kinds: self.ledger.node_named(node).map(|node| node.group.gpus.clone()).unwrap_or_default(),
            mpi: self.config().settings.mpi,
            het_parts,
            container_runtime: self.config().settings.container_runtime.clone(),
        }
    }
}
