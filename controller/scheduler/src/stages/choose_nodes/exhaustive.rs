//! Tries every way to fill the nodes, within a bound. It is for task groups that stand in each other's way when they
//! are placed one after another.

use std::collections::BTreeSet;

use rota_model::Arrangement;

use super::placement::{Placement, room};
use crate::query::Query;
use crate::stages::filter_nodes::Offer;

const MOST_STEPS: u32 = 20_000;
/// Nodes times groups, which is how deep the search recurses.
const MOST_DEPTH: usize = 512;

pub fn place(query: &Query, offers: &[Offer], most_nodes: u64) -> Option<Placement> {
    let groups = query.request.task_groups();
    let left = groups.iter().map(|group| Left { tasks: group.least_tasks(), nodes_used: 0 }).collect();
    let offers = &best_for_each_group(query, offers);
    let (placed, dead_ends) = Default::default();
    let mut search = Search { query, offers, most_nodes, left, placed, dead_ends, steps: 0 };
    search.fill_node(0).then_some(search.placed)
}

/// As many offers as the search can take. Each group brings its own, or nodes that suit only one could crowd out the
/// rest.
fn best_for_each_group(query: &Query, offers: &[Offer]) -> Vec<Offer> {
    let groups = query.request.task_groups().len();
    if offers.len() * groups <= MOST_DEPTH {
        return offers.to_vec();
    }
    let (nothing, of_tasks) = (vec![0; groups], query.request.least().tasks);
    let mut chosen = BTreeSet::new();
    for group in 0..groups {
        let is_useful = |&i: &usize| !chosen.contains(&i) && room(query, &offers[i], group, &nothing, of_tasks) > 0;
        let best: Vec<_> = (0..offers.len()).filter(is_useful).take(MOST_DEPTH.div_ceil(groups * groups)).collect();
        chosen.extend(best);
    }
    chosen.into_iter().take(MOST_DEPTH / groups).map(|i| offers[i].clone()).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Left {
    tasks: u64,
    nodes_used: u64,
}

struct Search<'a> {
    query: &'a Query<'a>,
    offers: &'a [Offer],
    most_nodes: u64,
    /// For each group.
    left: Vec<Left>,
    placed: Placement,
    dead_ends: BTreeSet<(usize, usize, Vec<Left>)>,
    steps: u32,
}

impl Search<'_> {
    fn fill_node(&mut self, offer: usize) -> bool {
        let groups = self.query.request.task_groups();
        if self.placed.0.len() as u64 > self.most_nodes {
            false
        } else if self.left.iter().all(|left| left.tasks == 0) {
            groups.iter().zip(&self.left).all(|(group, left)| group.node_counts().contains(&left.nodes_used))
                && self.query.required.iter().flatten().all(|id| self.placed.0.contains_key(id))
        } else {
            offer < self.offers.len()
                && self.dead_ends.insert((offer, self.placed.0.len(), self.left.clone()))
                && self.add_group(offer, 0, &mut vec![0; groups.len()])
        }
    }

    /// Tries each count of this group's tasks on the node, the largest first.
    fn add_group(&mut self, offer: usize, index: usize, here: &mut Vec<u32>) -> bool {
        let (request, node) = (&self.query.request, self.offers[offer].node);
        let is_used = here.iter().any(|&tasks| tasks > 0);
        let Some(group) = request.task_groups().get(index) else {
            if is_used {
                self.placed.0.insert(node, here.clone());
            }
            let found = (is_used || !self.query.requires(node)) && self.fill_node(offer + 1);
            if !found {
                self.placed.0.remove(&node);
            }
            return found;
        };
        let before = self.left[index];
        let is_barred = is_used && request.arrangement == Arrangement::Scatter;
        let most = match is_barred || before.nodes_used == *group.node_counts().end() {
            true => 0,
            false => room(self.query, &self.offers[offer], index, here, request.least().tasks).min(before.tasks),
        };
        let is_allowed = |count: &u64| group.tasks > 0 || [0, group.tasks_per_node.max(1).into()].contains(count);
        for count in (0..=most).rev().filter(is_allowed) {
            self.steps += 1;
            here[index] = count as u32;
            self.left[index] =
                Left { tasks: before.tasks - count, nodes_used: before.nodes_used + u64::from(count > 0) };
            if self.steps < MOST_STEPS && self.add_group(offer, index + 1, here) {
                return true;
            }
        }
        false
    }
}
