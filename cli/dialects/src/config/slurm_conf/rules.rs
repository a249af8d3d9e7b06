//! The rules that say who may run in a partition, and how much. One that rota cannot enforce closes it.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::{Config, NodeGroup, Partition};

use super::syntax::Keys;
use crate::quantity::{self, Units, number};
use crate::spelling::{items, yes_or_no};
use crate::time;

/// The keys of a partition that restrict nobody. Any that is not known counts as a restriction.
const HARMLESS: &str = "alternate cpubind defcpupergpu defmempergpu gracetime hidden lln overtimelimit powerdownonidle \
                        preemptmode priority priorityjobfactor prioritytier resumetimeout suspendtime suspendtimeout \
                        topology tresbillingweights";
/// The cluster's keys that hold in each partition, unless that has its own.
const INHERITED: [&str; 3] = ["disablerootjobs", "maxmempercpu", "maxmempernode"];

/// What is left of the file once all that rota implements is read.
pub struct Rules<'a> {
    config: &'a Config,
    cluster: &'a Keys,
    /// In the order of the partitions.
    partitions: &'a [Keys],
    nodes: BTreeMap<&'a String, &'a NodeGroup>,
    /// For each node, the highest `PriorityTier` among its partitions.
    top_tiers: BTreeMap<&'a String, u32>,
}

impl<'a> Rules<'a> {
    pub fn new(config: &'a Config, cluster: &'a Keys, partitions: &'a [Keys]) -> Self {
        let nodes = config.nodes.iter().flat_map(|group| group.names.iter().map(move |name| (name, group))).collect();
        let mut rules = Self { config, cluster, partitions, nodes, top_tiers: BTreeMap::new() };
        for (partition, keys) in config.partitions.iter().zip(partitions) {
            for name in rules.members(partition) {
                let top = rules.top_tiers.entry(name).or_default();
                *top = tier(keys).max(*top);
            }
        }
        rules
    }

    /// Those of the partition at `position`, as they were written.
    pub fn unenforced(&self, position: usize) -> Vec<String> {
        let (partition, own) = (&self.config.partitions[position], &self.partitions[position]);
        let of_cluster = self.cluster.iter().filter(|(name, (_, value))| match INHERITED.contains(name) {
            true => is_inherited(name, own) && self.restricts(partition, name, value),
            false => restricts_the_cluster(name, value),
        });
        let of_partition = own.iter().filter(|(name, (_, value))| self.restricts(partition, name, value));
        let written = of_partition.chain(of_cluster).map(|(_, (key, value))| format!("{key}={value}"));
        written.chain(self.preemption(partition, own)).collect()
    }

    fn members(&self, partition: &'a Partition) -> BTreeSet<&'a String> {
        if partition.all_nodes { self.config.node_names().collect() } else { partition.nodes.iter().collect() }
    }

    fn restricts(&self, partition: &'a Partition, name: &str, value: &str) -> bool {
        // A node that states no size may have any.
        let cuts = |limit: u64, size: fn(&NodeGroup) -> u64| {
            let mut nodes = self.members(partition).into_iter().filter_map(|name| self.nodes.get(name));
            nodes.any(|node| size(node) == 0 || size(node) > limit)
        };
        match name {
            _ if value.is_empty() => false,
            "allowgroups" | "allowaccounts" | "allowqos" | "allocnodes" => !value.eq_ignore_ascii_case("all"),
            "qos" => !value.eq_ignore_ascii_case("n/a"),
            "rootonly" | "reqresv" | "disablerootjobs" | "exclusiveuser" | "exclusivetopo" => {
                yes_or_no(value).unwrap_or(true)
            }
            "minnodes" => number::<u32>(value).ok().is_none_or(|nodes| nodes > 1),
            _ if name.starts_with("max") && time::is_unlimited(value) => false,
            "maxmempercpu" | "maxmempernode" => match quantity::size(value, Units::Slurm) {
                Ok(limit) => limit > 0 && cuts(limit, |node| node.memory.0),
                Err(_) => true,
            },
            "maxcpuspernode" | "maxcpuspersocket" => cuts(number(value).unwrap_or(0), |node| node.cpus.into()),
            _ => !HARMLESS.split(' ').any(|it| it == name),
        }
    }

    /// Where jobs run only until others need their nodes, they would now keep them.
    fn preemption(&self, partition: &'a Partition, own: &Keys) -> Option<String> {
        let mode = own.get("preemptmode").or(self.cluster.get("preemptmode"))?;
        let is_on =
            items(mode).any(|word| ["cancel", "requeue", "suspend"].iter().any(|it| it.eq_ignore_ascii_case(word)));
        let kind = self.cluster.get("preempttype")?.to_lowercase();
        let is_outranked = || self.members(partition).iter().any(|name| self.top_tiers.get(name) > Some(&tier(own)));
        let gives_way = kind.ends_with("qos") || (kind.ends_with("partition_prio") && is_outranked());
        (is_on && gives_way).then(|| format!("PreemptMode={mode}"))
    }
}

fn is_inherited(name: &str, own: &Keys) -> bool {
    match name {
        "disablerootjobs" => own.get(name).is_none(),
        // To Slurm, a partition's limit of 0 is one that is not set.
        _ => ["maxmempercpu", "maxmempernode"].iter().all(|name| own.get(name).is_none_or(|value| value == "0")),
    }
}

fn restricts_the_cluster(name: &str, value: &str) -> bool {
    let has_other_than = |harmless: &[&str]| {
        let mut words = items(value).map(|word| word.rsplit('/').next().unwrap_or(word));
        words.any(|word| !harmless.iter().any(|it| it.eq_ignore_ascii_case(word)))
    };
    match name {
        "accountingstorageenforce" => has_other_than(&["0", "none", "nojobs", "nosteps"]),
        "jobsubmitplugins" => has_other_than(&["none", "all_partitions", "logging", "pbs"]),
        "mcsplugin" => has_other_than(&["none"]),
        _ => false,
    }
}

fn tier(keys: &Keys) -> u32 {
    keys.get("prioritytier").or(keys.get("priority")).and_then(|tier| number(tier).ok()).unwrap_or(1)
}
