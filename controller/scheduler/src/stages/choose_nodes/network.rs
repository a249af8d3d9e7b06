//! Keeps a job under as few leaf switches as it can, and those under the lowest switch that joins them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rota_model::BitSet;
use rota_model::features::Features;

use super::placement::{Placement, largest, least_on_a_node, room};
use crate::query::Query;
use crate::stages::filter_nodes::Offer;

/// What the nodes of one leaf switch have for the job.
struct Leaf {
    /// Positions among the offers.
    offers: Vec<usize>,
    /// On as many of them as the job may have.
    tasks: u64,
}

/// `offers` are best first. No job spans switches that nothing joins.
pub fn under_fewest_switches(
    query: &Query,
    offers: &[Offer],
    place: impl Fn(&[Offer]) -> Option<Placement>,
) -> Option<Placement> {
    let (switches, anywhere) = (query.state.ledger().switches(), place(offers)?);
    if switches.is_empty() || anywhere.0.keys().map(|&id| switches.leaf_of(id)).collect::<BitSet>().len() == 1 {
        return Some(anywhere);
    }
    let leaves = roomiest_first(query, offers);
    let best_of = |reach: &BitSet, count: u64| -> Vec<_> {
        leaves.iter().filter(|(number, _)| reach.contains(*number)).take(count as usize).map(|(_, leaf)| leaf).collect()
    };
    let place_under = |leaves: Vec<&Leaf>| {
        let mut positions: Vec<_> = leaves.iter().flat_map(|leaf| &leaf.offers).copied().collect();
        positions.sort_unstable();
        place(&positions.into_iter().map(|position| offers[position].clone()).collect::<Vec<_>>())
    };

    let most = most_leaves(query, &anywhere).min(leaves.len() as u64);
    let widest = switches.roots().iter().filter_map(|root| place_under(best_of(root, most)));
    let widest = widest.max_by_key(|placement| (placement.whole(query).tasks, placement.0.len()))?;
    let tasks = widest.whole(query).tasks;
    let try_under = |reach: &BitSet, count: u64| {
        let leaves = best_of(reach, count);
        if leaves.iter().map(|leaf| leaf.tasks).sum::<u64>() < tasks {
            return None;
        }
        place_under(leaves).filter(|placement| placement.is_as_large_as(&widest, query))
    };
    let fewest =
        most - largest(most - 1, |spared| switches.roots().iter().any(|it| try_under(it, most - spared).is_some()));

    // Of the switches of one height, the tightest leaves the large holes for large jobs.
    let rooms: BTreeMap<_, _> = leaves.iter().map(|(number, leaf)| (*number, leaf.offers.len())).collect();
    let room_under = |reach: &BitSet| reach.iter().filter_map(|leaf| rooms.get(&leaf)).sum::<usize>();
    let large_enough = switches.reaches().iter().filter(|it| it.len() as u64 >= fewest);
    let mut reaches: Vec<_> = large_enough.collect();
    reaches.sort_by_cached_key(|reach| (reach.len(), room_under(reach)));
    reaches.into_iter().find_map(|reach| try_under(reach, fewest)).or(Some(widest))
}

fn most_leaves(query: &Query, anywhere: &Placement) -> u64 {
    let named: BitSet =
        query.required.iter().flatten().map(|&id| query.state.ledger().switches().leaf_of(id)).collect();
    let blocks = match query.state.config().network.block_size {
        0 => u64::MAX,
        size => (anywhere.0.len() as u64).div_ceil(size.into()).max(named.len() as u64),
    };
    if query.holds_out_until.is_some() { blocks.min(query.request.layout.max_switches.into()) } else { blocks }
}

/// Each with its number. A leaf that holds the whole job comes before one that does not.
fn roomiest_first(query: &Query, offers: &[Offer]) -> Vec<(u32, Leaf)> {
    let (groups, mut rooms) = (query.request.task_groups(), BTreeMap::<u32, Vec<(usize, u64)>>::new());
    let nothing = vec![0; groups.len()];
    for (position, offer) in offers.iter().enumerate() {
        let tasks: u64 = (0..groups.len()).map(|group| room(query, offer, group, &nothing, query.most_tasks())).sum();
        if tasks >= least_on_a_node(query) {
            rooms.entry(query.state.ledger().switches().leaf_of(offer.node)).or_default().push((position, tasks));
        }
    }
    let (least_nodes, most_nodes) = if let [only] = groups { only.node_counts().into_inner() } else { (1, u64::MAX) };
    let leaf = |(number, mut rooms): (u32, Vec<(usize, u64)>)| {
        rooms.sort_by_key(|&(_, tasks)| Reverse(tasks));
        let tasks = rooms.iter().take(most_nodes as usize).map(|(_, tasks)| tasks).sum();
        (number, Leaf { offers: rooms.into_iter().map(|(position, _)| position).collect(), tasks })
    };
    let mut leaves: Vec<_> = rooms.into_iter().map(leaf).collect();
    leaves.sort_by_cached_key(|(_, leaf)| {
        let nodes = || leaf.offers.iter().map(|&position| offers[position].node);
        let having =
            |features: &Features| nodes().filter(|&id| features.are_met_by(&query.node(id).group.features)).count();
        let counts = query.features_of_job().into_iter().flat_map(Features::counts);
        let counted: usize = counts.map(|(features, count)| having(features).min(count as usize)).sum();
        Reverse((nodes().any(|id| query.requires(id)), counted, least_nodes.min(leaf.offers.len() as u64), leaf.tasks))
    });
    leaves
}
