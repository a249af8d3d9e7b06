//! Thousands of agents: idle, under a burst of placements, and through failovers.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rota_model::*;
use rota_rpc::Client;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::pretenders::{PARTITION, Pretenders};

const PLACEMENTS: u64 = 20_000;

fn job_on(nodes: u32) -> JobSpec {
    let groups = vec![TaskGroup { min_nodes: nodes, ..TaskGroup::default() }];
    let request = Request { groups, partitions: vec![PARTITION.into()], ..Request::default() };
    JobSpec { request, ..distinct_job(0) }
}

async fn count_events(kinds: &str) -> Result<usize> {
    Ok(run(&format!("rota events --kind {kinds} --json")).await?.matches("\"kind\"").count())
}

async fn clear(client: &Client) -> Result<()> {
    run("scancel --user=root").await?;
    until("idle nodes", async || Ok(count_nodes(client, |node| node.used_cpus > 0).await? == 0)).await
}

/// From the leader's death until every agent is back. The CPU times are in milliseconds for one agent.
struct Failover {
    ms: f64,
    elections: u64,
    agents_cpu_ms: f64,
    controllers_cpu_ms: f64,
}

async fn fail_over(client: &Client, agents: &Pretenders, nodes: usize) -> Result<Failover> {
    let (leader, term) = (status(client).await?.leader, agents.term());
    let cpu = || {
        let survivors = CONTROLLERS.into_iter().filter(|name| *name != leader);
        anyhow::Ok([own_cpu_seconds()?, survivors.map(cpu_seconds).sum::<Result<f64>>()?])
    };
    let before = cpu()?;
    let kill = format!("rota local kill {leader}");
    let ms = ms_of(async { run(&kill).await.and(agents.await_welcomes(nodes).await) }).await?;
    let after = cpu()?;
    let [agents_cpu_ms, controllers_cpu_ms] = [0, 1].map(|side| (after[side] - before[side]) * 1000.0 / nodes as f64);
    run(&format!("rota local start {leader}")).await?;
    await_replicas(client).await?;
    // Each election begins a term, also one that nobody wins.
    Ok(Failover { ms, elections: agents.term() - term, agents_cpu_ms, controllers_cpu_ms })
}

pub async fn measure(nodes: usize, failovers: u32, idle: Duration) -> Result<Value> {
    let (client, began) = (Client::from_env()?, Instant::now());
    let agents = Pretenders::start(&client, nodes).await?;
    agents.await_welcomes(nodes).await?;
    let connect_ms = began.elapsed().as_secs_f64() * 1000.0;

    let applied = async || anyhow::Ok(status(&client).await?.members.iter().map(|it| it.applied_index).max());
    let leader = status(&client).await?.leader;
    let (before, cpu_before) = (applied().await?, cpu_seconds(&leader)?);
    tokio::time::sleep(idle).await;
    let idle_cores = (cpu_seconds(&leader)? - cpu_before) / idle.as_secs_f64();
    let (idle_entries, resident) = (applied().await?.unwrap_or(0) - before.unwrap_or(0), resident_bytes()?);

    let wide = async { submit(&client, [job_on(1000)].into_iter()).await.and(agents.await_starts(1000).await) };
    let wide_job_ms = ms_of(wide).await?;
    clear(&client).await?;
    let narrow =
        async { tokio::try_join!(fill(&client, 0..PLACEMENTS, |_| job_on(1)), agents.await_starts(PLACEMENTS)) };
    let placements_per_s = PLACEMENTS as f64 * 1000.0 / ms_of(narrow).await?;

    let mut rounds = Vec::new();
    for _ in 0..failovers {
        rounds.push(fail_over(&client, &agents, nodes).await?);
    }
    let times = Samples::from(rounds.iter().map(|round| round.ms).collect::<Vec<_>>());
    let mean = |figure: fn(&Failover) -> f64| rounds.iter().map(figure).sum::<f64>() / f64::from(failovers);
    let not_up = count_nodes(&client, |node| node.liveness != Liveness::Up).await?;
    ensure!(not_up == 0, "{not_up} nodes are not up after the failovers");
    let silences = count_events("node_silent,node_lost").await?;
    ensure!(silences == 0, "{silences} times, a node was taken for silent");
    require_queued(PLACEMENTS).await?;
    Ok(json!({
        "connect_ms": connect_ms,
        "idle_entries": idle_entries,
        "idle_cores": idle_cores,
        "resident_mib": resident / f64::from(1 << 20),
        "wide_job_ms": wide_job_ms,
        "placements_per_s": placements_per_s,
        "failovers": failovers,
        "elections": rounds.iter().map(|round| round.elections).sum::<u64>(),
        "reconnect_p50_ms": times.percentile(50),
        "reconnect_max_ms": times.percentile(100),
        "reconnect_agent_cpu_ms": mean(|round| round.agents_cpu_ms),
        "reconnect_controller_cpu_ms": mean(|round| round.controllers_cpu_ms),
    }))
}
