//! Thousands of agents. Each is the real link to the leader, on a connection of its own, and starts no process.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rota_agent::link::{self, Controllers, Launcher, NodeNews, Term};
use rota_model::units::GIB;
use rota_model::*;
use rota_proto::{LEVELS, ListNodesRequest, convert};
use rota_rpc::Client;
use rota_transport::{Authority, Grant, Host, Io};
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use crate::cluster::*;

const PARTITION: &str = "wide";
const WAVE: usize = 500;
const IDLE: Duration = Duration::from_secs(20);
const PLACEMENTS: u64 = 20_000;

#[derive(Default)]
struct Tally {
    welcomes: Cell<usize>,
    starts: Cell<u64>,
}

/// Its attempts run until they are told to stop.
struct Pretender {
    tally: Rc<Tally>,
    term: Term,
    news: VecDeque<NodeNews>,
}

impl Launcher for Pretender {
    fn adopt_all(&mut self) -> Result<Vec<AttemptId>> {
        Ok(Vec::new())
    }

    fn term(&self) -> Term {
        self.term
    }

    fn save_term(&mut self, term: Term) -> io::Result<()> {
        self.tally.welcomes.update(|count| count + 1);
        self.term = term;
        Ok(())
    }

    fn set_cluster(&mut self, _: String) {}

    fn start(&mut self, _: Assignment) -> Result<()> {
        self.tally.starts.update(|count| count + 1);
        Ok(())
    }

    fn instruct(&mut self, assignment: Assignment) {
        let ended = Report::Ended(assignment.id, Ended::new(Outcome::of_exit(0, 0)));
        self.news.extend(assignment.stop.map(|_| NodeNews::Report(ended)));
    }

    fn dismiss(&mut self, _: AttemptId) -> bool {
        false
    }

    fn borrower(&self) -> Result<String> {
        Ok(String::new())
    }

    fn lend(&mut self, _: LoanOrder) {}

    async fn news(&mut self) -> NodeNews {
        match self.news.pop_front() {
            Some(news) => news,
            None => std::future::pending().await,
        }
    }
}

impl Tally {
    async fn await_starts(&self, count: u64) -> Result<()> {
        while self.starts.get() < count {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        self.starts.set(0);
        Ok(())
    }
}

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

async fn start_agents(client: &Client, nodes: usize, tally: &Rc<Tally>) -> Result<()> {
    let names: Vec<_> = (0..nodes).map(|number| format!("w{number}")).collect();
    edit_config(client, |config| {
        config.nodes.push(NodeGroup { names: names.clone(), cpus: 32, memory: Bytes(128 * GIB), ..Default::default() });
        config.partitions.push(Partition { nodes: names.clone(), ..Partition::named(PARTITION) });
    })
    .await?;
    let authority = Authority::load(&folder_of("ca")?)?;
    for (started, name) in names.into_iter().enumerate() {
        // No site switches on all its nodes within a second. After the failover they do all come at once.
        until("the agents so far", async || Ok(tally.welcomes.get() + WAVE > started)).await?;
        let controllers = Controllers::new(authority.issue(&Host::new(&name, [Grant::Node]))?)?;
        let (min_level, max_level) = LEVELS.into_inner();
        let facts = NodeFacts { boot_id: "first".into(), min_level, max_level, ..NodeFacts::default() };
        let launcher = Pretender { tally: tally.clone(), term: Term::default(), news: VecDeque::new() };
        tokio::task::spawn_local(async move { link::keep(&controllers, &name, Some(facts), launcher).await.unwrap() });
    }
    Ok(())
}

/// A controller bounds the handshakes of each address, so these come from many, as those of real nodes do.
async fn dial_from_anywhere(address: String) -> io::Result<Box<dyn Io>> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::new(127, 1, rand::random(), 1), 0).into())?;
    socket.set_nodelay(true)?;
    Ok(Box::new(socket.connect(address.parse().map_err(io::Error::other)?).await?))
}

pub async fn measure(nodes: usize) -> Result<Value> {
    rota_transport::replace_network(|uri| Box::pin(dial_from_anywhere(uri.authority().unwrap().to_string())));
    rota_system::process::limits::allow_many_files()?;
    let (client, tally) = (Client::from_env()?, Rc::new(Tally::default()));
    let await_welcomes = async || until("the agents", async || Ok(tally.welcomes.get() >= nodes)).await;
    let connect_ms = ms_of(async { start_agents(&client, nodes, &tally).await.and(await_welcomes().await) }).await?;

    let applied = async || anyhow::Ok(status(&client).await?.members.iter().map(|it| it.applied_index).max());
    let leader = status(&client).await?.leader;
    let (before, cpu_before) = (applied().await?, cpu_seconds(&leader)?);
    tokio::time::sleep(IDLE).await;
    let idle_cores = (cpu_seconds(&leader)? - cpu_before) / IDLE.as_secs_f64();
    let (idle_entries, resident) = (applied().await?.unwrap_or(0) - before.unwrap_or(0), resident_bytes()?);

    let wide = async { submit(&client, [job_on(1000)].into_iter()).await.and(tally.await_starts(1000).await) };
    let wide_job_ms = ms_of(wide).await?;
    clear(&client).await?;
    let narrow =
        async { tokio::try_join!(fill(&client, 0..PLACEMENTS, |_| job_on(1)), tally.await_starts(PLACEMENTS)) };
    let placements_per_s = PLACEMENTS as f64 * 1000.0 / ms_of(narrow).await?;

    tally.welcomes.set(0);
    let elections_before = count_events("controller_elected").await?;
    let reconnect_ms = ms_of(async { run("rota local kill leader").await.and(await_welcomes().await) }).await?;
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
