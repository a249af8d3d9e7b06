//! The page's data about one node: its shape, its jobs, and what keeps jobs off it.

use std::collections::BTreeMap;

use rota_model::text::printable;
use rota_model::{Moment, Node};
use serde::Serialize;

use super::jobs::{JobRow, job_row};
use super::overview::{NodeRow, node_row};
use crate::error::{Error, Result};
use crate::service::Viewer;

const JOBS_SHOWN: usize = 256;

#[derive(Serialize)]
pub struct NodeDetails {
    node: NodeRow,
    now: u64,
    drained_by: Option<String>,
    drained_since: Option<u64>,
    power: Option<String>,
    /// Its sockets, the cores of each, and the threads of each.
    topology: Option<[u32; 3]>,
    offered_cpus: Vec<u32>,
    used_cpus: Vec<u32>,
    /// The type of each, and whether it is allocated.
    gpus: Vec<(String, bool)>,
    /// What is allocated, and what there is.
    counters: BTreeMap<String, [u64; 2]>,
    features: Vec<String>,
    reservations: Vec<String>,
    version: Option<String>,
    jobs: Vec<JobRow>,
}

pub fn find(viewer: &Viewer, name: &str) -> Result<Node> {
    let node = viewer.nodes().nodes.into_iter().find(|node| node.name == name);
    node.ok_or_else(|| Error::NotFound(format!("there is no node \"{:.80}\"", printable(name))))
}

pub fn details(viewer: &Viewer, node: &Node) -> NodeDetails {
    let record = viewer.state.ledger().node_named(&node.name);
    let counter = |(name, &all): (&String, _)| (name.clone(), [node.used_counters.get(name).map_or(0, |it| *it), all]);
    NodeDetails {
        node: node_row(node),
        now: Moment::now().as_millis(),
        drained_by: node.drain.as_ref().map(|drain| drain.by.clone()),
        drained_since: node.drain.as_ref().and_then(|drain| drain.since).map(Moment::as_millis),
        power: node.power.as_ref().map(|power| printable(&power.describe()).into()),
        topology: node.topology.map(|it| [it.sockets, it.cores_per_socket, it.threads_per_core]),
        offered_cpus: record.iter().flat_map(|it| it.shape.cpus.iter()).collect(),
        used_cpus: record.iter().flat_map(|it| it.used_cpus.iter()).collect(),
        gpus: (0..).zip(&node.gpus).map(|(number, kind)| (kind.clone(), node.used_gpus.contains(number))).collect(),
        counters: node.counters.iter().map(counter).collect(),
        features: node.features.clone(),
        reservations: node.reservations.clone(),
        version: node.facts.as_ref().map(|facts| printable(&facts.version).into()),
        jobs: viewer.jobs_on(node).take(JOBS_SHOWN).map(|job| job_row(&job)).collect(),
    }
}
