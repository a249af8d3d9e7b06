//! Places a job's task groups one after another, each on the fewest and best nodes that are left.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rota_model::{Arrangement, Scope, TaskGroup};
use rota_state::NodeId;

use super::placement::{Placement, largest, room};
use crate::query::Query;
use crate::stages::filter_nodes::Offer;

/// `offers` are best first.
pub fn place(query: &Query, offers: &[Offer], most_nodes: u64) -> Option<Placement> {
    let groups = query.request.task_groups();
    // The most demanding group has the least choice, so it goes first.
    let mut order: Vec<_> = (0..groups.len()).collect();
    order.sort_by_key(|&i| (groups[i].hosts.is_empty(), groups[i].features.is_empty(), Reverse(groups[i].task_cpus())));
    let mut placer = Placer { query, offers, placed: Placement::default(), most_nodes };
    for group in order {
        placer.place_group(group)?;
    }
    Some(placer.placed)
}

/// A node, and how many tasks it has room for or gets.
type Slot = (NodeId, u64);

struct Placer<'a> {
    query: &'a Query<'a>,
    /// Best first.
    offers: &'a [Offer],
    placed: Placement,
    most_nodes: u64,
}

impl Placer<'_> {
    fn place_group(&mut self, index: usize) -> Option<()> {
        let groups = self.query.request.task_groups();
        let group = &groups[index];
        let (least_nodes, most_nodes) = group.node_counts().into_inner();
        // Only a job of one group grows beyond its least.
        let grows = groups.len() == 1;
        let most_nodes = most_nodes.min(self.most_nodes);
        let slots = match group.tasks {
            0 if !grows => self.whole_slots(index, least_nodes, least_nodes)?,
            0 if self.keeps_together() => {
                let most_nodes = most_nodes.min(self.offers.len() as u64);
                let too_few = largest(most_nodes, |nodes| self.whole_slots(index, least_nodes, nodes).is_none());
                self.whole_slots(
                    index,
                    least_nodes,
                    (too_few + 1).max(self.query.required.len() as u64).min(most_nodes),
                )?
            }
            0 => self.whole_slots(index, least_nodes, most_nodes)?,
            _ => self.shared_slots(index, least_nodes, most_nodes, grows)?,
        };
        for (node, tasks) in slots {
            self.placed.0.entry(node).or_insert_with(|| vec![0; groups.len()])[index] = tasks as u32;
        }
        Some(())
    }

    /// With a total of GPUs, more nodes would only thin them out, so a range of nodes takes the fewest.
    fn keeps_together(&self) -> bool {
        let is_spread = self.query.request.task_groups().iter().any(|group| group.spread);
        !is_spread && self.query.request.demands.iter().any(|it| it.is_gpu() && it.scope == Scope::Job)
    }

    /// The nodes with room for at least `least` tasks, best first. Those that the job already has come first.
    fn rooms(&self, group: usize, of_tasks: u64, least: u64) -> impl Iterator<Item = Slot> {
        let nothing = vec![0; self.query.request.task_groups().len()];
        let may_share = self.query.request.arrangement == Arrangement::Free && !self.placed.0.is_empty();
        let taken = self.offers.iter().filter(move |offer| may_share && self.placed.0.contains_key(&offer.node));
        let others = self.offers.iter().filter(|offer| !self.placed.0.contains_key(&offer.node));
        let slots = taken.chain(others).map(move |offer| {
            let beside = self.placed.0.get(&offer.node).unwrap_or(&nothing);
            (offer.node, room(self.query, offer, group, beside, of_tasks))
        });
        slots.filter(move |(_, room)| *room >= least)
    }

    /// The same number of tasks on each of as many nodes as there are.
    fn whole_slots(&self, index: usize, least_nodes: u64, mut nodes: u64) -> Option<Vec<Slot>> {
        let request = &self.query.request;
        let per_node = u64::from(request.task_groups()[index].tasks_per_node.max(1));
        // On fewer nodes, each must give more of a job's total, so the count can fall again.
        while nodes >= least_nodes {
            let of_tasks = request.least().tasks.saturating_add((nodes - least_nodes) * per_node);
            let slots: Vec<_> = self.rooms(index, of_tasks, per_node).take(nodes as usize).collect();
            if slots.len() as u64 == nodes {
                return Some(slots);
            }
            nodes = slots.len() as u64;
        }
        None
    }

    /// A number of tasks, shared out over nodes of unequal room.
    fn shared_slots(&self, index: usize, least_nodes: u64, most_nodes: u64, grows: bool) -> Option<Vec<Slot>> {
        let group = &self.query.request.task_groups()[index];
        let most_tasks = if grows { group.tasks.max(group.max_tasks) } else { group.tasks };
        // A range of tasks with a number per node grows by whole nodes.
        let unit = if most_tasks > group.tasks { group.tasks_per_node.max(1).into() } else { 1 };
        let (of_tasks, tasks) = (self.query.request.least().tasks, group.tasks.into());
        // Tasks that share a GPU are placed as one.
        let shares_gpus = most_tasks == group.tasks && group.tasks.is_multiple_of(group.tasks_per_gpu);
        let shares_gpus = shares_gpus && tasks / u64::from(group.tasks_per_gpu) >= least_nodes;
        let grain = if shares_gpus { group.tasks_per_gpu.into() } else { 1 };
        // Most jobs fit one node, which spares a look at the rest.
        if (least_nodes, most_tasks) == (1, group.tasks)
            && !is_even(group)
            && self.query.required.is_empty()
            && let Some((node, _)) = self.rooms(index, of_tasks, tasks).next()
        {
            return Some(vec![(node, tasks)]);
        }
        let rooms: Vec<_> = self.rooms(index, of_tasks, unit * grain).map(|(id, room)| (id, room / grain)).collect();
        let (least_tasks, most_tasks) = (tasks / grain, u64::from(most_tasks) / grain);
        let is_required = |slot: &Slot| grows && self.query.requires(slot.0);

        let mut roomiest: Vec<_> = (0..rooms.len()).collect();
        roomiest.sort_by_key(|&i| (!is_required(&rooms[i]), Reverse(rooms[i].1)));
        roomiest.truncate(most_nodes as usize);
        let tasks = roomiest.iter().map(|&i| rooms[i].1).sum::<u64>().min(most_tasks) / unit * unit;
        let least_nodes = least_nodes.max(rooms.iter().filter(|slot| is_required(slot)).count() as u64);
        if tasks < least_tasks.max(least_nodes) || (roomiest.len() as u64) < least_nodes {
            return None;
        }
        let mut room_so_far = 0;
        let last_needed = roomiest.iter().position(|&i| {
            room_so_far += rooms[i].1;
            room_so_far >= tasks
        })?;
        let fewest = last_needed + 1;
        let has_range = group.min_nodes > 0 && group.max_nodes > group.min_nodes;
        let takes_all = group.spread || (has_range && !self.keeps_together());
        roomiest.truncate(if takes_all { (tasks / unit) as usize } else { fewest.max(least_nodes as usize) });

        let chosen = tighten(&rooms, &roomiest, tasks, is_required);
        let slots = if is_even(group) { spread(chosen, tasks) } else { fill(chosen, tasks) };
        Some(slots.into_iter().map(|(id, count)| (id, count * grain)).collect())
    }
}

