//! The switches that join the nodes.

use std::collections::{BTreeMap, BTreeSet};

use super::check_name;
use crate::{BitSet, Seconds};

const MAX_SWITCHES: usize = 10_000;
const USUAL_WAIT: Seconds = Seconds(300);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub switches: Vec<Switch>,
    /// If not 0, the leaves are blocks of so many nodes, and a job never spans more of them than its nodes need.
    pub block_size: u32,
    pub max_wait: Option<Seconds>,
}

/// A leaf has nodes, and any other switch has switches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Switch {
    pub name: String,
    pub nodes: Vec<String>,
    pub switches: Vec<String>,
}

impl Network {
    /// How long a job may hold out for few switches.
    pub fn max_wait(&self) -> Seconds {
        self.max_wait.unwrap_or(USUAL_WAIT)
    }

    pub fn leaves(&self) -> impl Iterator<Item = &Switch> {
        self.switches.iter().filter(|switch| switch.switches.is_empty())
    }

    /// By node, the position of its leaf among the leaves. The first that lists it counts.
    pub fn leaves_of_nodes(&self) -> BTreeMap<&str, u32> {
        let mut by_node = BTreeMap::new();
        for (leaf, position) in self.leaves().zip(0..) {
            leaf.nodes.iter().for_each(|node| _ = by_node.entry(node.as_str()).or_insert(position));
        }
        by_node
    }

    /// For each switch, the positions of the leaves below it. A switch that is in a loop or above one is left out.
    pub fn reaches(&self) -> BTreeMap<&str, BitSet> {
        let mut parents = BTreeMap::<&str, Vec<&Switch>>::new();
        for switch in &self.switches {
            switch.switches.iter().for_each(|child| parents.entry(child).or_default().push(switch));
        }
        let mut unsettled: BTreeMap<_, _> =
            self.switches.iter().map(|it| (it.name.as_str(), it.switches.len())).collect();
        // A leaf that lists another's nodes joins the two.
        let firsts = self.leaves_of_nodes();
        let leaves =
            self.leaves().map(|leaf| (leaf.name.as_str(), leaf.nodes.iter().map(|it| firsts[it.as_str()]).collect()));
        let mut reaches: BTreeMap<_, BitSet> = leaves.collect();
        let mut settled: Vec<_> = reaches.keys().copied().collect();
        while let Some(child) = settled.pop() {
            for parent in parents.get(child).into_iter().flatten() {
                let left = unsettled.entry(&parent.name).or_default();
                *left = left.saturating_sub(1);
                if *left == 0 && !reaches.contains_key(parent.name.as_str()) {
                    let below = parent.switches.iter().filter_map(|name| reaches.get(name.as_str()));
                    reaches.insert(&parent.name, below.fold(Default::default(), |all: BitSet, it| all.union(it)));
                    settled.push(&parent.name);
                }
            }
        }
        reaches
    }

    pub(super) fn validate(&self, nodes: &BTreeSet<&str>) -> Result<(), String> {
        if self.switches.len() > MAX_SWITCHES {
            return Err(format!("switches: there are {}, and the limit is {MAX_SWITCHES}", self.switches.len()));
        }
        let mut names = BTreeSet::new();
        for Switch { name, .. } in &self.switches {
            check_name("switches", name)?;
            if !names.insert(name.as_str()) {
                return Err(format!("switches: {name} is listed twice"));
            }
        }
        for switch in &self.switches {
            let problem = if switch.nodes.is_empty() == switch.switches.is_empty() {
                "give it either nodes or switches".into()
            } else if let Some(unknown) = switch.nodes.iter().find(|node| !nodes.contains(node.as_str())) {
                format!("there is no node {unknown:?}")
            } else if let Some(unknown) = switch.switches.iter().find(|name| !names.contains(name.as_str())) {
                format!("there is no switch {unknown:?}")
            } else {
                continue;
            };
            return Err(format!("switch {}: {problem}", switch.name));
        }
        let reaches = self.reaches();
        match names.into_iter().find(|name| !reaches.contains_key(name)) {
            Some(name) => Err(format!("switch {name}: the switches below it form a loop")),
            None => Ok(()),
        }
    }
}
