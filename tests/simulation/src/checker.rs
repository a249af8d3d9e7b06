//! Judges by what users were told and by what ran on the nodes. It never sees a controller's state.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use rota_model::policy::PreemptMode;
use rota_model::{Assignment, Bytes, Job, JobId, JobState, Requeue, Share};
use rota_proto::Audit;

use crate::host::Host;
use crate::seeded::now_ms;

pub const NODE_MEMORY: Bytes = Bytes(8);
pub const LICENCES: u64 = 2;
/// Each with its tier, how its jobs give way, and their seconds of grace.
pub const PARTITIONS: [(&str, u32, PreemptMode, u64); 5] = [
    ("main", 2, PreemptMode::Off, 0),
    ("low", 1, PreemptMode::Off, 0),
    ("scavenge", 1, PreemptMode::Requeue, 1),
    ("spot", 1, PreemptMode::Cancel, 0),
    ("pause", 1, PreemptMode::Suspend, 0),
];

/// A job as its user knows it: by its name, and its index in an array.
type Task = (String, Option<u32>);

fn task_of(job: &Job) -> Task {
    (job.spec.name.clone(), job.index())
}

fn terms_of(job: &Job) -> (&str, u32, PreemptMode, u64) {
    PARTITIONS.into_iter().find(|(name, ..)| *job.partitions()[0] == **name).unwrap()
}

/// The processes of one attempt on one node.
pub struct Run {
    task: Task,
    attempt: u32,
    share: Share,
    licences: u64,
    end_ms: Cell<u64>,
    /// While it is suspended: how long it has yet to run.
    left_ms: Cell<Option<u64>>,
}

impl Run {
    pub fn is_alive(&self) -> bool {
        self.end_ms.get() > now_ms()
    }

    pub fn end_by(&self, ms: u64) {
        self.end_ms.set(self.end_ms.get().min(ms));
    }

    pub fn is_suspended(&self) -> bool {
        self.left_ms.get().is_some()
    }

    pub fn suspend(&self) {
        if self.is_alive() && !self.is_suspended() {
            self.left_ms.set(Some(self.end_ms.replace(u64::MAX) - now_ms()));
        }
    }

    fn uses_a_cpu_of(&self, other: &Self) -> bool {
        let is_beside = self.share.node == other.share.node && self.is_alive() && !self.is_suspended();
        is_beside && !self.share.cpus.is_disjoint(&other.share.cpus)
    }
}

#[derive(Default)]
pub struct Checker {
    runs: RefCell<Vec<Rc<Run>>>,
    /// By name: the id, and how many tasks.
    acknowledged: RefCell<BTreeMap<String, (JobId, u64)>>,
    preemptors: RefCell<BTreeSet<JobId>>,
    violation: RefCell<Option<String>>,
    /// A hash of what happened when, to show that a seed replays.
    fingerprint: RefCell<DefaultHasher>,
}

impl Checker {
    pub fn fail(&self, violation: String) {
        self.violation.borrow_mut().get_or_insert(format!("at {} ms, {violation}", now_ms()));
    }

    pub fn verdict(&self) -> Result<()> {
        self.violation.borrow().as_ref().map_or(Ok(()), |violation| bail!("{violation}"))
    }

    pub fn summary(&self, faults: u64) -> String {
        let (jobs, starts) = (self.acknowledged.borrow().len(), self.runs.borrow().len());
        let preemptors = self.preemptors.borrow().len();
        format!(
            "{jobs} jobs, {starts} starts, {faults} faults, {preemptors} preemptors, fingerprint #{:x}",
            self.fingerprint.borrow().finish()
        )
    }

    pub fn witness_acknowledgement(&self, name: &str, id: JobId, tasks: u64) {
        (now_ms(), name, id).hash(&mut *self.fingerprint.borrow_mut());
        if let Some((first, _)) =
            self.acknowledged.borrow_mut().insert(name.into(), (id, tasks)).filter(|it| it.0 != id)
        {
            self.fail(format!("{name} was acknowledged as job {first}, and as job {id}"));
        }
    }

    pub fn witness_start(&self, node: Host, assignment: &Assignment) -> Rc<Run> {
        let job = assignment.job.as_ref().unwrap();
        let allocation = job.allocation.as_ref().unwrap();
        let position = allocation.shares.iter().position(|share| share.node == node.name()).unwrap();
        // The script runs on the first node, for as long as its comment says. The others wait to be told.
        let end_ms = if position == 0 { now_ms() + job.spec.comment.parse::<u64>().unwrap() } else { u64::MAX };
        let run = Rc::new(Run {
            task: task_of(job),
            attempt: assignment.id.attempt,
            share: allocation.shares[position].clone(),
            licences: allocation.licences.values().sum(),
            end_ms: end_ms.into(),
            left_ms: None.into(),
        });
        (now_ms(), &run.task, node.name()).hash(&mut *self.fingerprint.borrow_mut());
        tracing::info!(job = %job.id, name = run.task.0, attempt = run.attempt, "starts");
        if let Err(error) = self.judge_start(&run, job.spec.requeue == Requeue::OnNodeFailure) {
            self.fail(format!("{:?} starts on {node:?}, but {error}", run.task));
        }
        self.runs.borrow_mut().push(run.clone());
        run
    }

