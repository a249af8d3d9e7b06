//! A summary of offers, which shows of most jobs that do not fit that they do not, without a look at each node.

use std::collections::BTreeMap;

use rota_model::request::MEMORY;
use rota_model::{Amounts, Arrangement, TaskGroup};
use rota_state::{NodeId, State};

use super::placement::room_in;
use crate::query::Query;
use crate::stages::filter_nodes::Offer;

pub struct Vacancies(Vec<Kind>);

/// Nodes of one size and shape, with the same features.
struct Kind {
    example: NodeId,
    /// What they have free, each with the number of nodes that do.
    frees: Vec<(Amounts, u64)>,
    /// The most of each resource that any has free.
    most: Amounts,
}

impl Vacancies {
    pub fn new(state: &State, offers: impl Iterator<Item = Offer>) -> Self {
        let mut kinds = BTreeMap::<_, (NodeId, BTreeMap<Amounts, u64>)>::new();
        for offer in offers.filter(|offer| offer.free.cpus > 0) {
            let node = state.ledger().node(offer.node);
            let kind = (&node.size, &node.group.features, node.shape.topology, node.shape.tmp_disk);
            let (_, frees) = kinds.entry(kind).or_insert((offer.node, BTreeMap::new()));
            *frees.entry(offer.free).or_default() += 1;
        }
        let kind = |(example, frees): (NodeId, BTreeMap<Amounts, u64>)| {
            let mut most = Amounts::default();
            frees.keys().for_each(|free| most.raise_to(free));
            Kind { example, frees: frees.into_iter().collect(), most }
        };
        Self(kinds.into_values().map(kind).collect())
    }

    /// It errs only toward yes.
    pub fn may_hold(&self, query: &Query) -> bool {
        let groups = query.request.task_groups();
        let names_memory = |group: &TaskGroup| group.demands.iter().any(|demand| demand.resource == MEMORY);
        // Alone it would get the default memory, which it is spared beside such a group.
        let can_be_judged_alone = |group: usize| names_memory(&groups[group]) || !groups.iter().any(names_memory);
        (0..groups.len()).filter(|&group| can_be_judged_alone(group)).all(|group| self.may_hold_group(query, group))
    }

    /// A node of each kind on which some of the job has room.
    pub fn kinds_for(&self, query: &Query) -> impl Iterator<Item = NodeId> {
        let groups = 0..query.request.task_groups().len();
        let has_room = move |kind: &&Kind| groups.clone().any(|group| kind.most_tasks(query, group) > 0);
        self.0.iter().filter(has_room).map(|kind| kind.example)
    }

    fn may_hold_group(&self, query: &Query, index: usize) -> bool {
        let group = &query.request.task_groups()[index];
        let is_packed = query.request.arrangement == Arrangement::Pack;
        let (least_nodes, most_nodes) = if is_packed { (1, 1) } else { group.node_counts().into_inner() };
        let on_each = if group.tasks == 0 { group.tasks_per_node.max(1) } else { 1 };
        let mut tasks = vec![0; query.request.task_groups().len()];
        tasks[index] = on_each;

        let (mut nodes, mut room, mut largest_room) = (0, 0, 0);
        for kind in &self.0 {
            let most_tasks = kind.most_tasks(query, index);
            if most_tasks < on_each.into() {
                continue;
            }
            if is_packed {
                return true;
            }
            let need = query.need(&tasks, query.most_tasks(), query.node(kind.example));
            for (free, count) in kind.frees.iter().filter(|(free, _)| free.covers(&need)) {
                let room_on_one = most_tasks.min(query.most_tasks_on(free.cpus, index));
                (nodes, room) = (nodes + count, room + count * room_on_one);
                largest_room = largest_room.max(room_on_one);
            }
        }
        nodes >= least_nodes && room.min(largest_room.saturating_mul(most_nodes)) >= group.least_tasks()
    }
}

impl Kind {
    fn most_tasks(&self, query: &Query, group: usize) -> u64 {
        let node = query.node(self.example);
        if !query.has_features(group, node) {
            return 0;
        }
        let nothing = vec![0; query.request.task_groups().len()];
        room_in(query, node, &self.most, group, &nothing, query.most_tasks())
    }
}
