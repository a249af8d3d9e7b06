//! The fifth stage: which of the offered nodes a job takes, and how many tasks each gets.
//!
//! It takes the fewest nodes, and among those the best by `Preference`.

mod exhaustive;
mod greedy;
mod placement;
mod preference;
pub mod shortage;

use rota_proto::Arrangement;
use rota_state::Node;

pub use self::greedy::spread;
pub use self::placement::{Placement, largest};
pub use self::preference::SortedOffers;
use self::preference::sort_best_first;
use super::filter_nodes::{Offer, candidates};
use crate::shape::Shape;

/// Most jobs fit the first few nodes, which spares a look at thousands.
const NODES_TRIED_FIRST: usize = 16;

pub fn choose(shape: &Shape, partition: &str, mut offers: Vec<Offer>) -> Option<Placement> {
    sort_best_first(shape, &mut offers);
    choose_from_sorted(shape, partition, &offers)
}

pub fn choose_from_sorted(shape: &Shape, partition: &str, offers: &[Offer]) -> Option<Placement> {
    // The nodes that the job names come first.
    if offers.iter().take_while(|offer| shape.requires(offer.node)).count() < shape.required.len() {
        return None;
    }
    let most_nodes = shape.most_nodes(partition);
    let is_valid = |placement: &Placement| {
        placement.0.len() as u64 <= most_nodes && shape.required.iter().flatten().all(|id| placement.0.contains_key(id))
    };
    if shape.request.arrangement() == Arrangement::Pack {
        return on_one_node(shape, offers).filter(is_valid);
    }
    match greedy::place(shape, offers, most_nodes).filter(is_valid) {
        // One group is placed exactly. Several can stand in each other's way.
        None if shape.request.task_groups().len() > 1 => exhaustive::place(shape, offers, most_nodes),
        placement => placement,
    }
}

/// Whether the job fits those of the partition's nodes that pass `is_usable`, were they empty.
pub fn fits_when_empty(shape: &Shape, partition: &str, is_usable: impl Fn(&Node) -> bool) -> bool {
    let fits_the_first = |count| {
        let usable = candidates(shape, partition).filter(|(_, node)| is_usable(node));
        choose(shape, partition, usable.take(count).map(Offer::when_empty).collect()).is_some()
    };
    fits_the_first(NODES_TRIED_FIRST) || fits_the_first(usize::MAX)
}

fn on_one_node(shape: &Shape, offers: &[Offer]) -> Option<Placement> {
    let groups = shape.request.task_groups();
    let tasks = groups.iter().map(|group| u32::try_from(group.least_tasks()).ok()).collect::<Option<Vec<_>>>()?;
    let fits = |offer: &&Offer| {
        let node = shape.node(offer.node);
        (0..groups.len()).all(|group| shape.suits(group, node))
            && offer.free.covers(&shape.need(&tasks, shape.request.least().tasks, node))
    };
    let node = offers.iter().find(fits)?.node;
    Some(Placement([(node, tasks)].into()))
}
