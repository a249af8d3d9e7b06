//! Imports a `slurm.conf`, with the dumps of its accounts.
//!
//! Where two keys say the same, the one that Slurm heeds counts, whatever their order.

mod cluster;
mod dumps;
mod hooks;
mod nodes;
mod omissions;
mod partitions;
mod power;
mod rules;
mod syntax;
mod topology;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Error, Result, ensure};
use rota_model::config::MAX_NODES;
use rota_model::{Config, Partition, PartitionState, hostlist};

pub use self::hooks::Hooks;
pub use self::omissions::Omission;
use self::syntax::{Keys, Pair, Place, logical_lines, pairs};
use super::{DEFAULT_NAME, lenient_text_of, require_content};

/// Bounds `Include`, also where files include each other.
const MAX_INCLUDES: usize = 256;
const USUAL_ARRAY_SIZE: u64 = 1001;

pub struct NamedFile {
    pub name: String,
    pub content: Vec<u8>,
}

#[derive(Default)]
pub struct Imported {
    pub config: Config,
    /// The partitions that were made inactive, each with the rules of it that rota cannot enforce.
    pub closed: Vec<(String, Vec<String>)>,
    /// By file and line.
    pub omissions: Vec<Omission>,
    pub hooks: Hooks,
}

impl Imported {
    /// A sentence for each partition that was closed.
    pub fn closures(&self) -> impl Iterator<Item = String> {
        self.closed.iter().map(|(name, rules)| {
            format!("partition {name} is closed (state \"inactive\"), since rota cannot enforce {}", rules.join(" "))
        })
    }

    /// What is left out and changes who may run what.
    pub fn grave(&self) -> impl Iterator<Item = &Omission> {
        self.omissions.iter().filter(|it| it.consequence.is_some())
    }

    pub fn harmless(&self) -> impl Iterator<Item = &Omission> {
        self.omissions.iter().filter(|it| it.consequence.is_none())
    }
}

/// It is given the path of an `Include` line as written, and returns the files that it matches.
type Include<'a> = &'a mut dyn FnMut(&str) -> Result<Vec<NamedFile>>;

/// `dumps` are from `sacctmgr dump`, or from `sacctmgr -P show qos`.
pub fn from_slurm_conf(file: &[u8], dumps: &[NamedFile], include: Include) -> Result<Imported> {
    require_content(file)?;
    let mut importer = Importer::default();
    importer.read("", file, include)?;
    let unread = topology::read(&mut importer.config, &mut importer.cluster, include)?;
    importer.omissions.extend(unread);
    importer.finish(dumps)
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
    node_sets: BTreeMap<String, (Vec<String>, Option<String>)>,
    /// The reasons of the nodes that `DownNodes` names.
    down_nodes: BTreeMap<String, Option<String>>,
    cloud_nodes: Vec<String>,
    omissions: Vec<Omission>,
    hooks: Hooks,
    includes: usize,
    nodes: usize,
}

impl Importer {
    fn read(&mut self, name: &str, file: &[u8], include: Include) -> Result<()> {
        for (number, line) in logical_lines(&lenient_text_of(file)) {
            let is_text = !line.contains(char::REPLACEMENT_CHARACTER);
            ensure!(is_text, "line {number} is not UTF-8; only a comment may be in another encoding");
            let result = match line.split_once(char::is_whitespace) {
                Some((word, path)) if word.eq_ignore_ascii_case("include") => self.include(path, include),
                _ => pairs(&line, &Place { file: name.into(), line: number }).and_then(|pairs| self.line(&pairs)),
            };
            // A loop of includes would name each of its rounds.
            if self.includes > MAX_INCLUDES {
                return result;
            }
            result.with_context(|| format!("line {number}"))?;
        }
        Ok(())
    }

    fn include(&mut self, path: &str, include: Include) -> Result<()> {
        let path = path.trim().trim_matches('"').replace("%c", self.cluster.get("clustername").unwrap_or(DEFAULT_NAME));
        for NamedFile { name, content } in include(&path).context(path)? {
            self.includes += 1;
            ensure!(self.includes <= MAX_INCLUDES, "more than {MAX_INCLUDES} files are included");
            let result = self.read(&name, &content, include);
            if self.includes > MAX_INCLUDES {
                return result;
            }
            result.context(name)?;
        }
        Ok(())
    }

    fn line(&mut self, pairs: &[Pair]) -> Result<()> {
        let [Pair { key, value: name, .. }, rest @ ..] = pairs else { return Ok(()) };
        match (&*key.to_lowercase(), name.eq_ignore_ascii_case("default")) {
            ("nodename", true) => self.node_defaults = self.node_keys(rest),
            ("partitionname", true) => self.partition_defaults.add(rest),
            ("nodename", _) => self.nodes(name, self.node_keys(rest))?,
            ("partitionname", _) => self.partition(name, rest)?,
            ("nodeset", _) => self.node_set(name, rest)?,
            ("downnodes", _) => self.down_nodes(name, rest)?,
            _ => {
                // The cluster's keys are read at the end. This gives a mistake in one its line.
                cluster::read(&mut Config::default(), &mut keys_of(pairs))?;
                partitions::inherit(&mut Partition::named(""), &mut Keys::default(), pairs)?;
                let others: Vec<_> = pairs.iter().filter(|pair| !self.hooks.take(pair)).cloned().collect();
                self.cluster.add(&others);
            }
        }
        Ok(())
    }

