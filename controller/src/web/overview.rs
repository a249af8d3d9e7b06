//! The page's data about the cluster as a whole: controllers, nodes and the latest events.

use std::io;

use rota_proto::text::printable;
use rota_proto::units::now_ms;
use rota_proto::{ClusterStatus, Event, Member, Node};
use serde_json::{Value, json};

use super::Look;
use super::samples::Sample;

const EVENTS_SHOWN: usize = 16;

pub fn controllers(status: &ClusterStatus, own_name: &str) -> Value {
    let member = |member: &Member| {
        json!({
            "name": member.name,
            "address": member.address,
            "role": member.role().as_str_name().trim_start_matches("ROLE_").to_lowercase(),
            "version": member.version,
            "lag": member.lag,
            "differs": member.differs_at > 0,
            "serves": member.name == own_name,
        })
    };
    status.members.iter().map(member).collect()
}

pub fn cluster(look: &Look, is_stale: bool) -> io::Result<Value> {
    let (state, journal) = (look.state, look.state.journal());
    let last_page = journal.archived().saturating_sub(1)..journal.archived();
    let earlier = look.history.pages(last_page, false).next().transpose()?.unwrap_or_default();
    let events = journal.recent().rev().chain(earlier.events.iter().rev());
    let events = events.filter(|event| event.is_public()).take(EVENTS_SHOWN);
    Ok(json!({
        "name": state.config().name,
        "user": look.caller.user().name,
        "stale": is_stale,
        "now": Sample::of(state).as_json(),
        "nodes": state.show_nodes(now_ms()).nodes.iter().map(node).collect::<Value>(),
        "events": events.map(event).collect::<Value>(),
    }))
}

fn node(node: &Node) -> Value {
    json!({
        "name": node.name,
        "state": node.state(),
        "partitions": node.partitions.join(", "),
        "cpus": [node.used_cpus, node.cpus],
        "memory": [node.used_memory_bytes, node.memory_bytes],
        "gpus": [node.used_gpus.len(), node.gpus.len()],
        "jobs": node.jobs.len(),
        "reason": node.drain.as_ref().map(|drain| printable(&drain.reason)),
    })
}

fn event(event: &Event) -> Value {
    json!({
        "time": event.time_ms,
        "kind": event.kind().name().replace('_', " "),
        "subject": event.subject(),
        "job": (event.jobs == 1).then(|| event.subject()),
        "by": event.by,
        "detail": printable(&event.remarks()),
    })
}
