//! Imports a `slurm.conf`: nodes, partitions, GRES, licences and defaults.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Error, Result, anyhow, ensure};
use rota_proto::config::MAX_NODES;
use rota_proto::request::{GPU, MEMORY};
use rota_proto::{Config, Demand, NodeGroup, Partition, Scope, Settings, hostlist};

use super::values::{PARTITION_STATES, add_gpus};
use super::{DEFAULT_NAME, require_content, text_of};
use crate::quantity::{self, Units, number};
use crate::spelling::{choose, items, yes_or_no};
use crate::time;

/// Bounds `Include`, also where files include each other.
const MAX_INCLUDES: usize = 256;

pub struct Imported {
    pub config: Config,
    /// The keys that rota has no use for, as the file spells them.
    pub unused_keys: Vec<String>,
}

/// `include` is given the path of each `Include` line as written, and returns that file.
pub fn from_slurm_conf(file: &[u8], mut include: impl FnMut(&str) -> Result<Vec<u8>>) -> Result<Imported> {
    require_content(file)?;
    let mut importer = Importer::default();
    importer.config.name = DEFAULT_NAME.into();
    importer.read(file, &mut include)?;
    importer.resolve_node_sets();
    importer.config.validate().map_err(Error::msg)?;
    Ok(Imported { config: importer.config, unused_keys: importer.unused.into_values().collect() })
}

type Pair = (String, String);

#[derive(Default)]
struct Importer {
    config: Config,
    node_defaults: Vec<Pair>,
    partition_defaults: Vec<Pair>,
    /// The named nodes and the feature of each `NodeSet`.
    node_sets: BTreeMap<String, (Vec<String>, String)>,
    /// By the key in lower case.
    unused: BTreeMap<String, String>,
    includes: usize,
    nodes: usize,
}

impl Importer {
    fn read(&mut self, file: &[u8], include: &mut dyn FnMut(&str) -> Result<Vec<u8>>) -> Result<()> {
        for (number, line) in logical_lines(&text_of(file)?) {
            let result = match line.split_once(char::is_whitespace) {
                Some((word, path)) if word.eq_ignore_ascii_case("include") => {
                    self.includes += 1;
                    ensure!(self.includes <= MAX_INCLUDES, "more than {MAX_INCLUDES} files are included");
                    let path = &path.trim().trim_matches('"').replace("%c", &self.config.name);
                    let result = include(path).and_then(|file| self.read(&file, include));
                    // A loop of includes would name each of its rounds.
                    if self.includes > MAX_INCLUDES {
                        return result;
                    }
                    result.with_context(|| path.to_owned())
                }
                _ => pairs(&line).and_then(|pairs| self.line(&pairs)),
            };
            result.with_context(|| format!("line {number}"))?;
        }
        Ok(())
    }

    fn line(&mut self, pairs: &[Pair]) -> Result<()> {
        let [(key, name), rest @ ..] = pairs else { return Ok(()) };
        match (&*key.to_lowercase(), name.eq_ignore_ascii_case("default")) {
            ("nodename", true) => self.node_defaults.extend_from_slice(rest),
            ("partitionname", true) => self.partition_defaults.extend_from_slice(rest),
            ("nodename", _) => self.nodes(name, &[&self.node_defaults, rest].concat())?,
            ("partitionname", _) => self.partition(name, &[&self.partition_defaults, rest].concat())?,
            ("nodeset", _) => self.node_set(name, rest)?,
            _ => apply(pairs, &mut self.unused, |key, value| cluster_key(&mut self.config, key, value))?,
        }
        Ok(())
    }

