//! What the parts of a heterogeneous job need beyond their own requests: nodes that no two share, and room for their
//! sum within limits and licences. Admission and passes both ask here.

use std::cell::Cell;
use std::collections::BTreeSet;

use rota_model::{Amounts, PartitionName};
use rota_state::{Class, NodeId};

use crate::query::Query;
use crate::stages::choose_nodes::{fits_when_empty, largest};
use crate::stages::may_run::limits::excess;
use crate::stages::may_run::rules::Rule;
use crate::stages::may_run::{Denial, Wanted, check_licences};
use crate::timeline::CENTURY;

/// Of the placements that one search tries beyond a few for each part. Each may look at every node.
const MOST_EXTRA_TRIES: usize = 512;
const MOST_NODES_LOOKED_AT: usize = 200_000;
const TRIES_PER_PART: usize = 8;

/// Where one part would run.
pub struct Seat<'a, T> {
    /// With the time limit that it would get.
    pub query: Query<'a>,
    pub partition: PartitionName,
    pub nodes: Vec<NodeId>,
    pub wanted: Wanted,
    pub placed: T,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unseated<E> {
    /// The part at this offset has no place even by itself.
    Alone(usize, E),
    /// Each has one, but they need the same nodes.
    Together,
}

/// Finds nodes for each part. `seat` places the part at an offset by itself, and `spare_tries` is drawn on by a search
/// that has to go back on its choices.
pub fn seat_apart<'a, T, E>(
    queries: &[Query<'a>],
    spare_tries: &Cell<usize>,
    seat: impl Fn(usize, Query<'a>) -> Result<Seat<'a, T>, E>,
) -> Result<Vec<Seat<'a, T>>, Unseated<E>> {
    let named_by_others = |own: usize| {
        let others = queries.iter().enumerate().filter(|&(offset, _)| offset != own);
        others.flat_map(|(_, query)| query.required.iter().flatten().copied()).collect()
    };
    let own_tries = TRIES_PER_PART * queries.len();
    let extra = (MOST_NODES_LOOKED_AT / queries[0].state.ledger().node_count().max(1)).min(MOST_EXTRA_TRIES);
    let extra = extra.min(spare_tries.get());
    let mut search = Search { queries, seat: &seat, tries_left: own_tries + extra };
    for (offset, query) in queries.iter().enumerate() {
        seat(offset, query.clone()).map_err(|cause| Unseated::Alone(offset, cause))?;
    }
    let seats = search.within((0..queries.len()).map(named_by_others).collect());
    spare_tries.set(spare_tries.get() - extra.saturating_sub(search.tries_left));
    seats.ok_or(Unseated::Together)
}

struct Search<'s, 'a, F> {
    queries: &'s [Query<'a>],
    seat: &'s F,
    tries_left: usize,
}

impl<'a, T, E, F: Fn(usize, Query<'a>) -> Result<Seat<'a, T>, E>> Search<'_, 'a, F> {
    /// `barred` has the nodes that each part must keep off.
    fn within(&mut self, mut barred: Vec<BTreeSet<NodeId>>) -> Option<Vec<Seat<'a, T>>> {
        let (mut seats, mut taken) = (Vec::new(), BTreeSet::new());
        while let Some(own) = barred.get(seats.len()) {
            let Some(seat) = self.seat_off(seats.len(), own.union(&taken)) else { break };
            taken.extend(&seat.nodes);
            seats.push(seat);
        }
        let stuck = seats.len();
        let Some(own) = barred.get(stuck) else { return Some(seats) };
        let wanted = self.seat_off(stuck, own.iter())?.nodes;
        let contested = *wanted.iter().find(|node| taken.contains(node))?;
        let kept_for_it = |nodes: &[NodeId]| {
            let mut barred = barred.clone();
            barred.iter_mut().enumerate().filter(|(offset, _)| *offset != stuck).for_each(|(_, it)| it.extend(nodes));
            barred
        };
        // Giving it all that it wants mostly settles it. If not, it either gets the one node or does without.
        if wanted.len() > 1
            && let Some(seats) = self.within(kept_for_it(&wanted))
        {
            return Some(seats);
        }
        self.within(kept_for_it(&[contested])).or_else(|| {
            barred[stuck].insert(contested);
            self.within(barred)
        })
    }

    fn seat_off<'n>(&mut self, offset: usize, nodes: impl Iterator<Item = &'n NodeId>) -> Option<Seat<'a, T>> {
        self.tries_left = self.tries_left.checked_sub(1)?;
        (self.seat)(offset, self.queries[offset].without(nodes.copied())).ok()
    }
}

/// With its ranges cut to the least with which it fits empty nodes.
pub fn at_its_smallest<'a>(query: &Query<'a>) -> Query<'a> {
    let is_too_small = |growth| {
        let narrower = query.grown_by_at_most(growth);
        !query.request.partitions.iter().any(|partition| fits_when_empty(&narrower, partition, |_| true))
    };
    query.grown_by_at_most(if is_too_small(0) { largest(query.most_growth(), is_too_small) + 1 } else { 0 })
}

/// Whether limits and licences have room for each part beside the earlier ones. The error has the part's offset.
pub fn check_sums<T>(
    classes: &[&Class],
    seats: &[Seat<T>],
    in_use: impl Fn(&Query, &Rule) -> u64,
    licences_in_use: impl Fn(&Query) -> Amounts,
) -> Result<(), (usize, Denial)> {
    let mut licences = Amounts::default();
    for (offset, Seat { query, partition, wanted, .. }) in seats.iter().enumerate() {
        let of_earlier = |rule: &Rule| {
            let pays = |(class, seat): &(&&Class, &Seat<T>)| {
                query.state.rulebook().payers(class, std::slice::from_ref(&seat.partition)).contains(&rule.payer)
            };
            let toward = |(_, seat): (_, &Seat<T>)| {
                seat.wanted.toward(rule, seat.query.time_in(&seat.partition).unwrap_or(CENTURY))
            };
            classes.iter().zip(&seats[..offset]).filter(pays).map(toward).fold(0, u64::saturating_add)
        };
        if let Some(mut excess) =
            excess(query, partition, wanted, |rule| in_use(query, rule).saturating_add(of_earlier(rule)))
        {
            // It is the job as a whole that wants too much.
            let earlier = of_earlier(&excess.rule).min(excess.in_use);
            (excess.in_use, excess.wanted) = (excess.in_use - earlier, excess.wanted.saturating_add(earlier));
            return Err((offset, Denial::Limit(excess.into())));
        }
        licences.add(&wanted.licences);
        check_licences(query, licences.clone(), || licences_in_use(query)).map_err(|denial| (offset, denial))?;
    }
    Ok(())
}
