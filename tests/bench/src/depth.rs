//! Whether everyday operations stay quick beside a deep queue, and beside a long history.

use std::cell::Cell;

use anyhow::{Result, ensure};
use rota_model::units::MIB;
use rota_model::{Demand, JobSpec, Request, Scope, Seconds, TaskGroup, TimeLimit};
use rota_proto::{Member, Role};
use rota_rpc::Client;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::intake::{SBATCH, kill_leader};

const SHALLOW: u64 = 10_000;
const SAMPLES: usize = 1000;

/// It waits for a busy node, and is of one of 64 shapes.
fn pending_job(number: u64) -> JobSpec {
    let request = Request {
        groups: vec![TaskGroup { cpus_per_task: 1 << (number % 4), ..TaskGroup::default() }],
        demands: vec![Demand::new("memory", (500 * MIB) << (number / 4 % 4), Scope::Node)],
        time_limit: TimeLimit::Of(Seconds(600 << (number / 16 % 4))),
        required_nodes: vec!["n1".into()],
        ..Request::default()
    };
    JobSpec { request, ..distinct_job(number) }
}

async fn everyday(job: u64) -> Result<Value> {
    Ok(json!({
        "show_one_ms": Samples::of(&format!("squeue -j {job}"), 51).await?.percentile(50),
        "run_one_ms": Samples::of("sbatch --wait --output=/dev/null --wrap=true", 51).await?.percentile(50),
        "submit_p99_ms": Samples::of(SBATCH, SAMPLES).await?.percentile(99),
    }))
}

/// The p99 of sbatch while `work` is done, and how long that took.
async fn submit_beside<T>(work: impl Future<Output = Result<T>>) -> Result<Value> {
    let is_done = Cell::new(false);
    let work = async { (ms_of(work).await, is_done.set(true)).0 };
    let (ms, samples) = tokio::try_join!(work, Samples::until(SBATCH, |taken| taken > 0 && is_done.get()))?;
    Ok(json!({ "ms": ms, "submit_p99_ms": samples.percentile(99) }))
}

async fn take_snapshots(client: &Client) -> Result<()> {
    let set = |entries| edit_config(client, move |it| it.settings.snapshot_entries = entries);
    let applied = status(client).await?.members.iter().map(|member| member.applied_index).max();
    set(Some(100)).await?;
    set(None).await?;
    until("snapshots", async || Ok(status(client).await?.members.iter().all(|it| Some(it.snapshot_index) > applied)))
        .await
}

async fn rebuild_a_follower(client: &Client) -> Result<()> {
    let members = status(client).await?.members;
    let Member { name, address, .. } = members.iter().find(|it| it.role() == Role::Follower).expect("there are three");
    run(&format!("rota local kill {name}")).await?;
    let folder = folder_of(name)?;
    std::fs::remove_dir_all(&folder)?;
    let token = run(&format!("rota host invite {name} --grant=controller")).await?;
    run(&format!("rota host join {token} --dir={} --address={address}", folder.display())).await?;
    run(&format!("rota local start {name}")).await?;
    run(&format!("rota cluster replace {name}")).await?;
    await_replicas(client).await
}

pub async fn queue(jobs: u64) -> Result<Value> {
    let client = connect(&token_of("root").await?).await?;
    let blocker = "sbatch --parsable --nodelist=n1 --exclusive --output=/dev/null --wrap=exec\tsleep\t9000";
    let blocker: u64 = run(blocker).await?.parse()?;
    let empty = resident_bytes()?;
    fill(&client, 0..SHALLOW, pending_job).await?;
    let shallow = everyday(blocker + SHALLOW / 2).await?;

    let (tenth, mut rates) = ((jobs - SHALLOW) / 10, Vec::new());
    for first in (0..10).map(|number| SHALLOW + number * tenth) {
        rates.push(fill(&client, first..first + tenth, pending_job).await?);
    }
    await_replicas(&client).await?;
    let term = status(&client).await?.term;
    take_snapshots(&client).await?;
    let bytes_per_job = (resident_bytes()? - empty) / jobs as f64;
    let deep = everyday(blocker + jobs / 2).await?;
    let snapshots = submit_beside(take_snapshots(&client)).await?;
    let mut listed = 0;
    let squeue =
        submit_beside(async { run("squeue").await.map(|table| listed = table.lines().count() as u64) }).await?;
    ensure!(listed > jobs, "squeue lists {listed} jobs");
    let elections = status(&client).await?.term - term;

    let (failover_ms, restart_ms) = kill_leader(&client).await?;
    let catch_up_ms = ms_of(rebuild_a_follower(&client)).await?;
    let cancel_all = async {
        run("scancel --user=root").await?;
        until("an empty queue", async || Ok(run("squeue --noheader").await?.is_empty())).await?;
        run("srun --quiet --nodes=4 --exclusive true").await
    };
    Ok(json!({
        "tenths_per_s": rates,
        "bytes_per_job": bytes_per_job,
        "shallow": shallow,
        "deep": deep,
        "snapshots": snapshots,
        "squeue": squeue,
        "elections": elections,
        "failover_ms": failover_ms,
        "restart_ms": restart_ms,
        "catch_up_ms": catch_up_ms,
        "cancel_all_ms": ms_of(cancel_all).await?,
    }))
}

/// Jobs end by being cancelled, which is the quickest way into the history.
pub async fn history(jobs: u64) -> Result<Value> {
    const ROUND: u64 = 250_000;
    let (client, began) = (connect(&token_of("root").await?).await?, std::time::Instant::now());
    for first in (0..jobs).step_by(ROUND as usize) {
        fill(&client, first..jobs.min(first + ROUND), held_job).await?;
        run("scancel --user=root").await?;
        let applied = async || anyhow::Ok(status(&client).await?.members.iter().map(|it| it.applied_index).min());
        let mut last = None;
        until("the sweep", async || {
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            Ok(std::mem::replace(&mut last, applied().await?) == last)
        })
        .await?;
    }
    let ended_per_s = jobs as f64 / began.elapsed().as_secs_f64();
    let other = connect(&token_of("nobody").await?).await?;
    fill(&other, 0..10, held_job).await?;
    run("scancel --user=nobody").await?;

    let median = async |line: &str, lines: usize| {
        let found = run(line).await?.lines().count();
        ensure!(found == lines, "`{line}` prints {found} lines, not {lines}");
        Ok(Samples::of(line, 5).await?.percentile(50))
    };
    Ok(json!({
        "ended_per_s": ended_per_s,
        "one_job_ms": median(&format!("sacct --noheader -X -j {}", jobs / 2), 1).await?,
        "one_user_ms": median("sacct --noheader -X --user=nobody --starttime=2020-01-01", 10).await?,
        "resident_mib": resident_bytes()? / MIB as f64,
        "disk_mib": run(&format!("du -sm {}", folder_of("c1")?.display())).await?.split('\t').next().map(str::parse::<u64>).transpose()?,
    }))
}
