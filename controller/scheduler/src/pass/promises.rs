//! Which blocked jobs are promised their place, and so go before the order until they start.
//!
//! The order changes all the time, and a reservation with it. So a job that needs several others to end could lose each
//! piece as it comes free. But nodes stand idle for a promise, so it is made only where it costs little, or is long
//! due.

use std::collections::BTreeMap;

use rota_model::policy::Resources;
use rota_model::{Amounts, JobId, Moment, Seconds};
use rota_state::{JobRecord, Payer};

use super::backfill::Opening;
use super::{Obstruction, Pass};
use crate::prediction::recent_run;
use crate::query::Query;
use crate::stages::may_run::Denial;
use crate::stages::may_run::limits::{Excess, as_amounts, counted_in};
use crate::stages::order::OVERDUE;
use crate::timeline::Pool;

/// A promise costs little if the job is sure to have ended within this.
const SOON: Seconds = Seconds(60 * 60);
/// The same for a job that is not the first to wait for its nodes.
const VERY_SOON: Seconds = Seconds(15 * 60);
/// It also does if the jobs in the way come and go within this, whatever their limits.
const FLEETING: Seconds = Seconds(60);

impl Pass<'_> {
    /// `is_first` tells that no job ahead of it waits for the same.
    pub(super) fn earns_a_promise(
        &self,
        job: &JobRecord,
        query: &Query,
        obstruction: &Obstruction,
        opening: &Opening,
        is_first: bool,
    ) -> bool {
        if self.has_a_promise(job) {
            return false;
        }
        if self.is_long_overdue(job) {
            return true;
        }
        if job.nice > 0 || !(is_first || self.has_been_passed_over(job)) {
            return false;
        }
        let (pools, needed) = waited_for(query, obstruction, opening);
        let now = self.timeline.now;
        let mut in_the_way = BTreeMap::<JobId, (Moment, Amounts)>::new();
        for pool in &pools {
            self.timeline.for_each_claim(pool, |claim| {
                if claim.from <= now && claim.until <= opening.from {
                    in_the_way.entry(claim.job).or_insert((claim.from, Amounts::default())).1.add(&claim.amounts);
                }
            });
        }
        let could_starve = !in_the_way.is_empty() && in_the_way.values().all(|(_, freed)| !freed.covers(&needed));
        let is_fleeting = |(&id, &(from, _)): (&JobId, &(Moment, Amounts))| {
            let is_quick = |other: &JobRecord| recent_run(self.state, &other.class) < FLEETING.duration();
            job.submitted < from && now < from + FLEETING && self.state.job(id).is_some_and(|other| is_quick(other))
        };
        let soon = if is_first { SOON } else { VERY_SOON };
        let costs_little = query.end(opening.from) < now + soon || in_the_way.iter().all(is_fleeting);
        // At the last release's level no job becomes overdue, so it is now or never.
        could_starve && (costs_little || self.state.is_at_old_level())
    }

    /// Whether it could earn a promise from behind the jobs that get a reservation.
    pub(super) fn may_jump_the_queue(&self, job: &JobRecord) -> bool {
        let is_short = job.request().time_limit.length().is_some_and(|limit| limit < VERY_SOON);
        !self.has_a_promise(job) && (self.is_long_overdue(job) || (is_short && self.has_been_passed_over(job)))
    }

    pub(super) fn promise(&mut self, job: &JobRecord) {
        // A job may wait in several tiers.
        if !self.plan.promised.contains(&job.id) {
            self.plan.promised.push(job.id);
        }
        self.promised_owners.extend(job.request().partitions.iter().map(|name| (job.uid(), name.clone())));
    }

    pub(super) fn is_long_overdue(&self, job: &JobRecord) -> bool {
        job.submitted + OVERDUE + OVERDUE <= self.timeline.now && self.ranking.is_overdue(job)
    }

    /// Whether it wants more of a limit than one of the running jobs under it has. Smaller jobs could then take that.
    pub(super) fn outweighs_a_holder(&self, excess: &Excess) -> bool {
        if excess.wanted <= 1 {
            return false;
        }
        let mut outweighs = false;
        self.timeline.for_each_claim(&Pool::Limits(excess.rule.payer.clone()), |claim| {
            outweighs |= counted_in(&claim.amounts, &excess.rule.resource) < excess.wanted;
        });
        outweighs
    }

    /// A user has one at a time in a partition.
    fn has_a_promise(&self, job: &JobRecord) -> bool {
        job.request().partitions.iter().any(|name| self.promised_owners.contains(&(job.uid(), name.clone())))
    }

    /// Whether nothing of its owner's has run while it waited. One who keeps the queue full must wait for their turn.
    fn has_been_passed_over(&self, job: &JobRecord) -> bool {
        let has_started_one = self.started_owners.contains(&job.uid());
        !has_started_one && !self.state.has_run_since(&Payer::User(job.uid()), job.submitted)
    }
}

/// The pools that keep a job waiting, and what it needs of them in all.
fn waited_for(query: &Query, obstruction: &Obstruction, opening: &Opening) -> (Vec<Pool>, Amounts) {
    match obstruction {
        Obstruction::Denied(Denial::Limit(excess)) => {
            let needed = Resources::from_iter([(excess.rule.resource.clone(), excess.wanted)]);
            (vec![Pool::Limits(excess.rule.payer.clone())], as_amounts(&needed))
        }
        Obstruction::Denied(_) => (vec![Pool::Licences], query.licences(opening.placement.whole(query))),
        Obstruction::NoRoom => {
            let mut needed = Amounts::default();
            opening.placement.needs(query).for_each(|(_, need)| needed.add(&need));
            (opening.placement.0.keys().map(|&id| Pool::Node(id)).collect(), needed)
        }
    }
}
