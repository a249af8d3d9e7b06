//! The agent's side of each attempt: one task that talks to its supervisor, and clears up if that dies.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rota_proto::report::Event;
use rota_proto::{
    Assignment, AttemptId, Ended, Instruction, JobState, LoanOrder, Outcome, Report, ToSupervisor,
    to_supervisor::Message,
};
use rota_transport::socket;
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tracing::{Instrument, info, info_span, warn};

use crate::hooks::Hooks;
use crate::lender::Lender;
use crate::link::{Launcher, News, Term};
use crate::spans::Spans;
use crate::spawner::Spawner;
use crate::spool::{self, AttemptFolder, Spool};
use crate::supervisor::remains;
use crate::wire;

const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// The processes that have just asked for jobs to be changed, and so must not die of that change.
#[derive(Default)]
pub struct Changers(Mutex<VecDeque<(i32, Instant)>>);

impl Changers {
    const KEPT: usize = 256;
    const KEPT_FOR: Duration = Duration::from_secs(10);

    pub fn note(&self, pid: i32) {
        let mut changers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        changers.truncate(Self::KEPT - 1);
        changers.push_front((pid, Instant::now()));
    }

    fn recent(&self) -> Vec<i32> {
        let changers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        changers.iter().take_while(|(_, at)| at.elapsed() < Self::KEPT_FOR).map(|&(pid, _)| pid).collect()
    }
}

pub struct Minders {
    node: String,
    cluster: String,
    spool: Spool,
    spawner: Spawner,
    changers: Arc<Changers>,
    /// An instruction states what should be, so only the latest matters.
    instructions: BTreeMap<AttemptId, watch::Sender<Instruction>>,
    news: (mpsc::Sender<News>, mpsc::Receiver<News>),
    lender: Lender,
    loan: watch::Sender<LoanOrder>,
}

impl Minders {
    pub fn new(spool: Spool, spawner: Spawner, changers: Arc<Changers>, lender: Lender) -> Self {
        let (instructions, news) = (BTreeMap::new(), mpsc::channel(1024));
        let (node, loan) = (lender.node.clone(), watch::Sender::default());
        tokio::spawn(lender.clone().serve(loan.subscribe(), news.0.clone()));
        Self { node, cluster: String::new(), spool, spawner, changers, instructions, news, lender, loan }
    }

    pub fn watch_health(&self, hooks: Hooks) {
        let (node, news) = (self.node.clone(), self.news.0.clone());
        let check = move |hooks: &Hooks| {
            hooks.run("health", || [("SLURMD_NODENAME".into(), node.into())].into_iter().collect())
        };
        tokio::spawn(async move {
            loop {
                let (check, own) = (check.clone(), hooks.clone());
                if hooks.has("health")
                    && let Ok(Err(fault)) = spawn_blocking(move || check(&own)).await
                {
                    warn!(fault, "the node is not healthy");
                    let _ = news.send(News::Report(Report { id: None, event: Some(Event::Fault(fault)) })).await;
                }
                tokio::time::sleep(hooks.health_interval).await;
            }
        });
    }

    fn instruction(&self, assignment: Option<Assignment>) -> Instruction {
        let stops = assignment.as_ref().is_some_and(|assignment| assignment.stop.is_some());
        let changers = if stops { self.changers.recent() } else { Vec::new() };
        Instruction { assignment, node: self.node.clone(), cluster: self.cluster.clone(), changers, kill: false }
    }

    fn mind(&mut self, id: AttemptId, first: Option<(UnixStream, Instruction)>) {
        let (latest, instructions) = watch::channel(self.instruction(None));
        self.instructions.insert(id, latest);
        let (folder, news) = (self.spool.attempt(id), self.news.0.clone());
        let minder = Minder { id, node: self.node.clone(), folder, instructions, news };
        tokio::spawn(minder.run(first).instrument(info_span!("attempt", job = id.job, attempt = id.attempt)));
    }
}

