//! How far the starts that were forecast at submission were from those of the replay.

use serde::Serialize;

use super::figures::percentile;
use super::words::wait;
use crate::Schedule;
use crate::logs::Log;

#[derive(Serialize)]
pub struct ForecastErrors {
    jobs: usize,
    /// Of those jobs, to put the errors in proportion.
    median_wait_seconds: u64,
    median_error_seconds: u64,
    p90_error_seconds: u64,
    /// Shares of those jobs: the wait was between half and twice what was forecast, or it was longer than that.
    within_a_factor_of_two: f64,
    more_than_twice_as_long: f64,
}

impl ForecastErrors {
    /// `None` if no start was forecast.
    pub fn of(log: &Log, schedule: &Schedule) -> Option<Self> {
        let mut waits = Vec::new();
        for (&position, &expected) in &schedule.forecasts {
            let submitted = log.jobs[position].submitted;
            let real = schedule.starts[position].map(|start| (start.at - submitted).as_secs());
            waits.extend(real.map(|real| (real, (expected - submitted).as_secs())));
        }
        let percentile = |percent: usize, of: fn(&(u64, u64)) -> u64| {
            let mut values: Vec<_> = waits.iter().map(of).collect();
            values.sort_unstable();
            percentile(&values, percent)
        };
        let share = |holds: fn(&&(u64, u64)) -> bool| waits.iter().filter(holds).count() as f64 / waits.len() as f64;
        Some(Self {
            jobs: waits.len(),
            median_wait_seconds: percentile(50, |&(real, _)| real)?,
            median_error_seconds: percentile(50, |&(real, expected)| real.abs_diff(expected))?,
            p90_error_seconds: percentile(90, |&(real, expected)| real.abs_diff(expected))?,
            within_a_factor_of_two: share(|&&(real, expected)| real <= 2 * expected && expected <= 2 * real),
            more_than_twice_as_long: share(|&&(real, expected)| real > 2 * expected),
        })
    }

    pub fn sentence(&self) -> String {
        let [median, p90, waited] =
            [self.median_error_seconds, self.p90_error_seconds, self.median_wait_seconds].map(Some).map(wait);
        format!(
            "Forecasts for {} of the jobs that had to wait were off by {median} in the median, and by {p90} at the \
             90th percentile. Those jobs waited {waited} in the median, {:.0}% of them between half and twice as long \
             as forecast, and {:.0}% longer.",
            self.jobs,
            self.within_a_factor_of_two * 100.0,
            self.more_than_twice_as_long * 100.0
        )
    }
}
