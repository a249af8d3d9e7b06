//! A job's tasks on nodes, and how many tasks a node has room for.

use std::collections::BTreeMap;
use std::rc::Rc;

use rota_model::TaskGroup;
use rota_model::request::{Amounts, Portion};
use rota_state::{NodeId, NodeRecord};

use crate::query::Query;
use crate::stages::filter_nodes::Offer;
use crate::stages::fit::{Slots, fit_node};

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

    /// What must be kept for it of each node.
    pub fn claims<'a>(&'a self, query: &'a Query) -> impl Iterator<Item = (NodeId, Amounts)> {
        self.needs(query).map(|(id, need)| match query.needs_empty_nodes {
            true => (id, Amounts { cpus: query.node(id).size.cpus, ..need }),
            false => (id, need),
        })
    }

    /// Whether a job with a range of sizes gets no less by this than by `other`.
    pub fn is_as_large_as(&self, other: &Self, query: &Query) -> bool {
        let counts_nodes = |group: &TaskGroup| group.spread || (1..group.max_nodes).contains(&group.min_nodes);
        self.whole(query).tasks >= other.whole(query).tasks
            && (self.0.len() >= other.0.len() || !query.request.task_groups().iter().any(counts_nodes))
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

/// The fewest tasks with which a node is of use to the job.
pub fn least_on_a_node(query: &Query) -> u64 {
    match query.request.task_groups() {
        [only] if only.tasks == 0 => only.tasks_per_node.max(1).into(),
        _ => 1,
    }
}

/// How many tasks of a group an offer has room for, beside the job's tasks that are there.
pub fn room(query: &Query, offer: &Offer, group: usize, beside: &[u32], of_tasks: u64) -> u64 {
    let node = query.node(offer.node);
    if !query.suits(group, node) {
        return 0;
    }
    most_tasks(query, offer.free.cpus, group, beside, |tasks| fits(query, offer, tasks, of_tasks))
}

/// The same by amounts alone, for a node that is taken to suit the group.
pub fn room_in(query: &Query, node: &NodeRecord, free: &Amounts, group: usize, beside: &[u32], of_tasks: u64) -> u64 {
    most_tasks(query, free.cpus, group, beside, |tasks| free.covers(&query.need(tasks, of_tasks, node)))
}

/// Whether so many tasks of each group fit. An offer that names no slots is taken to have the right ones.
pub fn fits(query: &Query, offer: &Offer, tasks: &[u32], of_tasks: u64) -> bool {
    let node = query.node(offer.node);
    let need = query.need(tasks, of_tasks, node);
    let has_the_sockets = || {
        let all = || Rc::new(Slots { cpus: node.shape.cpus.clone(), gpus: node.shape.all_gpus() });
        fit_node(&node.shape, &offer.slots.clone().unwrap_or_else(all), &need, &query.terms(tasks)).is_some()
    };
    offer.free.covers(&need)
        && (!query.needs_empty_nodes || offer.free.cpus >= node.size.cpus)
        && (!query.depends_on_sockets() || has_the_sockets())
}

fn most_tasks(query: &Query, cpus: u64, group: usize, beside: &[u32], fits: impl Fn(&[u32]) -> bool) -> u64 {
    let wanted = &query.request.task_groups()[group];
    let most = match (wanted.tasks, wanted.tasks_per_node) {
        (0, per_node) => per_node.max(1),
        (tasks, 0) => tasks.max(wanted.max_tasks),
        (_, per_node) => per_node,
    };
    let mut tasks = beside.to_vec();
    largest(u64::from(most).min(query.most_tasks_on(cpus, group)), |count| {
        tasks[group] = count as u32;
        fits(&tasks)
    })
}
