//! Words for whom a job has given way, and what a job waits for that others give way to.

use std::collections::BTreeMap;

use rota_model::units::counted;
use rota_model::{Job, JobState, Moment, Seconds, Share, Uid, hostlist};
use rota_state::{Attempt, AttemptState, JobRecord, State};

use crate::query::Query;
use crate::stages::filter_nodes::reach;
use crate::stages::victims::{Power, leaving, protected_until};
use crate::timeline::Timeline;
use crate::words::{JOBS_NAMED, from_now, job_of};

/// For a job that has been preempted, and has not run since.
pub fn who_took_its_place(job: &Job, now: Moment) -> Option<String> {
    let preempted = job.preempted.as_ref()?;
    let owner = preempted.user.as_ref().map(|user| format!(" of {user}")).unwrap_or_default();
    let verb = if job.state == JobState::Running { "claimed" } else { "took" };
    Some(format!("job {}{owner} {verb} its place {} ago", preempted.job, Seconds::from(now - preempted.at)))
}

/// For an attempt that is suspended, or in its grace time.
pub fn interruption(state: &State, attempt: &Attempt, now: Moment) -> Vec<String> {
    if let Some(grace) = attempt.grace() {
        let fate = if grace.requeues { "requeued" } else { "ended" };
        return vec![format!("it will be {fate} in {}, when its grace time is over", from_now(grace.until, now))];
    }
    if attempt.suspension().is_none_or(|suspension| suspension.by.is_some()) {
        return Vec::new();
    }
    let timeline = Timeline::new(state, now);
    let others: BTreeMap<_, _> = timeline.users_of_cpus(attempt).map(|other| (other.id, other)).collect();
    let line = |other: &Attempt| {
        let (job, until) = (named(state, other, attempt.class.user.uid), timeline.end_of(other));
        match timeline.is_foreseeable(until) {
            true => format!("{job} has some of them for up to {}", from_now(until, now)),
            false => format!("{job} has some of them, with no time limit"),
        }
    };
    others.into_values().take(JOBS_NAMED).map(line).collect()
}

/// The cause and the details, for a preemptor that is to get these shares.
pub fn waiting_for_victims(state: &State, job: &JobRecord, shares: &[Share], now: Moment) -> (String, Vec<String>) {
    let (ledger, mut victims) = (state.ledger(), BTreeMap::new());
    for node in shares.iter().filter_map(|share| ledger.node_named(&share.node)) {
        let attempts = node.attempts.keys().filter_map(|&id| ledger.attempt(id));
        victims.extend(attempts.filter(|it| leaving(state, node, it, now).is_some()).map(|it| (it.id, it)));
    }
    let line = |victim: &Attempt| {
        let name = named(state, victim, job.uid());
        match &victim.state {
            AttemptState::Warned(_, grace) => {
                format!("{name} has up to {} of its grace time left", from_now(grace.until, now))
            }
            AttemptState::Suspended(..) => format!("{name} is being suspended"),
            _ => format!("{name} is being ended"),
        }
    };
    let nodes = hostlist::fold(shares.iter().map(|share| &share.node));
    let cause = match victims.len() {
        0 => format!("it is about to start on {nodes}"),
        count => format!("it waits for {} to give way on {nodes}", counted(count, "job")),
    };
    (cause, victims.into_values().take(JOBS_NAMED).map(|victim| line(victim)).collect())
}

/// The first job on its nodes that it could preempt, but for that job's least run time.
pub fn protected_victim(query: &Query, job: &JobRecord, partition: &str, now: Moment) -> Option<String> {
    let (state, power) = (query.state, Power::of(query.state, job.request(), partition)?);
    let attempts = reach(query, partition).flat_map(|(_, node)| node.attempts.keys());
    let running =
        attempts.filter_map(|&id| state.ledger().attempt(id)).filter(|it| it.job_state() == JobState::Running);
    let protected =
        running.filter(|it| power.is_over(state, it)).filter_map(|it| Some((protected_until(state, it, now)?, it)));
    let (until, attempt) = protected.min_by_key(|&(until, _)| until)?;
    Some(format!(
        "{} can be preempted in {}, after its least run time",
        named(state, attempt, job.uid()),
        from_now(until, now)
    ))
}

fn named(state: &State, attempt: &Attempt, reader: Uid) -> String {
    let owner = &attempt.class.user;
    job_of(state, attempt.id.job, (owner.uid, &owner.name), reader)
}
