//! Cuts a job's time limit so that it can start: down to its least time, to its deadline, or to what is left of a budget.

use rota_model::{Allocation, Moment, Seconds};
use rota_state::Class;

use super::{Obstruction, Pass};
use crate::query::{MINUTE, Query};
use crate::stages::choose_nodes::largest;
use crate::stages::may_run::Denial;
use crate::timeline::CENTURY;

const LONGEST_CUT: Seconds = Seconds::days(365);

impl Pass<'_> {
    /// [`Self::try_now`] with the longest time limit that the job can have. `query` is left with that limit.
    pub fn try_longest(&self, class: &Class, query: &mut Query) -> Result<Allocation, Obstruction> {
        cut_to_deadline(query, self.timeline.now);
        let mut verdict = self.try_now(class, query);
        let Some(least) = query.least_time() else { return verdict };
        while let Some(affordable) =
            verdict.as_ref().err().and_then(|it| affordable(query, it)).filter(|it| *it >= least)
        {
            *query = query.with_time_limit(affordable);
            verdict = self.try_now(class, query);
        }
        if verdict.is_ok() || query.request.min_time.is_none() {
            return verdict;
        }
        let with_more = |minutes: u64| query.with_time_limit(Seconds(least.0 + minutes * MINUTE.0));
        if self.try_now(class, &with_more(0)).is_err() {
            return verdict;
        }
        let spare = query.request.time_limit.length().unwrap_or(LONGEST_CUT).0.saturating_sub(least.0) / MINUTE.0;
        *query = with_more(largest(spare, |minutes| self.try_now(class, &with_more(minutes)).is_ok()));
        self.try_now(class, query)
    }
}

/// For a job that starts then. It does nothing if even its least time would be too long.
pub(super) fn cut_to_deadline(query: &mut Query, start: Moment) {
    let Some(deadline) = query.request.deadline.filter(|&deadline| query.end(start) > deadline) else { return };
    let (Seconds(left), least) =
        (Seconds::from(deadline - start).min(LONGEST_CUT), query.request.time_before_deadline());
    if left >= least.0 {
        *query = query.with_time_limit(Seconds(left - left % MINUTE.0).max(least));
    }
}

/// The shorter time limit that would keep within a limit in minutes.
fn affordable(query: &Query, obstruction: &Obstruction) -> Option<Seconds> {
    let Obstruction::Denied(Denial::Limit(excess)) = obstruction else { return None };
    let (Seconds(time), left) =
        (query.request.time_limit.length().unwrap_or(CENTURY), excess.rule.limit.checked_sub(excess.in_use)?);
    let seconds =
        (u128::from(time) * u128::from(left)).checked_div(excess.wanted.into())?.min(LONGEST_CUT.0.into()) as u64;
    let shorter = Seconds(seconds - seconds % MINUTE.0);
    (excess.rule.extent.is_in_minutes() && shorter.0 < time).then_some(shorter)
}
