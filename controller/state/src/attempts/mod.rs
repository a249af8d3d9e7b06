//! The life of an attempt: it starts, is told to stop, and ends when its nodes say so.

use std::sync::Arc;

use rota_proto::indices::Indices;
use rota_proto::log::{Class, NodeReport, Phase, Plan, Progress, Start};
use rota_proto::report::Event as Reported;
use rota_proto::{
    Allocation, AttemptId, Ended, EventKind, Hold, HoldCause, JobRefusal, JobState, Liveness, Outcome, Partition,
    Request, Requeue, RequeueJob, Share, Usage,
};

use crate::digest::Digest;
use crate::journal::about;
use crate::refuse::{self, Result};
use crate::{Event, Job, JobId, Occasion, State};

#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub id: AttemptId,
    pub class: Arc<Class>,
    pub allocation: Arc<Allocation>,
    pub progress: Progress,
}

impl Attempt {
    pub fn held_shares(&self) -> impl Iterator<Item = (usize, &Share)> {
        self.allocation.shares.iter().enumerate().filter(|(position, _)| !self.progress.released[*position])
    }

    pub fn is_stopping(&self) -> bool {
        self.progress.outcome.is_some()
    }
}

pub fn request_hash(request: &Request) -> u64 {
    Digest::default().of(request).0
}

pub fn add_usage(total: &mut Option<Usage>, part: Option<Usage>) {
    let (total, part) = (total.get_or_insert_default(), part.unwrap_or_default());
    total.peak_memory_bytes = total.peak_memory_bytes.max(part.peak_memory_bytes);
    total.peak_task_memory_bytes = total.peak_task_memory_bytes.max(part.peak_task_memory_bytes);
    total.user_cpu_ms = total.user_cpu_ms.saturating_add(part.user_cpu_ms);
    total.system_cpu_ms = total.system_cpu_ms.saturating_add(part.system_cpu_ms);
}

/// An outcome from outside, made final whatever it claims.
pub fn final_outcome(outcome: Option<Outcome>) -> Outcome {
    let mut outcome = outcome.unwrap_or_default();
    if !outcome.state().has_ended() {
        let clean = outcome.exit_code == 0 && outcome.signal == 0;
        outcome.set_state(if clean { JobState::Completed } else { JobState::Failed });
    }
    outcome
}

/// What a node's report adds to the cause for which the attempt is stopping.
fn amend(progress: &mut Progress, reported: Outcome, asked_by_script: Option<RequeueJob>) {
    let Some(outcome) = &mut progress.outcome else { return };
    let ended_by_itself = matches!(outcome.state(), JobState::Completed | JobState::Failed);
    if ended_by_itself && reported.state() == JobState::OutOfMemory {
        (outcome.state, outcome.message) = (reported.state, reported.message);
    }
    // A script may ask at its time limit, having saved its work, but not once it is cancelled.
    let may_ask = !matches!(outcome.state(), JobState::Cancelled | JobState::NodeFail) && progress.requeue.is_none();
    if let Some(requeue) = asked_by_script.filter(|_| may_ask) {
        if outcome.message.is_empty() {
            outcome.message = format!("its script exited with code {}", reported.exit_code);
        }
        progress.requeue = Some(requeue);
        if requeue.hold {
            progress.set_hold_cause(HoldCause::ExitCode);
        }
    }
}

impl State {
    /// The attempt on a silent node that keeps this job from starting again.
    pub fn attempt_in_the_way(&self, job: &Job) -> Option<&Arc<Attempt>> {
        self.ledger.attempt_before(job.attempt()).filter(|_| job.restarts > 0 && job.requeue != Requeue::OnNodeFailure)
    }

    pub(crate) fn follow_plan(&mut self, plan: Plan) -> Vec<JobRefusal> {
        self.header_mut().promised = plan.promised;
        let refusals = (0..).zip(plan.starts).filter_map(|(position, start)| {
            self.start(start).err().map(|refusal| JobRefusal { position, refusal: Some(refusal) })
        });
        refusals.collect()
    }

