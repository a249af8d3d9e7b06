//! How busy the cluster and how long the queue was over time, as means over equal slices of a period.

use rota_model::Moment;

use super::Period;
use super::figures::Runs;

const SLICES: usize = 120;

pub struct Timeline {
    pub percent_in_use: Vec<f64>,
    pub queued_jobs: Vec<f64>,
}

impl Timeline {
    pub fn of(runs: &Runs, period: Period) -> Self {
        let mut timeline = Self { percent_in_use: vec![0.0; SLICES], queued_jobs: vec![0.0; SLICES] };
        let slice = (period.until - period.from).as_secs_f64().max(1.0) / SLICES as f64;
        let in_slices = |moment: Moment| (moment - period.from).as_secs_f64() / slice;
        for job in runs.jobs.iter().flatten() {
            let [submitted, started, ended] = [job.submitted, job.started, job.ended].map(in_slices);
            spread(&mut timeline.queued_jobs, submitted, started, 1.0);
            spread(&mut timeline.percent_in_use, started, ended, 100.0 * job.cpus as f64 / runs.cpus as f64);
        }
        timeline
    }
}

/// Adds `amount` to each slice, as far as the time from `from` to `until` covers it.
fn spread(slices: &mut [f64], from: f64, until: f64, amount: f64) {
    for (number, slice) in slices.iter_mut().enumerate().take(until.ceil() as usize).skip(from as usize) {
        *slice += amount * (until.min(number as f64 + 1.0) - from.max(number as f64));
    }
}