fn is_even(group: &TaskGroup) -> bool {
    group.spread || group.min_nodes > 0
}

/// Trades the roomiest nodes for as many better ones, wherever the tasks still fit.
fn tighten(rooms: &[Slot], roomiest: &[usize], tasks: u64, is_required: impl Fn(&Slot) -> bool) -> Vec<Slot> {
    let mut spare = roomiest.iter().map(|&i| rooms[i].1).sum::<u64>() - tasks;
    let mut chosen: Vec<_> = roomiest.iter().map(|&i| rooms[i]).filter(&is_required).collect();
    let for_trade = roomiest.iter().filter(|&&i| !is_required(&rooms[i]));
    let mut for_trade: BTreeSet<_> = for_trade.map(|&i| (rooms[i].1, Reverse(i))).collect();
    for (i, &(node, room)) in rooms.iter().enumerate().filter(|(_, slot)| !is_required(slot)) {
        if for_trade.remove(&(room, Reverse(i))) {
            chosen.push((node, room));
        } else if let Some(&(given_up, _)) = for_trade.first().filter(|(given_up, _)| spare + room >= *given_up) {
            for_trade.pop_first();
            spare = spare + room - given_up;
            chosen.push((node, room));
        }
    }
    chosen
}

/// As evenly as the rooms allow. Earlier nodes get the remainder.
pub fn spread<T: Ord>(mut slots: Vec<(T, u64)>, tasks: u64) -> Vec<(T, u64)> {
    slots.sort();
    let total_at = |level: u64| slots.iter().map(|(_, room)| level.min(*room)).sum::<u64>();
    let level = largest(tasks, |level| total_at(level) <= tasks);
    let mut left = tasks - total_at(level);
    for (_, room) in &mut slots {
        let extra = u64::from(left > 0 && *room > level);
        *room = level.min(*room) + extra;
        left -= extra;
    }
    slots
}

/// Fills the roomiest first, and leaves one task for every other node.
fn fill(mut slots: Vec<Slot>, tasks: u64) -> Vec<Slot> {
    slots.sort_by_key(|&(node, room)| (Reverse(room), node));
    let mut left = tasks - slots.len() as u64;
    for (_, room) in &mut slots {
        *room = (*room).min(left + 1);
        left -= *room - 1;
    }
    slots
}