    fn start(&mut self, start: Start) -> Result {
        let job = self.jobs.get(JobId(start.job)).filter(|job| self.may_start(job, &start));
        let job = job.ok_or_else(|| refuse::look_again(format!("job {} has changed", start.job)))?.clone();
        let allocation = Allocation { started_ms: self.now(), ..start.allocation.unwrap_or_default() };
        self.ledger.admit(&allocation, &self.config).map_err(refuse::look_again)?;

        let id = start.index.and_then(|index| self.split_off(job.id, &Indices::single(index))).unwrap_or(job.id);
        let progress = Progress { released: vec![false; allocation.shares.len()], ..Progress::default() };
        let attempt = AttemptId { job: id.0, attempt: start.attempt };
        self.note_start(&job, start.index, &allocation);
        let class = self.class_in(&allocation.partition, &job.class);
        self.ledger.insert(Attempt { id: attempt, class: class.clone(), allocation: allocation.into(), progress });
        self.edit_job(id, |job| (job.phase, job.class) = (Phase::Running, class));
        self.reorder(attempt, |_| {});
        self.tell_of_start(id);
        self.mail(id, Occasion::Began);
        Ok(())
    }

    /// A time limit that follows the partition only ever shrinks, so the plan that placed the job holds.
    fn class_in(&self, partition: &str, class: &Arc<Class>) -> Arc<Class> {
        let (mut class, request) = (class.clone(), class.request());
        if request.time_follows_partition
            && let Some(limit) = self.config.partition(partition).and_then(Partition::default_time)
        {
            let limit = request.time_limit().map_or(limit, |planned| planned.min(limit));
            Arc::make_mut(&mut class).request.get_or_insert_default().time_limit_seconds = Some(limit);
        }
        class
    }

    fn may_start(&self, job: &Job, start: &Start) -> bool {
        let has_the_task = match &job.tasks {
            Some(tasks) => start.index.is_some_and(|it| tasks.indices.contains(it)) && self.room_in(tasks.array) > 0,
            None => start.index.is_none(),
        };
        job.is_ready()
            && has_the_task
            && job.restarts == start.attempt
            && request_hash(job.request()) == start.request_hash
            && self.attempt_in_the_way(job).is_none()
            && self.canceller_of(job).is_none()
    }

    /// Changes an attempt in a way that its nodes must hear of.
    pub(crate) fn reorder(&mut self, id: AttemptId, edit: impl FnOnce(&mut Progress)) {
        let Some(attempt) = self.ledger.attempt_mut(id) else { return };
        edit(&mut attempt.progress);
        attempt.progress.revision += 1;
        self.events.extend(attempt.held_shares().map(|(_, share)| Event::NodeChanged(share.node.clone())));
        self.events.push(Event::JobChanged(JobId(id.job)));
    }

    /// Has the attempt's nodes end it. The first cause stands.
    pub(crate) fn stop(&mut self, id: AttemptId, outcome: Outcome) {
        if self.ledger.attempt(id).is_some_and(|attempt| !attempt.is_stopping()) {
            let reruns = self.jobs.get(JobId(id.job)).is_some_and(|job| job.requeue.covers_node_failure());
            let requeue = (reruns && outcome.state() == JobState::NodeFail).then(RequeueJob::default);
            self.reorder(id, |progress| (progress.outcome, progress.requeue) = (Some(outcome), requeue));
        }
    }

    /// A report about an attempt that the node does not hold is a repeat, and changes nothing.
    pub(crate) fn take_report(&mut self, NodeReport { node, report }: NodeReport) {
        let report = report.unwrap_or_default();
        let id = *report.id();
        if let Some(Reported::Fault(fault)) = &report.event {
            self.drain_for_fault(&node, fault);
        }
        let Some(&position) = self.ledger.node_named(&node).and_then(|node| node.attempts.get(&id)) else { return };
        match report.event {
            Some(Reported::Started(started)) => {
                if let Some(attempt) = self.ledger.attempt_mut(id).filter(|_| position == 0) {
                    attempt.progress.limits = started.limits;
                }
            }
            Some(Reported::StepEnded(ended)) => self.end_step_on(id, &node, ended),
            Some(Reported::Ended(mut ended)) => {
                ended.steps.drain(..).for_each(|step| self.end_step_on(id, &node, step));
                self.drain_for_fault(&node, &ended.fault);
                self.end_share(id, position, ended);
            }
            Some(Reported::Fault(_)) | None => {}
        }
    }

