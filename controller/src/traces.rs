//! The controllers' spans of each job's trace. They are made afterwards, from times that the job has anyway.

use std::sync::Arc;

use anyhow::Result;
use rota_proto::log::{Plan, Reply};
use rota_proto::trace::{self, Context, Span};
use rota_proto::units::now_ms;
use rota_proto::{Job, JobRef, JobState, SubmitRequest, hostlist};
use rota_state::{JobId, State};

use crate::blocking;
use crate::replica::Replica;

/// A leader that dies loses the spans that it had yet to send, so the next sends those of its last seconds again.
const OVERLAP_MS: u64 = 10_000;
/// Of a larger submission, the other jobs' traces begin with their wait. More would overflow the exporter's queue.
const JOBS_PER_SUBMISSION: usize = 256;

/// A submission on its way.
pub struct Arrival {
    first_try_ms: u64,
    arrived_ms: u64,
    jobs: usize,
    caller: Option<Context>,
}

impl Arrival {
    /// `None` if no spans are wanted. `traceparent` is the caller's own trace, as the W3C header has it.
    pub fn of(request: &SubmitRequest, traceparent: Option<&str>) -> Option<Self> {
        if !trace::is_exported() || request.dry_run {
            return None;
        }
        let arrived_ms = now_ms();
        Some(Self {
            first_try_ms: arrived_ms.saturating_sub(request.idempotency.as_ref().map_or(0, |it| it.age_ms)),
            arrived_ms,
            jobs: request.jobs.len(),
            caller: traceparent.and_then(Context::from_traceparent),
        })
    }

    /// The command lasts from its first try, so it shows what a failover cost the user.
    pub async fn export(self, replica: Arc<Replica>, first_id: u64) {
        let replied_ms = now_ms();
        // A follower hears the reply before it applies the entry.
        let _ = replica.views().wait_for(|view| view.state.header().last_job_id >= first_id).await;
        let export = move || {
            for id in (first_id..).take(self.jobs.min(JOBS_PER_SUBMISSION)) {
                let Some((submitted_ms, is_array)) = submitted(&replica, id) else { continue };
                let root = Context::of_job(id, None, submitted_ms);
                let command = if is_array { root } else { root.child("command", self.arrived_ms) };
                let proposed_ms = submitted_ms.max(self.arrived_ms).min(replied_ms);
                let span = command.span("command", (!is_array).then_some(root), self.first_try_ms..replied_ms);
                Span { link: self.caller, ..span }.with("rota.job.id", id).export();
                command.child_span("intake", 0, self.arrived_ms..proposed_ms).export();
                command.child_span("commit", 0, proposed_ms..replied_ms).export();
            }
        };
        drop(blocking::run(export).await);
    }
}

/// When a job was submitted, and whether it is an array. It may have ended already.
fn submitted(replica: &Replica, id: u64) -> Option<(u64, bool)> {
    let state = replica.state();
    if let Some(job) = state.job(JobId(id)).or_else(|| state.records_of(&JobRef::whole(id)).pop()) {
        return Some((job.submitted_ms, job.tasks.is_some()));
    }
    let (history, length) = (&replica.history, state.header().history_length);
    let job = history.job(id, length).ok()?.or_else(|| Some(history.tasks(id, 0..length).next()?.ok()?.1))?;
    Some((job.submitted_ms, job.array.is_some()))
}

/// A span for each start, from the beginning of the scheduler's pass. [`placed`] ends them.
pub fn placements(state: &State, plan: &Plan, began_ms: u64) -> Vec<Option<Span>> {
    let spans = plan.starts.iter().filter(|_| trace::is_exported()).map(|start| {
        let (job, allocation) = (state.job(JobId(start.job))?, start.allocation.as_ref()?);
        let root = Context::of_job(job.family().0, start.index, job.submitted_ms);
        let nodes = hostlist::fold(allocation.shares.iter().map(|share| &share.node));
        let span = root.child_span("placement", start.attempt.into(), began_ms..began_ms);
        Some(span.with("rota.job.partition", &allocation.partition).with("rota.job.nodes", nodes))
    });
    spans.collect()
}

pub fn placed(mut spans: Vec<Option<Span>>, reply: &Reply) {
    for refused in &reply.job_refusals {
        if let Some(span) = spans.get_mut(refused.position as usize) {
            *span = None;
        }
    }
    spans.into_iter().flatten().for_each(Span::export_now);
}

/// Runs on the leader. `took_over_ms` is the time of the last entry that it knew when it was elected.
pub async fn export_ended_jobs(replica: &Arc<Replica>, took_over_ms: u64) -> Result<()> {
    if !trace::is_exported() {
        return std::future::pending().await;
    }
    let (since_ms, mut views, mut next) = (took_over_ms.saturating_sub(OVERLAP_MS), replica.views(), None);
    loop {
        let length = views
            .wait_for(|view| Some(view.state.header().history_length) > next)
            .await
            .map(|view| view.state.header().history_length)?;
        let replica = replica.clone();
        let export = move || {
            let first = next.map_or_else(|| replica.history.position_at(since_ms, length), Ok)?;
            replica
                .history
                .jobs(first..length)
                .try_for_each(|stored| stored.map(|(_, job)| export_job(&job, next.map_or(since_ms, |_| 0))))
        };
        blocking::run(export).await??;
        next = Some(length);
    }
}

fn export_job(job: &Job, since_ms: u64) {
    // Tasks that were cancelled together never had traces of their own.
    if job.ended_ms < since_ms || job.array.as_ref().is_some_and(|part| part.index.is_none()) {
        return;
    }
    let (root, outcome) = (job.trace(), job.outcome());
    let started_ms = job.allocation.as_ref().map_or(job.ended_ms, |allocation| allocation.started_ms);
    root.child_span("wait", 0, job.submitted_ms..started_ms).export();
    let link = job.array.as_ref().map(|part| Context::of_job(part.array_id, None, job.submitted_ms));
    let error = (job.state() != JobState::Completed).then(|| rota_scheduler::explain_ended(job.clone(), 0).cause);
    Span { link, error, ..root.span("job", None, job.submitted_ms..job.ended_ms) }
        .with("rota.job.id", job.label())
        .with("rota.job.name", &job.spec().name)
        .with("rota.job.account", &job.spec().account)
        .with("rota.job.state", job.state().name())
        .with("rota.job.exit_status", outcome.exit_status())
        .with("rota.job.restarts", job.restarts)
        .with("user.name", &job.user().name)
        .export();
}
