//! The agent's side of each attempt: one task that talks to its supervisor, and clears up if that dies.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rota_model::{
    Assignment, AttemptId, Ended, JobState, LoanOrder, NodeFacts, Outcome, Report, Uid, User, UserAccount,
};
use rota_proto::to_supervisor::Message;
use rota_proto::{NEW_LEVEL, SampleOrder, ToSupervisor};
use rota_supervisor::outcome::node_fault;
use rota_supervisor::spawner::Spawner;
use rota_supervisor::spool::{self, AttemptFolder, Spool};
use rota_supervisor::wire::frame;
use rota_supervisor::{Instruction, cleanup};
use rota_transport::socket;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tracing::{Instrument, info, info_span};

use crate::accounts::{Accounts, Missing};
use crate::facts::Facts;
use crate::gpus::Gpus;
use crate::health::Health;
use crate::idle_supervisors::{FirstConnection, IdleSupervisors};
use crate::lender::Lender;
use crate::link::{Launcher, NodeNews, Term};
use crate::requesters::Requesters;
use crate::spans::Spans;
use crate::{samples, wire};

const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// Starts the attempts of this node, and keeps a client for each.
pub struct Supervisors {
    node: String,
    cluster: String,
    boot_id: String,
    facts: Facts,
    health: Arc<Health>,
    gpus: Gpus,
    accounts: Accounts,
    spool: Spool,
    spawner: Arc<Spawner>,
    idle: IdleSupervisors,
    requesters: Arc<Requesters>,
    /// An instruction states what should be, so only the latest matters.
    instructions: BTreeMap<AttemptId, watch::Sender<Instruction>>,
    news: (mpsc::Sender<NodeNews>, mpsc::Receiver<NodeNews>),
    lender: Lender,
    loan: watch::Sender<LoanOrder>,
    /// The number of the last that was ordered.
    reboot: watch::Sender<Option<u64>>,
}

impl Supervisors {
    pub fn new(
        spool: Spool,
        spawner: Spawner,
        requesters: Arc<Requesters>,
        lender: Lender,
        health: Health,
        gpus: Gpus,
        facts: NodeFacts,
    ) -> Self {
        let (news, loan) = (mpsc::channel(1024), watch::Sender::default());
        tokio::spawn(lender.clone().serve(loan.subscribe(), news.0.clone()));
        let (boot_id, facts) = (facts.boot_id.clone(), Facts::new(facts, news.0.clone()));
        Self {
            node: lender.node.clone(),
            cluster: String::new(),
            boot_id,
            health: Arc::new(health),
            gpus,
            accounts: Accounts::new(facts.clone(), lender.hooks.timeout),
            facts,
            idle: IdleSupervisors::new(spool.clone()),
            spool,
            spawner: Arc::new(spawner),
            requesters,
            instructions: BTreeMap::new(),
            news,
            lender,
            loan,
            reboot: watch::Sender::default(),
        }
    }

    /// For a host that is a node.
    pub fn watch_node(&self) {
        let (hooks, orders) = (self.lender.hooks.clone(), self.reboot.subscribe());
        tokio::spawn(crate::reboot::serve(hooks, self.facts.clone(), orders, self.news.0.clone()));
        tokio::spawn(self.health.clone().keep_checking(self.facts.clone(), self.news.0.clone()));
        tokio::spawn(self.gpus.clone().keep_telling(self.facts.clone(), self.news.0.clone()));
    }

    fn instruction(&self, assignment: Option<Assignment>) -> Instruction {
        let stops = assignment.as_ref().is_some_and(|assignment| assignment.stop.is_some());
        let requesters = if stops { self.requesters.recent() } else { Vec::new() };
        Instruction {
            assignment,
            node: self.node.clone(),
            cluster: self.cluster.clone(),
            requesters,
            ..Instruction::default()
        }
    }

    fn spawn_client(&mut self, id: AttemptId, first: Option<NewAttempt>) {
        let (latest, instructions) = watch::channel(self.instruction(None));
        self.instructions.insert(id, latest);
        let client = SupervisorClient {
            id,
            node: self.node.clone(),
            folder: self.spool.attempt(id),
            health: self.health.clone(),
            gpus: self.gpus.clone(),
            accounts: self.accounts.clone(),
            spawner: self.spawner.clone(),
            idle: self.idle.clone(),
            connection: None,
            instructions,
            news: self.news.0.clone(),
        };
        tokio::spawn(client.run(first).instrument(info_span!("attempt", job = id.job.0, attempt = id.attempt)));
    }

    /// While attempts are left whose records may be lost, a restart of the agent must still count as a reboot.
    fn check_spool(&self) -> io::Result<()> {
        match self.spool.has_boot() {
            true => Ok(()),
            false if self.instructions.is_empty() => self.spool.save_boot(&self.boot_id),
            false => Err(io::Error::other("the records of this boot are lost")),
        }
    }
}

