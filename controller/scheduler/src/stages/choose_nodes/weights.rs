//! Keeps a job off heavier nodes while lighter ones hold it, even if that takes more of them.

use super::placement::{Placement, largest};
use crate::query::Query;
use crate::stages::filter_nodes::Offer;

/// `offers` are best first, so those that the job does not name are sorted by weight.
pub fn on_lightest(
    query: &Query,
    offers: &[Offer],
    place: impl Fn(&[Offer]) -> Option<Placement>,
) -> Option<Placement> {
    let anywhere = place(offers)?;
    let weight = |id| if query.requires(id) { 0 } else { query.node(id).group.weight() };
    let lightest = offers.get(query.required.len()).map_or(0, |offer| weight(offer.node));
    let heaviest = anywhere.0.keys().map(|&id| weight(id)).max()?;
    // The first node that holds a job of one node is the lightest that does.
    let has_one_node = matches!(query.request.task_groups(), [only] if *only.node_counts().end() == 1);
    if heaviest <= lightest || (has_one_node && query.features_of_job().is_none()) {
        return Some(anywhere);
    }
    let lighter_by = |less: u64| {
        let light = offers.partition_point(|offer| u64::from(weight(offer.node)) <= u64::from(heaviest) - less);
        place(&offers[..light]).filter(|placement| placement.is_as_large_as(&anywhere, query))
    };
    match largest((heaviest - lightest).into(), |less| lighter_by(less).is_some()) {
        0 => Some(anywhere),
        less => lighter_by(less),
    }
}
