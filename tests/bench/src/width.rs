//! Thousands of agents: idle, under a burst of placements, and after a failover.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rota_model::*;
use rota_proto::{ListNodesRequest, convert};
use rota_rpc::Client;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::pretenders::{PARTITION, Pretenders};

const IDLE: Duration = Duration::from_secs(20);
const PLACEMENTS: u64 = 20_000;

fn job_on(nodes: u32) -> JobSpec {
    let groups = vec![TaskGroup { min_nodes: nodes, ..TaskGroup::default() }];
    let request = Request { groups, partitions: vec![PARTITION.into()], ..Request::default() };
    JobSpec { request, ..distinct_job(0) }
}

async fn count_nodes(client: &Client, counts: fn(&Node) -> bool) -> Result<usize> {
    let list = client.call(|mut stub| async move { stub.list_nodes(ListNodesRequest::default()).await }).await?;
    let nodes: Vec<Node> = convert::read(list.into_inner().nodes)?;
    Ok(nodes.iter().filter(|node| counts(node)).count())
}

async fn count_events(kinds: &str) -> Result<usize> {
    Ok(run(&format!("rota events --kind {kinds} --json")).await?.matches("\"kind\"").count())
}

async fn clear(client: &Client) -> Result<()> {
    run("scancel --user=root").await?;
    until("idle nodes", async || Ok(count_nodes(client, |node| node.used_cpus > 0).await? == 0)).await
}

pub async fn measure(nodes: usize) -> Result<Value> {
    let (client, began) = (Client::from_env()?, Instant::now());
    let agents = Pretenders::start(&client, nodes).await?;
    agents.await_welcomes(nodes).await?;
    let connect_ms = began.elapsed().as_secs_f64() * 1000.0;

    let applied = async || anyhow::Ok(status(&client).await?.members.iter().map(|it| it.applied_index).max());
    let leader = status(&client).await?.leader;
    let (before, cpu_before) = (applied().await?, cpu_seconds(&leader)?);
    tokio::time::sleep(IDLE).await;
    let idle_cores = (cpu_seconds(&leader)? - cpu_before) / IDLE.as_secs_f64();
    let (idle_entries, resident) = (applied().await?.unwrap_or(0) - before.unwrap_or(0), resident_bytes()?);

    let wide = async { submit(&client, [job_on(1000)].into_iter()).await.and(agents.await_starts(1000).await) };
    let wide_job_ms = ms_of(wide).await?;
    clear(&client).await?;
    let narrow =
        async { tokio::try_join!(fill(&client, 0..PLACEMENTS, |_| job_on(1)), agents.await_starts(PLACEMENTS)) };
    let placements_per_s = PLACEMENTS as f64 * 1000.0 / ms_of(narrow).await?;

    let elections_before = count_events("controller_elected").await?;
    let reconnect_ms =
        ms_of(async { run("rota local kill leader").await.and(agents.await_welcomes(nodes).await) }).await?;
    let not_up = count_nodes(&client, |node| node.liveness != Liveness::Up).await?;
    ensure!(not_up == 0, "{not_up} nodes are not up after the failover");
    let silences = count_events("node_silent,node_lost").await?;
    ensure!(silences == 0, "{silences} times, a node was taken for silent");
    let elections = count_events("controller_elected").await? - elections_before;
    require_queued(PLACEMENTS).await?;
    Ok(json!({
        "connect_ms": connect_ms,
        "idle_entries": idle_entries,
        "idle_cores": idle_cores,
        "resident_mib": resident / f64::from(1 << 20),
        "wide_job_ms": wide_job_ms,
        "placements_per_s": placements_per_s,
        "reconnect_ms": reconnect_ms,
        "elections": elections,
    }))
}
