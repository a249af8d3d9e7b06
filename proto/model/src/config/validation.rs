//! What makes a configuration valid.

use std::collections::BTreeSet;

use crate::policy::{BillingWeights, Holder, Limits, Record, Resource};
use crate::request::{GPU, MEMORY};
use crate::{Config, Demand, NodeGroup, Partition, Scope, Topology};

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
        self.network.validate(&nodes)?;
        self.licences.keys().try_for_each(|name| check_resource_name("licences", name))?;
        self.directory.validate()?;
        self.directory.records().try_for_each(|record| self.validate_against(&record))?;
        self.validate_policy()?;
        self.validate_power(&nodes).map_err(|problem| format!("power: {problem}"))?;
        self.validate_settings()
    }

    /// A misspelt resource would limit nothing, and a misspelt partition would admit nobody.
    pub fn validate_against(&self, record: &Record) -> Result<(), String> {
        let check = |limits: &Limits| self.require_resources(limits.iter().map(|(_, resource, _)| resource));
        let verdict = match record {
            Record::Account(account) => check(&account.entitlement.limits),
            Record::Qos(qos) => check(&qos.limits),
            Record::User(user) => {
                let mut partitions = user.memberships.iter().flat_map(|it| &it.partition);
                match partitions.find(|name| self.partition(name).is_none()) {
                    Some(name) => Err(format!("there is no partition {name:?}")),
                    None => user.entitlements().try_for_each(|it| check(&it.limits)),
                }
            }
        };
        verdict.map_err(|problem| format!("{}: {problem}", record.name()))
    }

    fn require_resources<'a>(&self, mut resources: impl Iterator<Item = &'a Resource>) -> Result<(), String> {
        let exists = |name: &str| match name.strip_prefix("gpu:") {
            Some(kind) => self.nodes.iter().any(|group| group.gpus.iter().any(|known| known == kind)),
            None if name == GPU || self.licences.contains_key(name) => true,
            None => self.nodes.iter().any(|group| group.counters.contains_key(name)),
        };
        match resources.find(|resource| matches!(resource, Resource::Named(name) if !exists(name))) {
            Some(unknown) => Err(format!("the cluster has no resource {:?}", unknown.to_string())),
            None => Ok(()),
        }
    }

    fn validate_policy(&self) -> Result<(), String> {
        let policy = &self.policy;
        let weighed = policy.weights.iter().flat_map(|weights| weights.resources.keys());
        let billed = policy.billing.iter().flat_map(BillingWeights::resources);
        self.require_resources(weighed.chain(billed)).map_err(|problem| format!("policy: {problem}"))?;
        validate_max_memory(policy.max_memory.as_ref()).map_err(|problem| format!("policy: {problem}"))?;
        for partition in &self.partitions {
            let name = &partition.name;
            self.validate_rules_of(partition).map_err(|problem| format!("partition {name}: {problem}"))?;
        }
        Ok(())
    }

    fn validate_rules_of(&self, partition: &Partition) -> Result<(), String> {
        let policy = &partition.policy;
        if (1..policy.min_nodes).contains(&partition.max_nodes) {
            return Err("its min_nodes is above its max_nodes".into());
        }
        policy.limits.validate(Holder::Partition)?;
        validate_max_memory(policy.max_memory.as_ref())?;
        let limited = policy.limits.iter().map(|(_, resource, _)| resource);
        self.require_resources(limited.chain(policy.billing.iter().flat_map(BillingWeights::resources)))
    }

    fn validate_nodes(&self, group: &NodeGroup) -> Result<(), String> {
        let key = format!("node {}", group.names.first().ok_or("nodes: a group has no names")?);
        let NodeGroup { cpus, sockets, threads_per_core, system_cores, .. } = *group;
        let most_cpus =
            || Topology::of(group, None).map_or(cpus, |topology| topology.checked_cpus().unwrap_or(u32::MAX));
        let is_too_large = [cpus, sockets, threads_per_core, system_cores].iter().any(|&it| it > MAX_CPUS_PER_NODE);
        if is_too_large || most_cpus() > MAX_CPUS_PER_NODE || group.gpus.len() > MAX_GPUS_PER_NODE {
            return Err(format!("{key}: the limits are {MAX_CPUS_PER_NODE} CPUs and {MAX_GPUS_PER_NODE} GPUs"));
        }
        if !cpus.is_multiple_of(threads_per_core.max(1)) {
            return Err(format!("{key}: {cpus} CPUs are no whole number of cores of {threads_per_core} threads"));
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
        if let Some(runtime) = self.settings.container_runtime.as_ref().filter(|path| !path.starts_with('/')) {
            return Err(format!("container_runtime: {runtime:?} is not an absolute path"));
        }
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

fn validate_max_memory(most: Option<&Demand>) -> Result<(), String> {
    match most {
        Some(most) if most.amount == 0 || !matches!(most.scope, Scope::Cpu | Scope::Node) => {
            Err("max_memory is above 0, and for each CPU or each node".into())
        }
        _ => Ok(()),
    }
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
