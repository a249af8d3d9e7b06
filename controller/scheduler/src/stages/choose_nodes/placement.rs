//! A job's tasks on nodes, and how many tasks a node has room for.

use std::collections::BTreeMap;

use rota_model::request::{Amounts, Portion};
use rota_state::{NodeId, NodeRecord};

use crate::query::Query;
use crate::stages::filter_nodes::Offer;

/// For each node, how many tasks of each group it runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement(pub BTreeMap<NodeId, Vec<u32>>);

impl Placement {
    pub fn whole(&self, query: &Query) -> Portion {
        let (mut tasks, mut cpus) = (0, 0);
        for (group, &count) in self.0.values().flat_map(|counts| query.request.task_groups().iter().zip(counts)) {
            tasks += u64::from(count);
            cpus += u64::from(count) * group.task_cpus();
        }
        Portion { tasks, cpus, nodes: self.0.len() as u64, of_tasks: tasks }
    }

    /// What it takes of each node.
    pub fn needs<'a>(&'a self, query: &'a Query) -> impl Iterator<Item = (NodeId, Amounts)> {
        let of_tasks = self.whole(query).tasks;
        self.0.iter().map(move |(&id, tasks)| (id, query.need(tasks, of_tasks, query.node(id))))
    }
}

/// The largest `n` up to `most` for which `holds(n)`, where that is true up to a point and then false.
pub fn largest(most: u64, mut holds: impl FnMut(u64) -> bool) -> u64 {
    if most == 0 || holds(most) {
        return most;
    }
    let (mut good, mut bad) = (0, most);
    while bad - good > 1 {
        let middle = good + (bad - good) / 2;
        if holds(middle) { good = middle } else { bad = middle }
    }
    good
}

/// How many tasks of a group an offer has room for, beside the job's tasks that are there.
pub fn room(query: &Query, offer: &Offer, group: usize, beside: &[u32], of_tasks: u64) -> u64 {
    let node = query.node(offer.node);
    if query.suits(group, node) { room_in(query, node, &offer.free, group, beside, of_tasks) } else { 0 }
}

/// The same for a node that is taken to suit the group.
pub fn room_in(query: &Query, node: &NodeRecord, free: &Amounts, group: usize, beside: &[u32], of_tasks: u64) -> u64 {
    let wanted = &query.request.task_groups()[group];
    let most = match (wanted.tasks, wanted.tasks_per_node) {
        (0, per_node) => per_node.max(1),
        (tasks, 0) => tasks.max(wanted.max_tasks),
        (_, per_node) => per_node,
    };
    let mut tasks = beside.to_vec();
    let fits = |count| {
        tasks[group] = count as u32;
        free.covers(&query.need(&tasks, of_tasks, node))
    };
    largest(u64::from(most).min(free.cpus / wanted.task_cpus()), fits)
}
