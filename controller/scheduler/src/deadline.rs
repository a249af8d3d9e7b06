//! Refuses a job that could not keep its deadline. Unlike the rest of admission, that takes the time of day.

use rota_model::{JobSpec, Moment, Refusal, Seconds};
use rota_state::State;

/// For a job that has been admitted.
pub fn check_deadline(state: &State, spec: &JobSpec, now: Moment) -> Result<(), Refusal> {
    let Some(deadline) = spec.request.deadline else { return Ok(()) };
    if state.is_at_old_level() {
        return Err(Refusal::wrong_state("a job can have a deadline only once the cluster's upgrade is finalized"));
    }
    let reserved = state.reservation(&spec.request.reservation).ok().map(|reservation| reservation.start);
    let start = spec.begin.into_iter().chain(reserved).fold(now, Moment::max);
    let needed = spec.request.time_before_deadline();
    if start + needed <= deadline {
        return Ok(());
    }
    let from = if start > now { "from when it may begin" } else { "from now" };
    Err(Refusal::invalid(format!(
        "job needs {needed}, and has {} {from} to its deadline; ask for less time, or for a later deadline",
        Seconds::from(deadline - start)
    )))
}
