//! Imports a `slurm.conf`: nodes, partitions, GRES, licences and defaults.
//!
//! Where two keys say the same, the one that Slurm heeds counts, whatever their order.

mod nodes;
mod rules;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Error, Result, ensure};
use rota_model::config::MAX_NODES;
use rota_model::request::MEMORY;
use rota_model::{Config, Demand, Partition, PartitionState, Scope, Seconds, Settings, hostlist};

use self::rules::Rules;
use self::syntax::{Keys, Pair, logical_lines, pairs};
use super::values::PARTITION_STATES;
use super::{DEFAULT_NAME, require_content, text_of};
use crate::quantity::{self, Units, number};
use crate::spelling::{choose, items, yes_or_no};
use crate::time;

/// Bounds `Include`, also where files include each other.
const MAX_INCLUDES: usize = 256;

pub struct Imported {
    pub config: Config,
    /// The partitions that were made inactive, each with the rules of it that rota cannot enforce.
    pub closed: Vec<(String, Vec<String>)>,
    /// The keys that rota has no use for, as the file spells them.
    pub unused_keys: Vec<String>,
}

impl Imported {
    /// A sentence for each partition that was closed.
    pub fn closures(&self) -> impl Iterator<Item = String> {
        self.closed.iter().map(|(name, rules)| {
            format!("partition {name} is closed (state \"inactive\"), since rota cannot enforce {}", rules.join(" "))
        })
    }
}

/// `include` is given the path of each `Include` line as written, and returns that file.
pub fn from_slurm_conf(file: &[u8], mut include: impl FnMut(&str) -> Result<Vec<u8>>) -> Result<Imported> {
    require_content(file)?;
    let mut importer = Importer::default();
    importer.read(file, &mut include)?;
    importer.finish()
}

