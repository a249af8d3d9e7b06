//! Reserves a later start for a job that does not fit now. Jobs behind it then start only where they do not delay it.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::{JobId, Moment};
use rota_state::JobRecord;

use super::{Pass, Stop};
use crate::query::Query;
use crate::stages::choose_nodes::Placement;
use crate::stages::filter_nodes::candidates;
use crate::timeline::{Claim, Pool};

/// Up to so many moments are each tried for a reservation. Beyond, they are bisected.
const MOMENTS_TRIED_IN_TURN: usize = 32;

impl Pass<'_> {
    /// Gives the job's start, unless it gets no reservation, or waits for a job without a time limit.
    pub(super) fn reserve(
        &mut self,
        job: &JobRecord,
        query: &Query,
        stop: &Stop,
        was_promised: bool,
    ) -> Option<Moment> {
        if !stop.waits_for_resources() || self.backfill_reservations >= self.state.settings().backfill_reservations {
            return None;
        }
        let (from, placement) = self.earliest(query)?;
        let is_foreseeable = self.timeline.is_foreseeable(from);
        let claim = |amounts| Claim { job: job.id, from, until: query.end(from), amounts };
        self.backfill_reservations += 1;
        self.timeline.claim(Pool::Licences, claim(query.licences(placement.whole(query))));
        // Nodes must not stand idle for a licence that may never come back.
        let waits_for_licences = *stop != Stop::NoRoom;
        if waits_for_licences && !is_foreseeable {
            return None;
        }
        let is_owners_first =
            self.blocked.iter().all(|ahead| ahead.job.uid() != job.uid() || ahead.stop != Stop::NoRoom);
        if was_promised || (is_owners_first && job.nice <= 0 && self.could_starve(query, &placement, from)) {
            self.plan.promised.push(job.id);
        }
        for (id, need) in placement.needs(query) {
            self.timeline.claim(Pool::Node(id), claim(need));
        }
        is_foreseeable.then_some(from)
    }

    /// The first moment after now at which the job has room, and where, if jobs run to their limits.
    pub fn earliest(&self, query: &Query) -> Option<(Moment, Placement)> {
        let chances = query.open_partitions().filter_map(|partition| self.earliest_in(query, partition));
        chances.min_by_key(|(start, _)| *start)
    }

    fn earliest_in(&self, query: &Query, partition: &str) -> Option<(Moment, Placement)> {
        let moments = self.moments_of_release(query, partition);
        let place_at = |&moment: &Moment| Some((moment, self.place(query, partition, moment)?));
        let too_early = match moments.len() {
            ..=MOMENTS_TRIED_IN_TURN => 0,
            _ => moments.partition_point(|moment| place_at(moment).is_none()),
        };
        moments[too_early..].iter().take(MOMENTS_TRIED_IN_TURN).find_map(place_at)
    }

    /// When something that the job could use comes free, in order.
    fn moments_of_release(&self, query: &Query, partition: &str) -> Vec<Moment> {
        let timeline = &self.timeline;
        let needs_licences = !query.licences(query.request.least()).counters.is_empty();
        let nodes = candidates(query, partition).map(|(id, _)| Pool::Node(id));
        let mut moments = BTreeSet::new();
        for pool in nodes.chain(needs_licences.then_some(Pool::Licences)) {
            moments.extend(timeline.holders(pool).iter().chain(timeline.claims(pool)).map(|claim| claim.until));
        }
        moments.extend(self.state.reservations().filter_map(|it| it.end).filter(|&end| end > timeline.now));
        moments.into_iter().collect()
    }

    /// Whether it needs more CPUs than the end of any one job frees. Small jobs that rank higher could then take each
    /// piece as it comes free, so the job is promised its place.
    fn could_starve(&self, query: &Query, placement: &Placement, from: Moment) -> bool {
        let mut cpus_freed_by = BTreeMap::<JobId, u64>::new();
        for pool in placement.0.keys().map(|&id| Pool::Node(id)) {
            for holder in self.timeline.holders(pool).iter().chain(self.timeline.claims(pool)) {
                if holder.until <= from {
                    *cpus_freed_by.entry(holder.job).or_default() += holder.amounts.cpus;
                }
            }
        }
        let needed = placement.needs(query).map(|(_, need)| need.cpus).sum();
        cpus_freed_by.values().max().is_some_and(|&largest| largest < needed)
    }
}
