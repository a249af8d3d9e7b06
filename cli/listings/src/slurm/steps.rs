//! A job's steps as Slurm lists them: its script counts as one, named `batch`.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::libc::SIGKILL;
use rota_dialects::array::{job_ref, split_ids};
use rota_model::live::SCRIPT_STEP as BATCH;
use rota_model::policy::Resources;
use rota_model::{Bytes, Job, JobChange, JobKind, JobRef, JobState, Seconds, Signal, SignalTarget};
use rota_model::{Step, StepShare, Usage, hostlist};

use crate::facts::{JobFacts, Size, seconds_between};

#[derive(Clone)]
pub struct JobStep {
    pub job: Rc<Job>,
    pub step: Step,
    pub is_batch: bool,
}

impl JobStep {
    pub fn all_of(job: &Rc<Job>) -> impl Iterator<Item = Self> {
        let start = job.shares().first().zip(job.started()).filter(|_| job.spec.kind == JobKind::Batch);
        let script = start.map(|(share, started)| {
            let state = match job.state {
                JobState::Timeout | JobState::NodeFail | JobState::Preempted => JobState::Cancelled,
                JobState::Completing => JobState::Running,
                state => state,
            };
            let (node, cpus, gpus) = (share.node.clone(), share.cpus.clone(), share.gpus.clone());
            let share = StepShare { node, ranks: vec![0], cpus, gpus, memory: share.memory, ..StepShare::default() };
            Step {
                state,
                started,
                ended: job.ended,
                outcome: job.outcome.clone(),
                usage: job.usage,
                ..Step::planned(BATCH.into(), vec![share], 0, false)
            }
        });
        let steps = script.map(|step| (step, true)).into_iter().chain(job.steps.iter().map(|it| (it.clone(), false)));
        steps.map(|(step, is_batch)| Self { job: job.clone(), step, is_batch })
    }

    pub fn running(jobs: Vec<Job>, targets: &[Target]) -> Vec<Self> {
        let jobs: Vec<_> = jobs.into_iter().map(Rc::new).collect();
        jobs.iter().flat_map(Self::all_of).filter(|it| !it.step.state.has_ended() && it.is_among(targets)).collect()
    }

    /// What follows the dot.
    pub fn id(&self) -> String {
        if self.is_batch { BATCH.into() } else { self.step.id.to_string() }
    }

    pub fn label(&self) -> String {
        format!("{}.{}", self.job.label(), self.id())
    }

    pub fn node_list(&self) -> String {
        hostlist::fold(self.step.shares.iter().map(|share| &share.node))
    }

    pub fn elapsed(&self) -> Seconds {
        if self.is_batch { self.job.elapsed() } else { seconds_between(self.step.started, self.step.ended) }
    }

    pub fn size(&self) -> Size {
        let sum = |of: fn(&StepShare) -> u64| self.step.shares.iter().map(of).sum();
        Size {
            nodes: sum(|_| 1),
            tasks: sum(|share| share.ranks.len() as u64),
            cpus: sum(|share| share.cpus.len() as u64),
            gpus: sum(|share| share.gpus.len() as u64),
            memory: Some(sum(|share| share.memory.0)).filter(|&bytes| bytes > 0).map(Bytes),
        }
    }

    /// A step is not billed.
    pub fn resources(&self) -> Resources {
        Resources { billing: 0, ..self.size().resources() }
    }

    pub fn used(&self) -> Usage {
        self.step.usage.unwrap_or_default()
    }

    pub fn average_cpu(&self) -> Duration {
        Duration::from_secs(self.used().cpu().as_secs() / self.size().tasks.max(1))
    }

    pub fn average_task(&self) -> Bytes {
        let tasks_per_node = self.step.shares.iter().map(|share| share.ranks.len() as u64).fold(1, u64::max);
        self.used().largest_task().min(Bytes(self.used().peak_memory.0 / tasks_per_node))
    }

    pub fn is_among(&self, targets: &[Target]) -> bool {
        let names = |it: &Target| it.names(&self.job) && it.step.as_ref().is_none_or(|step| *step == self.id());
        targets.is_empty() || targets.iter().any(names)
    }
}

/// A job or one of its steps: `7`, `7_3`, `7.0` or `7.batch`.
#[derive(Clone, Debug)]
pub struct Target {
    pub job: JobRef,
    pub step: Option<String>,
}

impl Target {
    pub fn list(lists: &[String]) -> Result<Vec<Self>> {
        lists.iter().flat_map(|list| split_ids(list)).map(Self::parse).collect()
    }

    pub fn parse(text: &str) -> Result<Self> {
        let Some((job, step)) = text.split_once('.') else { return Ok(Self { job: job_ref(text)?, step: None }) };
        let number = step.parse::<u32>().ok().map(|number| number.to_string());
        let step = number.or([BATCH, "extern", "interactive"].contains(&step).then(|| step.into()));
        Ok(Self { job: job_ref(job)?, step: Some(step.with_context(|| format!("{text:?} is not a job or a step"))?) })
    }

    pub fn jobs(targets: &[Self]) -> Vec<JobRef> {
        targets.iter().map(|target| target.job.clone()).collect()
    }

    /// What `scancel` does to it.
    pub fn cancellation(&self, number: Option<i32>, target: SignalTarget) -> Result<JobChange> {
        let signal = |number, target: SignalTarget, step| JobChange::Signal(Signal { number, target, step });
        Ok(match (self.step.as_deref().map(|step| (step, step.parse())), number) {
            (None | Some(("batch", _)), None) => JobChange::Cancel,
            (None, Some(SIGKILL)) if target == SignalTarget::Steps => JobChange::Cancel,
            (None, Some(number)) => signal(number, target, None),
            (Some(("batch", _)), Some(number)) => signal(number, SignalTarget::Script, None),
            (Some((_, Ok(step))), None) => JobChange::CancelStep(step),
            (Some((_, Ok(step))), Some(number)) => signal(number, SignalTarget::Steps, Some(step)),
            (Some((name, Err(_))), _) => bail!("no job has a step named {name}"),
        })
    }

    fn names(&self, job: &Job) -> bool {
        if let Some(part) = job.het_part().filter(|part| part.leader == self.job.id) {
            return part.ids_at(&self.job.indices).any(|id| id == job.id);
        }
        match job.index() {
            Some(index) if !self.job.indices.is_empty() => {
                self.job.id == job.submission_id() && self.job.indices.contains(index)
            }
            _ => [job.id, job.submission_id()].contains(&self.job.id),
        }
    }
}
