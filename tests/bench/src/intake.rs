//! How fast jobs are accepted: in a burst, beside another user's burst, and after the leader's death.

use std::cell::Cell;

use anyhow::Result;
use futures::future::try_join_all;
use rota_rpc::Client;
use serde_json::{Value, json};

use crate::cluster::*;

const CONNECTIONS: usize = 64;
pub const SBATCH: &str = "sbatch --hold --output=/dev/null --wrap=true";

async fn connections_of(user: &str) -> Result<Vec<Client>> {
    let (token, mut clients) = (token_of(user).await?, Vec::new());
    for _ in 0..CONNECTIONS {
        clients.push(connect(&token).await?);
    }
    Ok(clients)
}

/// Submits one job per call on every connection, and gives how many it did.
async fn flood(clients: &[Client], goes_on: impl Fn(u64) -> bool) -> Result<u64> {
    let sent = Cell::new(0);
    let keep_sending = async |client| {
        while goes_on(sent.get()) {
            let number = sent.replace(sent.get() + 1);
            submit(client, (number..=number).map(held_job)).await?;
        }
        anyhow::Ok(())
    };
    try_join_all(clients.iter().map(keep_sending)).await.map(|_| sent.get())
}

pub async fn api(jobs: u64) -> Result<Value> {
    let clients = connections_of("root").await?;
    let ms = ms_of(flood(&clients, |sent| sent < jobs)).await?;
    let resident = resident_bytes()?;
    require_queued(jobs).await?;
    Ok(json!({ "per_s": jobs as f64 * 1000.0 / ms, "resident_mib": resident / f64::from(1 << 20) }))
}

pub async fn bulk(jobs: u64) -> Result<Value> {
    let client = connect(&token_of("root").await?).await?;
    // The followers' work counts too.
    let ms = ms_of(async { fill(&client, 0..jobs, held_job).await.and(await_replicas(&client).await) }).await?;
    require_queued(jobs).await?;
    Ok(json!({ "per_s": jobs as f64 * 1000.0 / ms }))
}

pub async fn fairness() -> Result<Value> {
    const SAMPLES: usize = 1000;
    let (clients, idle) = (connections_of("nobody").await?, Samples::of(SBATCH, SAMPLES).await?);
    // On a thread of its own, or this process would be what keeps sbatch waiting.
    let sample = || tokio::runtime::Runtime::new()?.block_on(Samples::of(SBATCH, SAMPLES));
    let (sampler, began) = (std::thread::spawn(sample), std::time::Instant::now());
    let sent = flood(&clients, |_| !sampler.is_finished()).await?;
    let (seconds, flooded) = (began.elapsed().as_secs_f64(), sampler.join().expect("it does not panic")?);
    require_queued(sent + 2 * SAMPLES as u64).await?;
    Ok(json!({
        "idle_p99_ms": idle.percentile(99),
        "flooded_p50_ms": flooded.percentile(50),
        "flooded_p99_ms": flooded.percentile(99),
        "flood_per_s": sent as f64 / seconds,
    }))
}

pub async fn failover() -> Result<Value> {
    const ROUNDS: u64 = 9;
    let (client, mut gaps) = (Client::from_env()?, Vec::new());
    for _ in 0..ROUNDS {
        gaps.push(kill_leader(&client).await?.0);
    }
    require_queued(ROUNDS).await?;
    let gaps = Samples::from(gaps);
    Ok(json!({ "p50_ms": gaps.percentile(50), "max_ms": gaps.percentile(100) }))
}

/// Gives the milliseconds until a job is accepted, and those that the dead one then takes to be back.
pub async fn kill_leader(client: &Client) -> Result<(f64, f64)> {
    let leader = status(client).await?.leader;
    let gap = ms_of(async { run(&format!("rota local kill {leader}")).await.and(run(SBATCH).await) }).await?;
    let restart = async { run(&format!("rota local start {leader}")).await.and(await_replicas(client).await) };
    Ok((gap, ms_of(restart).await?))
}
