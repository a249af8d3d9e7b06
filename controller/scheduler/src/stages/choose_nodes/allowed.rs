//! Keeps a job whose size is open within its owner's limits, and within the licences.
//!
//! A range takes as much as is free, and a job that wants whole nodes gets whatever those have.

use std::collections::BTreeSet;

use rota_model::request::GPU;

use super::choose_from_sorted;
use super::placement::{Placement, largest};
use crate::query::Query;
use crate::stages::filter_nodes::Offer;

/// The largest placement that passes `check`, or else why the first did not. `None` if the job has no room at all.
/// `offers` are best first.
pub fn choose_allowed<E>(
    query: &Query,
    partition: &str,
    offers: &[Offer],
    check: impl Fn(&Placement) -> Result<(), E>,
) -> Option<Result<Placement, E>> {
    let first = choose_from_sorted(query, partition, offers)?;
    let Err(objection) = check(&first) else { return Some(Ok(first)) };
    let is_allowed = |placement: &Placement| check(placement).is_ok();
    let shrunk = |offers: &[Offer]| shrink(query, partition, offers, is_allowed);
    let takes_whole_nodes = query.request.exclusive || query.request.all_demands().any(|demand| demand.whole_node);
    let found = shrunk(offers).or_else(|| takes_whole_nodes.then(|| on_smaller_nodes(query, offers, shrunk))?);
    Some(found.ok_or(objection))
}

fn shrink(
    query: &Query,
    partition: &str,
    offers: &[Offer],
    is_allowed: impl Fn(&Placement) -> bool,
) -> Option<Placement> {
    let place = |growth| choose_from_sorted(&query.grown_by_at_most(growth), partition, offers);
    // Too few nodes may have no room, which says nothing about more.
    let growth = largest(query.most_growth(), |growth| place(growth).is_none_or(|placement| is_allowed(&placement)));
    place(growth).filter(is_allowed)
}

/// Leaves out the largest nodes, a size at a time.
fn on_smaller_nodes(
    query: &Query,
    offers: &[Offer],
    place: impl Fn(&[Offer]) -> Option<Placement>,
) -> Option<Placement> {
    let size = |offer: &Offer| {
        let size = &query.node(offer.node).size;
        (size.cpus, size.counter(GPU))
    };
    let sizes: BTreeSet<_> = offers.iter().map(size).collect();
    sizes.into_iter().rev().find_map(|(most_cpus, most_gpus)| {
        let is_small_enough = |offer: &&Offer| size(offer).0 <= most_cpus && size(offer).1 <= most_gpus;
        place(&offers.iter().filter(is_small_enough).cloned().collect::<Vec<_>>())
    })
}
