//! The local cluster as a workload sees it: its commands, its API, and its daemons' processes.

use std::ops::Range;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rota_model::{Config, JobSpec, Launch, Node};
use rota_proto::{ApplyConfigRequest, ClusterStatus, ClusterStatusRequest, GetConfigRequest, Member, NewJob, Role};
use rota_proto::{ListNodesRequest, SubmitRequest, convert};
use rota_rpc::{Client, IdempotencyKey};
use rota_transport::Token;

pub const CONTROLLERS: [&str; 3] = ["c1", "c2", "c3"];
const JOBS_PER_CALL: u64 = 1000;
const PATIENCE: Duration = Duration::from_secs(900);

/// Runs a command without a shell, and gives its output.
pub async fn run(line: &str) -> Result<String> {
    let words: Vec<_> = line.split(' ').collect();
    let output = tokio::process::Command::new(words[0]).args(&words[1..]).stderr(Stdio::inherit()).output().await?;
    ensure!(output.status.success(), "`{line}` ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

pub async fn ms_of<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let began = Instant::now();
    work.await.map(|_| began.elapsed().as_secs_f64() * 1000.0)
}

/// The times of a command that is run again and again.
pub struct Samples(Vec<f64>);

impl Samples {
    pub async fn of(line: &str, count: usize) -> Result<Self> {
        Self::until(line, |taken| taken == count).await
    }

    pub async fn until(line: &str, is_done: impl Fn(usize) -> bool) -> Result<Self> {
        let mut times = Vec::new();
        while !is_done(times.len()) {
            times.push(ms_of(run(line)).await?);
        }
        Ok(Self::from(times))
    }

    pub fn percentile(&self, rank: usize) -> f64 {
        self.0[(self.0.len() * rank).div_ceil(100) - 1]
    }
}

impl From<Vec<f64>> for Samples {
    fn from(mut times: Vec<f64>) -> Self {
        times.sort_by(f64::total_cmp);
        Self(times)
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !holds().await? {
        ensure!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

pub async fn token_of(user: &str) -> Result<Token> {
    run(&format!("rota token create --user {user}")).await?.parse().map_err(anyhow::Error::msg)
}

/// A connection of its own to the controllers, with TLS.
pub async fn connect(token: &Token) -> Result<Client> {
    let client = Client::with_token(token)?;
    status(&client).await.map(|_| client)
}

pub async fn status(client: &Client) -> Result<ClusterStatus> {
    Ok(client
        .call(|mut stub| async move { stub.get_cluster_status(ClusterStatusRequest {}).await })
        .await?
        .into_inner())
}

pub async fn await_replicas(client: &Client) -> Result<()> {
    let is_level = |member: &Member| member.lag == 0 && matches!(member.role(), Role::Leader | Role::Follower);
    until("every controller to catch up", async || Ok(status(client).await?.members.iter().all(is_level))).await
}

pub async fn edit_config(client: &Client, edit: impl FnOnce(&mut Config)) -> Result<()> {
    let mut config = convert::read(client.stub().get_config(GetConfigRequest::default()).await?.into_inner().config)?;
    edit(&mut config);
    Ok(client
        .stub()
        .apply_config(ApplyConfigRequest {
            config: Some(config.into()),
            level: rota_proto::NEW_LEVEL,
            ..Default::default()
        })
        .await
        .map(drop)?)
}

/// With a name, an argument and an output file of its own.
pub fn distinct_job(number: u64) -> JobSpec {
    let launch = Launch {
        command: b"/home/ada/screen/dock.sh".into(),
        arguments: vec![format!("ligands/{number}.sdf").into()],
        work_dir: b"/tmp".into(),
        stdout: format!("/tmp/screen/{number}.out").into(),
        ..Launch::default()
    };
    JobSpec { name: format!("dock-{number}"), launch, ..JobSpec::default() }
}

pub fn held_job(number: u64) -> JobSpec {
    JobSpec { hold: true, ..distinct_job(number) }
}

/// Gives the first job's id.
pub async fn submit(client: &Client, specs: impl Iterator<Item = JobSpec> + Clone) -> Result<u64> {
    let key = IdempotencyKey::generate();
    let request = || SubmitRequest {
        idempotency: Some(key.idempotency()),
        jobs: specs.clone().map(|spec| NewJob { spec: Some(spec.into()), script: 0, environment: 1 }).collect(),
        files: vec!["#!/bin/sh\nexec dock \"$1\"\n".into(), "PATH=/usr/bin:/bin\0".into()],
        ..SubmitRequest::default()
    };
    Ok(client.call(|mut stub| async move { stub.submit(request()).await }).await?.get_ref().first_id)
}

/// Submits the jobs of these numbers in batches, a few at a time, and gives the jobs per second.
pub async fn fill(client: &Client, numbers: Range<u64>, job: fn(u64) -> JobSpec) -> Result<f64> {
    let batch = |first| submit(client, (first..numbers.end.min(first + JOBS_PER_CALL)).map(job));
    let calls = stream::iter(numbers.clone().step_by(JOBS_PER_CALL as usize)).map(batch).buffer_unordered(4);
    let ms = ms_of(calls.try_collect::<Vec<_>>()).await?;
    Ok((numbers.end - numbers.start) as f64 * 1000.0 / ms)
}

pub async fn require_queued(count: u64) -> Result<()> {
    let listed = run("squeue --noheader --format=%i").await?.lines().count() as u64;
    ensure!(listed == count, "{listed} jobs are queued, not {count}");
    Ok(())
}

pub fn folder_of(daemon: &str) -> Result<PathBuf> {
    Ok(PathBuf::from(std::env::var_os("ROTA_LOCAL_DIR").context("run this inside `rota local`")?).join(daemon))
}

/// A file of the daemon's process in `/proc`.
fn process_file(daemon: &str, file: &str) -> Result<String> {
    let pid = std::fs::read_to_string(folder_of(daemon)?.join("pid"))?;
    Ok(std::fs::read_to_string(format!("/proc/{}/{file}", pid.trim()))?)
}

/// Of the controller that has most.
pub fn resident_bytes() -> Result<f64> {
    let of = |name| {
        let status = process_file(name, "status")?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"));
        anyhow::Ok(kib.context("no VmRSS")?.parse::<f64>()? * 1024.0)
    };
    let exists = |name: &&str| folder_of(name).is_ok_and(|folder| folder.exists());
    CONTROLLERS.into_iter().filter(exists).try_fold(0.0, |most, name| Ok(of(name)?.max(most)))
}

pub fn cpu_seconds(daemon: &str) -> Result<f64> {
    cpu_seconds_in(&process_file(daemon, "stat")?)
}

pub fn own_cpu_seconds() -> Result<f64> {
    cpu_seconds_in(&std::fs::read_to_string("/proc/self/stat")?)
}

fn cpu_seconds_in(stat: &str) -> Result<f64> {
    let ticks = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    Ok(ticks.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

pub async fn count_nodes(client: &Client, counts: fn(&Node) -> bool) -> Result<usize> {
    let list = client.call(|mut stub| async move { stub.list_nodes(ListNodesRequest::default()).await }).await?;
    let nodes: Vec<Node> = convert::read(list.into_inner().nodes)?;
    Ok(nodes.iter().filter(|node| counts(node)).count())
}
