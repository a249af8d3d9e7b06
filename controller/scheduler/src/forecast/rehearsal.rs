//! Plays the queue forward on a copy of the state. Each job runs as long as is likely, and succeeds.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use rota_model::{AttemptId, Ended, JobId, JobState, Moment, Outcome, Report};
use rota_state::command::{Action, Entry, NodeReport};
use rota_state::{Attempt, Class, State};

use super::{ExpectedRun, HORIZON, Turns};
use crate::pass::plan;
use crate::prediction::likely_run;
use crate::stages::victims::next_end_of_protection;

/// In units of about a microsecond. It is counted and not timed, so that a forecast follows from the state alone.
const MOST_EFFORT: usize = 400_000;
const EFFORT_OF_ENTRY: usize = 20;
const EFFORT_OF_DEFERRED_WORK: usize = 5_000;
const EFFORT_PER_CLASS: usize = 3;
const EFFORT_PER_NODE: usize = 2;
const EFFORT_PER_SHARE: usize = 15;
/// A job may end this part of its run late, so that one pass follows the ends of many.
const LATENESS: u32 = 50;

pub struct Rehearsal<'a> {
    /// Guesses come from here, and so never from other guesses.
    original: &'a State,
    pub state: State,
    pub now: Moment,
    pub ends: BinaryHeap<Reverse<End>>,
    pub runs: BTreeMap<AttemptId, ExpectedRun>,
    /// Nothing more would start, however long it went on.
    pub is_stuck: bool,
    effort: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct End {
    pub at: Moment,
    pub attempt: AttemptId,
    at_the_latest: Moment,
}

impl<'a> Rehearsal<'a> {
    pub fn new(state: &'a State, now: Moment) -> Self {
        let now = now.max(state.header().now);
        let (ends, runs) = Default::default();
        let mut rehearsal = Self { original: state, state: state.clone(), now, ends, runs, is_stuck: false, effort: 0 };
        state.ledger().attempts().filter(|it| !it.is_abandoned()).for_each(|it| rehearsal.play_nodes_of(it));
        rehearsal
    }

    /// Gives whether it has stopped because `last` has started.
    pub fn play(&mut self, turns: &mut Turns, last: Option<JobId>) -> bool {
        // It stops where all that can start has, since the estimate goes on from what is then running.
        while self.effort < 2 * MOST_EFFORT {
            if let Some(due) = self.state.next_work().filter(|&due| due <= self.now) {
                self.effort += if due == Moment::EPOCH { EFFORT_OF_DEFERRED_WORK } else { 0 };
                self.apply([Action::Sweep]);
                continue;
            }
            let known = turns.list.len();
            let is_settled = self.start_jobs(turns);
            if turns.list[known..].iter().any(|&(submission, _)| Some(submission) == last) {
                return true;
            }
            if is_settled && self.effort >= MOST_EFFORT {
                break;
            }
            if is_settled && !self.advance() {
                self.is_stuck = true;
                break;
            }
        }
        false
    }

    pub fn run_of(&self, class: &Class) -> Duration {
        likely_run(self.original, class).unwrap_or(HORIZON.duration())
    }

    /// Gives whether another pass would start nothing.
    fn start_jobs(&mut self, turns: &mut Turns) -> bool {
        let (classes, ledger) = (self.state.queues().len(), self.state.ledger());
        if !self.state.has_work_for_a_pass() {
            return true;
        }
        self.effort += classes * EFFORT_PER_CLASS + ledger.node_count() * EFFORT_PER_NODE + ledger.attempt_count();
        let plan = plan(&self.state, self.now, &Default::default());
        let mut attempts = Vec::new();
        for start in &plan.starts {
            let job = self.state.job(start.job).expect("a plan names jobs of its state");
            let started = turns.started.entry(start.allocation.partition.clone()).or_default();
            *started += 1;
            let place = *started;
            turns.add(job.submission_id(), start.index, place, Some(self.now));
            attempts.push(job.attempt());
            self.effort += start.allocation.shares.len() * EFFORT_PER_SHARE;
        }
        let victims = plan.takeovers.iter().flat_map(|takeover| &takeover.victims).map(|victim| victim.id);
        let interrupted: BTreeSet<_> = victims.chain(plan.resumes.iter().copied()).collect();
        if !interrupted.is_empty() {
            self.ends.retain(|Reverse(end)| !interrupted.contains(&end.attempt));
        }
        for attempt in &interrupted {
            self.runs.entry(*attempt).and_modify(|run| run.end = self.now);
        }
        attempts.extend(interrupted);
        let is_settled = plan.decisions() == 0;
        self.effort += plan.takeovers.len() * (ledger.node_count() * EFFORT_PER_NODE + ledger.attempt_count());
        let first_new = JobId(self.state.header().last_job_id.0 + 1);
        self.apply([Action::Plan(plan)]);
        // A task gets an id of its own as it starts, unless it is the last of its record.
        attempts.extend(self.state.jobs_from(first_new).map(|job| job.attempt()));
        attempts.sort();
        attempts.dedup();
        let state = self.state.clone();
        attempts.iter().filter_map(|&id| state.ledger().attempt(id)).for_each(|attempt| self.play_nodes_of(attempt));
        is_settled
    }

