//! Nodes and licences: listing them, and taking nodes out of service.

use anyhow::{Result, ensure};
use clap::Args;
use rota_model::{Licence, Moment, Node, NodeChange, hostlist};
use serde::Serialize;

use super::period::past_point;
use super::{Reading, loans};
use crate::cluster::{Cluster, choose_nodes};
use crate::facts::NodeFacts;
use crate::json;
use crate::output::{Column, Output};

#[derive(Args)]
#[command(disable_help_subcommand = true)]
pub struct Nodes {
    #[command(subcommand)]
    change: Option<loans::Change>,
    /// Only these, such as n[1-4]
    #[arg(value_name = "HOSTS")]
    names: Vec<String>,
    /// As they were at a past time, such as 03:10 or 2030-01-20T03:10, or a length ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = past_point)]
    at: Option<Moment>,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub struct Named {
    /// Nodes, such as n[1-4]
    #[arg(value_name = "HOSTS", required = true)]
    names: Vec<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Drain {
    #[command(flatten)]
    nodes: Named,
    /// Shown with the nodes
    #[arg(short, long, default_value = "drained")]
    reason: String,
    /// Also stop their jobs, as if the nodes had failed
    #[arg(long)]
    stop_jobs: bool,
}

const NODES: &[Column<Node>] = &[
    ("NODE", |node| node.name.clone()),
    ("STATE", |node| node.state().into()),
    ("CPUS", |node| format!("{}/{}", node.used_cpus, node.cpus)),
    ("MEMORY", |node| format!("{}/{}", node.used_memory, node.memory)),
    ("GPUS", |node| format!("{}/{}", node.used_gpus.len(), node.gpus.len())),
    ("JOBS", |node| node.jobs.len().to_string()),
    ("PARTITIONS", |node| node.partitions.join(",")),
    ("FEATURES", |node| node.features.join(",")),
    ("CONFINEMENT", |node| node.confinement().into()),
    ("REASON", reason),
];

const LICENCES: &[Column<Licence>] =
    &[("LICENCE", |it| it.name.clone()), ("USED", |it| it.used.to_string()), ("TOTAL", |it| it.total.to_string())];

impl Nodes {
    pub fn run(self) -> Result<()> {
        if let Some(change) = self.change {
            ensure!(self.names.is_empty(), "name the nodes after lend, reclaim or share");
            ensure!(self.at.is_none(), "--at is for listing nodes, and not for changing them");
            return change.run(self.reading.output);
        }
        let cluster = Cluster::connect_to_read(self.reading.stale)?;
        let nodes = self.at.map_or_else(|| cluster.nodes(), |at| cluster.nodes_at(at))?.nodes;
        self.reading.output.list(&choose_nodes(nodes, &self.names)?, NODES, json::node)
    }
}

#[derive(Serialize)]
struct LicenceJson<'a> {
    name: &'a str,
    used: u64,
    total: u64,
}

pub fn licences(reading: Reading) -> Result<()> {
    let licences = Cluster::connect_to_read(reading.stale)?.nodes()?.licences;
    reading.output.list(&licences, LICENCES, |it| LicenceJson { name: &it.name, used: it.used, total: it.total })
}

impl Named {
    pub fn resume(self) -> Result<()> {
        self.change(NodeChange::Resume, "resumed")
    }

    pub fn declare_dead(self) -> Result<()> {
        self.change(NodeChange::DeclareDead, "declared dead")
    }

    pub fn change(self, action: NodeChange, done: &str) -> Result<()> {
        let names = hostlist::expand(&self.names.join(","))?;
        Cluster::connect()?.change_nodes(names.clone(), action)?;
        self.output.done(format_args!("{} {done}", hostlist::fold(&names)), json::ChangedNodes { nodes: &names })
    }
}

impl Drain {
    pub fn run(self) -> Result<()> {
        self.nodes.change(
            if self.stop_jobs { NodeChange::Down(self.reason) } else { NodeChange::Drain(self.reason) },
            "drained",
        )
    }
}

fn reason(node: &Node) -> String {
    let drain = node.drain.as_ref().map(|drain| format!("{} ({})", drain.reason, drain.by));
    let sharing = node
        .sharing
        .as_ref()
        .map(|it| format!("shared with {}; {}", it.borrower, it.problem.as_deref().unwrap_or_default()));
    let problem = node.power.as_ref().and_then(|power| power.problem.clone());
    let request = node.power_request.as_ref().map(|request| format!("{} ({})", request.describe(), request.by));
    drain.or(problem).or(request).or(sharing.map(|words| words.trim_end_matches("; ").into())).unwrap_or_default()
}
