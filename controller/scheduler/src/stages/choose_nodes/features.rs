//! The features that no single node settles: those that a job prefers, has alike on all nodes, or counts.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rota_model::features::Features;
use rota_state::NodeId;

use super::placement::{Placement, least_on_a_node, room};
use crate::query::Query;
use crate::stages::filter_nodes::Offer;

pub fn on_preferred(
    query: &Query,
    offers: &[Offer],
    place: impl Fn(&[Offer]) -> Option<Placement>,
) -> Option<Placement> {
    let preferred = &query.request.layout.preferred_features;
    if !preferred.is_empty()
        && let Ok(preferred) = Features::parse(preferred)
        && let Some(placement) = place(&those_with(query, offers, &preferred))
    {
        return Some(placement);
    }
    place(offers)
}

pub fn on_alike(query: &Query, offers: &[Offer], place: impl Fn(&[Offer]) -> Option<Placement>) -> Option<Placement> {
    match query.features_of_job().map_or(&[][..], Features::alternatives) {
        [] => place(offers),
        all => all.iter().find_map(|one| place(&those_with(query, offers, one))),
    }
}

fn those_with(query: &Query, offers: &[Offer], features: &Features) -> Vec<Offer> {
    offers.iter().filter(|offer| features.are_met_by(&query.node(offer.node).group.features)).cloned().collect()
}

/// Picks nodes for the counts, and goes on as if the job had named them. It tries the best, and then the roomiest.
pub fn with_counts(
    query: &Query,
    offers: &[Offer],
    place: impl Fn(&Query, &[Offer]) -> Option<Placement>,
) -> Option<Placement> {
    let counts: Vec<_> = query.features_of_job().into_iter().flat_map(Features::counts).collect();
    if counts.is_empty() {
        return place(query, offers);
    }
    let rooms = offers.iter().map(|offer| (offer.node, room(query, offer, 0, &[0], query.most_tasks())));
    let best: Vec<_> = rooms.filter(|&(_, room)| room >= least_on_a_node(query)).collect();
    let mut roomiest = best.clone();
    roomiest.sort_by_key(|&(node, room)| (!query.requires(node), Reverse(room)));
    [best, roomiest].into_iter().find_map(|order| {
        let query = query.requiring(&pick(query, &counts, order.into_iter().map(|(node, _)| node))?);
        let mut offers = offers.to_vec();
        offers.sort_by_key(|offer| !query.requires(offer.node));
        place(&query, &offers)
    })
}

/// Which of the counted features a node has.
type Kind = Vec<bool>;

/// The nodes that are picked for one count.
struct Quota {
    missing: u32,
    nodes: BTreeMap<Kind, Vec<NodeId>>,
}

/// The first nodes that make up all counts.
fn pick(query: &Query, counts: &[(&Features, u32)], mut nodes: impl Iterator<Item = NodeId>) -> Option<Vec<NodeId>> {
    let mut quotas: Vec<_> = counts.iter().map(|&(_, missing)| Quota { missing, nodes: BTreeMap::new() }).collect();
    // Once a node has found no place, no other of its kind will.
    let mut unwanted = BTreeSet::new();
    while quotas.iter().any(|quota| quota.missing > 0) {
        let node = nodes.next()?;
        let kind: Kind = counts.iter().map(|(it, _)| it.are_met_by(&query.node(node).group.features)).collect();
        if !unwanted.contains(&kind) && !seat(&mut quotas, &kind, node, &mut vec![false; counts.len()]) {
            unwanted.insert(kind);
        }
    }
    Some(quotas.into_iter().flat_map(|quota| quota.nodes.into_values().flatten()).collect())
}

/// A node with several of the features moves over where that lets this one in.
fn seat(quotas: &mut [Quota], kind: &Kind, node: NodeId, tried: &mut [bool]) -> bool {
    for i in (0..quotas.len()).filter(|&i| kind[i]) {
        if std::mem::replace(&mut tried[i], true) {
            continue;
        }
        if quotas[i].missing > 0 {
            quotas[i].missing -= 1;
        } else {
            let others: Vec<_> =
                quotas[i].nodes.iter().filter_map(|(kind, all)| Some((kind.clone(), *all.last()?))).collect();
            let Some((moved, _)) = others.into_iter().find(|(kind, other)| seat(quotas, kind, *other, tried)) else {
                continue;
            };
            quotas[i].nodes.entry(moved).or_default().pop();
        }
        quotas[i].nodes.entry(kind.clone()).or_default().push(node);
        return true;
    }
    false
}
