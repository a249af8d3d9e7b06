//! Keeps the parts of a heterogeneous job together: all wait, all run, or all are stopping.

use std::sync::Arc;

use rota_model::{Allocation, AttemptId, HetPart, JobChange, JobId, MAX_HET_PARTS, Outcome, Signal, SignalTarget};

use super::JobRecord;
use crate::command::{Start, Target};
use crate::refused::{Refused, Result};
use crate::{JobRefused, State};

impl JobRecord {
    pub fn het_part(&self) -> Option<HetPart> {
        self.request().terms.het_part
    }
}

/// A submission has either no part, or exactly the parts of one job, in order and in one command.
pub(super) fn require_whole<'a>(jobs: impl Iterator<Item = &'a JobRecord> + Clone, total: u32) -> Result {
    let is_in_place = |(offset, job): (u32, &JobRecord)| {
        let is_at =
            |part: HetPart| (part.offset, part.count) == (offset, total) && part.leader.plus(offset.into()) == job.id;
        job.het_part().is_some_and(is_at) && job.array.is_none() && (offset == 0 || job.files.is_none())
    };
    let is_whole =
        || total <= MAX_HET_PARTS && (0..).zip(jobs.clone()).filter(|&it| is_in_place(it)).count() == total as usize;
    if jobs.clone().all(|job| job.het_part().is_none()) || is_whole() { Ok(()) } else { Err(Refused::Miscounted) }
}

impl State {
    /// Every part of the heterogeneous job that `job` belongs to, in order. None for any other job.
    pub fn het_parts<'a>(&'a self, job: &JobRecord) -> impl Iterator<Item = &'a Arc<JobRecord>> + use<'a> {
        job.het_part().into_iter().flat_map(HetPart::ids).filter_map(|id| self.jobs.get(id))
    }

    /// The part that has the script, or else the job itself.
    pub fn leader_of(&self, id: JobId) -> Option<&Arc<JobRecord>> {
        let job = self.jobs.get(id)?;
        job.het_part().map_or(Some(job), |part| self.jobs.get(part.leader))
    }

    /// With those of the job's other parts.
    pub(crate) fn attempts_together(&self, id: AttemptId) -> Vec<AttemptId> {
        let job = self.jobs.get(id.job).filter(|job| job.is_running() && job.attempt() == id);
        match job.and_then(|job| job.het_part()) {
            Some(part) => part.ids().map(|job| AttemptId { job, ..id }).collect(),
            None => vec![id],
        }
    }

    /// The other parts that a change is for, if it names the job as a whole. An end reaches them anyway.
    pub(super) fn other_parts_changed(&self, first: &JobRecord, target: &Target) -> Vec<Arc<JobRecord>> {
        use JobChange::*;
        let is_for_all = match target.change {
            Hold | Release | Suspend | Resume => true,
            Signal(self::Signal { target, step, .. }) => target != SignalTarget::Script && step.is_none(),
            Cancel | Requeue(_) | Finish(_) | CancelStep(_) | Update(_) => false,
        };
        let names_all = target.job.indices.is_empty() && first.het_part().is_some_and(HetPart::is_leader);
        if is_for_all && names_all { self.het_parts(first).skip(1).cloned().collect() } else { Vec::new() }
    }

    /// For a job that ends without having started.
    pub(super) fn end_all_parts(&mut self, part: HetPart, outcome: &Outcome) {
        for id in part.ids() {
            if self.jobs.get(id).is_some() {
                self.end_one_job(id, outcome.clone());
            }
        }
    }

    /// Gives a verdict for each start. The parts of a job must follow each other, and start only if all can.
    pub(crate) fn start_all(&mut self, starts: Vec<Start>) -> Vec<Result<(), JobRefused>> {
        let (mut verdicts, mut starts) = (Vec::with_capacity(starts.len()), starts.into_iter().peekable());
        let mut series = None;
        while let Some(first) = starts.next() {
            let Some(part) = self.jobs.get(first.job).and_then(|job| job.het_part()) else {
                verdicts.push(self.start(first, &mut series));
                continue;
            };
            let mut parts = vec![first];
            parts.extend(part.ids().skip(1).map_while(|id| starts.next_if(|start| start.job == id)));
            match self.admit_together(part, &parts) {
                Ok(()) => verdicts.extend(parts.into_iter().map(|start| self.start(start, &mut series))),
                Err(refused) => verdicts.extend(parts.iter().map(|_| Err(refused.clone()))),
            }
        }
        self.end_series(series);
        verdicts
    }

    /// No two parts share a node, so the ledger can judge them as one allocation.
    fn admit_together(&self, part: HetPart, starts: &[Start]) -> Result<(), JobRefused> {
        let may_start = |start: &Start| {
            !start.allocation.shares.is_empty()
                && self.jobs.get(start.job).is_some_and(|job| self.may_start(job, start))
        };
        if !starts.iter().map(|start| start.job).eq(part.ids()) || !starts.iter().all(may_start) {
            return Err(JobRefused::Changed { job: part.leader });
        }
        let mut whole = Allocation::new("", self.now(), Vec::new());
        for Start { allocation, .. } in starts {
            whole.shares.extend_from_slice(&allocation.shares);
            for (name, &count) in &allocation.licences {
                let sum = whole.licences.entry(name.clone()).or_default();
                *sum = sum.saturating_add(count);
            }
        }
        self.ledger.admit(&whole, self.jobs.known(part.leader).uid(), &self.config().licences)
    }

    /// For [`Self::check`].
    pub(crate) fn is_in_step_with_its_parts(&self, job: &JobRecord) -> bool {
        let stage = |job: &JobRecord| (job.restarts, self.attempt_of(job).map(|attempt| attempt.is_stopping()));
        let alike = self.het_parts(job).filter(|other| stage(other) == stage(job));
        alike.count() == job.het_part().map_or(0, |part| part.count as usize)
    }
}
