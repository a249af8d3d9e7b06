//! Utilisation, waits and slowdown of some jobs under one schedule.

use rota_model::{Moment, Seconds};
use serde::Serialize;

use crate::logs::LoggedJob;

/// Bounded slowdown counts a shorter job as this long, as the literature does.
const SHORTEST: Seconds = Seconds(10);

/// One job's way through a schedule.
#[derive(Clone, Copy)]
pub struct Ran {
    pub submitted: Moment,
    pub started: Moment,
    pub ended: Moment,
    pub cpus: u64,
}

impl Ran {
    pub fn of(job: &LoggedJob, started: Moment, cpus: u64) -> Self {
        Self { submitted: job.submitted, started, ended: started + job.ran, cpus }
    }

    fn cpu_seconds(&self) -> f64 {
        self.cpus as f64 * (self.ended - self.started).as_secs_f64()
    }

    fn bounded_slowdown(&self) -> f64 {
        let ran = (self.ended - self.started).max(SHORTEST.duration());
        (self.ended - self.submitted).div_duration_f64(ran).max(1.0)
    }
}

/// A schedule, on a cluster of so many CPUs.
pub struct Runs {
    /// For each of the log's jobs.
    pub jobs: Vec<Option<Ran>>,
    pub cpus: u64,
    /// In CPU seconds, from the first submission to the last end.
    capacity: f64,
}

#[derive(Serialize)]
pub struct Figures {
    pub jobs: usize,
    /// The share of the whole cluster's CPU time that these jobs held.
    pub utilisation: f64,
    /// These are unknown for no jobs.
    pub mean_wait_seconds: Option<u64>,
    pub median_wait_seconds: Option<u64>,
    pub p95_wait_seconds: Option<u64>,
    pub longest_wait_seconds: Option<u64>,
    pub bounded_slowdown: Option<f64>,
}

impl Runs {
    pub fn new(jobs: Vec<Option<Ran>>, cpus: u64) -> Self {
        let mut runs = Self { jobs, cpus, capacity: 0.0 };
        let first = runs.jobs.iter().flatten().next().map_or(Moment::NEVER, |job| job.submitted);
        runs.capacity = cpus as f64 * (runs.last_end() - first).as_secs_f64();
        runs
    }

    pub fn last_end(&self) -> Moment {
        self.jobs.iter().flatten().map(|job| job.ended).fold(Moment::EPOCH, Moment::max)
    }

    pub fn overall(&self) -> Figures {
        self.figures(0..self.jobs.len())
    }

    /// Of the jobs at these positions.
    pub fn figures(&self, positions: impl Iterator<Item = usize>) -> Figures {
        let jobs: Vec<_> = positions.filter_map(|position| self.jobs[position].as_ref()).collect();
        let mut waits: Vec<_> = jobs.iter().map(|job| (job.started - job.submitted).as_secs()).collect();
        waits.sort_unstable();
        let percentile = |percent| percentile(&waits, percent);
        let sum = |of: fn(&Ran) -> f64| jobs.iter().fold(0.0, |sum, job| sum + of(job));
        let mean = |sum: f64| (!jobs.is_empty()).then(|| sum / jobs.len() as f64);
        Figures {
            jobs: jobs.len(),
            utilisation: if self.capacity > 0.0 { rounded(sum(Ran::cpu_seconds) / self.capacity) } else { 0.0 },
            mean_wait_seconds: mean(waits.iter().map(|&wait| wait as f64).sum()).map(|mean| mean as u64),
            median_wait_seconds: percentile(50),
            p95_wait_seconds: percentile(95),
            longest_wait_seconds: percentile(100),
            bounded_slowdown: mean(sum(Ran::bounded_slowdown)).map(rounded),
        }
    }
}

fn rounded(number: f64) -> f64 {
    (number * 1e4).round() / 1e4
}

/// By the nearest rank, so it is one of the values.
pub fn percentile(sorted: &[u64], percent: usize) -> Option<u64> {
    Some(sorted[(sorted.len() * percent).div_ceil(100).checked_sub(1)?])
}