    fn play_nodes_of(&mut self, attempt: &Attempt) {
        let Some(suspension) = attempt.suspension() else { return self.expect_end(attempt) };
        let report = Report::Suspended(attempt.id, suspension.number);
        let nodes = attempt.allocation.nodes().cloned();
        self.apply(nodes.map(|node| Action::Report(NodeReport { node, report: report.clone() })));
    }

    fn expect_end(&mut self, attempt: &Attempt) {
        let (started, limit) =
            (attempt.allocation.started + attempt.suspended, attempt.class.request.time_limit.length());
        let elapsed = self.now - started;
        let at = match likely_run(self.original, &attempt.class) {
            _ if attempt.is_stopping() => self.now,
            None => self.now + HORIZON,
            Some(run) if run >= elapsed => started + run,
            // It has outrun the guess, and so is likely to run as long again.
            Some(_) => self.now + elapsed,
        };
        let latest = limit.map(|limit| started + limit).into_iter().chain(attempt.grace().map(|grace| grace.until));
        let at = latest.fold(at, Moment::min).max(self.now);
        self.ends.push(Reverse(End { at, attempt: attempt.id, at_the_latest: at + (at - self.now) / LATENESS }));
        if let Some(job) = self.state.job(attempt.id.job) {
            let has_begun = self.original.ledger().attempt(attempt.id).is_some();
            self.runs.insert(attempt.id, ExpectedRun { job: job.clone(), end: at, has_begun });
        }
    }

    /// Goes on to the next ends, or the next timer. Gives whether there is one, and a job left that it could start.
    fn advance(&mut self) -> bool {
        if !self.state.has_jobs_that_wait() {
            return false;
        }
        let reservations = self.state.reservations().map(|it| it.start).filter(|&start| start > self.now);
        let timer =
            reservations.chain(self.state.next_work()).chain(next_end_of_protection(&self.state, self.now)).min();
        let (mut reports, mut latest) = (Vec::new(), timer.unwrap_or(Moment::NEVER));
        while let Some(Reverse(end)) = self.ends.peek().filter(|Reverse(end)| end.at <= latest) {
            (self.now, latest) = (end.at.max(self.now), end.at_the_latest.min(latest));
            let shares = self.state.ledger().attempt(end.attempt).into_iter().flat_map(|it| it.held_shares());
            reports.extend(shares.map(|(_, share)| report_of_success(end.attempt, &share.node)));
            self.ends.pop();
        }
        if reports.is_empty() {
            self.now = timer.unwrap_or(self.now).max(self.now);
            return timer.is_some();
        }
        self.effort += reports.len() * EFFORT_PER_SHARE;
        self.apply(reports);
        true
    }

    fn apply(&mut self, actions: impl IntoIterator<Item = Action>) {
        self.effort += EFFORT_OF_ENTRY;
        let commands = actions.into_iter().map(|action| Ok(action.into())).collect();
        self.state.apply(Entry { time: self.now, commands });
    }
}

fn report_of_success(attempt: AttemptId, node: &str) -> Action {
    let report = Report::Ended(attempt, Ended::new(Outcome::new(JobState::Completed)));
    Action::Report(NodeReport { node: node.into(), report })
}
