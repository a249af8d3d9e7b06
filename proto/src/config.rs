//! What makes a configuration valid.

use std::collections::BTreeSet;

use crate::request::{GPU, MEMORY};
use crate::{Config, Entitlement, NodeGroup, Partition};

pub const MAX_NODES: usize = 100_000;
pub const MAX_CPUS_PER_NODE: u32 = 16_384;
const MAX_GPUS_PER_NODE: usize = 1024;
const MAX_SCRIPT_BYTES: u64 = 16 << 20;

impl Partition {
    /// The limit of a job that names none.
    pub fn default_time(&self) -> Option<u64> {
        [self.default_time_seconds, self.max_time_seconds].into_iter().find(|&time| time > 0)
    }
}

impl Entitlement {
    /// Whether `user` may charge this account.
    pub fn admits(&self, user: &String) -> bool {
        self.members.contains(user) || (self.members.is_empty() && !self.is_closed)
    }
}

impl Config {
    pub fn partition(&self, name: &str) -> Option<&Partition> {
        self.partitions.iter().find(|partition| partition.name == name)
    }

    /// The one marked as the default, else the only one.
    pub fn default_partition(&self) -> Option<&Partition> {
        match &self.partitions[..] {
            [only] => Some(only),
            all => all.iter().find(|partition| partition.is_default),
        }
    }

    /// `*` gives the values for others, and is no account itself.
    pub fn declared_accounts(&self) -> impl Iterator<Item = (&String, &Entitlement)> {
        self.accounts.iter().filter(|(name, _)| *name != "*")
    }

    pub fn declared_account(&self, name: &str) -> Option<&Entitlement> {
        if name == "*" { None } else { self.accounts.get(name) }
    }

    pub fn node_names(&self) -> impl Iterator<Item = &String> {
        self.nodes.iter().flat_map(|group| &group.names)
    }

    /// The first thing that is wrong, named by its key.
    pub fn validate(&self) -> Result<(), String> {
        check_name("name", &self.name)?;
        let nodes = distinct_names("nodes", self.node_names())?;
        if nodes.len() > MAX_NODES {
            return Err(format!("nodes: there are {}, and the limit is {MAX_NODES}", nodes.len()));
        }
        self.nodes.iter().try_for_each(|group| self.validate_nodes(group))?;
        distinct_names("partitions", self.partitions.iter().map(|partition| &partition.name))?;
        self.partitions.iter().try_for_each(|partition| validate_partition(partition, &nodes))?;
        if let [first, second, ..] = self.partitions.iter().filter(|p| p.is_default).collect::<Vec<_>>()[..] {
            return Err(format!("partitions: both {} and {} are the default; choose one", first.name, second.name));
        }
        self.licences.keys().try_for_each(|name| check_resource_name("licences", name))?;
        if let Some((name, _)) = self.users.iter().chain(&self.accounts).find(|(_, it)| it.shares == Some(0)) {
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
        let settings = self.settings().in_force();
        let ranges = [
            ("node_timeout", settings.node_timeout_seconds, 2..=DECADE, " seconds"),
            ("kill_wait", settings.kill_wait_seconds, 0..=DECADE, " seconds"),
            ("history", settings.history_seconds, 300..=10 * DECADE, " seconds"),
            ("fair_share_half_life", settings.fair_share_half_life_seconds, 1..=DECADE, " seconds"),
            ("backfill_reservations", settings.backfill_reservations, 1..=1000, ""),
            ("max_jobs", settings.max_jobs, 1..=u32::MAX.into(), ""),
            ("max_array_tasks", settings.max_array_tasks, 1..=u32::MAX.into(), ""),
            ("max_script", settings.max_script_bytes, 1..=MAX_SCRIPT_BYTES, " bytes"),
            ("max_processes", settings.max_processes, 1..=1 << 22, ""),
            ("certificate_lifetime", settings.certificate_lifetime_seconds, 3600..=DECADE, " seconds"),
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

fn validate_partition(partition: &Partition, nodes: &BTreeSet<&String>) -> Result<(), String> {
    let name = &partition.name;
    if let Some(unknown) = partition.nodes.iter().find(|node| !nodes.contains(node)) {
        return Err(format!("partition {name}: there is no node {unknown:?}"));
    }
    if partition.max_time_seconds != 0 && partition.default_time_seconds > partition.max_time_seconds {
        return Err(format!("partition {name}: its default time is above its maximum"));
    }
    Ok(())
}

fn distinct_names<'a>(key: &str, names: impl Iterator<Item = &'a String>) -> Result<BTreeSet<&'a String>, String> {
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
