//! What makes a configuration valid.

use std::collections::BTreeSet;

use crate::request::{GPU, MEMORY};
use crate::{Config, NodeGroup, Partition};

pub const MAX_NODES: usize = 100_000;
pub const MAX_CPUS_PER_NODE: u32 = 16_384;
const MAX_GPUS_PER_NODE: usize = 1024;
const MAX_SCRIPT_BYTES: u64 = 16 << 20;

impl Config {
    /// The first thing that is wrong, named by its key.
    pub fn validate(&self) -> Result<(), String> {
        check_name("name", &self.name)?;
        let nodes = distinct_names("nodes", self.node_names().map(String::as_str))?;
        if nodes.len() > MAX_NODES {
            return Err(format!("nodes: there are {}, and the limit is {MAX_NODES}", nodes.len()));
        }
        self.nodes.iter().try_for_each(|group| self.validate_nodes(group))?;
        distinct_names("partitions", self.partitions.iter().map(|partition| partition.name.as_str()))?;
        self.partitions.iter().try_for_each(|partition| validate_partition(partition, &nodes))?;
        if let [first, second, ..] = self.partitions.iter().filter(|p| p.is_default).collect::<Vec<_>>()[..] {
            return Err(format!("partitions: both {} and {} are the default; choose one", first.name, second.name));
        }
        self.licences.keys().try_for_each(|name| check_resource_name("licences", name))?;
        let users = self.users.iter().map(|(name, user)| (name.as_str(), user));
        let accounts = self.accounts.iter().map(|(name, account)| (name.as_str(), account));
        if let Some((name, _)) = users.chain(accounts).find(|(_, entitlement)| entitlement.shares == Some(0)) {
            return Err(format!("shares of {name}: must be at least 1; to stop its jobs, set max_jobs = 0"));
        }
        self.validate_settings()
    }

    fn validate_nodes(&self, group: &NodeGroup) -> Result<(), String> {
        let key = format!("node {}", group.names.first().ok_or("nodes: a group has no names")?);
        if group.cpus > MAX_CPUS_PER_NODE || group.gpus.len() > MAX_GPUS_PER_NODE {
            return Err(format!("{key}: the limits are {MAX_CPUS_PER_NODE} CPUs and {MAX_GPUS_PER_NODE} GPUs"));
        }
        for name in group.counters.keys() {
            check_resource_name(&key, name)?;
            if self.licences.contains_key(name) {
                return Err(format!("{key}: {name} is both a counter and a licence; rename one"));
            }
        }
        Ok(())
    }

    fn validate_settings(&self) -> Result<(), String> {
        const DECADE: u64 = 3650 * 86_400;
        let settings = self.settings.in_force();
        let ranges = [
            ("node_timeout", settings.node_timeout.0, 2..=DECADE, " seconds"),
            ("kill_wait", settings.kill_wait.0, 0..=DECADE, " seconds"),
            ("history", settings.history.0, 300..=10 * DECADE, " seconds"),
            ("fair_share_half_life", settings.fair_share_half_life.0, 1..=DECADE, " seconds"),
            ("backfill_reservations", settings.backfill_reservations, 1..=1000, ""),
            ("max_jobs", settings.max_jobs, 1..=u32::MAX.into(), ""),
            ("max_array_tasks", settings.max_array_tasks, 1..=u32::MAX.into(), ""),
            ("max_script", settings.max_script.0, 1..=MAX_SCRIPT_BYTES, " bytes"),
            ("max_processes", settings.max_processes, 1..=1 << 22, ""),
            ("certificate_lifetime", settings.certificate_lifetime.0, 3600..=DECADE, " seconds"),
            ("snapshot_entries", settings.snapshot_entries, 10..=100_000_000, ""),
        ];
        match ranges.into_iter().find(|(_, value, range, _)| !range.contains(value)) {
            Some((key, value, range, unit)) => {
                Err(format!("{key}: is {value}, and must be from {} to {}{unit}", range.start(), range.end()))
            }
            None => Ok(()),
        }
    }
}

fn validate_partition(partition: &Partition, nodes: &BTreeSet<&str>) -> Result<(), String> {
    let name = &partition.name;
    if let Some(unknown) = partition.nodes.iter().find(|node| !nodes.contains(node.as_str())) {
        return Err(format!("partition {name}: there is no node {unknown:?}"));
    }
    if partition.max_time.is_some() && partition.default_time > partition.max_time {
        return Err(format!("partition {name}: its default time is above its maximum"));
    }
    Ok(())
}

fn distinct_names<'a>(key: &str, names: impl Iterator<Item = &'a str>) -> Result<BTreeSet<&'a str>, String> {
    let mut seen = BTreeSet::new();
    for name in names {
        check_name(key, name)?;
        if !seen.insert(name) {
            return Err(format!("{key}: {name} is listed twice"));
        }
    }
    Ok(seen)
}

/// Names end up in paths, host lists and certificates, so they are kept plain.
pub fn check_name(key: &str, name: &str) -> Result<(), String> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if plain && (1..=253).contains(&name.len()) && !name.starts_with(['-', '.']) {
        return Ok(());
    }
    Err(format!("{key}: {name:?} is not a name; use letters and digits, and after the first also - _ ."))
}

fn check_resource_name(key: &str, name: &str) -> Result<(), String> {
    if [MEMORY, GPU, "cpu"].contains(&name) {
        return Err(format!("{key}: {name} is a resource of rota's own; choose another name"));
    }
    // Licences are often named after their server, as in `ansys@flex`.
    check_name(key, &name.replace('@', "_"))
}