impl Launcher for Minders {
    fn adopt_all(&mut self) -> Result<Vec<AttemptId>> {
        let started = self.spool.started()?;
        started.iter().for_each(|&id| self.mind(id, None));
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

    async fn news(&mut self) -> News {
        self.news.1.recv().await.expect("a sender is kept beside the receiver")
    }

    fn start(&mut self, assignment: Assignment) -> Result<()> {
        let id = *assignment.id();
        let folder = self.spool.attempt(id);
        let (listener, socket) =
            set_up(&folder).with_context(|| format!("cannot set up {}", folder.path().display()))?;
        self.spawner.spawn(id, listener).context("the process that forks supervisors is gone")?;
        self.mind(id, Some((socket, self.instruction(Some(assignment)))));
        Ok(())
    }

    fn instruct(&mut self, assignment: Assignment) {
        if let Some(latest) = self.instructions.get(assignment.id()) {
            latest.send_replace(self.instruction(Some(assignment)));
        }
    }

    fn dismiss(&mut self, id: AttemptId) -> bool {
        let latest = self.instructions.remove(&id);
        latest.map(|latest| latest.send_replace(Instruction { kill: true, ..self.instruction(None) })).is_some()
    }
}

/// Connects before the supervisor exists. So its first caller is this agent, and it notices if that dies.
fn set_up(folder: &AttemptFolder) -> io::Result<(UnixListener, UnixStream)> {
    folder.create()?;
    let listener = spool::listen(&folder.socket())?;
    let socket = std::os::unix::net::UnixStream::connect(socket::ShortPath::new(&folder.socket())?.path())?;
    socket.set_nonblocking(true)?;
    Ok((listener, UnixStream::from_std(socket)?))
}

struct Minder {
    id: AttemptId,
    node: String,
    folder: AttemptFolder,
    instructions: watch::Receiver<Instruction>,
    news: mpsc::Sender<News>,
}

impl Minder {
    async fn run(mut self, first: Option<(UnixStream, Instruction)>) {
        let spans = Spans::begin(first.as_ref().map(|(_, instruction)| instruction));
        let mut ended = self.see_through(first).await;
        let outcome = ended.outcome.clone().unwrap_or_default();
        spans.end(&self.instructions.borrow(), &outcome, std::mem::take(&mut ended.launched_ms));
        info!(code = outcome.exit_code, signal = outcome.signal, cause = outcome.message, "ended");
        let _ = self.news.send(News::Report(Report { id: Some(self.id), event: Some(Event::Ended(ended)) })).await;
        if self.instructions.wait_for(|instruction| instruction.kill).await.is_ok() {
            if let Err(error) = std::fs::remove_dir_all(self.folder.path()) {
                warn!(%error, "cannot remove the attempt's record");
            }
            let _ = self.news.send(News::Dropped(self.id)).await;
        }
    }

    async fn see_through(&mut self, first: Option<(UnixStream, Instruction)>) -> Ended {
        if let Some((socket, instruction)) = first
            && let Ok(ended) = self.converse(socket, Some(instruction)).await
        {
            return ended;
        }
        loop {
            match socket::connect(&self.folder.socket()).await {
                Ok(socket) => {
                    if let Ok(ended) = self.converse(socket, None).await {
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

    async fn converse(&mut self, mut socket: UnixStream, first: Option<Instruction>) -> io::Result<Ended> {
        let (reader, mut writer) = socket.split();
        let instruct = async {
            let mut next = first.unwrap_or_else(|| self.instructions.borrow_and_update().clone());
            while wire::send(&mut writer, &ToSupervisor { message: Some(Message::Instruction(next)) }).await.is_ok()
                && self.instructions.changed().await.is_ok()
            {
                next = self.instructions.borrow_and_update().clone();
            }
            std::future::pending().await
        };
        let listen = async {
            let mut reader = tokio::io::BufReader::new(reader);
            loop {
                match wire::receive(&mut reader).await? {
                    Report { event: Some(Event::Ended(ended)), .. } => return Ok(ended),
                    report => drop(self.news.send(News::Report(report)).await),
                }
            }
        };
        tokio::select! { ended = listen => ended, never = instruct => never }
    }

    /// For an attempt whose supervisor is gone. Returns once its processes are too.
    async fn read_end(&self) -> Ended {
        let message = match self.folder.read_record() {
            Some((_, Some(ended))) => return ended,
            Some((record, None)) => {
                let _ = spawn_blocking(move || remains::clear(&[record])).await;
                format!("its supervisor on {} was killed", self.node)
            }
            None => format!("{} could not start it; the agent's log there says why", self.node),
        };
        Ended { outcome: Some(Outcome::new(JobState::NodeFail, message)), ..Ended::default() }
    }
}