#[derive(Default)]
struct Importer {
    config: Config,
    cluster: Keys,
    node_defaults: Keys,
    partition_defaults: Keys,
    /// What is left of each partition's keys.
    partitions: Vec<Keys>,
    /// The named nodes and the feature of each `NodeSet`.
    node_sets: BTreeMap<String, (Vec<String>, String)>,
    /// The reasons of the nodes that `DownNodes` names.
    down_nodes: BTreeMap<String, Option<String>>,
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
                    let cluster = self.cluster.get("clustername").unwrap_or(DEFAULT_NAME);
                    let path = &path.trim().trim_matches('"').replace("%c", cluster);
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
            ("nodename", true) => self.node_defaults = self.node_keys(rest),
            ("partitionname", true) => self.partition_defaults.add(rest),
            ("nodename", _) => self.nodes(name, self.node_keys(rest))?,
            ("partitionname", _) => self.partition(name, rest)?,
            ("nodeset", _) => self.node_set(name, rest)?,
            ("downnodes", _) => self.down_nodes(name, rest)?,
            _ => {
                // The cluster's keys are read at the end. This gives a mistake in one its line.
                read_cluster(&mut Config::default(), &mut keys_of(pairs))?;
                self.cluster.add(pairs);
            }
        }
        Ok(())
    }

    fn node_keys(&self, pairs: &[Pair]) -> Keys {
        let mut keys = self.node_defaults.clone();
        if pairs.iter().any(|(key, _)| key.eq_ignore_ascii_case("features")) {
            keys.remove("feature");
        }
        keys.add(pairs);
        keys
    }

    fn nodes(&mut self, names: &str, mut keys: Keys) -> Result<()> {
        let group = nodes::read(names, &mut keys)?;
        self.nodes += group.names.len();
        ensure!(self.nodes <= MAX_NODES, "there are more than {MAX_NODES} nodes");
        self.config.nodes.push(group);
        self.leave_out(&keys);
        Ok(())
    }

    fn down_nodes(&mut self, names: &str, pairs: &[Pair]) -> Result<()> {
        let mut keys = keys_of(pairs);
        let reason = nodes::drain_reason(&mut keys, "DOWN");
        self.down_nodes.extend(hostlist::expand(names)?.into_iter().map(|name| (name, reason.clone())));
        ensure!(self.down_nodes.len() <= MAX_NODES, "there are more than {MAX_NODES} nodes");
        self.leave_out(&keys);
        Ok(())
    }

    fn partition(&mut self, name: &str, pairs: &[Pair]) -> Result<()> {
        let mut keys = self.partition_defaults.clone();
        keys.add(pairs);
        let mut partition = Partition::named(name);
        partition.nodes = keys.take("nodes", |list| Ok(hostlist::expand(list)?))?.unwrap_or_default();
        if partition.nodes.iter().any(|name| name.eq_ignore_ascii_case("all")) {
            (partition.nodes, partition.all_nodes) = (Vec::new(), true);
        }
        partition.is_default = keys.take("default", yes_or_no)?.unwrap_or(false);
        partition.state = keys.take("state", |word| choose(word, PARTITION_STATES))?.unwrap_or_default();
        partition.max_time = maximum(&mut keys, "maxtime", time::slurm)?;
        partition.max_nodes = maximum(&mut keys, "maxnodes", number)?.unwrap_or(0);
        let default_time =
            |text: &str| if text.eq_ignore_ascii_case("none") { Ok(Seconds(0)) } else { time::slurm(text) };
        let default_time = keys.take("defaulttime", default_time)?.filter(|&time| time > Seconds(0));
        partition.default_time = default_time.map(|time| time.min(partition.max_time.unwrap_or(time)));
        partition.default_memory = default_memory(&mut keys)?;
        let sharing = keys.remove("oversubscribe").or(keys.remove("shared"));
        match sharing {
            Some((_, value)) if value.eq_ignore_ascii_case("exclusive") => partition.exclusive = true,
            Some((_, value)) if value.eq_ignore_ascii_case("no") => {}
            other => self.leave_out(&keys_of(other.as_slice())),
        }
        // In Slurm, the last partition that claims to be the default is.
        for earlier in &mut self.config.partitions {
            earlier.is_default &= !partition.is_default;
        }
        self.config.partitions.push(partition);
        self.partitions.push(keys);
        Ok(())
    }

    fn node_set(&mut self, name: &str, pairs: &[Pair]) -> Result<()> {
        let mut keys = keys_of(pairs);
        let nodes = keys.take("nodes", |list| Ok(hostlist::expand(list)?))?.unwrap_or_default();
        let feature = keys.remove("feature").unwrap_or_default().1;
        self.node_sets.insert(name.into(), (nodes, feature));
        self.leave_out(&keys);
        Ok(())
    }

    fn leave_out(&mut self, keys: &Keys) {
        for (name, (key, _)) in keys.iter() {
            self.unused.entry(name.into()).or_insert_with(|| key.clone());
        }
    }

    fn finish(mut self) -> Result<Imported> {
        read_cluster(&mut self.config, &mut self.cluster)?;
        let groups = std::mem::take(&mut self.config.nodes);
        self.config.nodes = nodes::with_drains(groups, std::mem::take(&mut self.down_nodes))?;
        self.resolve_node_sets();
        self.read_selection();
        self.config.validate().map_err(Error::msg)?;

        let rules = Rules::new(&self.config, &self.cluster, &self.partitions);
        let unenforced: Vec<_> = (0..self.partitions.len()).map(|position| rules.unenforced(position)).collect();
        let mut closed = Vec::new();
        for (partition, rules) in self.config.partitions.iter_mut().zip(unenforced).filter(|it| !it.1.is_empty()) {
            partition.state = PartitionState::Inactive;
            closed.push((partition.name.to_string(), rules));
        }
        for keys in std::mem::take(&mut self.partitions).into_iter().chain([std::mem::take(&mut self.cluster)]) {
            self.leave_out(&keys);
        }
        Ok(Imported { config: self.config, closed, unused_keys: self.unused.into_values().collect() })
    }

    /// Whether jobs share nodes, and whether memory is scheduled. A file that says neither gets rota's own way.
    fn read_selection(&mut self) {
        let value = |keys: &mut Keys, name| keys.remove(name).map(|(_, value)| value.to_lowercase());
        let plugin = value(&mut self.cluster, "selecttype").unwrap_or_default();
        let is_linear = plugin.ends_with("linear");
        // Without parameters, the plugins that share nodes take CR_Core_Memory.
        let of_plugin = plugin.contains("cons_").then_some(true);
        let of_cluster =
            value(&mut self.cluster, "selecttypeparameters").as_deref().and_then(schedules_memory).or(of_plugin);
        let largest = self.config.nodes.iter().map(|group| group.memory.0).max().unwrap_or(0);
        let has_default = self.config.default_memory.is_some() || self.cluster.get("defmempergpu").is_some();
        for (partition, keys) in self.config.partitions.iter_mut().zip(&mut self.partitions) {
            let stated = value(keys, "selecttypeparameters").as_deref().and_then(schedules_memory).or(of_cluster);
            partition.exclusive |= is_linear;
            partition.ignores_memory = stated.map_or(is_linear, |schedules| !schedules);
            // Without a default, Slurm gives a job that names no memory all of its node's.
            if stated == Some(true) && !has_default && keys.get("defmempergpu").is_none() && largest > 0 {
                partition.default_memory.get_or_insert(Demand::new(MEMORY, largest, Scope::Node));
            }
        }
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

fn keys_of(pairs: &[Pair]) -> Keys {
    let mut keys = Keys::default();
    keys.add(pairs);
    keys
}

/// `None` if the parameters, in lower case, do not say what is allocated.
fn schedules_memory(parameters: &str) -> Option<bool> {
    items(parameters).find_map(|word| match word {
        "cr_cpu" | "cr_core" | "cr_socket" => Some(false),
        _ => word.ends_with("_memory").then_some(true),
    })
}

/// `None` is no limit. Slurm's limit of 0 lets nothing run, so it stays among the keys, as a rule that closes.
fn maximum<T: Default + PartialEq>(keys: &mut Keys, name: &str, read: fn(&str) -> Result<T>) -> Result<Option<T>> {
    if keys.get(name).is_some_and(|text| !time::is_unlimited(text) && read(text).is_ok_and(|it| it == T::default())) {
        return Ok(None);
    }
    Ok(keys.take(name, |text| if time::is_unlimited(text) { Ok(None) } else { read(text).map(Some) })?.flatten())
}

fn read_cluster(config: &mut Config, keys: &mut Keys) -> Result<()> {
    config.name = keys.remove("clustername").map_or(DEFAULT_NAME.into(), |(_, name)| name);
    config.default_memory = default_memory(keys)?;
    config.licences = keys.take("licenses", licences)?.unwrap_or_default();
    config.settings = Settings {
        kill_wait: keys.take("killwait", number)?.map(Seconds),
        node_timeout: maximum(keys, "slurmdtimeout", number)?.map(Seconds),
        mail_program: keys.remove("mailprog").map(|(_, program)| program).filter(|program| !program.is_empty()),
        max_jobs: keys.take("maxjobcount", number)?,
        max_array_tasks: keys.take("maxarraysize", number::<u64>)?.map(|tasks| tasks.max(1)),
        // Slurm requeues unless it is told not to, and rota only if it is told to.
        requeue: keys.take("jobrequeue", yes_or_no)?.unwrap_or(true).then_some(true),
        ..Settings::default()
    };
    // The nodes' own lines say as much.
    keys.remove("grestypes");
    Ok(())
}

fn licences(list: &str) -> Result<BTreeMap<String, u64>> {
    let mut licences = BTreeMap::<String, u64>::new();
    for item in items(list) {
        let (name, count) = item.split_once([':', '*']).unwrap_or((item, "1"));
        let total = licences.entry(name.into()).or_default();
        *total = total.saturating_add(number(count)?);
    }
    Ok(licences)
}

fn default_memory(keys: &mut Keys) -> Result<Option<Demand>> {
    let mut read = |name, scope| {
        let bytes = |text: &str| if time::is_unlimited(text) { Ok(0) } else { quantity::size(text, Units::Slurm) };
        anyhow::Ok(keys.take(name, bytes)?.filter(|&bytes| bytes > 0).map(|bytes| Demand::new(MEMORY, bytes, scope)))
    };
    Ok(read("defmempernode", Scope::Node)?.or(read("defmempercpu", Scope::Cpu)?))
}
