//! `rota partitions`.

use anyhow::Result;
use clap::Args;
use rota_dialects::config::PARTITION_STATES;
use rota_dialects::spelling::word_for;
use rota_model::{Bytes, Node, NodeList, Partition, Seconds, hostlist};
use serde::Serialize;

use super::Reading;
use crate::cluster::Cluster;
use crate::facts::NodeFacts;
use crate::output::Column;
use crate::visibility::Shown;

#[derive(Args)]
pub struct Partitions {
    /// Also those that are hidden, or closed to you
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    reading: Reading,
}

struct Row {
    partition: Partition,
    /// `None` where the site hides its nodes.
    room: Option<Room>,
}

#[derive(Clone, Copy, Default)]
struct Room {
    free: Amounts,
    total: Amounts,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Amounts {
    /// As free ones, those without a job.
    nodes: u64,
    cpus: u64,
    gpus: u64,
    memory_bytes: u64,
}

const COLUMNS: &[Column<Row>] = &[
    ("PARTITION", |Row { partition: it, .. }| format!("{}{}", it.name, if it.is_default { " (default)" } else { "" })),
    ("STATE", |row| word_for(row.partition.state, PARTITION_STATES).into()),
    ("FREE NODES", |row| row.free(|it| it.nodes.to_string())),
    ("FREE CPUS", |row| row.free(|it| it.cpus.to_string())),
    ("FREE GPUS", |row| row.free(|it| it.gpus.to_string())),
    ("FREE MEMORY", |row| row.free(|it| Bytes(it.memory_bytes).to_string())),
    ("DEFAULT TIME", |row| time(row.partition.default_time)),
    ("MAX TIME", |row| time(row.partition.max_time)),
    ("NODES", |row| hostlist::fold(&row.partition.nodes)),
];

#[derive(Serialize)]
struct PartitionJson<'a> {
    name: &'a str,
    is_default: bool,
    is_hidden: bool,
    state: &'static str,
    tier: u32,
    default_time_seconds: Option<u64>,
    max_time_seconds: Option<u64>,
    max_nodes: Option<u64>,
    nodes: &'a [String],
    free: Option<Amounts>,
    total: Option<Amounts>,
}

impl Partitions {
    pub fn run(self) -> Result<()> {
        let NodeList { nodes, mut partitions, .. } = Cluster::connect_to_read(self.reading.stale)?.nodes()?;
        partitions.retain(|it| self.all || Shown::Open.includes(it));
        let row = |partition: Partition| {
            let members = nodes.iter().filter(|node| node.partitions.contains(&partition.name));
            Row { room: (!nodes.is_empty()).then(|| members.fold(Room::default(), Room::with)), partition }
        };
        let rows: Vec<_> = partitions.into_iter().map(row).collect();
        self.reading.output.list(&rows, COLUMNS, |Row { partition: it, room }| PartitionJson {
            name: &it.name,
            is_default: it.is_default,
            is_hidden: it.policy.is_hidden,
            state: word_for(it.state, PARTITION_STATES),
            tier: it.policy.tier(),
            default_time_seconds: it.default_time.map(|time| time.0),
            max_time_seconds: it.max_time.map(|time| time.0),
            max_nodes: (it.max_nodes > 0).then_some(it.max_nodes.into()),
            nodes: &it.nodes,
            free: room.map(|room| room.free),
            total: room.map(|room| room.total),
        })
    }
}

impl Row {
    fn free(&self, amount: fn(Amounts) -> String) -> String {
        self.room.map_or("-".into(), |Room { free, total }| format!("{} of {}", amount(free), amount(total)))
    }
}

impl Room {
    /// Nothing is free on a node that takes no jobs, or that is reserved.
    fn with(mut self, node: &Node) -> Self {
        let (cpus, gpus) = (u64::from(node.cpus), node.gpus.len() as u64);
        self.total.add(Amounts { nodes: 1, cpus, gpus, memory_bytes: node.memory.0 });
        if node.takes_jobs() && node.reservations.is_empty() && !node.in_maintenance {
            self.free.add(Amounts {
                nodes: (node.used_cpus == 0).into(),
                cpus: cpus.saturating_sub(node.used_cpus.into()),
                gpus: gpus.saturating_sub(node.used_gpus.len() as u64),
                memory_bytes: node.memory.0.saturating_sub(node.used_memory.0),
            });
        }
        self
    }
}

impl Amounts {
    fn add(&mut self, other: Self) {
        self.nodes += other.nodes;
        self.cpus += other.cpus;
        self.gpus += other.gpus;
        self.memory_bytes = self.memory_bytes.saturating_add(other.memory_bytes);
    }
}

fn time(limit: Option<Seconds>) -> String {
    limit.map_or("-".into(), |limit| limit.to_string())
}