impl Launcher for Supervisors {
    fn adopt_all(&mut self) -> Result<Vec<AttemptId>> {
        let started = self.spool.started()?;
        for &id in started.iter() {
            self.spawn_client(id, None);
        }
        Ok(started)
    }

    fn term(&self) -> Term {
        self.spool.term()
    }

    fn save_term(&mut self, term: Term) -> io::Result<()> {
        self.spool.save_term(term)
    }

    fn set_cluster(&mut self, name: String) {
        self.cluster = name;
    }

    fn borrower(&self) -> Result<String> {
        self.lender.borrower()
    }

    fn lend(&mut self, order: LoanOrder) {
        self.loan.send_replace(order);
    }

    fn sample(&mut self, order: SampleOrder) {
        let attempts: Vec<_> = self.instructions.keys().copied().filter(|id| order.jobs.contains(&id.job.0)).collect();
        let (spool, gpus, news) = (self.spool.clone(), self.gpus.clone(), self.news.0.clone());
        tokio::spawn(async move {
            let _ = news.send(NodeNews::Sample(samples::of_node(&spool, &gpus, &attempts, &order).await)).await;
        });
    }

    fn reboot(&mut self, number: u64) {
        self.reboot.send_if_modified(|last| last.replace(number) != Some(number));
    }

    async fn news(&mut self) -> NodeNews {
        self.news.1.recv().await.expect("a sender is kept beside the receiver")
    }

    fn start(&mut self, assignment: Assignment) -> Result<()> {
        let id = assignment.id;
        self.spawner.check().context("the process that forks supervisors is gone")?;
        let spool = self.check_spool();
        self.spawn_client(id, Some(NewAttempt { spool, instruction: self.instruction(Some(assignment)) }));
        Ok(())
    }

    fn instruct(&mut self, assignment: Assignment) {
        if let Some(latest) = self.instructions.get(&assignment.id) {
            self.gpus.follow(&assignment);
            latest.send_replace(self.instruction(Some(assignment)));
        }
    }

    fn dismiss(&mut self, id: AttemptId) -> bool {
        self.gpus.forget(id);
        let latest = self.instructions.remove(&id);
        latest.map(|latest| latest.send_replace(Instruction { kill: true, ..self.instruction(None) })).is_some()
    }
}

/// An attempt that this agent is to start.
struct NewAttempt {
    /// The error is the node's fault.
    spool: io::Result<()>,
    instruction: Instruction,
}

struct SupervisorClient {
    id: AttemptId,
    node: String,
    folder: AttemptFolder,
    health: Arc<Health>,
    gpus: Gpus,
    accounts: Accounts,
    spawner: Arc<Spawner>,
    idle: IdleSupervisors,
    /// Once the attempt has ended, if its supervisor may take another.
    connection: Option<FirstConnection>,
    instructions: watch::Receiver<Instruction>,
    news: mpsc::Sender<NodeNews>,
}

impl SupervisorClient {
    async fn run(mut self, first: Option<NewAttempt>) {
        let spans = Spans::begin(first.as_ref().map(|first| &first.instruction));
        let mut ended = self.await_end(first).await;
        let (launched, outcome) = (ended.launched.take(), &ended.outcome);
        spans.end(&self.instructions.borrow(), outcome, launched);
        info!(code = outcome.exit_code, signal = outcome.signal, cause = outcome.message(), "ended");
        let mut report = Report::Ended(self.id, ended);
        self.gpus.complete(&mut report);
        let _ = self.news.send(NodeNews::Report(report)).await;
        if self.instructions.wait_for(|instruction| instruction.kill).await.is_ok() {
            self.idle.put(self.id, self.connection).await;
            let _ = self.news.send(NodeNews::Dropped(self.id)).await;
        }
    }

    /// The error is the end of an attempt that may not start here.
    async fn admit(&self, user: &User, level: u32) -> Result<UserAccount, Ended> {
        self.health.clone().require().await.map_err(|fault| node_fault(&self.node, fault))?;
        match self.accounts.find(user).await {
            Ok(account) => Ok(account),
            Err(Missing::LookupFailed(fault)) => Err(node_fault(&self.node, fault)),
            Err(Missing::Replaced(other)) => {
                let message = format!("on {}, uid {} is {other} and no longer {}", self.node, user.uid, user.name);
                let outcome = Outcome { exit_code: 1, ..Outcome::because(JobState::Failed, message) };
                Err(Ended::new(outcome))
            }
            Err(Missing::NoSuchUser) => {
                let message = format!("user {} (uid {}) has no account on {}", user.name, user.uid, self.node);
                // Below that level, the job would only be sent here again.
                let unstarted = level >= NEW_LEVEL;
                Err(Ended { unstarted, ..Ended::new(Outcome::because(JobState::NodeFail, message)) })
            }
        }
    }

