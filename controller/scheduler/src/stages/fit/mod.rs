//! The sixth stage: fits a placement onto the very CPUs and GPUs of its nodes, which makes it an allocation.

mod cores;
mod gpus;
mod node;

use std::collections::{BTreeMap, BinaryHeap};

use rota_model::request::GPU;
use rota_model::{Allocation, Amounts, BitSet, Demand, Moment, PartitionName, Scope, Share};
use rota_state::{NodeId, NodeRecord};

pub use self::node::{Slots, Terms, fit_node};
use super::choose_nodes::Placement;
use crate::billing::price;
use crate::query::Query;

/// Remembers the CPUs and GPUs that this pass has handed out, of which the ledger does not know yet.
#[derive(Default)]
pub struct Fitter(BTreeMap<NodeId, Slots>);

/// What a job can have of a node. It takes all of one set of CPUs before any of the next.
pub struct Supply {
    pub cpus: Vec<BitSet>,
    pub gpus: BitSet,
}

impl Supply {
    pub fn all(&self) -> Slots {
        Slots { cpus: self.cpus.iter().fold(BitSet::default(), |all, it| all.union(it)), gpus: self.gpus.clone() }
    }

    fn fit(self, query: &Query, node: &NodeRecord, tasks: &[u32], need: &Amounts) -> Option<Slots> {
        let terms = query.terms(tasks);
        if query.depends_on_sockets() {
            return fit_node(&node.shape, &self.all(), need, &terms);
        }
        let mut taken = BitSet::default();
        for cpus in self.cpus {
            let missing = need.cpus - taken.len() as u64;
            if cpus.len() as u64 >= missing {
                let (free, need) = (Slots { cpus, gpus: self.gpus }, Amounts { cpus: missing, ..need.clone() });
                return fit_node(&node.shape, &free, &need, &terms)
                    .map(|it| Slots { cpus: it.cpus.union(&taken), ..it });
            }
            taken = taken.union(&cpus);
        }
        None
    }
}

impl Fitter {
    /// Of what is free.
    pub fn allocate(
        &self,
        query: &Query,
        placement: &Placement,
        partition: &PartitionName,
        now: Moment,
    ) -> Option<Allocation> {
        let free = |id| {
            let Slots { cpus, gpus } = self.free(id, query.node(id));
            Supply { cpus: vec![cpus], gpus }
        };
        allocate_from(query, placement, partition, now, free)
    }

    pub fn record(&mut self, id: NodeId, share: &Share) {
        let taken = self.0.entry(id).or_default();
        taken.cpus.extend(share.cpus.iter());
        taken.gpus.extend(share.gpus.iter());
    }

    /// What neither the ledger nor this pass has handed out.
    pub fn free(&self, id: NodeId, node: &NodeRecord) -> Slots {
        let (cpus, gpus) = (node.free_cpus(), node.free_gpus());
        match self.0.get(&id) {
            Some(taken) => Slots { cpus: cpus.without(&taken.cpus), gpus: gpus.without(&taken.gpus) },
            None => Slots { cpus, gpus },
        }
    }

    pub fn has_handed_out_any(&self, id: NodeId, cpus: &BitSet) -> bool {
        self.0.get(&id).is_some_and(|taken| !taken.cpus.is_disjoint(cpus))
    }

    pub fn has_touched(&self, id: NodeId) -> bool {
        self.0.contains_key(&id)
    }
}

/// `None` if the counts suffice, and the sockets do not.
pub fn allocate_from(
    query: &Query,
    placement: &Placement,
    partition: &PartitionName,
    now: Moment,
    supply: impl Fn(NodeId) -> Supply,
) -> Option<Allocation> {
    let (jobs_per_cpu, mut shares) = (query.jobs_per_cpu(partition), Vec::new());
    for (id, need) in exact_needs(query, placement) {
        let (node, tasks) = (query.node(id), placement.0[&id].clone());
        let Slots { cpus, gpus } = supply(id).fit(query, node, &tasks, &need)?;
        let Amounts { memory, mut counters, .. } = need;
        counters.retain(|name, _| name.split(':').next() != Some(GPU));
        shares.push(Share {
            node: node.name().into(),
            boot_id: node.boot_id().into(),
            tasks,
            cpus,
            topology: node.shape.topology,
            jobs_per_cpu,
            is_for_one_user: query.is_for_one_user,
            gpus,
            memory,
            counters,
        });
    }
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
    for (name, count) in parts.into_iter().flat_map(|(_, part)| part.counters).filter(|it| it.0.starts_with("gpu:")) {
        *allocation.typed_gpus.entry(name).or_default() += count;
    }
    if billing != allocation.billing() {
        allocation.billing = Some(billing);
    }
    Some(allocation)
}

/// What a placement takes of each node, once no more GPUs are counted than the job asks for.
pub fn exact_needs(query: &Query, placement: &Placement) -> Vec<(NodeId, Amounts)> {
    let mut needs: Vec<_> = placement.needs(query).collect();
    give_back_surplus_gpus(query, placement, &mut needs);
    needs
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
        let node = query.node(*id);
        need.limit_to(&request.need(&placement.0[id], of_tasks, &node.size, query.grain(node)));
    }
}
