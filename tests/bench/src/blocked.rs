//! How soon a job that fits starts, on an empty queue and behind many distinct requests that do not.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, ensure};
use rota_model::request::MEMORY;
use rota_model::units::{GIB, MIB};
use rota_model::{Demand, JobSpec, Request, Scope, Seconds, TaskGroup, TimeLimit};
use rota_rpc::Client;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::pretenders::{PARTITION, Pretenders};

const NODES: u64 = 1000;
const SAMPLES: u32 = 101;
/// While the samples are taken, a running job ends so often.
const CHURN: Duration = Duration::from_millis(100);

pub fn job(nodes: u32, cpus: u32, memory: u64, limit: Seconds) -> JobSpec {
    let request = Request {
        groups: vec![TaskGroup { min_nodes: nodes, cpus_per_task: cpus, ..TaskGroup::default() }],
        demands: vec![Demand::new(MEMORY, memory, Scope::Node)],
        time_limit: TimeLimit::Of(limit),
        partitions: vec![PARTITION.into()],
        ..Request::default()
    };
    JobSpec { request, ..distinct_job(0) }
}

/// Leaves its node 4 CPUs and 28G, which no blocked job can use.
fn running_job(number: u64) -> JobSpec {
    job(1, 28, 100 * GIB, Seconds(36_000 + number))
}

/// A third each lack CPUs, memory or nodes with enough of both.
fn blocked_job(number: u64) -> JobSpec {
    let limit = Seconds(3600 + number);
    match number % 3 {
        0 => job(1, 5 + number as u32 % 27, GIB + number * MIB, limit),
        1 => job(1, 1, 29 * GIB + number * MIB, limit),
        _ => job(2 + number as u32 % 64, 8, GIB + number * MIB, limit),
    }
}

fn small_job() -> JobSpec {
    job(1, 1, GIB, Seconds(60))
}

/// From the call until the job's node is told to start it.
pub async fn time_starts(client: &Client, agents: &Pretenders, job: fn() -> JobSpec) -> Result<Samples> {
    let mut times = Vec::new();
    for sample in 0..SAMPLES {
        // Uneven pauses keep the samples from locking on to the scheduler's rhythm.
        tokio::time::sleep(Duration::from_millis(20 + u64::from(sample * 37 % 60))).await;
        let id = Cell::new(0);
        let start = async {
            id.set(submit(client, [job()].into_iter()).await?);
            agents.await_start_of(id.get()).await;
            Ok(())
        };
        times.push(ms_of(start).await?);
        run(&format!("scancel {}", id.get())).await?;
    }
    Ok(times.into())
}

/// Ends small jobs that were there before the last pass, each of which calls for another.
async fn churn(first: u64) -> Result<Samples> {
    for id in first..first + NODES {
        tokio::time::sleep(CHURN).await;
        run(&format!("scancel {id}")).await?;
    }
    anyhow::bail!("the samples took longer than the jobs lasted")
}

pub async fn measure(requests: u64) -> Result<Value> {
    let client = Client::from_env()?;
    let agents = Pretenders::start(&client, NODES as usize).await?;
    agents.await_welcomes(NODES as usize).await?;
    tokio::try_join!(fill(&client, 0..NODES, running_job), agents.await_starts(NODES))?;
    let first_small = submit(&client, (0..NODES).map(|_| job(1, 1, GIB, Seconds(600)))).await?;
    agents.await_starts(NODES).await?;

    let empty = time_starts(&client, &agents, small_job).await?;
    agents.await_starts(SAMPLES.into()).await?;
    fill(&client, 0..requests, blocked_job).await?;
    await_replicas(&client).await?;
    let behind = time_starts(&client, &agents, small_job).await?;
    let with_churn = tokio::select! {
        samples = time_starts(&client, &agents, small_job) => samples?,
        failure = churn(first_small) => failure?,
    };
    let why_ms = ms_of(run(&format!("rota why {}", first_small + NODES + u64::from(SAMPLES) + requests - 1))).await?;
    let waiting = run("squeue --noheader --states=pending --format=%i").await?.lines().count() as u64;
    ensure!(waiting == requests, "{waiting} requests are blocked, not {requests}");
    Ok(json!({
        "empty_p50_ms": empty.percentile(50),
        "empty_p90_ms": empty.percentile(90),
        "blocked_p50_ms": behind.percentile(50),
        "blocked_p90_ms": behind.percentile(90),
        "churn_p50_ms": with_churn.percentile(50),
        "churn_p90_ms": with_churn.percentile(90),
        "why_ms": why_ms,
    }))
}
