//! What a leader knows of the agents: which are connected, and when each was last heard.
//!
//! None of it is replicated. Only a change of a node's liveness enters the log.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use imbl::OrdSet;
use rota_model::{Liveness, Rotation};
use rota_proto::{Build, Directory, Trust};
use rota_state::State;
use rota_state::command::{Action, Command, NodeSilence, Reply};
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;

use super::folded_shares::FoldedShares;
use super::submit_hosts::SubmitHosts;
use crate::error::Result;
use crate::intake::Shard;
use crate::raft::Consensus;

const SILENT_AFTER_SECONDS: u64 = 15;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// However many nodes there are, the leader gets no more heartbeats than this.
const HEARTBEATS_PER_SECOND: u64 = 2000;

pub fn heartbeat_ms(state: &State) -> u64 {
    (state.ledger().node_count() as u64 * 1000 / HEARTBEATS_PER_SECOND).max(250)
}

/// Seconds enough for an agent to give up on a frozen leader, and to find the next.
fn least_timeout_seconds(state: &State) -> u64 {
    8 * heartbeat_ms(state) / 1000
}

pub struct AgentRegistry {
    pub consensus: Arc<Consensus>,
    pub epoch: u64,
    pub term: u64,
    pub folded_shares: FoldedShares,
    /// One queue, so that a node's hello, its reports and its silence are committed in their order.
    reports: Shard<String>,
    contacts: Mutex<HashMap<String, NodeContact>>,
    submit_hosts: Mutex<SubmitHosts>,
    /// What each agent has last said of its folder, for a rotation of the authority.
    trusts: Mutex<HashMap<String, Trust>>,
    /// Replaced only when it has changed.
    directory: watch::Sender<Directory>,
    /// A persistent set, since the scheduler holds a copy while thousands of nodes come back one by one.
    absent: watch::Sender<OrdSet<String>>,
}

#[derive(Default)]
struct NodeContact {
    /// The checks since the node was last heard. They are counted and not timed, so that a leader which was itself
    /// frozen does not take its nodes for silent.
    silent_checks: u64,
    sessions: u64,
    /// Dropping it ends the node's session.
    hang_up: Option<oneshot::Sender<()>>,
    /// The scheduler with which the node is shared has jobs waiting.
    is_wanted: bool,
}

/// A node's connection. Once the node has connected anew, the calls on an earlier one do nothing.
pub struct NodeConnection {
    registry: Arc<AgentRegistry>,
    node: String,
    session: u64,
}

/// The connection of an agent that is no node. It is listed until this is dropped.
pub struct LoginConnection {
    consensus: Arc<Consensus>,
    name: String,
    build: Build,
}

impl Drop for LoginConnection {
    fn drop(&mut self) {
        // The host may be back already, with another build.
        let is_this = |name: &String, build: &Build| *name == self.name && *build == self.build;
        self.consensus.logins.send_modify(|logins| logins.retain(|name, build| !is_this(name, build)));
    }
}

