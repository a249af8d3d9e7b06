//! The turn of a heterogeneous job: it starts all of its parts, or reserves one later start for all.
//!
//! Its turn comes with that of its last part, so that a small part of high rank cannot pull a large one forward.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use rota_model::policy::QosFlag;
use rota_model::{Allocation, JobId, Moment};
use rota_state::{Class, JobRecord};

use super::backfill::{Opening, PROMISE_DEPTH, first_open};
use super::{Blocked, Obstruction, Pass, Prospect, Standing};
use crate::heterogeneous::{Seat, Unseated, at_its_smallest, check_sums, seat_apart};
use crate::query::Query;
use crate::stages::choose_nodes::Placement;
use crate::stages::classes::tiers_of;
use crate::stages::may_run::limits::in_use;
use crate::stages::may_run::{Denial, Wanted};
use crate::timeline::Pool;

/// Of the placements that a pass tries for jobs whose parts stand in each other's way.
const SPARE_TRIES: usize = 4096;

pub struct HetTurns {
    /// The parts whose own turn has come.
    reached: BTreeSet<JobId>,
    /// By leader: the part with whose turn the job has had its own.
    pub taken: BTreeMap<JobId, JobId>,
    spare_tries: Cell<usize>,
}

impl Default for HetTurns {
    fn default() -> Self {
        Self { reached: BTreeSet::new(), taken: BTreeMap::new(), spare_tries: Cell::new(SPARE_TRIES) }
    }
}

type Seats<'a, T> = Result<Vec<Seat<'a, T>>, Unseated<Obstruction>>;

impl<'a> Pass<'a> {
    /// For the turn of one part. Gives whether the job starts.
    pub(super) fn start_parts_or_block(&mut self, job: &'a JobRecord, tier: u32, standing: Standing) -> bool {
        let parts: Vec<&JobRecord> = self.state.het_parts(job).map(|part| &**part).collect();
        if tiers_of(self.state, &job.class).min() == Some(tier) {
            self.het_turns.reached.insert(job.id);
        }
        let is_promised = standing == Standing::Promised;
        let is_its_turn = is_promised || parts.iter().all(|part| self.het_turns.reached.contains(&part.id));
        let is_ready = parts.iter().all(|part| part.is_ready() && self.classes.has_task_to_start(part));
        if !is_its_turn || !is_ready || self.het_turns.taken.contains_key(&parts[0].id) {
            return false;
        }
        self.het_turns.taken.insert(parts[0].id, job.id);
        let unseated = match self.seat_now(&parts) {
            Ok(seats) => {
                parts.iter().zip(seats).for_each(|(part, seat)| self.start(part, &seat.query, seat.placed));
                return true;
            }
            Err(unseated) => unseated,
        };
        let (offset, obstruction) = match unseated {
            Unseated::Alone(offset, obstruction) => (offset, obstruction),
            Unseated::Together => (0, Obstruction::NoRoom),
        };
        self.reserve_for_parts(&parts, offset, &obstruction, is_promised);
        let in_order = parts[offset..].iter().chain(&parts[..offset]);
        self.blocked.extend(in_order.map(|&job| Blocked { job, obstruction: obstruction.clone() }));
        false
    }

    /// The worst of any part of its job.
    pub fn prospect_of_all_parts(&self, job: &JobRecord) -> Prospect {
        let of_others = self.state.het_parts(job).map(|part| self.prospect(part));
        of_others.filter(|&it| it != Prospect::JobsMustEnd).last().unwrap_or_else(|| self.prospect(job))
    }

