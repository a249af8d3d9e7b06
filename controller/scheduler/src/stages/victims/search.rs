//! Finds cheap victims that make room for a job, and spares each one that it can do without.
//!
//! The cheapest set is a knapsack problem. So two orders are tried: the cheapest jobs first, which suits a job whose
//! tasks may spread, and the cheapest nodes first, which suits one that needs much of each.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::{Amounts, Moment};
use rota_state::NodeId;

use super::{Candidate, Cost};
use crate::query::Query;
use crate::stages::choose_nodes::{Placement, largest};
use crate::stages::filter_nodes::Offer;

pub struct Search<'q, 's, 'a> {
    query: &'q Query<'a>,
    /// The cheapest first. Everything else names them by their position here.
    candidates: Vec<&'s Candidate<'a>>,
    nodes: BTreeMap<NodeId, Occupancy<'s>>,
}

struct Occupancy<'s> {
    /// What is in use at each moment at which that can peak while the job runs.
    uses: Vec<(Moment, Amounts)>,
    /// What each candidate there would give back.
    parts: BTreeMap<usize, &'s Amounts>,
}

pub struct Choice<'s, 'a> {
    pub placement: Placement,
    pub victims: Vec<&'s Candidate<'a>>,
}

type Chosen = BTreeSet<usize>;

impl<'q, 's, 'a> Search<'q, 's, 'a> {
    /// `candidates` come cheapest first, and `nodes` with their use.
    pub fn new(
        query: &'q Query<'a>,
        candidates: Vec<&'s Candidate<'a>>,
        nodes: impl Iterator<Item = (NodeId, Vec<(Moment, Amounts)>)>,
    ) -> Self {
        let mut nodes: BTreeMap<_, _> =
            nodes.map(|(id, uses)| (id, Occupancy { uses, parts: BTreeMap::new() })).collect();
        for (position, candidate) in candidates.iter().enumerate() {
            for (id, part) in &candidate.parts {
                nodes.entry(*id).and_modify(|node| _ = node.parts.insert(position, &part.amounts));
            }
        }
        Self { query, candidates, nodes }
    }

    /// What the nodes would have if every candidate gave way.
    pub fn best_offers(&self) -> Vec<Offer> {
        self.offers(|_| true)
    }

    /// `place` is the stage that chooses nodes.
    pub fn run(&self, place: impl Fn(Vec<Offer>) -> Option<Placement>) -> Option<Choice<'s, 'a>> {
        let by_job: Vec<_> = (0..self.candidates.len()).collect();
        let first = self.shortest_start_of(&by_job, &place)?;
        let mut largest_need = Amounts::default();
        first.0.claims(self.query).for_each(|(_, need)| largest_need.raise_to(&need));
        let mut by_node: Vec<_> = self.nodes.keys().filter_map(|&id| self.cheapest_on(id, &largest_need)).collect();
        by_node.sort_by_cached_key(|chosen| self.cost(chosen));
        let second = self.shortest_start_of(&by_node.into_iter().flatten().collect::<Vec<_>>(), &place);
        let (placement, chosen) = [first].into_iter().chain(second).min_by_key(|(_, chosen)| self.cost(chosen))?;
        Some(Choice { placement, victims: chosen.into_iter().map(|position| self.candidates[position]).collect() })
    }

    /// The fewest from the start of `order` with which the job has room, less those that it does not need.
    fn shortest_start_of(
        &self,
        order: &[usize],
        place: &impl Fn(Vec<Offer>) -> Option<Placement>,
    ) -> Option<(Placement, Chosen)> {
        let mut turns = vec![u64::MAX; self.candidates.len()];
        order.iter().enumerate().rev().for_each(|(turn, &position)| turns[position] = turn as u64);
        let with_first = |count: u64| place(self.offers(|position| turns[position] < count));
        let all = order.len() as u64;
        with_first(all)?;
        let count = all - largest(all, |spared| with_first(all - spared).is_some());
        let placement = with_first(count)?;
        let needs = placement.claims(self.query).collect();
        let chosen = self.needed_of(order[..count as usize].iter().copied().collect(), &needs);
        Some((placement, chosen))
    }

    /// The cheapest few or the cheapest one, whichever costs less.
    fn cheapest_on(&self, id: NodeId, need: &Amounts) -> Option<Chosen> {
        let all: Vec<_> = self.nodes[&id].parts.keys().copied().collect();
        let suffice = |some: &[usize]| self.free(id, some.iter().copied()).covers(need);
        if !suffice(&all) {
            return None;
        }
        let spared = largest(all.len() as u64, |spared| suffice(&all[..all.len() - spared as usize])) as usize;
        let few = self.needed_of(all[..all.len() - spared].iter().copied().collect(), &[(id, need.clone())].into());
        let one = all.iter().find(|&&position| suffice(&[position])).map(|&position| Chosen::from([position]));
        [few].into_iter().chain(one).min_by_key(|chosen| self.cost(chosen))
    }

    /// Spares the dearest first.
    fn needed_of(&self, mut chosen: Chosen, needs: &BTreeMap<NodeId, Amounts>) -> Chosen {
        for position in chosen.clone().into_iter().rev() {
            chosen.remove(&position);
            let is_short = |id: &NodeId| {
                let others = || self.nodes[id].parts.keys().copied().filter(|other| chosen.contains(other));
                needs.get(id).is_some_and(|need| !self.free(*id, others()).covers(need))
            };
            if self.candidates[position].parts.iter().any(|(id, _)| is_short(id)) {
                chosen.insert(position);
            }
        }
        chosen
    }

    fn offers(&self, is_gone: impl Fn(usize) -> bool) -> Vec<Offer> {
        let offer = |(&node, occupancy): (&NodeId, &Occupancy)| {
            Offer::new(node, self.free(node, occupancy.parts.keys().copied().filter(|&position| is_gone(position))))
        };
        self.nodes.iter().map(offer).filter(|offer| offer.free.cpus > 0).collect()
    }

    /// The least that the node has free without these of its candidates.
    fn free(&self, id: NodeId, gone: impl Iterator<Item = usize> + Clone) -> Amounts {
        let (node, mut peak) = (&self.nodes[&id], Amounts::default());
        for (moment, used) in &node.uses {
            let mut used = used.clone();
            let still_there = gone.clone().filter(|&position| self.candidates[position].until > *moment);
            still_there.for_each(|position| used.subtract(node.parts[&position]));
            peak.raise_to(&used);
        }
        let mut free = self.query.node(id).size.clone();
        free.subtract(&peak);
        free
    }

    fn cost(&self, chosen: &Chosen) -> Cost {
        chosen.iter().fold(Cost::default(), |sum, &position| sum + self.candidates[position].cost)
    }
}
