//! Which build each daemon runs, and whether all of them are ready for the next feature level.

use rota_proto::units::{MIB, counted};
use rota_proto::{Build, Daemon, DaemonKind, Liveness, RaiseLevelRequest, Role, UpgradeStatus, hostlist};
use rota_state::{Node, State};
use tonic::Status;

use crate::raft::Consensus;

pub async fn status(consensus: &Consensus) -> Result<UpgradeStatus, Status> {
    let state = consensus.read().await?;
    let (mut daemons, mut logins) = (Vec::new(), std::collections::BTreeMap::new());
    for description in consensus.descriptions().await {
        let (member, build) = (description.member.unwrap_or_default(), description.build);
        let kind = if member.role() == Role::Leader { DaemonKind::Leader } else { DaemonKind::Follower }.into();
        daemons.push(Daemon { name: member.name, kind, answers: build.is_some(), build, level: description.level });
        logins.extend(description.logins);
    }
    let agent = |name, kind: DaemonKind, build, answers| Daemon { name, kind: kind.into(), build, answers, level: 0 };
    for node in state.ledger().nodes() {
        let Some(facts) = &node.status.facts else { continue };
        let build = Build { version: facts.version.clone(), min_level: facts.min_level, max_level: facts.max_level };
        daemons.push(agent(node.name().into(), DaemonKind::Node, Some(build), node.status.liveness() == Liveness::Up));
    }
    daemons.extend(logins.into_iter().map(|(name, build)| agent(name, DaemonKind::Login, Some(build), true)));
    Ok(UpgradeStatus { level: state.header().level, daemons })
}

pub fn require_ready(status: &UpgradeStatus, request: &RaiseLevelRequest) -> Result<(), Status> {
    let level = request.level;
    let names = |is_meant: &dyn Fn(&Daemon) -> bool| {
        let behind = status.daemons.iter().filter(|daemon| !daemon.build().works_at(level) && is_meant(daemon));
        Some(hostlist::fold(behind.map(|daemon| &daemon.name))).filter(|names| !names.is_empty())
    };
    let is_silent_node = |daemon: &Daemon| !daemon.answers && daemon.kind() == DaemonKind::Node;
    let obstacles = [
        names(&|daemon| daemon.answers).map(|names| format!("upgrade {names} first")),
        names(&|daemon| daemon.build.is_none()).map(|names| format!("start or remove the controller {names}")),
        names(&|daemon| is_silent_node(daemon) && !request.without_silent_nodes)
            .map(|names| format!("bring back and upgrade {names}, or go on --without-silent-nodes")),
    ];
    match obstacles.into_iter().flatten().collect::<Vec<_>>().join("; ") {
        obstacles if obstacles.is_empty() => Ok(()),
        obstacles => {
            Err(Status::failed_precondition(format!("not all are ready for feature level {level}: {obstacles}")))
        }
    }
}

/// Until now, a node that is smaller than declared has shrunk. From the new level on it is drained, and the way back
/// is closed.
pub fn require_declared_sizes(state: &State) -> Result<(), Status> {
    let is_short = |node: &&Node| {
        let (found, declared) = (node.status.facts(), &node.kind);
        (1..declared.cpus).contains(&found.cpus) || (1..declared.memory_bytes).contains(&found.memory_bytes)
    };
    let short: Vec<_> = state.ledger().nodes().filter(|node| node.status.drain.is_none()).filter(is_short).collect();
    let Some(first) = short.first() else { return Ok(()) };
    let (names, found) = (hostlist::fold(short.iter().map(|node| &node.status.name)), first.status.facts());
    Err(Status::failed_precondition(format!(
        "{names} would be drained for having less than the configuration declares ({} has {} and {}M); declare what \
         they have, or drain them first",
        first.name(),
        counted(found.cpus, "CPU"),
        found.memory_bytes / MIB
    )))
}