    /// `None` if the supervisor has hung up without telling the end.
    async fn start(&mut self, NewAttempt { spool, mut instruction }: NewAttempt) -> Option<Ended> {
        if let Err(error) = spool {
            return Some(self.cannot_set_up(error));
        }
        let mut latest = self.instructions.clone();
        let assignment = instruction.assignment.as_ref()?;
        let admitted = tokio::select! {
            biased;
            Ok(_) = latest.wait_for(Instruction::is_stop) => Err(Ended::new(Outcome::new(JobState::Cancelled))),
            admitted = self.admit(&assignment.job.as_ref()?.user, assignment.level) => admitted,
        };
        let uid = match admitted {
            Ok(account) => instruction.account.insert(account).user.uid,
            Err(ended) => return Some(ended),
        };
        // A step may have come while the attempt was admitted.
        let granted = self.gpus.grant(latest.borrow().assignment.as_ref().unwrap_or(assignment));
        match granted {
            Ok(gpus) => instruction.gpus = gpus,
            Err(fault) => return Some(node_fault(&self.node, fault)),
        }
        let first = framed(instruction);
        if let Some(socket) = self.idle.take(uid, &self.folder) {
            let ended = self.talk_to_supervisor(socket, Some((&first, uid))).await.ok();
            // It may have been killed while it waited. Without a record, it has started nothing.
            if ended.is_some() || !self.folder.withdraw() {
                return ended;
            }
        }
        match self.new_supervisor() {
            Ok(socket) => self.talk_to_supervisor(socket, Some((&first, uid))).await.ok(),
            Err(error) => Some(self.cannot_set_up(error)),
        }
    }

    /// Connects before the supervisor exists. So its first caller is this agent, and it notices if that dies.
    fn new_supervisor(&self) -> io::Result<UnixStream> {
        self.folder.create()?;
        let path = self.folder.socket();
        let listener = spool::listen(&path)?;
        let socket = std::os::unix::net::UnixStream::connect(rota_system::ShortPath::new(&path)?.path())?;
        socket.set_nonblocking(true)?;
        self.spawner.spawn(listener)?;
        UnixStream::from_std(socket)
    }

    fn cannot_set_up(&self, error: io::Error) -> Ended {
        node_fault(&self.node, format!("cannot set up {}: {error}", self.folder.path().display()))
    }

    async fn await_end(&mut self, first: Option<NewAttempt>) -> Ended {
        if let Some(first) = first
            && let Some(ended) = self.start(first).await
        {
            return ended;
        }
        loop {
            match socket::connect(&self.folder.socket()).await {
                Ok(socket) => {
                    if let Ok(ended) = self.talk_to_supervisor(socket, None).await {
                        return ended;
                    }
                }
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) => {
                    return self.read_end().await;
                }
                // Such as a lack of descriptors, which says nothing of the supervisor.
                Err(_) => {}
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }

    /// `first` is the instruction that starts the attempt, with its user.
    async fn talk_to_supervisor(&mut self, mut socket: UnixStream, first: Option<(&[u8], Uid)>) -> io::Result<Ended> {
        let (reader, mut writer) = socket.split();
        let mut is_between_messages = false;
        let instruct = async {
            let mut sent = match first {
                Some((first, _)) => writer.write_all(first).await,
                None => writer.write_all(&framed(latest(&mut self.instructions))).await,
            };
            while sent.is_ok() {
                is_between_messages = true;
                let Ok(()) = self.instructions.changed().await else { break };
                is_between_messages = false;
                sent = writer.write_all(&framed(latest(&mut self.instructions))).await;
            }
            std::future::pending().await
        };
        let listen = async {
            let mut reader = tokio::io::BufReader::new(reader);
            loop {
                match wire::receive::<rota_proto::Report>(&mut reader).await?.try_into()? {
                    Report::Ended(_, ended) => return Ok(ended),
                    mut report => {
                        self.gpus.complete(&mut report);
                        let _ = self.news.send(NodeNews::Report(report)).await;
                    }
                }
            }
        };
        let ended: io::Result<_> = tokio::select! { ended = listen => ended, never = instruct => never };
        if ended.is_ok() && is_between_messages {
            self.connection = first.map(|(_, uid)| FirstConnection { socket, uid });
        }
        ended
    }

    /// For an attempt whose supervisor is gone. Returns once its processes are too.
    async fn read_end(&self) -> Ended {
        let message = match self.folder.read_record() {
            Some((_, Some(ended))) => return ended,
            Some((record, None)) => {
                let _ = spawn_blocking(move || cleanup::clear(&[record])).await;
                format!("its supervisor on {} was killed", self.node)
            }
            // Nothing starts before the record is written.
            None if self.folder.path().exists() => {
                return node_fault(&self.node, "a supervisor could not start; the agent's log says why".into());
            }
            None => format!("{} has lost its record of the job", self.node),
        };
        Ended::new(Outcome::because(JobState::NodeFail, message))
    }
}

fn latest(instructions: &mut watch::Receiver<Instruction>) -> Instruction {
    instructions.borrow_and_update().clone()
}

fn framed(instruction: Instruction) -> Vec<u8> {
    frame(&ToSupervisor { message: Some(Message::Instruction(instruction.into())) })
}
