//! Steps: the same rule as the ledger's, within one allocation.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use rota_model::{AttemptId, BitSet, Bytes, JobId, JobState, Moment, Outcome, Share, Step, StepEnded, StepShare};

use super::Attempt;
use crate::State;
use crate::command::StartStep;
use crate::previous_release::Since3;
use crate::refused::{Refused, Result};

const MAX_STEPS: u32 = 40_000;

/// The steps of one attempt.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steps {
    /// How many have started, and which of them have not ended.
    pub count: u32,
    pub live: OrdSet<u32>,
    by_id: OrdMap<u32, Arc<Step>>,
    /// By node, for the steps that do not overlap.
    held: OrdMap<String, Held>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Held {
    cpus: BitSet,
    gpus: BitSet,
    memory: Bytes,
}

impl Steps {
    pub fn new(count: u32, live: OrdSet<u32>) -> Self {
        Self { count, live, ..Self::default() }
    }

    pub fn get(&self, id: u32) -> Option<&Step> {
        self.by_id.get(&id).map(Arc::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Step> {
        self.by_id.values().map(Arc::as_ref)
    }

    /// As they are once their attempt is over: those that had not ended are cancelled.
    pub fn closed(&self, ended: Moment) -> impl Iterator<Item = Step> {
        self.iter().cloned().map(move |mut step| {
            if !step.state.has_ended() {
                step.outcome.get_or_insert(Outcome::new(JobState::Cancelled)).state = JobState::Cancelled;
                (step.state, step.ended) = (JobState::Cancelled, Some(ended));
            }
            step
        })
    }

    pub fn insert(&mut self, step: Step) {
        for share in step.shares.iter().filter(|share| !step.overlap && !share.ended) {
            self.edit_held(&share.node, |held| Held {
                cpus: held.cpus.union(&share.cpus),
                gpus: held.gpus.union(&share.gpus),
                memory: held.memory + share.memory,
            });
        }
        self.by_id.insert(step.id, step.into());
    }

    fn release(&mut self, share: &StepShare) {
        self.edit_held(&share.node, |held| Held {
            cpus: held.cpus.without(&share.cpus),
            gpus: held.gpus.without(&share.gpus),
            memory: held.memory - share.memory,
        });
    }

    fn edit_held(&mut self, node: &str, edit: impl FnOnce(Held) -> Held) {
        let held = edit(self.held.remove(node).unwrap_or_default());
        if held != Held::default() {
            self.held.insert(node.into(), held);
        }
    }

    /// They have gone to the history.
    pub(super) fn forget(&mut self) {
        (self.by_id, self.held) = Default::default();
    }

    pub(super) fn left_of(&self, share: &Share) -> Share {
        let Some(held) = self.held.get(&share.node) else { return share.clone() };
        let (cpus, gpus) = (share.cpus.without(&held.cpus), share.gpus.without(&held.gpus));
        Share { cpus, gpus, memory: share.memory - held.memory, ..share.clone() }
    }

    fn get_mut(&mut self, id: u32) -> &mut Step {
        Arc::make_mut(self.by_id.get_mut(&id).expect("only a step that exists is changed"))
    }
}

impl State {
    /// Of the job's present attempt.
    pub fn step(&self, job: JobId, step: u32) -> Option<&Step> {
        self.attempt_of(self.job(job)?)?.steps.get(step)
    }

    pub fn steps_of(&self, job: JobId) -> impl Iterator<Item = &Step> {
        self.job(job).and_then(|job| self.attempt_of(job)).into_iter().flat_map(|attempt| attempt.steps.iter())
    }

    pub(crate) fn start_step(&mut self, StartStep { id, step }: StartStep) -> Result<u32> {
        let attempt = self.ledger.attempt(id).filter(|attempt| !attempt.is_stopping());
        let attempt = attempt.ok_or(Refused::NoLongerRunning)?;
        let number = attempt.steps.count;
        if number >= MAX_STEPS {
            return Err(Refused::TooManySteps { job: id.job, limit: MAX_STEPS });
        }
        let mut nodes = BTreeSet::new();
        for wanted in &step.shares {
            let position = self.ledger.node_named(&wanted.node).and_then(|node| node.attempts.get(&id));
            let share = &attempt.allocation.shares[*position.ok_or(Refused::StepDoesNotFit)?];
            let left = if step.overlap { share.clone() } else { attempt.left_for_steps(share) };
            let fits = wanted.cpus.is_subset(&left.cpus) && wanted.gpus.is_subset(&left.gpus);
            if !fits || wanted.memory > left.memory || !nodes.insert(&wanted.node) {
                return Err(Refused::StepDoesNotFit);
            }
        }
        if nodes.is_empty() {
            return Err(Refused::StepDoesNotFit);
        }
        let step = Step { id: number, state: JobState::Running, started: self.now(), ..step };
        self.edit_attempt(id, |attempt| {
            attempt.steps.count += 1;
            attempt.steps.live.insert(number);
            attempt.steps.insert(step);
        });
        Ok(number)
    }

    pub(crate) fn stop_step(&mut self, id: AttemptId, number: u32, outcome: Outcome) {
        let outcome = self.in_words_if_old_level(outcome);
        self.edit_attempt(id, |attempt| {
            let step = attempt.steps.get_mut(number);
            (step.state, step.outcome) = (JobState::Completing, Some(outcome));
        });
    }

    pub(super) fn end_step_on(&mut self, id: AttemptId, node: &str, ended: StepEnded) {
        let is_here = |share: &StepShare| share.node == node && !share.ended;
        let step = self.ledger.known(id).steps.get(ended.step);
        // A report may be a repeat, or of a step that the attempt never had.
        let Some(position) = step.and_then(|step| step.shares.iter().position(is_here)) else { return };
        let (now, memory_outranks) = (self.now(), self.does(Since3::OutOfMemoryOutranks));
        let note_end = |attempt: &mut Attempt| {
            let reported = ended.outcome.made_final();
            let died_with_the_job = attempt.is_stopping() && reported.signal != 0;
            let step = attempt.steps.get_mut(ended.step);
            step.shares[position].ended = true;
            step.usage.get_or_insert_default().add(ended.usage.unwrap_or_default());

            let mut worst = worse(step.outcome.take(), reported, memory_outranks);
            let was_stopped = step.state == JobState::Completing || died_with_the_job;
            if was_stopped && matches!(worst.state, JobState::Failed | JobState::Completed) {
                worst.state = JobState::Cancelled;
            }
            let is_over = step.shares.iter().all(|share| share.ended);
            if is_over {
                (step.state, step.ended) = (worst.state, Some(now));
            }
            step.outcome = Some(worst);

            if !step.overlap {
                let share = step.shares[position].clone();
                attempt.steps.release(&share);
            }
            if is_over {
                attempt.steps.live.remove(&ended.step);
            }
        };
        if self.does(Since3::StepEndsConcernOneNode) {
            self.edit_attempt_for(id, node, note_end);
        } else {
            self.edit_attempt(id, note_end);
        }
    }
}

/// The other nodes' tasks often die of the one that ran out of memory, and with a higher status.
fn worse(so_far: Option<Outcome>, reported: Outcome, memory_outranks: bool) -> Outcome {
    let rank = |outcome: &Outcome| (memory_outranks && outcome.state == JobState::OutOfMemory, outcome.exit_status());
    match so_far {
        None => reported,
        Some(so_far) if rank(&reported) > rank(&so_far) => Outcome { cancelled_by: so_far.cancelled_by, ..reported },
        Some(so_far) => so_far,
    }
}