    pub(crate) fn end_share(&mut self, id: AttemptId, position: usize, ended: Ended) {
        let reported = final_outcome(ended.outcome);
        let (exit_code, signal) = (reported.exit_code, reported.signal);
        let runs_script = position == 0 && self.jobs.get(JobId(id.job)).is_some_and(|job| job.files.is_some());
        let starts_over = ended.unstarted && (runs_script || self.may_run_twice(id));
        let starts_over = starts_over && self.ledger.attempt(id).is_some_and(|it| !it.is_stopping());
        self.stop(id, reported.clone());
        if starts_over {
            self.reorder(id, |progress| progress.requeue = Some(RequeueJob::default()));
        }
        if !self.is_at_old_level()
            && let Some(attempt) = self.ledger.attempt_mut(id)
        {
            amend(&mut attempt.progress, reported, ended.requeue.filter(|_| runs_script));
        }
        self.ledger.release_share(id, position);
        let Some(attempt) = self.ledger.attempt_mut(id) else { return };
        self.events.push(Event::NodeChanged(attempt.allocation.shares[position].node.clone()));
        let progress = &mut attempt.progress;
        add_usage(&mut progress.usage, ended.usage);
        if let Some(outcome) = progress.outcome.as_mut().filter(|_| runs_script) {
            (outcome.exit_code, outcome.signal) = (exit_code, signal);
        }
        if position == 0 && !ended.limits.is_empty() {
            progress.limits = ended.limits;
        }
        self.settle(id);
    }

    /// For a job that one of its other nodes could not start, while its script may have begun.
    fn may_run_twice(&self, id: AttemptId) -> bool {
        let allows_it = |job: &Arc<Job>| job.files.is_some() && job.requeue != Requeue::Never;
        !self.is_at_old_level() && self.jobs.get(JobId(id.job)).is_some_and(allows_it)
    }

    /// Concludes a stopped attempt's job, unless a node that can still answer has yet to.
    pub(crate) fn settle(&mut self, id: AttemptId) {
        let Some(attempt) = self.ledger.attempt(id).cloned() else { return };
        let is_lost = |node| self.ledger.node_named(node).is_none_or(|node| node.status.liveness() == Liveness::Lost);
        if !attempt.is_stopping() || !attempt.held_shares().all(|(_, share)| is_lost(&share.node)) {
            return;
        }
        if !attempt.progress.abandoned {
            self.conclude(&attempt);
        }
        self.ledger.abandon(id);
    }

    fn conclude(&mut self, attempt: &Attempt) {
        let id = JobId(attempt.id.job);
        let ran_ms = self.now().saturating_sub(attempt.allocation.started_ms);
        self.charge(&attempt.class, attempt.allocation.cpus().saturating_mul(ran_ms));
        self.tally(attempt, ran_ms);
        let Some(RequeueJob { hold }) = attempt.progress.requeue else {
            return self.end_job(id, attempt.progress.outcome.clone().unwrap_or_default());
        };
        if let (Some(job), Some(outcome)) = (self.jobs.get(id), &attempt.progress.outcome) {
            self.note(about(job, rota_proto::Event::new(EventKind::JobQueuedAgain, "", &outcome.message)));
        }
        self.mail(id, Occasion::Requeued);
        self.take_steps(id);
        self.spare_from_earlier_sweeps(id);
        self.edit_job(id, |job| {
            job.phase = Phase::Pending;
            job.restarts += 1;
            if hold && attempt.progress.hold_cause() == HoldCause::ExitCode {
                (job.hold, job.hold_cause) = (job.hold.max(Hold::User), HoldCause::ExitCode);
            } else if hold {
                job.hold = Hold::User;
            }
        });
    }

    pub(crate) fn mail(&mut self, id: JobId, occasion: Occasion) {
        if let Some(job) = self.jobs.get(id).filter(|job| job.wants_mail) {
            let shown = self.show(job);
            self.mail_about(shown, occasion);
        }
    }
}
