//! When each waiting job is expected to start, and after how many others.
//!
//! `rehearsal` plays the queue through a copy of the state and the real scheduler, as far as a bounded effort reaches.
//! `estimate` judges the jobs behind that by the work that is ahead of them. Neither knows of jobs yet to be submitted.

mod estimate;
mod rehearsal;

use std::collections::BTreeMap;
use std::sync::Arc;

use rota_model::{AttemptId, Job, JobId, Moment, PartitionName, Seconds, Turn};
use rota_state::{JobRecord, State};

use self::rehearsal::Rehearsal;

/// Nothing is foreseen beyond this. It is also how long a job runs of which nothing is known.
const HORIZON: Seconds = Seconds::days(365);

pub struct Forecast {
    /// By submission and index. Between two tasks of an array, the others follow evenly.
    turns: Vec<(JobId, Turn)>,
    /// It knows of no later job.
    last_job: JobId,
    /// What runs, and what the rehearsal has started.
    pub runs: BTreeMap<AttemptId, ExpectedRun>,
    /// Where the rehearsal has stopped with jobs left to start. `runs` lacks those.
    pub rehearsed_until: Option<Moment>,
}

pub struct ExpectedRun {
    /// With its allocation. A task that has yet to start may get another id.
    pub job: Arc<JobRecord>,
    pub end: Moment,
    /// It was running when the forecast was made.
    pub has_begun: bool,
}

/// The turns in the order in which they are found.
struct Turns {
    list: Vec<(JobId, Turn)>,
    /// How many jobs each partition has started.
    started: BTreeMap<PartitionName, u64>,
    horizon: Moment,
}

impl Forecast {
    pub fn new(state: &State, now: Moment) -> Self {
        Self::until(state, now, None)
    }

    /// The turn of one submission, or of its first task. This costs less than a whole forecast.
    pub fn turn_of(state: &State, now: Moment, submission: JobId) -> Option<Turn> {
        Self::until(state, now, Some(submission)).turns_of(submission).first().map(|&(_, turn)| turn)
    }

    fn until(state: &State, now: Moment, last: Option<JobId>) -> Self {
        let mut turns = Turns { list: Vec::new(), started: BTreeMap::new(), horizon: now + HORIZON };
        let mut rehearsal = Rehearsal::new(state, now);
        if !rehearsal.play(&mut turns, last) {
            estimate::add_the_rest(&rehearsal, &mut turns);
        }
        turns.list.sort_by_key(|&(submission, turn)| (submission, turn.index));
        // A job that is preempted in the rehearsal starts twice.
        turns.list.dedup_by_key(|&mut (submission, turn)| (submission, turn.index));
        Self {
            turns: first_and_last_of_each_wave(&turns.list),
            last_job: state.header().last_job_id,
            rehearsed_until: (!rehearsal.is_stuck).then_some(rehearsal.now),
            runs: rehearsal.runs,
        }
    }

    pub fn knows(&self, submission: JobId) -> bool {
        submission <= self.last_job
    }

    /// Gives a job that waits its place and its expected start, which is no earlier than `now`.
    pub fn fill_in(&self, job: &mut Job, now: Moment) {
        if !job.is_in_line() {
            return;
        }
        let indices = job.indices();
        let (first, last) = (indices.first().unwrap_or(0), indices.last().unwrap_or(0));
        let turns = self.turns_of(job.submission_id());
        let from = turns.partition_point(|(_, turn)| turn.index <= first).saturating_sub(1);
        let to = turns.partition_point(|(_, turn)| turn.index < last) + 1;
        let not_past = |&(_, turn): &(JobId, Turn)| Turn { start: turn.start.map(|start| start.max(now)), ..turn };
        job.turns = turns[from..to.min(turns.len())].iter().map(not_past).collect();
        job.show_turn(job.turn_of(first));
        if first == last {
            job.turns.clear();
        }
    }

    fn turns_of(&self, submission: JobId) -> &[(JobId, Turn)] {
        let from = self.turns.partition_point(|&(id, _)| id < submission);
        let to = self.turns.partition_point(|&(id, _)| id <= submission);
        &self.turns[from..to]
    }
}

impl Turns {
    fn add(&mut self, submission: JobId, index: Option<u32>, place: u64, start: Option<Moment>) {
        let start = start.filter(|&start| start < self.horizon);
        self.list.push((submission, Turn { index: index.unwrap_or(0), place, start }));
    }
}

/// Of the tasks of an array that start together, the first and the last are enough.
fn first_and_last_of_each_wave(turns: &[(JobId, Turn)]) -> Vec<(JobId, Turn)> {
    let waves = turns.chunk_by(|(a, of_a), (b, of_b)| a == b && of_a.start == of_b.start);
    waves.flat_map(|wave| wave.first().into_iter().chain(wave[1..].last())).copied().collect()
}