    fn node_keys(&self, pairs: &[Pair]) -> Keys {
        let mut keys = self.node_defaults.clone();
        if pairs.iter().any(|pair| pair.key.eq_ignore_ascii_case("features")) {
            keys.remove("feature");
        }
        keys.add(pairs);
        keys
    }

    fn nodes(&mut self, names: &str, mut keys: Keys) -> Result<()> {
        let state = keys.iter().find(|(name, _)| *name == "state").map(|(_, pair)| pair.clone());
        let group = nodes::read(names, &mut keys, &mut self.config.policy.unconsumed)?;
        self.nodes += group.names.len();
        ensure!(self.nodes <= MAX_NODES, "there are more than {MAX_NODES} nodes");
        self.note_cloud_nodes(&group, state);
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
        let partition = partitions::read(name, &mut keys)?;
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
        self.node_sets.insert(name.into(), (nodes, keys.remove("feature").map(|pair| pair.value)));
        self.leave_out(&keys);
        Ok(())
    }

    fn leave_out(&mut self, keys: &Keys) {
        self.omissions.extend(keys.iter().map(|(_, pair)| Omission::harmless(pair)));
    }

    fn finish(mut self, dumps: &[NamedFile]) -> Result<Imported> {
        cluster::read(&mut self.config, &mut self.cluster)?;
        let groups = std::mem::take(&mut self.config.nodes);
        self.config.nodes = nodes::with_drains(groups, std::mem::take(&mut self.down_nodes))?;
        self.resolve_node_sets();
        self.read_power()?;
        let inherited = partitions::take_inherited(&mut self.cluster);
        for (partition, keys) in self.config.partitions.iter_mut().zip(&mut self.partitions) {
            partitions::inherit(partition, keys, &inherited)?;
        }
        partitions::read_selection(&mut self.config, &mut self.cluster, &mut self.partitions);
        partitions::drop_idle_weights(&mut self.config);
        let closed = self.close_partitions();
        self.omissions.extend(dumps::read(dumps, &mut self.config)?);
        self.settle_accounting();
        self.config.validate().map_err(Error::msg)?;

        self.omissions.extend(self.cluster.iter().map(|(_, pair)| Omission::of_cluster(pair)));
        self.omissions.sort();
        self.omissions.dedup();
        Ok(Imported { config: self.config, closed, omissions: self.omissions, hooks: self.hooks })
    }

    fn close_partitions(&mut self) -> Vec<(String, Vec<String>)> {
        let (mut closed, of_cluster) = (Vec::new(), rules::of_cluster(&mut self.cluster));
        for (partition, keys) in self.config.partitions.iter_mut().zip(&self.partitions) {
            let own = rules::of_partition(partition, keys, &self.config.nodes);
            let closing = own.iter().chain(&of_cluster).filter(|it| it.consequence.is_some());
            let rules: Vec<_> = closing.map(|it| it.text.clone()).collect();
            if !rules.is_empty() {
                partition.state = PartitionState::Inactive;
                closed.push((partition.name.to_string(), rules));
            }
            self.omissions.extend(own);
        }
        self.omissions.extend(of_cluster);
        closed
    }

    /// A site that counts use as Slurm does keeps Slurm's price. Any other gets rota's.
    fn settle_accounting(&mut self) {
        let Config { policy, directory, partitions, settings, .. } = &mut self.config;
        // Its limits on jobs were set with Slurm's bound on an array in force.
        if policy.requires_account {
            settings.max_array_tasks.get_or_insert(USUAL_ARRAY_SIZE);
        }
        let has_accounts = policy.requires_account || !directory.is_empty();
        policy.budgets_fade &= has_accounts;
        if has_accounts || policy.weights.is_some() || partitions.iter().any(|it| it.policy.billing.is_some()) {
            policy.billing = "cpu=1".parse().ok();
        }
        let enforced = self.cluster.remove("accountingstorageenforce");
        if let Some(pair) = enforced.filter(|_| policy.requires_account && !directory.has_accounts()) {
            let consequence = "the accounts are in no slurm.conf, and a user without one cannot submit; give a dump, or \
                               use `sacctmgr load`";
            self.omissions.push(Omission::grave(&pair, consequence));
        }
    }

    /// The nodes of a `NodeSet`, or else the node of that name.
    fn members_of(&self, name: &str) -> Vec<String> {
        let Some((named, feature)) = self.node_sets.get(name) else { return vec![name.into()] };
        let featured = self.config.nodes.iter().filter(|group| feature.iter().any(|it| group.features.contains(it)));
        named.iter().chain(featured.flat_map(|group| &group.names)).cloned().collect()
    }

    fn resolve_node_sets(&mut self) {
        let mut partitions = std::mem::take(&mut self.config.partitions);
        for partition in &mut partitions {
            let members = |name: &String| self.members_of(name);
            let mut seen = BTreeSet::new();
            partition.nodes = partition.nodes.iter().flat_map(members).filter(|it| seen.insert(it.clone())).collect();
            if partition.nodes.iter().any(|name| name.eq_ignore_ascii_case("all")) {
                (partition.nodes, partition.all_nodes) = (Vec::new(), true);
            }
        }
        self.config.partitions = partitions;
    }
}

fn keys_of(pairs: &[Pair]) -> Keys {
    let mut keys = Keys::default();
    keys.add(pairs);
    keys
}
