//! The rules that say who may run in a partition, and how much. One that rota cannot enforce closes it.

use std::collections::BTreeSet;

use rota_model::policy::{Extent, Resource};
use rota_model::{NodeGroup, Partition};

use super::omissions::{Omission, has_other_than};
use super::syntax::{Keys, Pair};
use crate::quantity::number;
use crate::spelling::yes_or_no;
use crate::time;

/// The keys of a partition that restrict nobody. Any that is not known counts as a restriction.
const HARMLESS: &str =
    "alternate cpubind lln overtimelimit powerdownonidle resumetimeout suspendtime suspendtimeout topology";

/// The cluster's keys that close every partition, the values with which they do not, and what takes their place.
const OF_CLUSTER: &[(&str, &str, &str)] = &[
    ("accountingstorageenforce", "0 none 1 2 associations limits qos safe nojobs nosteps", "a wckey is only a label"),
    ("jobsubmitplugins", "none all_partitions logging pbs", "write its rules as a policy.submit_filter"),
    ("mcsplugin", "none", "jobs of different users share nodes, unless a partition has exclusive_user"),
];

/// Of the cluster's keys that are left, those that close every partition.
pub fn of_cluster(keys: &mut Keys) -> Vec<Omission> {
    let closing = OF_CLUSTER.iter().filter_map(|(name, usual, advice)| {
        keys.get(name).filter(|value| has_other_than(value, usual))?;
        Some(Omission::grave(&keys.remove(name)?, &format!("every partition is closed; {advice}")))
    });
    closing.collect()
}

/// Sorts the keys that are left of a partition. Those with a consequence close it.
pub fn of_partition(partition: &mut Partition, keys: &Keys, groups: &[NodeGroup]) -> Vec<Omission> {
    let cpus = cpus_of_nodes(partition, groups);
    let most = partition.policy.limits.get(Extent::PerNode, Resource::Cpus);
    if most.is_some_and(|most| cpus.iter().all(|&cpus| cpus <= most)) {
        partition.policy.limits.set(Extent::PerNode, Resource::Cpus, None);
    } else if let Some(most) = most {
        let total = cpus.iter().map(|&cpus| cpus.min(most)).fold(0, u64::saturating_add);
        partition.policy.limits.set(Extent::Running, Resource::Cpus, Some(total));
    }
    let sort = |(name, pair): (&str, &Pair)| match name {
        // With one node, the limit for the whole partition says the same.
        "maxcpuspernode" if most.is_some() && (cpus.len() == 1 || !restricts(name, &pair.value, &cpus)) => None,
        "maxcpuspernode" if most.is_some() => Some(Omission::grave(
            pair,
            "its partition is closed; it holds for each job and for all nodes together, but jobs on one node could pass it",
        )),
        _ if restricts(name, &pair.value, &cpus) => Some(Omission::grave(pair, "its partition is closed")),
        _ => Some(Omission::harmless(pair)),
    };
    keys.iter().filter_map(sort).collect()
}

/// A node that states no size may have any.
fn cpus_of_nodes(partition: &Partition, groups: &[NodeGroup]) -> Vec<u64> {
    let named: BTreeSet<_> = partition.nodes.iter().collect();
    let cpus_of = |group: &NodeGroup| {
        let members = group.names.iter().filter(|name| partition.all_nodes || named.contains(name)).count();
        vec![if group.cpus == 0 { u64::MAX } else { group.cpus.into() }; members]
    };
    groups.iter().flat_map(cpus_of).collect()
}

fn restricts(name: &str, value: &str, cpus: &[u64]) -> bool {
    match name {
        _ if value.is_empty() => false,
        "allocnodes" => !value.eq_ignore_ascii_case("all"),
        "reqresv" | "exclusivetopo" => yes_or_no(value).unwrap_or(true),
        _ if name.starts_with("max") && time::is_unlimited(value) => false,
        "maxcpuspernode" | "maxcpuspersocket" => cpus.iter().any(|&cpus| cpus > number(value).unwrap_or(0)),
        _ => !HARMLESS.split(' ').any(|it| it == name),
    }
}