    /// What the parts would get if they started now.
    pub fn seat_now(&self, parts: &[&JobRecord]) -> Seats<'a, Allocation> {
        self.seat_parts(parts, self.timeline.now, |class, mut query| {
            let allocation = self.try_longest(class, &mut query)?;
            let nodes = allocation.nodes().filter_map(|name| self.state.ledger().node_id(name)).collect();
            let (partition, wanted) = (allocation.partition.clone(), Wanted::allocated(self.state, &allocation));
            Ok(Seat { query, partition, nodes, wanted, placed: allocation })
        })
    }

    fn seat_later(&self, parts: &[&JobRecord], from: Moment) -> Seats<'a, Placement> {
        self.seat_parts(parts, from, |class, query| {
            let place = |name| Some((name, self.place_later(None, class, &query, name, from)?));
            let (partition, placement) = query.open_partitions().find_map(place).ok_or(Obstruction::NoRoom)?;
            let (partition, wanted) = (partition.clone(), Wanted::placed(&query, partition, &placement));
            Ok(Seat { query, partition, nodes: placement.0.keys().copied().collect(), wanted, placed: placement })
        })
    }

    fn seat_parts<T>(
        &self,
        parts: &[&JobRecord],
        from: Moment,
        seat: impl Fn(&Class, Query<'a>) -> Result<Seat<'a, T>, Obstruction>,
    ) -> Seats<'a, T> {
        let (timeline, classes) = (&self.timeline, Vec::from_iter(parts.iter().map(|part| &*part.class)));
        let seat_all = |queries: &[Query<'a>]| {
            let seats = seat_apart(queries, &self.het_turns.spare_tries, |offset, query| seat(classes[offset], query))?;
            let sums = check_sums(
                &classes,
                &seats,
                |query, rule| in_use(timeline, rule, from, query.end(from)),
                |query| timeline.peak_use(&Pool::Licences, from, query.end(from)),
            );
            sums.map(|()| seats).map_err(|(offset, denial)| Unseated::Alone(offset, Obstruction::Denied(denial)))
        };
        let queries: Vec<_> = parts.iter().map(|part| self.query(part)).collect();
        match seat_all(&queries) {
            // One part's range may have taken what another needs.
            Err(first @ (Unseated::Alone(_, Obstruction::Denied(_)) | Unseated::Together))
                if queries.iter().any(|query| query.most_growth() > 0) =>
            {
                seat_all(&Vec::from_iter(queries.iter().map(at_its_smallest))).map_err(|_| first)
            }
            seats => seats,
        }
    }

    /// The same as [`Self::reserve`]. The part at `stuck` has met the obstruction.
    fn reserve_for_parts(
        &mut self,
        parts: &[&'a JobRecord],
        stuck: usize,
        obstruction: &Obstruction,
        was_promised: bool,
    ) {
        let queries: Vec<_> = parts.iter().map(|part| Query::of_class(self.state, &part.class)).collect();
        let bottlenecks_of =
            |offset: usize| self.bottlenecks_of(parts[offset], &queries[offset], obstruction, was_promised);
        let ahead = bottlenecks_of(stuck).iter().map(|it| self.reserved_for.get(it).copied().unwrap_or(0)).min();
        let Some(ahead) = ahead else { return };
        let bottlenecks: BTreeSet<_> = (0..parts.len()).flat_map(bottlenecks_of).collect();
        let depth = self.state.settings().backfill_reservations;
        let may_jump = ahead < depth + PROMISE_DEPTH && parts.iter().any(|part| self.may_jump_the_queue(part));
        let may_reserve = !queries.iter().any(|query| query.has_flag(QosFlag::NoReserve));
        if !may_reserve || !(was_promised || ahead < depth || may_jump) {
            return parts.iter().for_each(|part| self.ranking.add_blocked(part));
        }
        let Some((from, seats)) = self.earliest_for_parts(parts, &queries) else { return };
        bottlenecks.into_iter().for_each(|bottleneck| *self.reserved_for.entry(bottleneck).or_default() += 1);

        let earns_a_promise = |(part, seat): (&&JobRecord, &Seat<Placement>)| {
            let opening = Opening { from, partition: seat.partition.clone(), placement: seat.placed.clone() };
            self.earns_a_promise(part, &seat.query, obstruction, &opening, ahead == 0)
        };
        let is_promised = was_promised || parts.iter().zip(&seats).any(earns_a_promise);
        parts.iter().for_each(|part| self.ranking.add_blocked(part));
        if is_promised {
            parts.iter().for_each(|part| self.promise(part));
        } else if ahead >= depth {
            return;
        }
        let holds_nodes = match obstruction {
            Obstruction::NoRoom => true,
            Obstruction::Denied(Denial::Limit(_)) if !is_promised => false,
            Obstruction::Denied(_) => self.timeline.is_foreseeable(from),
        };
        for (part, Seat { query, partition, wanted, placed, .. }) in parts.iter().zip(seats) {
            self.claim_pools(part, &query, &partition, || wanted, from);
            if holds_nodes {
                self.reserve_nodes(part, &query, &placed, from);
            }
        }
    }

    fn earliest_for_parts(
        &self,
        parts: &[&JobRecord],
        queries: &[Query],
    ) -> Option<(Moment, Vec<Seat<'a, Placement>>)> {
        let mut moments = BTreeSet::new();
        for query in queries {
            moments.extend(query.open_partitions().flat_map(|partition| self.moments_of_release(query, partition)));
        }
        let open_at = |&from: &Moment| Some((from, self.seat_later(parts, from).ok()?));
        // As for one job, room only grows until a part would run into one more reservation.
        let last_starts =
            |from: Moment| queries.iter().map(move |query| self.timeline.last_start_before(query.end(from)));
        Vec::from_iter(moments)
            .chunk_by(|&a, &b| last_starts(a).eq(last_starts(b)))
            .find_map(|stretch| first_open(stretch, open_at))
    }
}
