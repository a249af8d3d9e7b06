//! The page's data about the cluster as a whole: controllers, nodes and the latest events.

use rota_model::text::printable;
use rota_model::{Event, Node};
use rota_proto::{ClusterStatus, Member};
use serde::Serialize;

use super::samples::Sample;
use crate::error::Result;
use crate::service::{Service, Viewer};

const EVENTS_SHOWN: usize = 24;

/// What every view shows.
#[derive(Serialize)]
pub struct Session {
    name: String,
    user: String,
    stale: bool,
    controllers: Vec<ControllerRow>,
}

#[derive(Serialize)]
struct ControllerRow {
    name: String,
    address: String,
    role: String,
    version: String,
    lag: u64,
    /// Its state differs from another controller's.
    differs: bool,
    /// It is the one that serves this page.
    serves: bool,
}

#[derive(Serialize)]
pub struct Overview {
    now: Sample,
    nodes: Vec<NodeRow>,
    events: Vec<EventRow>,
}

/// Each pair is what is allocated, and what there is.
#[derive(Serialize)]
pub struct NodeRow {
    name: String,
    state: String,
    partitions: String,
    cpus: [u32; 2],
    memory: [u64; 2],
    gpus: [usize; 2],
    jobs: usize,
    load: Option<f64>,
    free_memory: Option<u64>,
    reason: Option<String>,
}

#[derive(Serialize)]
struct EventRow {
    time: u64,
    kind: String,
    subject: String,
    /// Set if it is about a single job, to which the page then links.
    job: Option<String>,
    /// The same for a single node.
    node: Option<String>,
    by: String,
    detail: String,
}

pub fn session(viewer: &Viewer, status: &ClusterStatus, service: &Service) -> Session {
    let own_name = service.controller_name();
    let row = |member: &Member| ControllerRow {
        name: member.name.clone(),
        address: member.address.clone(),
        role: member.role().as_str_name().trim_start_matches("ROLE_").to_lowercase(),
        version: member.version.clone(),
        lag: member.lag,
        differs: member.differs_at > 0,
        serves: member.name == own_name,
    };
    Session {
        name: viewer.state.config().name.clone(),
        user: viewer.user_name().into(),
        stale: viewer.is_stale,
        controllers: status.members.iter().map(row).collect(),
    }
}

pub fn cluster(viewer: &Viewer, nodes: &[Node]) -> Result<Overview> {
    Ok(Overview {
        now: Sample::of(&viewer.state),
        nodes: nodes.iter().map(node_row).collect(),
        events: viewer.latest_events(EVENTS_SHOWN)?.iter().map(event_row).collect(),
    })
}

pub fn node_row(node: &Node) -> NodeRow {
    NodeRow {
        name: node.name.clone(),
        state: node.state().into(),
        partitions: node.partitions.join(", "),
        cpus: [node.used_cpus, node.cpus],
        memory: [node.used_memory.0, node.memory.0],
        gpus: [node.used_gpus.len(), node.gpus.len()],
        jobs: node.jobs.len(),
        load: node.load.map(|it| it.average()),
        free_memory: node.load.map(|it| it.free_memory.0),
        reason: node.drain.as_ref().map(|drain| printable(&drain.reason.to_string()).into()),
    }
}

fn event_row(event: &Event) -> EventRow {
    let kind = event.kind.name().replace('_', " ");
    EventRow {
        time: event.time.as_millis(),
        subject: event.subject(),
        job: (event.jobs == 1).then(|| event.subject()),
        node: (kind.starts_with("node ") && !event.nodes.contains([',', '['])).then(|| event.nodes.clone()),
        kind,
        by: event.by.clone(),
        detail: printable(&event.remarks()).into(),
    }
}
