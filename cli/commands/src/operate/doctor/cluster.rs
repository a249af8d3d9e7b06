//! The checks of the whole cluster, as seen from this host: its controllers, and its nodes' ports and settings.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use rota_model::units::counted;
use rota_model::{Confinement, Liveness, Node, hostlist};
use rota_proto::{ClusterStatusRequest, ListNodesRequest, Role, convert};
use rota_rpc::Client;
use tokio::net::TcpStream;

use super::Findings;

const PATIENCE: Duration = Duration::from_secs(3);
const PROBES_AT_ONCE: usize = 256;

pub async fn check(findings: &mut Findings) -> Result<()> {
    let client = Client::from_env()?.with_timeout(PATIENCE);
    let status = client.call(|mut stub| async move { stub.get_cluster_status(ClusterStatusRequest {}).await });
    let status = status.await?.into_inner();
    let absent = hostlist::fold(status.members.iter().filter(|it| it.role() == Role::Unreachable).map(|it| &it.name));
    match (&*status.leader, &*absent) {
        ("", _) => {
            findings.fault("controllers", "none leads".into(), "more than half of them must run and reach each other");
        }
        (leader, "") => findings.ok("controllers", format!("all answer, and {leader} leads")),
        _ => findings.fault(
            "controllers",
            format!("{absent} cannot be reached"),
            "see `journalctl -u rota-controller` there",
        ),
    }

    let nodes = client
        .call(|mut stub| async move { stub.list_nodes(ListNodesRequest { stale: true, with_loads: false }).await });
    let nodes: Vec<Node> = convert::read(nodes.await?.into_inner().nodes)?;
    let is_empty = nodes.is_empty();
    let switched_on = nodes.into_iter().filter(|node| node.power.is_none());
    let (up, down): (Vec<_>, Vec<_>) = switched_on.partition(|it| it.liveness == Liveness::Up);
    let drained = names(up.iter().filter(|node| node.drain.is_some() && node.loan.is_none()));
    if !drained.is_empty() {
        findings.warning("nodes", format!("no job starts on {drained}"), "`rota nodes` says why; then `rota resume`");
    }
    let stuck = names(up.iter().filter(|node| {
        let problem = node.loan.as_ref().map(|it| &it.problem).or(node.sharing.as_ref().map(|it| &it.problem));
        problem.is_some_and(Option::is_some)
    }));
    if !stuck.is_empty() {
        findings.warning("loans", format!("the hook fails on {stuck}"), "`rota nodes` says why");
    }
    if is_empty {
        findings.fault("nodes", "the configuration has none".into(), "add them, and run `rota config apply`");
    } else if down.is_empty() {
        findings.ok("nodes", format!("{} up", counted(up.len(), "node")));
    } else {
        findings.fault("nodes", format!("no agent attends on {}", names(&down)), "run `rota doctor` there as root");
    }
    check_ports(&up, findings).await;
    let watched = names(
        up.iter().filter(|node| node.facts.as_ref().is_none_or(|facts| facts.confinement != Confinement::Cgroup)),
    );
    if !watched.is_empty() {
        let remedy = "boot them with cgroup v2, and start the agent by its systemd unit or with --cgroup";
        findings.warning("cgroups", format!("memory is watched, and not capped, on {watched}"), remedy);
    } else if !up.is_empty() {
        findings.ok("cgroups", "they confine the jobs on every node".into());
    }
    check_limits(&up, findings);
    Ok(())
}

fn names<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    hostlist::fold(nodes.into_iter().map(|node| &node.name))
}

fn address(node: &Node) -> &str {
    node.facts.as_ref().map_or("", |facts| &facts.address)
}

async fn check_ports(nodes: &[Node], findings: &mut Findings) {
    let is_closed = async |node: &Node| {
        !matches!(tokio::time::timeout(PATIENCE, TcpStream::connect(address(node))).await, Ok(Ok(_)))
    };
    let closed: Vec<_> = futures::stream::iter(nodes).map(&is_closed).buffered(PROBES_AT_ONCE).collect().await;
    let closed: Vec<_> = nodes.iter().zip(closed).filter_map(|(node, is_closed)| is_closed.then_some(node)).collect();
    if let Some(first) = closed.first() {
        let text = format!("{} cannot be reached for steps (tried {})", names(closed.iter().copied()), address(first));
        findings.fault(
            "ports",
            text,
            "open that port, or set ROTA_AGENT_ADDRESS there to an address that this host reaches",
        );
    }
}

fn check_limits(nodes: &[Node], findings: &mut Findings) {
    let mut by_limit: BTreeMap<&String, BTreeMap<u64, Vec<&Node>>> = BTreeMap::new();
    for node in nodes {
        for (name, &value) in node.facts.iter().flat_map(|facts| &facts.hard_limits) {
            by_limit.entry(name).or_default().entry(value).or_default().push(node);
        }
    }
    let written = |value: u64| if value == u64::MAX { "unlimited".into() } else { value.to_string() };
    let here = rota_system::process::limits::ceilings().unwrap_or_default();
    let count = findings.0.len();
    for (name, values) in by_limit {
        let own = here.get(name).copied().unwrap_or(0);
        if values.len() > 1 || values.keys().any(|&value| value < own) {
            let each = values.into_iter().map(|(value, nodes)| format!("{} on {}", written(value), names(nodes)));
            let text =
                format!("the hard limit {name} is {} here, {}", written(own), each.collect::<Vec<_>>().join(", "));
            findings.warning("limits", text, format!("set Limit{name}= with `systemctl edit rota-agent` on the nodes"));
        }
    }
    if findings.0.len() == count && !nodes.is_empty() {
        findings.ok("limits", "the nodes' hard limits agree, and none is below this host's".into());
    }
}
