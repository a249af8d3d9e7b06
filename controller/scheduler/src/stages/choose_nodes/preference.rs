//! Which nodes a job would rather have, and the offers kept in that order through a pass.

use std::collections::BTreeMap;

use rota_model::request::GPU;
use rota_model::{Bytes, PowerPhase, Request, Uid};
use rota_state::NodeId;

use crate::query::Query;
use crate::stages::filter_nodes::{NodeFilter, Offer};
use crate::timeline::Timeline;

const LISTS_KEPT: usize = 64;
/// After more claims than this, sorting anew costs less than moving each offer.
const MOST_MOVES: usize = 256;

/// The criteria by which offers are sorted, the weightiest first. The lower is the better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Preference {
    /// The job does not name this node.
    is_optional: bool,
    /// Where nodes that are not on are offered, those that will be soonest come first.
    power: Option<PowerPhase>,
    weight: u32,
    /// The node has GPUs, and the job needs none.
    wastes_gpus: bool,
    /// The tightest fit leaves the large holes for large jobs.
    free_cpus: u64,
    free_memory: Bytes,
    node: NodeId,
}

impl Preference {
    fn of(query: &Query, offer: &Offer) -> Self {
        let has_gpus = query.node(offer.node).size.counter(GPU) > 0;
        Self {
            is_optional: !query.requires(offer.node),
            power: query.node(offer.node).power_phase(),
            weight: query.node(offer.node).group.weight(),
            wastes_gpus: has_gpus && !query.request.all_demands().any(|demand| demand.is_gpu()),
            free_cpus: offer.free.cpus,
            free_memory: offer.free.memory,
            node: offer.node,
        }
    }
}

/// Also drops the offers without a CPU.
pub fn sort_best_first(query: &Query, offers: &mut Vec<Offer>) {
    offers.retain(|offer| offer.free.cpus > 0);
    offers.sort_by_cached_key(|offer| Preference::of(query, offer));
}

/// The offers for a start now, by request and partition. With them, the next job of a class need not look at every
/// node again.
#[derive(Default)]
pub struct SortedOffers(BTreeMap<Request, BTreeMap<String, List>>);

struct List {
    offers: Vec<Offer>,
    /// How many of the timeline's claims they reflect.
    claims_seen: usize,
    /// Set if they are for one user alone, since some nodes are kept from others.
    owner: Option<Uid>,
}

impl SortedOffers {
    /// Lets `choose` pick from the offers, best first. If it finds nothing they are not kept, since the job's class
    /// gets no further turn.
    pub fn choose<T>(
        &mut self,
        filter: &NodeFilter,
        timeline: &Timeline,
        query: &Query,
        partition: &str,
        choose: impl FnOnce(&[Offer]) -> Option<T>,
    ) -> Option<T> {
        let claimed = timeline.claimed_nodes();
        let owner = query.owner.filter(|_| timeline.minds_owners(query));
        let offers = match self.0.get_mut(&query.request).and_then(|lists| lists.remove(partition)) {
            Some(List { mut offers, claims_seen, owner: theirs })
                if claimed.len() - claims_seen <= MOST_MOVES && theirs == owner =>
            {
                claimed[claims_seen..].iter().for_each(|&node| revise(timeline, query, &mut offers, node));
                offers
            }
            _ => {
                let mut offers = filter.offers(timeline, query, partition, timeline.now);
                sort_best_first(query, &mut offers);
                offers
            }
        };
        let chosen = choose(&offers)?;
        if self.0.len() < LISTS_KEPT || self.0.contains_key(&query.request) {
            let list = List { offers, claims_seen: claimed.len(), owner };
            self.0.entry(query.request.clone()).or_default().insert(partition.into(), list);
        }
        Some(chosen)
    }
}

/// A claim only takes away, so the node's offer can only move ahead, or go.
fn revise(timeline: &Timeline, query: &Query, offers: &mut Vec<Offer>, node: NodeId) {
    let Some(from) = offers.iter().position(|offer| offer.node == node) else { return };
    offers[from].free = timeline.free_for(query, node, timeline.now, query.end(timeline.now));
    if offers[from].free.cpus == 0 {
        offers.remove(from);
    } else {
        let preference = Preference::of(query, &offers[from]);
        let to = offers[..from].partition_point(|offer| Preference::of(query, offer) < preference);
        offers[to..=from].rotate_right(1);
    }
}