impl AgentRegistry {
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
            folded_shares: FoldedShares::default(),
            reports,
            contacts: Mutex::default(),
            submit_hosts: Mutex::default(),
            trusts: Mutex::default(),
            directory: watch::Sender::new(directory(consensus)),
            absent,
        }
    }

    /// The nodes that must get no new job, since no order would reach them.
    pub fn absent(&self) -> watch::Receiver<OrdSet<String>> {
        self.absent.subscribe()
    }

    pub fn wanted_by_borrowers(&self) -> BTreeSet<String> {
        self.contacts().iter().filter(|(_, contact)| contact.is_wanted).map(|(node, _)| node.clone()).collect()
    }

    pub fn directory(&self) -> Directory {
        self.directory.borrow().clone()
    }

    pub fn directories(&self) -> watch::Receiver<Directory> {
        self.directory.subscribe()
    }

    pub async fn enqueue(&self, node: &str, action: Action) -> impl Future<Output = Result<Reply>> + use<> {
        self.reports.enqueue(node.to_owned(), Command::from(action).encode()).await
    }

    /// Waits until the command is applied, and fails if it is refused.
    pub async fn commit(&self, node: &str, action: Action) -> Result {
        let reply = self.enqueue(node, action).await.await?;
        Ok(reply.map(drop)?)
    }

    /// Also gives a future that ends when the node falls silent, or connects anew.
    pub fn connect_node(self: &Arc<Self>, node: &str) -> (NodeConnection, oneshot::Receiver<()>) {
        let (hang_up, hung_up) = oneshot::channel();
        let mut contacts = self.contacts();
        let contact = contacts.entry(node.into()).or_default();
        *contact = NodeContact { sessions: contact.sessions + 1, hang_up: Some(hang_up), ..NodeContact::default() };
        self.set_absent(node, true);
        (NodeConnection { registry: self.clone(), node: node.into(), session: contact.sessions }, hung_up)
    }

    pub fn connect_login(&self, name: &str, build: Build) -> LoginConnection {
        self.consensus.logins.send_modify(|logins| drop(logins.insert(name.into(), build.clone())));
        LoginConnection { consensus: self.consensus.clone(), name: name.into(), build }
    }

    /// Every count begins at 0, so a new leader gives each node its full time.
    pub async fn watch_heartbeats(&self) {
        loop {
            sleep(CHECK_INTERVAL).await;
            let directory = directory(&self.consensus);
            if directory != self.directory() {
                self.directory.send_replace(directory);
            }
            let (state, mut commits) = (self.consensus.replica.state(), Vec::new());
            // One more, since the first check may come right after a heartbeat.
            let lost_after = state.settings().node_timeout.0.max(least_timeout_seconds(&state)) + 1;
            let endings = self.submit_hosts().end_orphaned_jobs(&state, lost_after);
            for ending in endings {
                commits.push(self.enqueue("", Action::ChangeJobs(ending)).await);
            }
            for silence in self.count_silences(&state, lost_after) {
                tracing::warn!(node = silence.node, liveness = ?silence.liveness, "a node does not answer");
                commits.push(self.enqueue(&silence.node.clone(), Action::Silence(silence)).await);
            }
            // One that fails is found again by the next check.
            join_all(commits).await;
        }
    }

    fn count_silences(&self, state: &State, lost_after: u64) -> Vec<NodeSilence> {
        let mut contacts = self.contacts();
        let awaited =
            state.ledger().nodes().filter(|node| matches!(node.status.liveness, Liveness::Up | Liveness::Silent));
        let silent_after = SILENT_AFTER_SECONDS.min(lost_after / 2).max(least_timeout_seconds(state) + 1);
        let mut silences = Vec::new();
        for node in awaited {
            let contact = contacts.entry(node.name().into()).or_default();
            contact.silent_checks += 1;
            let liveness = match contact.silent_checks {
                checks if checks >= lost_after => Liveness::Lost,
                checks if checks >= silent_after => Liveness::Silent,
                _ => continue,
            };
            contact.hang_up = None;
            if liveness > node.status.liveness {
                silences.push(NodeSilence { node: node.name().into(), liveness });
            }
        }
        silences
    }

    fn set_absent(&self, node: &str, is_absent: bool) {
        self.absent.send_if_modified(|absent| {
            if absent.contains(node) == is_absent {
                return false;
            }
            if is_absent {
                absent.insert(node.into());
            } else {
                absent.remove(node);
            }
            true
        });
    }

    pub fn submit_hosts(&self) -> MutexGuard<'_, SubmitHosts> {
        self.submit_hosts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn trusts(&self) -> MutexGuard<'_, HashMap<String, Trust>> {
        self.trusts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn contacts(&self) -> MutexGuard<'_, HashMap<String, NodeContact>> {
        self.contacts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn directory(consensus: &Consensus) -> Directory {
    let state = consensus.replica.state();
    Directory {
        controllers: consensus.members(),
        removals: state.removals().cloned().map(Into::into).collect(),
        authorities: state.rotation().map(Rotation::trusted).unwrap_or_default(),
    }
}

impl NodeConnection {
    pub fn note_heard(&self) {
        self.if_current(|contact| contact.silent_checks = 0);
    }

    pub fn set_wanted(&self, is_wanted: bool) {
        self.if_current(|contact| contact.is_wanted = is_wanted);
    }

    pub fn open_for_jobs(&self) {
        self.if_current(|_| self.registry.set_absent(&self.node, false));
    }

    fn if_current(&self, act: impl FnOnce(&mut NodeContact)) {
        if let Some(contact) = self.registry.contacts().get_mut(&self.node)
            && contact.sessions == self.session
        {
            act(contact);
        }
    }
}

impl Drop for NodeConnection {
    fn drop(&mut self) {
        self.set_wanted(false);
        self.if_current(|_| self.registry.set_absent(&self.node, true));
    }
}
