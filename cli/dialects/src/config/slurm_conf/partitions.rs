//! `PartitionName=` lines, and what the cluster's keys add to each partition.

use anyhow::Result;
use rota_model::policy::Resource;
use rota_model::request::MEMORY;
use rota_model::{Config, Demand, Partition, Scope, hostlist};

use super::syntax::{Keys, Pair};
use crate::accounting::tres;
use crate::config::partition_keys::PARTITION_KEYS;
use crate::spelling::items;
use crate::time;

/// The cluster's keys that hold in each partition, unless that has its own.
const INHERITED: [&str; 3] = ["defcpupergpu", "defmempergpu", "disablerootjobs"];

/// Leaves the keys that are still to be judged.
pub fn read(name: &str, keys: &mut Keys) -> Result<Partition> {
    let mut partition = Partition::named(name);
    partition.nodes = keys.take("nodes", |list| Ok(hostlist::expand(list)?))?.unwrap_or_default();
    for (key, set) in PARTITION_KEYS {
        let name = key.to_lowercase();
        match (&*name, keys.get(&name)) {
            (_, None) => {}
            // Slurm's limit of 0 lets nothing run, so it stays, as a rule that closes.
            ("maxtime" | "maxnodes" | "maxcpuspernode", Some(value)) if is_zero(value) => {}
            ("maxcpuspernode", _) => _ = keys.peek(&name, |value| set(&mut partition, value))?,
            (name, _) if INHERITED.contains(&name) => _ = keys.peek(name, |value| set(&mut partition, value))?,
            _ => _ = keys.take(&name, |value| set(&mut partition, value))?,
        }
    }
    partition.default_time = partition.default_time.map(|time| time.min(partition.max_time.unwrap_or(time)));
    Ok(partition)
}

fn is_zero(text: &str) -> bool {
    !time::is_unlimited(text) && time::slurm(text).is_ok_and(|time| time.0 == 0)
}

/// Takes those of the cluster's keys that are defaults for partitions.
pub fn take_inherited(cluster: &mut Keys) -> Vec<Pair> {
    INHERITED.iter().filter_map(|name| cluster.remove(name)).collect()
}

pub fn inherit(partition: &mut Partition, own: &mut Keys, of_cluster: &[Pair]) -> Result<()> {
    let mut inherited = Keys::default();
    inherited.add(of_cluster);
    for (key, set) in PARTITION_KEYS.iter().filter(|(key, _)| INHERITED.contains(&&*key.to_lowercase())) {
        if own.remove(&key.to_lowercase()).is_none() {
            inherited.take(&key.to_lowercase(), |value| set(partition, value))?;
        }
    }
    Ok(())
}

/// Whether jobs share nodes, sockets and cores, and whether memory is scheduled. A file that says neither gets rota's own way.
pub fn read_selection(config: &mut Config, cluster: &mut Keys, partitions: &mut [Keys]) {
    let value = |keys: &mut Keys, name| keys.remove(name).map(|pair| pair.value.to_lowercase());
    let plugin = value(cluster, "selecttype").unwrap_or_default();
    let is_linear = plugin.ends_with("linear");
    // Without parameters, the plugins that share nodes take CR_Core_Memory.
    let of_plugin = plugin.contains("cons_").then_some(true);
    let parameters = value(cluster, "selecttypeparameters").unwrap_or_default();
    let of_cluster = schedules_memory(&parameters).or(of_plugin);
    // Slurm gives the CPUs of a node whose cores it does not know one by one.
    if items(&parameters).any(|word| word.starts_with("cr_cpu")) {
        let flat = config.nodes.iter_mut().filter(|group| group.cpus > 0 && group.threads_per_core == 0);
        flat.for_each(|group| (group.sockets, group.threads_per_core) = (group.cpus, 1));
    }
    let largest = config.nodes.iter().map(|group| group.memory.0).max().unwrap_or(0);
    let has_default = config.default_memory.is_some() || config.policy.max_memory.is_some();
    for (partition, keys) in config.partitions.iter_mut().zip(partitions) {
        let own = value(keys, "selecttypeparameters");
        let stated = own.as_deref().and_then(schedules_memory).or(of_cluster);
        partition.policy.whole_sockets =
            items(own.as_ref().unwrap_or(&parameters)).any(|it| it.starts_with("cr_socket"));
        partition.exclusive |= is_linear;
        partition.ignores_memory = stated.map_or(is_linear, |schedules| !schedules);
        // Without a default or a maximum, Slurm gives a job that names no memory all of its node's.
        if stated == Some(true) && !has_default && partition.policy.max_memory.is_none() && largest > 0 {
            partition.default_memory.get_or_insert(Demand::new(MEMORY, largest, Scope::Node));
        }
    }
}

/// `None` if the parameters, in lower case, do not say what is allocated.
fn schedules_memory(parameters: &str) -> Option<bool> {
    items(parameters).find_map(|word| match word {
        "cr_cpu" | "cr_core" | "cr_socket" => Some(false),
        _ => word.ends_with("_memory").then_some(true),
    })
}

/// A weight on what no node has would count for nothing, and rota would take it for a slip.
pub fn drop_idle_weights(config: &mut Config) {
    let known = tres::known(config);
    if let Some(weights) = &mut config.policy.weights {
        weights.resources.retain(|resource, _| known.contains(resource));
    }
    for billing in config.partitions.iter_mut().map(|it| &mut it.policy.billing) {
        let Some(stated) = billing.as_ref().filter(|it| !it.resources().all(|it| known.contains(it))) else { continue };
        let is_known = |item: &&str| known.contains(&Resource::named(item.split('=').next().unwrap_or(item).trim()));
        let rest = items(&stated.to_string()).filter(is_known).collect::<Vec<_>>().join(",");
        *billing = rest.parse().or("cpu=0".parse()).ok();
    }
}
