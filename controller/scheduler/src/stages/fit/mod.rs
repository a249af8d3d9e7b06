//! The sixth stage: fits a placement onto the very CPUs and GPUs of its nodes, which makes it an allocation.

use std::collections::{BTreeMap, BinaryHeap};

use rota_model::request::GPU;
use rota_model::{Allocation, Amounts, BitSet, Demand, Moment, PartitionName, Scope, Shape, Share};
use rota_state::{NodeId, NodeRecord};

use super::choose_nodes::Placement;
use super::victims::Part;
use crate::billing::price;
use crate::query::Query;

/// Remembers the CPUs and GPUs that this pass has handed out, of which the ledger does not know yet.
#[derive(Default)]
pub struct Fitter(BTreeMap<NodeId, Taken>);

#[derive(Default)]
struct Taken {
    cpus: BitSet,
    gpus: BitSet,
}

impl Fitter {
    pub fn allocate(&self, query: &Query, placement: &Placement, partition: &PartitionName, now: Moment) -> Allocation {
        self.allocate_with(query, placement, partition, now, |_| None)
    }

    /// `vacated` is what other jobs are about to give back of a node. Those CPUs go first, so that free ones stay so.
    pub fn allocate_with<'p>(
        &self,
        query: &Query,
        placement: &Placement,
        partition: &PartitionName,
        now: Moment,
        vacated: impl Fn(NodeId) -> Option<&'p Part>,
    ) -> Allocation {
        let needs = exact_needs(query, placement);
        let mut shares: Vec<_> =
            needs.iter().map(|(id, need)| self.share(*id, query.node(*id), need, placement, vacated(*id))).collect();
        // The script runs on the first node, which users expect to be of their first group.
        shares.sort_by_key(|share| share.tasks.iter().position(|&tasks| tasks > 0));
        let licences = query.licences(placement.whole(query)).counters;
        let parts = shares.iter().filter_map(|share| {
            let id = query.state.ledger().node_id(&share.node)?;
            Some((id, query.node(id).amounts_of(share)))
        });
        let parts: Vec<_> = parts.collect();
        let billing = price(query, partition, &parts, &licences);
        let mut allocation = Allocation { licences, ..Allocation::new(partition.clone(), now, shares) };
        for (name, count) in parts.into_iter().flat_map(|(_, part)| part.counters).filter(|it| it.0.starts_with("gpu:"))
        {
            *allocation.typed_gpus.entry(name).or_default() += count;
        }
        if billing != allocation.billing() {
            allocation.billing = Some(billing);
        }
        allocation
    }

    pub fn record(&mut self, id: NodeId, share: &Share) {
        let taken = self.0.entry(id).or_default();
        taken.cpus.extend(share.cpus.iter());
        taken.gpus.extend(share.gpus.iter());
    }

    /// The CPUs and the GPUs that neither the ledger nor this pass has handed out.
    pub fn free(&self, id: NodeId, node: &NodeRecord) -> (BitSet, BitSet) {
        let (cpus, gpus) = (node.free_cpus(), node.free_gpus());
        match self.0.get(&id) {
            Some(taken) => (cpus.without(&taken.cpus), gpus.without(&taken.gpus)),
            None => (cpus, gpus),
        }
    }

    pub fn has_handed_out_any(&self, id: NodeId, cpus: &BitSet) -> bool {
        self.0.get(&id).is_some_and(|taken| !taken.cpus.is_disjoint(cpus))
    }

    fn share(
        &self,
        id: NodeId,
        node: &NodeRecord,
        need: &Amounts,
        placement: &Placement,
        vacated: Option<&Part>,
    ) -> Share {
        let (cpus, mut gpus) = self.free(id, node);
        gpus.extend(vacated.iter().flat_map(|part| part.gpus.iter()));
        let cpus = vacated.iter().flat_map(|part| part.cpus.iter()).chain(cpus.iter());
        let mut counters = need.counters.clone();
        counters.retain(|name, _| name.split(':').next() != Some(GPU));
        Share {
            node: node.name().into(),
            boot_id: node.boot_id().into(),
            tasks: placement.0[&id].clone(),
            cpus: cpus.take(need.cpus as usize).collect(),
            gpus: choose_gpus(&node.shape, &gpus, need),
            memory: need.memory,
            counters,
        }
    }
}

/// What a placement takes of each node, once no more GPUs are counted than the job asks for.
pub fn exact_needs(query: &Query, placement: &Placement) -> Vec<(NodeId, Amounts)> {
    let mut needs: Vec<_> = placement.needs(query).collect();
    give_back_surplus_gpus(query, placement, &mut needs);
    needs
}

/// Those of a named type first, then any. Too few if `free` lacks them.
pub fn choose_gpus(shape: &Shape, free: &BitSet, need: &Amounts) -> BitSet {
    let mut chosen = BitSet::default();
    for (name, &count) in &need.counters {
        if let Some(kind) = name.strip_prefix("gpu:") {
            chosen.extend(free.iter().filter(|&gpu| shape.gpu_kind(gpu) == kind).take(count as usize));
        }
    }
    let missing = (need.counter(GPU) as usize).saturating_sub(chosen.len());
    chosen.extend(free.without(&chosen).iter().take(missing));
    chosen
}

/// The one demand for GPUs, if that is a total.
pub fn gpu_total<'a>(demands: impl IntoIterator<Item = &'a Demand>) -> Option<&'a Demand> {
    let mut demands = demands.into_iter().filter(|demand| demand.is_gpu());
    let (Some(only), None) = (demands.next(), demands.next()) else { return None };
    (only.scope == Scope::Job && !only.whole_node).then_some(only)
}

/// Each node's part of a total is rounded up, which must not add up to an extra GPU. The largest parts give it back.
pub fn trim_to_total(parts: &mut [u64], total: u64) {
    let mut largest_first: BinaryHeap<_> = parts.iter().copied().zip(0..).collect();
    for _ in total..parts.iter().copied().fold(0, u64::saturating_add) {
        let Some((_, position)) = largest_first.pop() else { return };
        parts[position] -= 1;
        largest_first.push((parts[position], position));
    }
}

fn give_back_surplus_gpus(query: &Query, placement: &Placement, needs: &mut [(NodeId, Amounts)]) {
    let Some(total) = gpu_total(query.request.all_demands()) else { return };
    if query.request.exclusive || needs.len() == 1 {
        return;
    }
    let mut parts: Vec<_> = needs.iter().map(|(_, need)| need.counter(GPU)).collect();
    trim_to_total(&mut parts, total.amount);
    // The CPUs and memory that go with a GPU are given back with it.
    let mut request = query.request.clone();
    request.groups.iter_mut().for_each(|group| group.demands.retain(|demand| !demand.is_gpu()));
    let of_tasks = placement.whole(query).tasks;
    for ((id, need), gpus) in needs.iter_mut().zip(parts).filter(|((_, need), gpus)| need.counter(GPU) > *gpus) {
        request.demands.retain(|demand| !demand.is_gpu());
        request.demands.push(Demand::new(&total.resource, gpus, Scope::Node));
        need.limit_to(&request.need(&placement.0[id], of_tasks, &query.node(*id).size));
    }
}
