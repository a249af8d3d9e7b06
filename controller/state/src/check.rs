//! An audit of everything that must hold between two entries.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::{JobId, JobRef, LoanPhase};

use crate::{JobPhase, JobRecord, Restorer, State};

macro_rules! ensure {
    ($holds:expr, $($problem:tt)+) => {
        if !$holds {
            return Err(format!($($problem)+));
        }
    };
}

impl State {
    /// Costs as much as taking a snapshot and restoring it.
    pub fn check(&self) -> Result<(), String> {
        self.check_indexes()?;
        self.check_ledger()?;
        self.jobs.from(JobId::MIN).try_for_each(|job| self.check_job(job))?;
        for &id in self.arrays.keys() {
            ensure!(self.jobs.has_tasks(id), "array {id} has no tasks");
        }
        for (&id, ended) in &self.ended_tasks {
            let array = self.array(id).ok_or(format!("the ended tasks of array {id} have outlived it"))?;
            let cancelled: u64 = array.failed_groups.iter().map(|group| group.len()).sum();
            let unfinished: u64 = self.records_of(&JobRef::whole(id)).map(|job| job.count()).sum();
            let tasks = ended.succeeded.len() + ended.failed_alone.len() + cancelled + unfinished;
            ensure!(tasks == array.indices.len() || self.is_being_discarded(id), "array {id} has lost a task");
        }
        Ok(())
    }

    /// A restored state has every index built from nothing, so it shows any that has drifted.
    fn check_indexes(&self) -> Result<(), String> {
        let mut restorer = Restorer::default();
        self.records().try_for_each(|record| restorer.add(record)).map_err(|error| error.to_string())?;
        let rebuilt = restorer.finish().map_err(|error| error.to_string())?;
        ensure!(rebuilt.jobs == self.jobs, "the job indexes differ from the jobs");
        ensure!(rebuilt.ledger == self.ledger, "the ledger differs from the attempts");
        ensure!(self.files.are_all_stored_and_used(), "a file is missing or unused");
        let renumbered = Self { receipts: self.receipts.renumbered(), ..self.clone() };
        ensure!(rebuilt == renumbered, "a snapshot would lose something");
        Ok(())
    }

    fn check_ledger(&self) -> Result<(), String> {
        let (mut cpus, mut gpus) = (BTreeMap::new(), BTreeSet::new());
        for attempt in self.ledger.attempts() {
            let id = attempt.id;
            let holds_some = |&id: &_| self.ledger.known(id).held_shares().next().is_some();
            ensure!(self.attempts_together(id).iter().any(holds_some), "{id:?} holds nothing");
            let may_be_paused = attempt.suspension().is_some() || attempt.is_stopping();
            ensure!(may_be_paused || attempt.paused.is_empty(), "{id:?} runs without its CPUs");
            for (position, share) in attempt.held_shares() {
                let node = self.ledger.node_named(&share.node).ok_or(format!("{id:?} is on an unknown node"))?;
                ensure!(node.boot_id() == share.boot_id, "{id:?} has outlived a boot");
                let phase = node.status.loan.as_ref().map(|loan| loan.phase);
                ensure!(!matches!(phase, Some(LoanPhase::Opening | LoanPhase::Lent)), "{id:?} is on a lent node");
                ensure!(node.status.power.is_none() || attempt.is_abandoned(), "{id:?} is on a node that is not on");
                ensure!(node.shape.topology == share.topology, "{id:?} numbers its CPUs unlike its node");
                for cpu in attempt.held_of(position).cpus.iter() {
                    let (jobs, most) = cpus.entry((&share.node, cpu)).or_insert((0, u32::MAX));
                    (*jobs, *most) = (*jobs + 1, share.jobs_per_cpu.max(1).min(*most));
                    ensure!(jobs <= most, "{id:?} shares a CPU more often than it may");
                }
                ensure!(share.gpus.iter().all(|gpu| gpus.insert((&share.node, gpu))), "{id:?} shares a GPU");
            }
            let has_job = self.jobs.get(id.job).is_some_and(|job| job.is_running() && job.attempt() == id);
            ensure!(has_job != attempt.is_abandoned(), "{id:?} and its job disagree");
            ensure!(has_job || attempt.steps.iter().next().is_none(), "a step has outlived job {}", id.job);
        }
        Ok(())
    }

    fn check_job(&self, job: &JobRecord) -> Result<(), String> {
        let id = job.id;
        ensure!(id <= self.header.last_job_id, "job {id} has an id that was never given");
        ensure!(job.is_running() == self.ledger.attempt(job.attempt()).is_some(), "job {id} and the ledger disagree");
        ensure!(job.array.is_some() == self.arrays.contains_key(&job.submission_id()), "job {id} has lost its array");
        ensure!(job.array.is_none() || !job.is_running() || job.index().is_some(), "job {id} runs several tasks");
        ensure!(self.is_in_step_with_its_parts(job), "job {id} has parted from the rest of its job");
        if !self.stagings.is_empty() || !self.sweeps.is_empty() {
            return Ok(());
        }
        ensure!(job.phase != JobPhase::Staged, "job {id} would stay staged for ever");
        if self.has_deferred_work() {
            return Ok(());
        }
        for parent in self.open_conditions(job).iter().filter_map(|condition| condition.parent()) {
            ensure!(self.is_unfinished(parent), "job {id} would wait for job {parent} for ever");
        }
        let told = job.waits.as_ref().and_then(|waits| waits.shared).map(|shared| shared.verdict);
        ensure!(told == self.list_of(job).map(|list| list.common.state()), "job {id} would never hear from its list");
        Ok(())
    }
}
