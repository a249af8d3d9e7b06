//! Estimates the turns of the jobs that a rehearsal has not reached, from the work that is ahead of each.
//!
//! Each partition is taken to stay as busy as the rehearsal has left it, and to serve its users by their shares.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::{ConditionState, Hold, Moment, PartitionName, Uid};
use rota_state::JobRecord;

use super::Turns;
use super::rehearsal::Rehearsal;
use crate::stages::order::weight_of_owner;

/// So many tasks of a record get an estimate of their own.
const SAMPLES: u64 = 16;

/// Work is in seconds of one CPU.
#[derive(Default)]
struct Backlog<'a> {
    busy_cpus: f64,
    running_work: f64,
    lines: BTreeMap<Uid, Line<'a>>,
}

/// One user's jobs, oldest first.
#[derive(Default)]
struct Line<'a> {
    jobs: Vec<&'a JobRecord>,
    shares: f64,
    work: f64,
    count: f64,
}

pub fn add_the_rest(rehearsal: &Rehearsal, turns: &mut Turns) {
    let ledger = rehearsal.state.ledger();
    for (partition, mut backlog) in backlogs(rehearsal) {
        // Its jobs wait for a time or for other jobs, and will then have all of it.
        if backlog.busy_cpus == 0.0 {
            let nodes = ledger.partition(partition).iter().map(|&id| ledger.node(id));
            backlog.busy_cpus = nodes.filter(|node| node.takes_jobs()).map(|node| node.size.cpus as f64).sum();
        }
        let started = turns.started.get(partition).copied().unwrap_or(0);
        let work_done = Progress::new(backlog.lines.values().map(|line| (line.length(), line.work)));
        let jobs_done = Progress::new(backlog.lines.values().map(|line| (line.length(), line.count)));
        for line in backlog.lines.values() {
            let (mut own_work, mut own_jobs) = (0.0, 0);
            for &job in &line.jobs {
                let each = work_of(rehearsal, job);
                for (position, index) in samples(job) {
                    let served = (own_work + position as f64 * each) / line.shares;
                    let of_others = jobs_done.at(served) - line.count * served / line.length();
                    let place = started + own_jobs + position + of_others.round() as u64 + 1;
                    let seconds = (backlog.running_work + work_done.at(served)) / backlog.busy_cpus;
                    let wait = Duration::try_from_secs_f64(seconds).ok().filter(|_| !rehearsal.is_stuck);
                    let start = wait.map(|wait| (rehearsal.now + wait).max(no_sooner_than(rehearsal, job, position)));
                    turns.add(job.submission_id(), index, place, start);
                }
                own_work += job.count() as f64 * each;
                own_jobs += job.count();
            }
        }
    }
}

fn backlogs<'a>(rehearsal: &'a Rehearsal) -> BTreeMap<&'a PartitionName, Backlog<'a>> {
    let (state, mut backlogs) = (&rehearsal.state, BTreeMap::<_, Backlog>::new());
    for Reverse(end) in &rehearsal.ends {
        let Some(attempt) = state.ledger().attempt(end.attempt) else { continue };
        let (backlog, cpus) = (backlogs.entry(&attempt.allocation.partition).or_default(), attempt.allocation.cpus());
        backlog.busy_cpus += cpus as f64;
        backlog.running_work += cpus as f64 * (end.at - rehearsal.now).as_secs_f64();
    }
    // When nothing more would start, a job that still waits for another waits for one that is held.
    let is_in_line = |job: &JobRecord| match job.dependency_state() {
        ConditionState::Met => true,
        ConditionState::Open => !rehearsal.is_stuck,
        ConditionState::Failed => false,
    };
    for job in state.jobs().filter(|job| !job.is_running() && job.hold == Hold::None && is_in_line(job)) {
        let Some(partition) = job.request().partitions.first() else { continue };
        let line = backlogs.entry(partition).or_default().lines.entry(job.uid()).or_default();
        if line.jobs.is_empty() {
            line.shares = weight_of_owner(state, &job.class) as f64;
        }
        line.jobs.push(job);
        line.work += job.count() as f64 * work_of(rehearsal, job);
        line.count += job.count() as f64;
    }
    backlogs
}

/// Of one task. It is never 0, since work is divided by.
fn work_of(rehearsal: &Rehearsal, job: &JobRecord) -> f64 {
    job.request().least().cpus as f64 * rehearsal.run_of(&job.class).as_secs_f64().max(0.001)
}

/// Some of the record's tasks, the first and the last among them, each with its position.
fn samples(job: &JobRecord) -> Vec<(u64, Option<u32>)> {
    let Some(part) = &job.array else { return vec![(0, None)] };
    let (indices, count) = (part.indices(), part.count());
    let mut positions: Vec<_> = (0..count).step_by(count.div_ceil(SAMPLES) as usize).chain([count - 1]).collect();
    positions.dedup();
    positions.into_iter().map(|position| (position, indices.nth(position))).collect()
}

/// By the job's begin time, and its array's throttle.
fn no_sooner_than(rehearsal: &Rehearsal, job: &JobRecord, position: u64) -> Moment {
    let throttle = rehearsal.state.array(job.submission_id()).map_or(0, |array| array.throttle);
    let waves = position.checked_div(throttle.into()).unwrap_or(0);
    job.not_before.unwrap_or(rehearsal.now) + rehearsal.run_of(&job.class).saturating_mul(waves as u32)
}

impl Line<'_> {
    /// The work per share at which it runs out.
    fn length(&self) -> f64 {
        self.work / self.shares
    }
}

/// How much all lines together have had of something, once each has been served so much work per share.
struct Progress {
    /// Shortest first: a line's length, the whole of the lines before it, and the rate of it and those after it.
    steps: Vec<(f64, f64, f64)>,
    whole: f64,
}

impl Progress {
    /// Takes each line's length and its whole amount.
    fn new(lines: impl Iterator<Item = (f64, f64)>) -> Self {
        let mut lines: Vec<_> = lines.collect();
        lines.sort_by(|a, b| a.0.total_cmp(&b.0));
        let whole = lines.iter().map(|(_, amount)| amount).sum();
        let (mut steps, mut before, mut rate) = (Vec::new(), whole, 0.0);
        for &(length, amount) in lines.iter().rev() {
            (before, rate) = (before - amount, rate + amount / length);
            steps.push((length, before, rate));
        }
        steps.reverse();
        Self { steps, whole }
    }

    fn at(&self, served: f64) -> f64 {
        let ended = self.steps.partition_point(|&(length, ..)| length <= served);
        self.steps.get(ended).map_or(self.whole, |&(_, before, rate)| before + rate * served)
    }
}
