//! What a leader knows of the agents: which are connected, and when each was last heard.
//!
//! None of it is replicated. Only a change of a node's liveness enters the log.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use imbl::OrdSet;
use prost::Message;
use rota_proto::log::command::Action;
use rota_proto::log::{Command, NodeSilence, Reply};
use rota_proto::{Build, Directory, Liveness, Rotation, Trust};
use rota_state::State;
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;

use super::origins::Origins;
use crate::error::Result;
use crate::intake::Shard;
use crate::raft::Consensus;

const SILENT_AFTER_SECONDS: u64 = 15;
const ROLL_CALL_INTERVAL: Duration = Duration::from_secs(1);
/// However many nodes there are, the leader gets no more heartbeats than this.
const HEARTBEATS_PER_SECOND: u64 = 2000;

pub fn heartbeat_ms(state: &State) -> u64 {
    (state.ledger().node_count() as u64 * 1000 / HEARTBEATS_PER_SECOND).max(250)
}

/// Seconds enough for an agent to give up on a frozen leader, and to find the next.
fn least_patience(state: &State) -> u64 {
    8 * heartbeat_ms(state) / 1000
}

pub struct Roster {
    pub consensus: Arc<Consensus>,
    pub epoch: u64,
    pub term: u64,
    /// One queue, so that a node's hello, its reports and its silence are committed in their order.
    reports: Shard<String>,
    presences: Mutex<HashMap<String, Presence>>,
    origins: Mutex<Origins>,
    /// What each agent has last said of its folder, for a rotation of the authority.
    trusts: Mutex<HashMap<String, Trust>>,
    /// Replaced only when it has changed.
    directory: watch::Sender<Arc<Directory>>,
    /// Persistent, since the scheduler holds a copy while thousands of nodes come back one by one.
    absent: watch::Sender<OrdSet<String>>,
}

#[derive(Default)]
struct Presence {
    /// Counted, not timed, so that a leader which was itself frozen blames no node.
    missed_roll_calls: u64,
    sessions: u64,
    /// Dropping it ends the node's session.
    dismissal: Option<oneshot::Sender<()>>,
    /// The scheduler with which the node is shared has jobs waiting.
    is_wanted: bool,
}

/// A session's hold on its node.
pub struct Seat {
    roster: Arc<Roster>,
    node: String,
    session: u64,
}

pub struct Login {
    consensus: Arc<Consensus>,
    name: String,
    build: Build,
}

impl Drop for Login {
    fn drop(&mut self) {
        // The host may be back already, with another build.
        let is_this = |name: &String, build: &Build| *name == self.name && *build == self.build;
        self.consensus.logins.send_modify(|logins| logins.retain(|name, build| !is_this(name, build)));
    }
}

impl Roster {
    pub fn new(consensus: &Arc<Consensus>, term: u64) -> Self {
        let leader = consensus.clone();
        let reports = Shard::new(move |commands| {
            let leader = leader.clone();
            async move { leader.commit_as_leader(commands).await }
        });
        let everyone = consensus.replica.state().ledger().nodes().map(|node| node.name().to_owned()).collect();
        let absent = watch::Sender::new(everyone);
        let epoch = consensus.replica.state().header().epoch;
        Self {
            consensus: consensus.clone(),
            epoch,
            term,
            reports,
            presences: Mutex::default(),
            origins: Mutex::default(),
            trusts: Mutex::default(),
            directory: watch::Sender::new(directory(consensus).into()),
            absent,
        }
    }

    /// The nodes that must get no new job, since no order would reach them.
    pub fn absent(&self) -> watch::Receiver<OrdSet<String>> {
        self.absent.subscribe()
    }

    pub fn wanted(&self) -> BTreeSet<String> {
        self.presences().iter().filter(|(_, presence)| presence.is_wanted).map(|(node, _)| node.clone()).collect()
    }

    pub fn directory(&self) -> Arc<Directory> {
        self.directory.borrow().clone()
    }

    pub async fn enqueue(&self, node: &str, action: Action) -> impl Future<Output = Result<Reply>> + use<> {
        let command = Command { once: None, action: Some(action) }.encode_to_vec();
        self.reports.enqueue(node.to_owned(), command.into()).await
    }

