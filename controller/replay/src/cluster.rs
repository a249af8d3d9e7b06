//! The cluster on which a log is replayed, and what each of its jobs asks of that cluster.

use anyhow::{Result, ensure};
use rota_model::config::{MAX_CPUS_PER_NODE, MAX_NODES};
use rota_model::units::GIB;
use rota_model::{Bytes, Config, JobSpec, NodeGroup, Partition, Request, TaskGroup};

use crate::logs::{Log, LoggedJob};

pub struct Cluster {
    pub config: Config,
    /// What was assumed, for the report.
    pub notes: Vec<String>,
}

impl Cluster {
    /// As many CPUs as the log's machine had, with the default policy.
    pub fn of_log(log: &Log) -> Result<Self> {
        let largest_job = log.jobs.iter().map(LoggedJob::cpus).max().unwrap_or(1);
        let (cpus, stand_in) = match log.swf.as_ref().map_or((None, None), |swf| (swf.max_procs, swf.max_nodes)) {
            (Some(processors), _) => (processors, None),
            (None, Some(nodes)) => (nodes, Some("its MaxNodes")),
            (None, None) => (largest_job, Some("its largest job")),
        };
        let note = stand_in.map(|it| format!("The log has no MaxProcs, so the cluster is as large as {it}."));
        Ok(Self { config: pool_of(cpus)?, notes: note.into_iter().collect() })
    }

    /// What is submitted for a job. It tells nothing of how long the job will run.
    pub(crate) fn spec(&self, job: &LoggedJob) -> JobSpec {
        let tasks = TaskGroup { tasks: job.cpus().try_into().unwrap_or(u32::MAX), ..TaskGroup::default() };
        let request = Request { groups: vec![tasks], time_limit: job.request.time_limit, ..Request::default() };
        JobSpec { name: job.name.clone(), account: job.account.clone(), request, ..JobSpec::default() }
    }
}

/// Tasks may spread, so the division into nodes changes no start, and the fewest nodes are the cheapest.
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