    fn nodes(&mut self, names: &str, pairs: &[Pair]) -> Result<()> {
        let mut group = NodeGroup { names: hostlist::expand(names)?, ..NodeGroup::default() };
        self.nodes += group.names.len();
        ensure!(self.nodes <= MAX_NODES, "there are more than {MAX_NODES} nodes");
        let mut topology = BTreeMap::new();
        apply(pairs, &mut self.unused, |key, value| {
            match key {
                "cpus" | "procs" => group.cpus = number(value)?,
                "boards" | "sockets" | "socketsperboard" | "corespersocket" | "threadspercore" => {
                    topology.insert(key.to_owned(), number::<u32>(value)?);
                }
                "realmemory" => group.memory_bytes = quantity::size(value, Units::Slurm)?,
                "feature" | "features" => group.features = items(value).map(String::from).collect(),
                "gres" => set_gres(&mut group, value)?,
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        if topology.contains_key("sockets") {
            topology.retain(|key, _| key != "boards" && key != "socketsperboard");
        }
        if group.cpus == 0 {
            group.cpus = topology.into_values().reduce(u32::saturating_mul).unwrap_or(0);
        }
        self.config.nodes.push(group);
        Ok(())
    }

    fn partition(&mut self, name: &str, pairs: &[Pair]) -> Result<()> {
        let mut partition = Partition { name: name.into(), ..Partition::default() };
        apply(pairs, &mut self.unused, |key, value| {
            match key {
                "nodes" => {
                    partition.all_nodes = value.eq_ignore_ascii_case("all");
                    partition.nodes = if partition.all_nodes { Vec::new() } else { hostlist::expand(value)? };
                }
                "default" => partition.is_default = yes_or_no(value)?,
                "state" => partition.set_state(choose(value, PARTITION_STATES)?),
                "defaulttime" if value.eq_ignore_ascii_case("none") => partition.default_time_seconds = 0,
                "defaulttime" => partition.default_time_seconds = time::slurm(value)?,
                "maxtime" => partition.max_time_seconds = time::slurm(value)?,
                "maxnodes" => partition.max_nodes = if time::is_unlimited(value) { 0 } else { number(value)? },
                "defmempercpu" => partition.default_memory = default_memory(value, Scope::Cpu)?,
                "defmempernode" => partition.default_memory = default_memory(value, Scope::Node)?,
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        if partition.max_time_seconds > 0 {
            partition.default_time_seconds = partition.default_time_seconds.min(partition.max_time_seconds);
        }
        // In Slurm, the last partition that claims to be the default is.
        self.config.partitions.iter_mut().for_each(|earlier| earlier.is_default &= !partition.is_default);
        self.config.partitions.push(partition);
        Ok(())
    }

    fn node_set(&mut self, name: &str, pairs: &[Pair]) -> Result<()> {
        let (nodes, feature) = self.node_sets.entry(name.into()).or_default();
        apply(pairs, &mut self.unused, |key, value| {
            match key {
                "nodes" => *nodes = hostlist::expand(value)?,
                "feature" => *feature = value.into(),
                _ => return Ok(false),
            }
            Ok(true)
        })
    }

    fn resolve_node_sets(&mut self) {
        let groups = &self.config.nodes;
        let members = |name: &String| match self.node_sets.get(name) {
            Some((named, feature)) => {
                let featured = groups.iter().filter(|group| group.features.contains(feature));
                named.iter().chain(featured.flat_map(|group| &group.names)).cloned().collect()
            }
            None => vec![name.clone()],
        };
        for partition in &mut self.config.partitions {
            let mut seen = BTreeSet::new();
            partition.nodes = partition.nodes.iter().flat_map(members).filter(|it| seen.insert(it.clone())).collect();
        }
    }
}

/// Gives each pair to `set`, which says whether it knows the key.
fn apply(
    pairs: &[Pair],
    unused: &mut BTreeMap<String, String>,
    mut set: impl FnMut(&str, &str) -> Result<bool>,
) -> Result<()> {
    for (key, value) in pairs {
        let lower = key.to_lowercase();
        if !set(&lower, value).with_context(|| key.clone())? {
            unused.entry(lower).or_insert_with(|| key.clone());
        }
    }
    Ok(())
}

fn cluster_key(config: &mut Config, key: &str, value: &str) -> Result<bool> {
    fn settings(config: &mut Config) -> &mut Settings {
        config.settings.get_or_insert_default()
    }
    match key {
        "clustername" => config.name = value.into(),
        "defmempercpu" => config.default_memory = default_memory(value, Scope::Cpu)?,
        "defmempernode" => config.default_memory = default_memory(value, Scope::Node)?,
        "licenses" => {
            for item in items(value) {
                let (name, count) = item.split_once([':', '*']).unwrap_or((item, "1"));
                config.licences.insert(name.into(), number(count)?);
            }
        }
        "killwait" => settings(config).kill_wait_seconds = Some(number(value)?),
        "slurmdtimeout" if value != "0" => settings(config).node_timeout_seconds = Some(number(value)?),
        "mailprog" => settings(config).mail_program = value.into(),
        // The nodes' own lines say as much.
        "grestypes" => {}
        _ => return Ok(false),
    }
    Ok(true)
}

fn default_memory(value: &str, scope: Scope) -> Result<Option<Demand>> {
    let bytes = if time::is_unlimited(value) { 0 } else { quantity::size(value, Units::Slurm)? };
    Ok((bytes > 0).then(|| Demand::new(MEMORY, bytes, scope)))
}

/// `NAME[:TYPE][:COUNT],...`
fn set_gres(group: &mut NodeGroup, list: &str) -> Result<()> {
    (group.gpus, group.counters) = Default::default();
    for item in items(list).filter(|item| !item.contains(')') || item.contains('(')) {
        // What is in parentheses names sockets.
        let mut fields: Vec<_> = item.split('(').next().unwrap_or(item).split(':').collect();
        ensure!(!fields.contains(&"no_consume"), "{item} is not counted; make it a feature");
        let count = fields.last().and_then(|last| quantity::amount(last, Units::Pbs).ok()).filter(|_| fields.len() > 1);
        fields.truncate(fields.len() - usize::from(count.is_some()));
        ensure!(fields.len() <= 2, "{item:?} is not NAME[:TYPE][:COUNT]");
        if fields[0].eq_ignore_ascii_case(GPU) {
            add_gpus(&mut group.gpus, fields.get(1).unwrap_or(&""), count.unwrap_or(1))?;
        } else {
            let counter = group.counters.entry(fields[0].into()).or_default();
            *counter = counter.saturating_add(count.unwrap_or(1));
        }
    }
    Ok(())
}

/// Lines without their comments, joined where one ends in a backslash, by the number of the first.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut continues = false;
    for (line, number) in text.lines().zip(1..) {
        let comment = line.match_indices('#').map(|(at, _)| at).find(|&at| !line[..at].ends_with('\\'));
        let line = line[..comment.unwrap_or(line.len())].trim_end().replace("\\#", "#");
        let content = line.trim_end_matches('\\');
        match lines.last_mut().filter(|_| continues) {
            Some((_, joined)) => joined.push_str(content),
            None => lines.push((number, content.trim_start().into())),
        }
        continues = line.ends_with('\\');
    }
    lines
}

/// `Key=value Key = "a value"`.
fn pairs(mut rest: &str) -> Result<Vec<Pair>> {
    let mut pairs = Vec::new();
    while !rest.trim().is_empty() {
        let split = rest.split_once('=').filter(|(key, _)| key.split_whitespace().count() == 1);
        let (key, after) = split.ok_or_else(|| anyhow!("{:?} is not KEY=VALUE", rest.trim()))?;
        let spaced = after.trim_start();
        let (value, after) = match spaced.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').with_context(|| format!("{key}: a quote is not closed"))?,
            None => match spaced.split_once(char::is_whitespace).unwrap_or((spaced, "")) {
                (next_pair, _) if next_pair.contains('=') && spaced.len() < after.len() => ("", spaced),
                value_and_rest => value_and_rest,
            },
        };
        pairs.push((key.trim().into(), value.trim().into()));
        rest = after;
    }
    Ok(pairs)
}