    /// Also gives a future that ends when another session takes the node.
    pub fn seat(self: &Arc<Self>, node: &str) -> (Seat, oneshot::Receiver<()>) {
        let (dismissal, dismissed) = oneshot::channel();
        let mut presences = self.presences();
        let presence = presences.entry(node.into()).or_default();
        *presence = Presence { sessions: presence.sessions + 1, dismissal: Some(dismissal), ..Presence::default() };
        self.set_absent(node, true);
        (Seat { roster: self.clone(), node: node.into(), session: presence.sessions }, dismissed)
    }

    /// Until the result is dropped.
    pub fn list_login(&self, name: &str, build: Build) -> Login {
        self.consensus.logins.send_modify(|logins| drop(logins.insert(name.into(), build.clone())));
        Login { consensus: self.consensus.clone(), name: name.into(), build }
    }

    /// Every count begins at 0, so a new leader gives each node its full time.
    pub async fn listen_for_silence(&self) {
        loop {
            sleep(ROLL_CALL_INTERVAL).await;
            let directory = directory(&self.consensus);
            if directory != *self.directory() {
                self.directory.send_replace(directory.into());
            }
            let (state, mut commits) = (self.consensus.replica.state(), Vec::new());
            // One more, since the first roll call may come right after a heartbeat.
            let lost_after = state.settings().node_timeout_seconds.max(least_patience(&state)) + 1;
            let endings = self.origins().call_the_roll(&state, lost_after);
            for ending in endings {
                commits.push(self.enqueue("", Action::ChangeJobs(ending)).await);
            }
            for silence in self.call_the_roll(&state, lost_after) {
                tracing::warn!(node = silence.node, liveness = ?silence.liveness(), "a node does not answer");
                commits.push(self.enqueue(&silence.node.clone(), Action::Silence(silence)).await);
            }
            // One that fails is found again by the next roll call.
            join_all(commits).await;
        }
    }

    fn call_the_roll(&self, state: &State, lost_after: u64) -> Vec<NodeSilence> {
        let mut presences = self.presences();
        let awaited =
            state.ledger().nodes().filter(|node| matches!(node.status.liveness(), Liveness::Up | Liveness::Silent));
        let silences = awaited.filter_map(|node| {
            let presence = presences.entry(node.name().into()).or_default();
            presence.missed_roll_calls += 1;
            let liveness = match presence.missed_roll_calls {
                missed if missed >= lost_after => Liveness::Lost,
                missed if missed >= SILENT_AFTER_SECONDS.min(lost_after / 2).max(least_patience(state) + 1) => {
                    Liveness::Silent
                }
                _ => return None,
            };
            presence.dismissal = None;
            (liveness > node.status.liveness())
                .then(|| NodeSilence { node: node.name().into(), liveness: liveness.into() })
        });
        silences.collect()
    }

    fn set_absent(&self, node: &str, is_absent: bool) {
        self.absent.send_if_modified(|absent| match (is_absent, absent.contains(node)) {
            (true, false) => absent.insert(node.into()).is_none(),
            (false, true) => absent.remove(node).is_some(),
            _ => false,
        });
    }

    pub fn origins(&self) -> MutexGuard<'_, Origins> {
        self.origins.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn trusts(&self) -> MutexGuard<'_, HashMap<String, Trust>> {
        self.trusts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn presences(&self) -> MutexGuard<'_, HashMap<String, Presence>> {
        self.presences.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn directory(consensus: &Consensus) -> Directory {
    let state = consensus.replica.state();
    Directory {
        controllers: consensus.members(),
        removals: state.removals().cloned().collect(),
        authorities: state.rotation().map(Rotation::trusted).unwrap_or_default(),
    }
}

impl Seat {
    pub fn note_heard(&self) {
        self.if_held(|presence| presence.missed_roll_calls = 0);
    }

    pub fn set_wanted(&self, is_wanted: bool) {
        self.if_held(|presence| presence.is_wanted = is_wanted);
    }

    pub fn open_for_jobs(&self) {
        self.if_held(|_| self.roster.set_absent(&self.node, false));
    }

    fn if_held(&self, act: impl FnOnce(&mut Presence)) {
        self.roster.presences().get_mut(&self.node).filter(|presence| presence.sessions == self.session).map(act);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.set_wanted(false);
        self.if_held(|_| self.roster.set_absent(&self.node, true));
    }
}
