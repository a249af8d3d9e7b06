//! Guesses how long a job will run, from its owner's last jobs. No guess stops a job, or decides what may be
//! backfilled.

use std::time::Duration;

use rota_model::Seconds;
use rota_state::{Class, State};

/// For a user who has run nothing yet.
const FIRST_GUESS: Seconds = Seconds(3600);
const LIKE_RUNS: usize = 3;

/// For the order: the mean of the last two runs. A user whose jobs have just failed at once is likely to go on so,
/// whatever they ask for.
pub fn recent_run(state: &State, class: &Class) -> Duration {
    let runs = state.last_runs(class.user.uid).iter().take(2).map(|run| run.length);
    let guess = mean(runs).unwrap_or(FIRST_GUESS.duration());
    class.request.time_limit.length().map_or(guess, |limit| guess.min(limit.duration()))
}

/// For a forecast: the mean of the last whole runs with the same time limit, or else that limit. Neither a short test
/// nor a cancelled job must make a long one look short.
pub fn likely_run(state: &State, class: &Class) -> Option<Duration> {
    let limit = class.request.time_limit.length();
    let alike = state.last_runs(class.user.uid).iter().filter(|run| run.is_whole && run.limit == limit);
    mean(alike.take(LIKE_RUNS).map(|run| run.length)).or(limit.map(Seconds::duration))
}

fn mean(lengths: impl Iterator<Item = Duration>) -> Option<Duration> {
    let (count, sum) = lengths.fold((0, Duration::ZERO), |(count, sum), length| (count + 1, sum + length));
    sum.checked_div(count)
}