    /// It does nothing to a run that is not suspended.
    pub fn witness_resumption(&self, run: &Run) {
        let Some(left_ms) = run.left_ms.get().filter(|_| run.is_alive()) else { return };
        (now_ms(), &run.task).hash(&mut *self.fingerprint.borrow_mut());
        tracing::info!(name = run.task.0, attempt = run.attempt, "goes on");
        if let Some(other) = self.runs.borrow().iter().find(|other| other.uses_a_cpu_of(run)) {
            self.fail(format!("{:?} goes on, but {:?} has its CPU", run.task, other.task));
        }
        run.left_ms.set(None);
        run.end_by(now_ms().saturating_add(left_ms));
    }

    /// For each order that a node gets.
    pub fn witness_order(&self, assignment: &Assignment) {
        let Some(job) = assignment.job.as_ref() else { return };
        if let Err(error) = self.judge_preemption(job, assignment) {
            self.fail(format!("{:?} is preempted, but {error}", task_of(job)));
        }
    }

    fn judge_preemption(&self, job: &Job, assignment: &Assignment) -> Result<()> {
        let Some(preempted) = &job.preempted else { return Ok(()) };
        let (_, _, mode, _) = terms_of(job);
        self.preemptors.borrow_mut().insert(preempted.job);
        ensure!(mode != PreemptMode::Off, "its partition's jobs never are");
        let is_ended_by_it = job.outcome.as_ref().is_some_and(|outcome| outcome.state == JobState::Preempted);
        ensure!(!is_ended_by_it || mode != PreemptMode::Suspend, "it should only be suspended");
        let is_requeued = assignment.stop.as_ref().is_some_and(|stop| stop.requeue);
        ensure!(!is_ended_by_it || is_requeued || mode != PreemptMode::Requeue, "it is not requeued");
        Ok(())
    }

    fn judge_start(&self, new: &Run, may_overlap: bool) -> Result<()> {
        let (mut memory, mut licences) = (new.share.memory, BTreeMap::from([((&new.task, new.attempt), new.licences)]));
        let runs = self.runs.borrow();
        for old in runs.iter() {
            let (is_same_task, is_same_node) = (old.task == new.task, old.share.node == new.share.node);
            ensure!(!(is_same_task && is_same_node && old.attempt == new.attempt), "this attempt has run here before");
            if !old.is_alive() {
                continue;
            }
            ensure!(!is_same_task || old.attempt == new.attempt || may_overlap, "it still runs on {}", old.share.node);
            licences.insert((&old.task, old.attempt), old.licences);
            if is_same_node {
                ensure!(!old.uses_a_cpu_of(new), "{:?} has its CPU", old.task);
                ensure!(old.share.gpus.is_disjoint(&new.share.gpus), "{:?} has its GPU", old.task);
                memory += old.share.memory;
            }
        }
        ensure!(memory <= NODE_MEMORY, "the node's memory is used up");
        ensure!(licences.values().sum::<u64>() <= LICENCES, "the licences are used up");
        Ok(())
    }

    /// `history` is of a cluster whose queue has emptied.
    pub fn judge_end(&self, history: &[Job], audits: &[Audit]) -> Result<()> {
        let (mut submissions, mut tasks) = (BTreeMap::new(), BTreeMap::<_, u64>::new());
        let mut seen = BTreeSet::new();
        for job in history {
            let (name, submission) = (&job.spec.name, job.submission_id());
            ensure!(*submissions.entry(name).or_insert(submission) == submission, "{name} became two jobs");
            ensure!(job.indices().iter().all(|index| seen.insert((name, index))), "a task of {name} ended twice");
            *tasks.entry(name).or_default() += job.indices().len().max(1);
            // The faulty scheduler starts any job in `main`, so this goes by what the job asked for.
            let has_preempted = self.preemptors.borrow().contains(&job.id);
            ensure!(!has_preempted || job.spec.request.partitions[0].as_str() == "main", "{name} preempted from below");
            let has_run = self.runs.borrow().iter().any(|run| run.task == task_of(job));
            ensure!(has_run || job.state != JobState::Completed, "{name} completed, and never ran");
        }
        for (name, (id, count)) in self.acknowledged.borrow().iter() {
            ensure!(
                (submissions.get(name), tasks.get(name)) == (Some(id), Some(count)),
                "{name}, acknowledged as job {id}, is lost"
            );
        }
        for audit in audits {
            ensure!(audit.problem.is_empty(), "{}: {}", audit.member, audit.problem);
            let digests = |audit: &Audit| [audit.state_digest.clone(), audit.history_digest.clone()];
            ensure!(digests(audit) == digests(&audits[0]), "{} and {} differ", audit.member, audits[0].member);
        }
        Ok(())
    }

    pub fn is_anything_running(&self) -> bool {
        self.runs.borrow().iter().any(|run| run.is_alive())
    }
}
