//! The features that no single node settles: those that a job prefers, has alike on all nodes, or counts.

use std::cmp::Reverse;

use rota_model::features::Features;
use rota_state::NodeId;

use super::placement::{Placement, room};
use crate::query::Query;
use crate::stages::filter_nodes::Offer;

type Place<'p> = &'p dyn Fn(&Query, &[Offer]) -> Option<Placement>;

/// `offers` are best first.
pub fn with_its_features(query: &Query, offers: &[Offer], place: Place) -> Option<Placement> {
    let preferred = &query.request.layout.preferred_features;
    if !preferred.is_empty()
        && let Ok(preferred) = Features::parse(preferred)
        && let Some(placement) = meeting(query, &those_with(query, offers, &preferred), query.features_of_job(), place)
    {
        return Some(placement);
    }
    meeting(query, offers, query.features_of_job(), place)
}

fn those_with(query: &Query, offers: &[Offer], features: &Features) -> Vec<Offer> {
    offers.iter().filter(|offer| features.are_met_by(&query.node(offer.node).group.features)).cloned().collect()
}

fn meeting(query: &Query, offers: &[Offer], features: Option<&Features>, place: Place) -> Option<Placement> {
    let Some(features) = features else { return place(query, offers) };
    match features.alternatives() {
        [] => with_counts(query, offers, features, place),
        all => all.iter().find_map(|one| with_counts(query, &those_with(query, offers, one), features, place)),
    }
}

/// Picks nodes for the counts, and goes on as if the job had named them. It tries the best, and then the roomiest.
fn with_counts(query: &Query, offers: &[Offer], features: &Features, place: Place) -> Option<Placement> {
    let counts: Vec<_> = features.counts().collect();
    if counts.is_empty() {
        return place(query, offers);
    }
    let group = &query.request.task_groups()[0];
    let least = if group.tasks == 0 { group.tasks_per_node.max(1).into() } else { 1 };
    let rooms = offers.iter().map(|offer| (offer.node, room(query, offer, 0, &[0], query.most_tasks())));
    let best: Vec<_> = rooms.filter(|&(_, room)| room >= least).collect();
    let mut roomiest = best.clone();
    roomiest.sort_by_key(|&(node, room)| (!query.requires(node), Reverse(room)));
    [best, roomiest].into_iter().find_map(|order| {
        let query = query.requiring(&pick(query, &counts, order.into_iter().map(|(node, _)| node))?);
        let mut offers = offers.to_vec();
        offers.sort_by_key(|offer| !query.requires(offer.node));
        place(&query, &offers)
    })
}

/// The first nodes that make up all counts. A node with several of the features moves over where that lets another in.
fn pick(query: &Query, counts: &[(&Features, u32)], mut nodes: impl Iterator<Item = NodeId>) -> Option<Vec<NodeId>> {
    let mut picked = vec![Vec::new(); counts.len()];
    while picked.iter().zip(counts).any(|(nodes, &(_, count))| nodes.len() < count as usize) {
        seat(query, counts, &mut picked, nodes.next()?, &mut vec![false; counts.len()]);
    }
    Some(picked.concat())
}

fn seat(
    query: &Query,
    counts: &[(&Features, u32)],
    picked: &mut [Vec<NodeId>],
    node: NodeId,
    tried: &mut [bool],
) -> bool {
    for (i, &(features, count)) in counts.iter().enumerate() {
        if tried[i] || !features.are_met_by(&query.node(node).group.features) {
            continue;
        }
        tried[i] = true;
        if picked[i].len() < count as usize {
            picked[i].push(node);
            return true;
        }
        for position in 0..picked[i].len() {
            let other = picked[i][position];
            if seat(query, counts, picked, other, tried) {
                picked[i][position] = node;
                return true;
            }
        }
    }
    false
}
