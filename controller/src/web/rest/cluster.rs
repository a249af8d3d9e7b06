//! The controllers, nodes, partitions, reservations and licences.

use std::time::Instant;

use rota_listings::slurm::json::{Listed, Listing, Nothing, Ping, Style};
use rota_model::{Node, NodeChange};
use rota_proto::convert::write;
use rota_proto::{ChangeNodesRequest, Role};

use super::call::{Call, patiently};
use super::failure::{Failure, Outcome};
use super::input::{Field, fields};

const IN_THE_CONFIGURATION: &str = "change it with `rota config apply`";

pub const NODE_CHANGE: &[Field] = fields! {
    "state": Words(&["DRAIN", "FAIL", "DOWN", "RESUME", "UNDRAIN", "IDLE"]) => Read("What it is to be.");
    "reason": Text => Read("Why it takes no jobs.");
    "name": Any => Moot("the path names the node");
    "reason_uid": Any => Ignored("the token's user is recorded");
    "address": Any => Ignored("a node's agent says where it is");
    "hostname": Any => Ignored("a node's agent says where it is");
    "comment": Any => Ignored("a node has no notes");
    "extra": Any => Ignored("a node has no notes");
    "resume_after": Any => Refused("a node stays as it is until it is resumed");
    "cpu_bind": Any => Refused("it is for srun");
    "features": Any => Refused(IN_THE_CONFIGURATION);
    "features_act": Any => Refused(IN_THE_CONFIGURATION);
    "gres": Any => Refused(IN_THE_CONFIGURATION);
    "weight": Any => Refused(IN_THE_CONFIGURATION);
};

pub async fn ping(call: Call) -> Outcome {
    let began = Instant::now();
    let (status, latency) = (call.service.cluster_status(Some(&call.claim)).await?, began.elapsed());
    let pings = status.members.iter().map(|member| Ping {
        controller: member.name.clone(),
        responds: member.role() != Role::Unreachable,
        leads: member.name == status.leader,
        latency,
    });
    call.list(pings.collect()).await
}

pub async fn nodes(call: Call) -> Outcome {
    let mut nodes = named(&call, call.nodes(false).await?.nodes, |node| &node.name, "node")?;
    call.service.add_loads(&mut nodes).await;
    call.list(nodes).await
}

pub async fn change_node(call: Call) -> Outcome {
    let body = &call.body;
    let reason = || body.text("reason").map(String::from).ok_or_else(|| body.fault("reason", "is missing"));
    let change = match body.list("state") {
        [state] if state == "DRAIN" || state == "FAIL" => NodeChange::Drain(reason()?),
        [state] if state == "DOWN" => NodeChange::Down(reason()?),
        [_] => NodeChange::Resume,
        _ => return Err(body.fault("state", "must be one state, such as DRAIN or RESUME")),
    };
    let request = ChangeNodesRequest { nodes: vec![call.name.clone()], action: write(change) };
    patiently(|| call.service.change_nodes(&call.claim, request.clone())).await?;
    call.answer(Nothing).await
}

pub async fn partitions(call: Call) -> Outcome {
    let list = call.nodes(false).await?;
    let mut partitions = named(&call, list.partitions, |it| &it.name, "partition")?;
    let shows_hidden = !call.name.is_empty() || call.query.has("flags", "ALL") || call.caller.is_operator();
    partitions.retain(|it| shows_hidden || !it.policy.is_hidden);
    list_with_nodes(call, partitions, list.nodes).await
}

pub async fn reservations(call: Call) -> Outcome {
    let list = call.nodes(false).await?;
    let reservations = named(&call, list.reservations, |it| &it.name, "reservation")?;
    list_with_nodes(call, reservations, list.nodes).await
}

pub async fn licences(call: Call) -> Outcome {
    let licences = call.nodes(false).await?.licences;
    call.list(licences).await
}

pub async fn list_with_nodes(call: Call, records: Vec<impl Listed + Send + 'static>, nodes: Vec<Node>) -> Outcome {
    let config = call.config().await?;
    call.answer_with(config, |site, reply, out| {
        Listing::write(&reply, Style::Compact, &site.with_nodes(nodes), records, out)
    })
    .await
}

/// The one that the path names, or else all.
fn named<T>(call: &Call, mut all: Vec<T>, name_of: fn(&T) -> &str, noun: &str) -> Outcome<Vec<T>> {
    all.retain(|it| call.name.is_empty() || name_of(it) == call.name);
    if all.is_empty() && !call.name.is_empty() {
        return Err(Failure::not_found(noun, &call.name).at(&format!("#/{noun}_name")));
    }
    Ok(all)
}
