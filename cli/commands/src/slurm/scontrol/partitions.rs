//! `scontrol create`, `update` and `delete` for partitions.

use anyhow::{Context, Result, ensure};
use rota_dialects::config::partition_keys::PARTITION_KEYS;
use rota_model::{Config, JobFilter, Partition};

use super::abbreviated;
use super::show::named;
use crate::cluster::{Cluster, Ended};
use crate::native::reservations::named_or_all;

/// A key as it was written, and its value.
type Pair<'a> = (&'a str, &'a str);

pub fn create(cluster: &Cluster, name: &str, pairs: &[Pair]) -> Result<()> {
    cluster.edit_config(|config| {
        ensure!(config.partition(name).is_none(), "there is already a partition {name}");
        put(cluster, config, Partition::named(name), pairs)
    })
}

pub fn update(cluster: &Cluster, name: &str, pairs: &[Pair]) -> Result<()> {
    cluster.edit_config(|config| put(cluster, config, existing(config, name)?, pairs))
}

pub fn delete(cluster: &Cluster, name: &str) -> Result<()> {
    cluster.edit_config(|config| {
        let gone = existing(config, name)?;
        let filter = JobFilter { partitions: vec![gone.name.clone()], ..JobFilter::default() };
        let is_unused = cluster.jobs(filter, Ended::None)?.is_empty();
        ensure!(is_unused, "partition {} has jobs; set State=DRAIN, and delete it once they have ended", gone.name);
        config.partitions.retain(|it| it.name != gone.name);
        Ok(())
    })
}

fn existing(config: &Config, name: &str) -> Result<Partition> {
    Ok(named(&config.partitions, Some(name), |it| &it.name, "partition")?[0].clone())
}

fn put(cluster: &Cluster, config: &mut Config, mut partition: Partition, pairs: &[Pair]) -> Result<()> {
    let positions = PARTITION_KEYS.iter().enumerate().map(|(position, (key, _))| (*key, Some(position)));
    let mut found = Vec::new();
    for &(written, value) in pairs {
        let key = written.trim_end_matches(['+', '-']);
        match abbreviated(key, [("Nodes", None)].into_iter().chain(positions.clone()))? {
            None => change_nodes(cluster, config, &mut partition, &format!("{}{value}", &written[key.len()..]))?,
            Some(position) => {
                ensure!(key == written, "only Nodes takes += and -=");
                found.push((position, value));
            }
        }
    }
    found.sort_by_key(|(position, _)| *position);
    for ((key, set), value) in found.into_iter().map(|(position, value)| (PARTITION_KEYS[position], value)) {
        set(&mut partition, value).context(key)?;
    }
    for other in &mut config.partitions {
        other.is_default &= !partition.is_default;
    }
    match config.partitions.iter_mut().find(|it| it.name == partition.name) {
        Some(old) => *old = partition,
        None => config.partitions.push(partition),
    }
    Ok(())
}

/// After `+` or `-`, the hosts are added or taken away.
fn change_nodes(cluster: &Cluster, config: &Config, partition: &mut Partition, list: &str) -> Result<()> {
    let Some((sign @ ("+" | "-"), hosts)) = list.split_at_checked(1) else {
        (partition.nodes, partition.all_nodes) = (named_or_all(cluster, list)?, false);
        return Ok(());
    };
    if std::mem::take(&mut partition.all_nodes) {
        partition.nodes = config.node_names().cloned().collect();
    }
    let hosts = named_or_all(cluster, hosts)?;
    let changed: std::collections::BTreeSet<_> = hosts.iter().collect();
    partition.nodes.retain(|name| !changed.contains(name));
    if sign == "+" {
        partition.nodes.extend(hosts);
    }
    Ok(())
}
