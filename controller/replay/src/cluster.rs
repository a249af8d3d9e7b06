//! The cluster on which a log is replayed, and what each of its jobs asks of that cluster.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use rota_model::config::{MAX_CPUS_PER_NODE, MAX_NODES};
use rota_model::units::{GIB, TIB, counted};
use rota_model::{AccountName, Bytes, Config, JobSpec, NodeGroup, Partition, PartitionName, Request, TaskGroup};

use crate::logs::{Log, LoggedJob};

/// Of a node whose configuration leaves the memory to its agent.
const AMPLE_MEMORY_PER_CPU: u64 = TIB;
const NAMES_SHOWN: usize = 5;

pub struct Cluster {
    pub(crate) config: Config,
    /// Only its CPUs count, so jobs ask for nothing else.
    is_pool: bool,
    /// What was assumed, for the report.
    pub(crate) notes: Vec<String>,
}

impl Cluster {
    /// As many CPUs as the log's machine had, with the default policy.
    pub fn of_log(log: &Log) -> Result<Self> {
        let largest_job = log.jobs.iter().map(|job| job.cpus).max().unwrap_or(1);
        let (cpus, note) = match (log.cpus, log.swf.as_ref().map(|source| source.max_nodes)) {
            (Some(cpus), _) => (cpus, None),
            (None, Some(Some(nodes))) if nodes >= largest_job => {
                (nodes, Some("The log has no MaxProcs, so the cluster has a CPU for each of its MaxNodes."))
            }
            (None, Some(_)) => {
                (largest_job, Some("The log has no MaxProcs, so the cluster is as large as its largest job."))
            }
            (None, None) => (
                log.peak_cpus().max(largest_job),
                Some("The cluster has as many CPUs as were ever in use at once. Give --config for its real nodes."),
            ),
        };
        Ok(Self { config: pool_of(cpus)?, is_pool: true, notes: note.into_iter().map(Into::into).collect() })
    }

    pub fn configured(mut config: Config, log: &Log) -> Result<Self> {
        ensure!(!config.nodes.is_empty() && !config.partitions.is_empty(), "a replay needs nodes and a partition");
        let mut notes = Vec::new();
        if config.nodes.iter().any(|group| group.memory == Bytes(0)) {
            notes.push("Nodes whose memory is not stated have enough for any job.".into());
        }
        for group in &mut config.nodes {
            if let (0, Some(name)) = (group.cpus, group.names.first()) {
                bail!("node {name} has no agent here to count its CPUs; state them");
            }
            if group.memory == Bytes(0) {
                group.memory = Bytes(u64::from(group.cpus) * AMPLE_MEMORY_PER_CPU);
            }
        }
        let mut cluster = Self { config, is_pool: false, notes };
        cluster.note_unknown_names(log);
        Ok(cluster)
    }

    pub(crate) fn cpus(&self) -> u64 {
        self.config.nodes.iter().map(|group| group.names.len() as u64 * u64::from(group.cpus)).sum()
    }

    /// What is submitted for a job. It tells nothing of how long the job will run.
    pub(crate) fn spec(&self, job: &LoggedJob) -> JobSpec {
        let request = if self.is_pool {
            let tasks = TaskGroup { tasks: job.cpus.try_into().unwrap_or(u32::MAX), ..TaskGroup::default() };
            Request { groups: vec![tasks], time_limit: job.request.time_limit, ..Request::default() }
        } else {
            Request { partitions: self.partitions(job), ..Request::clone(&job.request) }
        };
        let account = job.account.clone().filter(|account| self.takes_account(account));
        let qos = job.request.terms.qos.clone().filter(|name| self.takes_qos(name)).unwrap_or_default();
        JobSpec { name: job.name.clone(), account, qos, request, ..JobSpec::default() }
    }

    /// Those of its own that the cluster has, else the default, else all.
    fn partitions(&self, job: &LoggedJob) -> Vec<PartitionName> {
        let known: Vec<_> = job.request.partitions.iter().filter(|name| self.has_partition(name)).cloned().collect();
        if known.is_empty() && self.config.default_partition().is_none() {
            return self.config.partitions.iter().map(|partition| partition.name.clone()).collect();
        }
        known
    }

    fn has_partition(&self, name: &PartitionName) -> bool {
        self.config.partition(name).is_some()
    }

    /// Where none is declared, any name is taken as a label.
    fn takes_account(&self, name: &AccountName) -> bool {
        self.config.directory.account(name).is_some() || !self.config.directory.has_accounts()
    }

    fn takes_qos(&self, name: &str) -> bool {
        self.config.directory.qos(name).is_some() || !self.config.directory.has_qos()
    }

    fn note_unknown_names(&mut self, log: &Log) {
        let partitions = log.jobs.iter().map(|job| &job.request.partitions);
        let unknown = partitions.filter(|names| !names.iter().any(|name| self.has_partition(name)));
        let instead = match self.config.default_partition() {
            Some(default) => format!("sent to partition {}", default.name),
            None => "sent to every partition".into(),
        };
        let of_partitions = note("partition", unknown.filter_map(|names| Some(names.first()?.as_str())), &instead);

        let unknown = log.jobs.iter().filter_map(|job| job.account.as_ref()).filter(|name| !self.takes_account(name));
        let of_accounts = note("account", unknown.map(AccountName::as_str), "submitted without one");

        let unknown = log.jobs.iter().filter_map(|job| job.request.terms.qos.as_deref());
        let of_qos = note("QOS", unknown.filter(|name| !self.takes_qos(name)), "submitted without one");
        self.notes.extend([of_partitions, of_accounts, of_qos].into_iter().flatten());
    }
}

/// `unknown` has a name for each job.
fn note<'a>(what: &str, unknown: impl Iterator<Item = &'a str>, instead: &str) -> Option<String> {
    let unknown: Vec<_> = unknown.collect();
    let names = Vec::from_iter(BTreeSet::from_iter(unknown.iter().copied()));
    let listed = match names.len() {
        0 => return None,
        1..=NAMES_SHOWN => names.join(", "),
        all => format!("{} and {} more", names[..NAMES_SHOWN].join(", "), all - NAMES_SHOWN),
    };
    Some(format!("The configuration has no {what} {listed}: {} {instead}.", counted(unknown.len(), "job")))
}

/// Tasks may spread, so the division into nodes hardly matters, and the fewest nodes are the cheapest.
fn pool_of(cpus: u64) -> Result<Config> {
    let (largest, most) = (u64::from(MAX_CPUS_PER_NODE), u64::from(MAX_CPUS_PER_NODE) * MAX_NODES as u64);
    ensure!(cpus <= most, "the log's machine has {cpus} processors, and a cluster may have {most}");
    let node = |number: u64| {
        let cpus = largest.min(cpus - number * largest);
        // A job that names no memory gets its CPUs' share, so memory never runs out first.
        let memory = Bytes(cpus * GIB);
        NodeGroup { names: vec![format!("n{number}")], cpus: cpus as u32, memory, ..NodeGroup::default() }
    };
    Ok(Config {
        name: "replay".into(),
        nodes: (0..cpus.div_ceil(largest)).map(node).collect(),
        partitions: vec![Partition { all_nodes: true, ..Partition::named("all") }],
        ..Config::default()
    })
}
