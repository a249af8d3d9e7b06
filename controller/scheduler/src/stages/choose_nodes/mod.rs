//! The fifth stage: which of the offered nodes a job takes, and how many tasks each gets.
//!
//! Of the nodes with its features it takes the lightest, of those the ones under the fewest switches, of those the
//! fewest, and among those the best by `Preference`.

mod allowed;
mod exhaustive;
mod features;
mod greedy;
mod network;
mod placement;
mod preference;
pub mod shortage;
mod vacancies;
mod weights;

use rota_model::Arrangement;
use rota_state::NodeRecord;

pub use self::allowed::choose_allowed;
use self::features::{on_alike, on_preferred, with_counts};
pub use self::greedy::spread;
use self::network::under_fewest_switches;
use self::placement::fits;
pub use self::placement::{Placement, largest, room};
pub use self::preference::{SortedOffers, sort_best_first};
pub use self::vacancies::Vacancies;
use self::weights::on_lightest;
use super::filter_nodes::{Offer, candidates};
use crate::query::Query;

/// Most jobs fit the first few nodes, which spares a look at thousands.
const NODES_TRIED_FIRST: usize = 16;

pub fn choose(query: &Query, partition: &str, mut offers: Vec<Offer>) -> Option<Placement> {
    sort_best_first(query, &mut offers);
    choose_from_sorted(query, partition, &offers)
}

fn choose_from_sorted(query: &Query, partition: &str, offers: &[Offer]) -> Option<Placement> {
    if query.ignores_layout {
        return on_fewest_nodes(query, partition, offers);
    }
    let counted =
        |offers: &[Offer]| with_counts(query, offers, |query, offers| on_fewest_nodes(query, partition, offers));
    let near = |offers: &[Offer]| under_fewest_switches(query, offers, counted);
    let alike = |offers: &[Offer]| on_alike(query, offers, near);
    on_preferred(query, offers, |offers| on_lightest(query, offers, alike))
}

fn on_fewest_nodes(query: &Query, partition: &str, offers: &[Offer]) -> Option<Placement> {
    // The nodes that the job names come first.
    if offers.iter().take_while(|offer| query.requires(offer.node)).count() < query.required.len() {
        return None;
    }
    let most_nodes = query.most_nodes(partition);
    let is_valid = |placement: &Placement| {
        placement.0.len() as u64 <= most_nodes && query.required.iter().flatten().all(|id| placement.0.contains_key(id))
    };
    if query.request.arrangement == Arrangement::Pack {
        return on_one_node(query, offers).filter(is_valid);
    }
    match greedy::place(query, offers, most_nodes).filter(is_valid) {
        // One group is placed exactly. Several can stand in each other's way.
        None if query.request.task_groups().len() > 1 => exhaustive::place(query, offers, most_nodes),
        placement => placement,
    }
}

/// Whether the job fits those of the partition's nodes that pass `is_usable`, were they empty.
pub fn fits_when_empty(query: &Query, partition: &str, is_usable: impl Fn(&NodeRecord) -> bool) -> bool {
    let fits_the_first = |count| {
        let usable = candidates(query, partition).filter(|(_, node)| is_usable(node));
        choose(query, partition, usable.take(count).map(Offer::when_empty).collect()).is_some()
    };
    fits_the_first(NODES_TRIED_FIRST) || fits_the_first(usize::MAX)
}

/// [`choose_allowed`] among all of the partition's nodes, were they empty.
pub fn choose_when_empty<E>(
    query: &Query,
    partition: &str,
    check: impl Fn(&Placement) -> Result<(), E>,
) -> Option<Result<Placement, E>> {
    let on_the_first = |count| {
        let mut offers: Vec<_> = candidates(query, partition).take(count).map(Offer::when_empty).collect();
        sort_best_first(query, &mut offers);
        choose_allowed(query, partition, &offers, &check)
    };
    on_the_first(NODES_TRIED_FIRST).filter(Result::is_ok).or_else(|| on_the_first(usize::MAX))
}

fn on_one_node(query: &Query, offers: &[Offer]) -> Option<Placement> {
    let groups = query.request.task_groups();
    let tasks = groups.iter().map(|group| u32::try_from(group.least_tasks()).ok()).collect::<Option<Vec<_>>>()?;
    let holds_all = |offer: &&Offer| {
        (0..groups.len()).all(|group| query.suits(group, query.node(offer.node)))
            && fits(query, offer, &tasks, query.request.least().tasks)
    };
    let node = offers.iter().find(holds_all)?.node;
    Some(Placement([(node, tasks)].into()))
}
