//! Agents for a large cluster. Each is the real link to the leader, on a connection of its own, and starts no process.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::net::Ipv4Addr;
use std::rc::Rc;

use anyhow::Result;
use rota_agent::link::{self, Controllers, Launcher, NodeNews, Term};
use rota_model::units::GIB;
use rota_model::*;
use rota_proto::LEVELS;
use rota_rpc::Client;
use rota_transport::{Authority, Grant, Host, Io};
use tokio::net::TcpSocket;
use tokio::sync::Notify;

use crate::cluster::*;

pub const PARTITION: &str = "wide";
const WAVE: usize = 500;

pub struct Pretenders(Rc<Tally>);

#[derive(Default)]
struct Tally {
    /// In the latest term, so that no agent counts twice.
    welcomes: Cell<usize>,
    latest_term: Cell<Term>,
    starts: Cell<u64>,
    latest_job: Cell<u64>,
    started: Notify,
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
        if term > self.tally.latest_term.get() {
            self.tally.latest_term.set(term);
            self.tally.welcomes.set(0);
        }
        self.tally.welcomes.update(|count| count + usize::from(term == self.tally.latest_term.get()));
        self.term = term;
        Ok(())
    }

    fn set_cluster(&mut self, _: String) {}

    fn start(&mut self, assignment: Assignment) -> Result<()> {
        self.tally.starts.update(|count| count + 1);
        self.tally.latest_job.update(|latest| latest.max(assignment.id.job.0));
        self.tally.started.notify_one();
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

impl Pretenders {
    /// Adds so many nodes of 32 CPUs and 128G, in a partition of their own. Call it within a `LocalSet`.
    pub async fn start(client: &Client, nodes: usize) -> Result<Self> {
        rota_transport::replace_network(|uri| Box::pin(dial_from_anywhere(uri.authority().unwrap().to_string())));
        rota_system::process::limits::allow_many_files()?;
        let tally = Rc::default();
        start_agents(client, nodes, &tally).await?;
        Ok(Self(tally))
    }

    /// The latest that any agent has seen.
    pub fn term(&self) -> u64 {
        self.0.latest_term.get().number
    }

    /// This and the next then count from 0 again.
    pub async fn await_welcomes(&self, count: usize) -> Result<()> {
        until("the agents", async || Ok(self.0.welcomes.get() >= count)).await?;
        self.0.welcomes.set(0);
        Ok(())
    }

    pub async fn await_starts(&self, count: u64) -> Result<()> {
        while self.0.starts.get() < count {
            self.0.started.notified().await;
        }
        self.0.starts.set(0);
        Ok(())
    }

    /// For the job that was submitted last.
    pub async fn await_start_of(&self, job: u64) {
        while self.0.latest_job.get() < job {
            self.0.started.notified().await;
        }
    }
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
