//! The controllers' spans of each job's trace. They are made afterwards, from times that the job has anyway.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rota_model::trace::{self, Context, Span};
use rota_model::{Job, JobId, JobRef, JobState, Moment, Seconds, hostlist};
use rota_proto::SubmitRequest;
use rota_state::State;
use rota_state::command::{Accepted, Plan};

use crate::blocking;
use crate::replica::Replica;

/// A leader that dies loses the spans that it had yet to send, so the next sends those of its last seconds again.
const OVERLAP: Seconds = Seconds(10);
/// Of a larger submission, the other jobs' traces begin with their wait. More would overflow the exporter's queue.
const JOBS_PER_SUBMISSION: usize = 256;

/// A submission on its way.
pub struct Arrival {
    first_try: Moment,
    arrived: Moment,
    jobs: usize,
    caller: Option<Context>,
}

impl Arrival {
    /// `None` if no spans are wanted. `traceparent` is the caller's own trace, as the W3C header has it.
    pub fn of(request: &SubmitRequest, traceparent: Option<&str>) -> Option<Self> {
        if !trace::is_exported() || request.dry_run {
            return None;
        }
        let arrived = Moment::now();
        Some(Self {
            first_try: arrived - Duration::from_millis(request.idempotency.as_ref().map_or(0, |it| it.age_ms)),
            arrived,
            jobs: request.jobs.len(),
            caller: traceparent.and_then(Context::from_traceparent),
        })
    }

    /// The command lasts from its first try, so it shows what a failover cost the user.
    pub async fn export(self, replica: Arc<Replica>, first_id: JobId) {
        let replied = Moment::now();
        // A follower hears the reply before it applies the entry.
        let _ = replica.views().wait_for(|view| view.state.header().last_job_id >= first_id).await;
        let export = move || {
            for id in (first_id.0..).map(JobId).take(self.jobs.min(JOBS_PER_SUBMISSION)) {
                let Some((submitted, is_array)) = submission_of(&replica, id) else { continue };
                let root = Context::of_job(id, None, submitted);
                let command = if is_array { root } else { root.child("command", self.arrived.as_millis()) };
                let proposed = submitted.max(self.arrived).min(replied);
                let span = command.span("command", (!is_array).then_some(root), self.first_try..replied);
                Span { link: self.caller, ..span }.with("rota.job.id", id).export();
                command.child_span("intake", 0, self.arrived..proposed).export();
                command.child_span("commit", 0, proposed..replied).export();
            }
        };
        drop(blocking::run(export).await);
    }
}

/// When a job was submitted, and whether it is an array. It may have ended already.
fn submission_of(replica: &Replica, id: JobId) -> Option<(Moment, bool)> {
    let state = replica.state();
    if let Some(job) = state.records_of(&JobRef::whole(id)).next() {
        return Some((job.submitted, job.array.is_some()));
    }
    let (history, length) = (&replica.history, state.header().history_length);
    let job = history.job(id, length).ok()?.or_else(|| Some(history.tasks(id, 0..length).next()?.ok()?.1))?;
    Some((job.submitted, job.array.is_some()))
}

/// A span for each start, from the beginning of the scheduler's pass. [`placed`] ends them.
pub fn placements(state: &State, plan: &Plan, began: Moment) -> Vec<Option<Span>> {
    let spans = plan.starts.iter().filter(|_| trace::is_exported()).map(|start| {
        let (job, allocation) = (state.job(start.job)?, &start.allocation);
        let root = Context::of_job(job.submission_id(), start.index, job.submitted);
        let nodes = hostlist::fold(allocation.nodes());
        let span = root.child_span("placement", start.attempt.into(), began..began);
        Some(span.with("rota.job.partition", &allocation.partition).with("rota.job.nodes", nodes))
    });
    spans.collect()
}

pub fn placed(mut spans: Vec<Option<Span>>, reply: &Accepted) {
    for &(position, _) in &reply.job_refusals {
        if let Some(span) = spans.get_mut(position as usize) {
            *span = None;
        }
    }
    spans.into_iter().flatten().for_each(Span::export_now);
}

/// Runs on the leader. `took_over` is the time of the last entry that it knew when it was elected.
pub async fn export_ended_jobs(replica: &Arc<Replica>, took_over: Moment) -> Result<()> {
    if !trace::is_exported() {
        return std::future::pending().await;
    }
    let (since, mut views, mut next) = (took_over - OVERLAP, replica.views(), None);
    loop {
        let length = views
            .wait_for(|view| Some(view.state.header().history_length) > next)
            .await
            .map(|view| view.state.header().history_length)?;
        let replica = replica.clone();
        let export = move || {
            let first = next.map_or_else(|| replica.history.position_at(since, length), Ok)?;
            replica
                .history
                .jobs(first..length)
                .try_for_each(|stored| stored.map(|(_, job)| export_job(&job, next.map_or(since, |_| Moment::EPOCH))))
        };
        blocking::run(export).await??;
        next = Some(length);
    }
}

fn export_job(job: &Job, since: Moment) {
    let (Some(ended), Some(outcome)) = (job.ended, &job.outcome) else { return };
    // Tasks that were cancelled together never had traces of their own.
    if ended < since || job.array.as_ref().is_some_and(|part| part.index().is_none()) {
        return;
    }
    let (root, started) = (job.trace(), job.started().unwrap_or(ended));
    root.child_span("wait", 0, job.submitted..started).export();
    let link = job.array.as_ref().map(|part| Context::of_job(part.array_id, None, job.submitted));
    let error = (job.state != JobState::Completed).then(|| rota_scheduler::explain_ended(job.clone(), ended).cause);
    Span { link, error, ..root.span("job", None, job.submitted..ended) }
        .with("rota.job.id", job.label())
        .with("rota.job.name", &job.spec.name)
        .with("rota.job.account", job.spec.account_name())
        .with("rota.job.state", job.state.name())
        .with("rota.job.exit_status", outcome.exit_status())
        .with("rota.job.restarts", job.restarts)
        .with("user.name", &job.user.name)
        .export();
}
