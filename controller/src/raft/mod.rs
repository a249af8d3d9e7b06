//! Agreement among the controllers. Nothing outside this module names openraft.

mod agreement;
mod applier;
mod digests;
mod elections;
mod followers;
mod leader_traffic;
mod log;
mod machine;
mod members;
mod network;
mod peers;
mod quorum;
mod rollback;
mod runtime;
mod samples;
mod service;
mod snapshot_turns;
#[cfg(test)]
mod tests;
mod transfer;
mod wire;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use openraft::async_runtime::WatchReceiver;
use openraft::{Raft, RaftMetrics, ServerState, SnapshotPolicy};
use rota_proto::log::{Description, Founding};
use rota_proto::{Build, Controller, Member, NEW_LEVEL, Role};
use rota_transport::Credentials;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, sleep};

use self::applier::Applier;
use self::digests::Digests;
use self::elections::QUORUM_SILENCE;
use self::followers::Followers;
use self::machine::Machine;
use self::network::Network;
use self::peers::{ANY_ID, Peers};
pub use self::runtime::{RaftRuntime, split_off_peers};
pub use self::service::service;
use self::snapshot_turns::Snapshotting;
use self::wire::Types;
use crate::mail::Mailer;
use crate::replica::Replica;
use crate::sampling::Sampler;
use crate::store::disk::Disk;
use crate::store::{Log, Snapshots, rolled_back};

fn config() -> Result<openraft::Config> {
    let config = openraft::Config {
        // `elections` has the timers. These three remain as deadlines: for a heartbeat's answer, a vote, and a read.
        enable_tick: false,
        heartbeat_interval: 10_000,
        election_timeout_min: 20_000,
        election_timeout_max: 30_000,
        // A restarted leader that resumed its term could use a log id twice.
        enable_leader_restore: Some(false),
        broadcast_submitted_on_append: Some(true),
        backoff: "10ms 20ms ...200ms".into(),
        // `Applier` knows the setting, and counts bytes too.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 64,
        install_snapshot_timeout: 3_600_000,
        ..openraft::Config::default()
    };
    Ok(config.validate()?)
}

/// A controller that leads, with a majority behind it as far as this one knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    id: u64,
    pub controller: Controller,
    pub term: u64,
    pub is_this_controller: bool,
}

pub struct Consensus {
    pub replica: Arc<Replica>,
    /// The agents that are no nodes, and are connected to this controller.
    pub logins: watch::Sender<BTreeMap<String, Build>>,
    /// While this controller leads: the hosts that a rotation of the authority waits for, as a host list.
    pub rotation_awaits: watch::Sender<String>,
    /// The scheduler's, while this controller leads.
    pub passes: watch::Sender<rota_proto::Passes>,
    /// It reaches the nodes while this controller leads.
    pub sampler: Sampler,
    name: String,
    dir: PathBuf,
    raft: Raft<Types, Machine>,
    log: Log,
    peers: Arc<Peers>,
    snapshots: Arc<Snapshots>,
    snapshotting: watch::Sender<Snapshotting>,
    leader: watch::Sender<Option<Leader>>,
    /// When something last arrived from a leader.
    heard: watch::Sender<Option<Instant>>,
    started: Instant,
    followers: Arc<Followers>,
    /// Stops the controller.
    fatal: mpsc::Sender<anyhow::Error>,
    digests: Arc<Digests>,
    changing_members: Mutex<()>,
    reads: mpsc::Sender<quorum::Read>,
}

impl Consensus {
    /// Also gives the work that keeps it going, which belongs on `runtime` and ends only with a fatal error.
    pub async fn start(
        disk: &Arc<dyn Disk>,
        dir: &Path,
        founding: &Founding,
        credentials: &Credentials,
        mailer: Mailer,
        runtime: &Handle,
    ) -> Result<(Arc<Self>, impl Future<Output = anyhow::Error> + use<>)> {
        let name = credentials.host().name.clone();
        let members: BTreeMap<u64, Controller> = (1..).zip(founding.controllers.iter().cloned()).collect();
        let id = members.iter().find(|(_, member)| member.name == name).map(|(id, _)| *id);
        let id = id.or(Some(founding.member_id).filter(|&id| id > 0));
        let id = id.with_context(|| format!("the certificate names {name}, which is no controller of this cluster"))?;

        rolled_back::refuse_if_marked(dir)?;
        // The state goes first, since data of another version is then refused untouched.
        let (applier, log) = (Applier::open(&**disk, dir, mailer)?, Log::open(disk, dir)?);
        let (replica, digests) = (applier.replica.clone(), applier.digests.clone());
        let (snapshots, snapshotting) = (applier.snapshots.clone(), applier.snapshotting.clone());
        let peers = Arc::new(Peers::new(id, credentials.clone(), runtime.clone()));
        // This looks their names up, while the name servers may still be there.
        credentials.controllers().iter().for_each(|controller| drop(peers.stub(ANY_ID, controller)));
        let followers = Arc::new(Followers::default());
        let network = Network { peers: peers.clone(), replica: replica.clone(), followers: followers.clone() };
        // openraft spawns its tasks where it is started.
        let raft =
            runtime.spawn(Raft::new(id, config()?.into(), network, log.clone(), Machine::new(applier))).await??;
        if !members.is_empty() && !raft.is_initialized().await? {
            // Every founder writes the same first entry, so it does not matter who is first.
            raft.initialize(members).await?;
        }

        let (reads, read_queue) = mpsc::channel(quorum::WAITING_READS);
        let (fatal, mut fatal_errors) = mpsc::channel(1);
        let consensus = Arc::new(Self {
            replica,
            logins: watch::Sender::default(),
            rotation_awaits: watch::Sender::default(),
            passes: watch::Sender::default(),
            sampler: Sampler::default(),
            name,
            dir: dir.into(),
            raft,
            log,
            peers,
            snapshots,
            snapshotting,
            digests,
            changing_members: Mutex::default(),
            leader: watch::Sender::default(),
            heard: watch::Sender::default(),
            started: Instant::now(),
            followers,
            fatal,
            reads,
        });
        let this = consensus.clone();
        let upkeep = async move {
            tokio::select! {
                fatal = this.follow_leadership() => fatal,
                fatal = this.send_heartbeats() => fatal,
                fatal = this.call_elections() => fatal,
                Some(fatal) = fatal_errors.recv() => fatal,
                () = this.serve_reads(read_queue) => anyhow!("reads have stopped"),
                fatal = this.take_snapshots() => fatal,
                Err(fatal) = this.move_log_to_segments() => fatal.into(),
                fatal = this.compare_digests() => fatal,
            }
        };
        Ok((consensus, upkeep))
    }

    pub fn leaders(&self) -> watch::Receiver<Option<Leader>> {
        self.leader.subscribe()
    }

    pub fn leader(&self) -> Option<Leader> {
        self.leader.borrow().clone()
    }

    /// A leader first hands over, which spares the cluster an election.
    pub async fn stop(&self) {
        if self.leader().is_some_and(|leader| leader.is_this_controller) {
            drop(self.hand_over(None).await);
        }
        let _ = self.raft.shutdown().await;
    }

    fn with_metrics<T>(&self, look: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        look(&self.raft.metrics().borrow_watched())
    }

    fn describe(&self) -> Description {
        let view = self.replica.view();
        let Snapshotting { is_due: snapshot_is_due, is_writing: writes_snapshot } = *self.snapshotting.borrow();
        self.with_metrics(|metrics| {
            let role = match metrics.state {
                ServerState::Leader if self.has_quorum(metrics) => Role::Leader,
                ServerState::Leader | ServerState::Candidate => Role::Candidate,
                ServerState::Follower => Role::Follower,
                ServerState::Learner => Role::Learner,
                ServerState::Shutdown => Role::Unreachable,
            };
            let member = Member {
                role: role.into(),
                version: rota_proto::VERSION.into(),
                applied_index: view.applied.unwrap_or_default(),
                snapshot_index: metrics.snapshot.map_or(0, |id| id.index),
                differs_at: self.digests.differs_at.load(std::sync::atomic::Ordering::Relaxed),
                ..Member::default()
            };
            let history_length = view.state.header().history_length;
            Description {
                member: Some(member),
                term: metrics.current_term,
                history_length,
                id: metrics.id,
                joined_ms: self.peers.credentials.host().joined_ms,
                build: Some(Build::of_this_binary()),
                level: view.state.header().level,
                logins: self.logins.borrow().clone(),
                is_new: metrics.last_log_index.is_none(),
                trust: Some(self.peers.credentials.trust()),
                rotation_awaits: self.rotation_awaits.borrow().clone(),
                passes: Some(*self.passes.borrow()),
                snapshot_is_due,
                writes_snapshot,
            }
        })
    }

    async fn follow_leadership(&self) -> anyhow::Error {
        let mut roles = self.raft.server_metrics();
        loop {
            let (health, leader) =
                self.with_metrics(|metrics| (metrics.running_state.clone(), self.leader_in(metrics)));
            if let Err(fatal) = health {
                return anyhow!("Raft has stopped: {fatal}");
            }
            // A follower whose pre-votes find no majority would name its dead leader for ever.
            let is_heard = self.heard.borrow().is_some() && self.quiet_for() < QUORUM_SILENCE;
            let leader = leader.filter(|it| (it.is_this_controller || is_heard) && !self.peers.feigns_death());
            let is_settled = leader.is_some();
            self.leader.send_if_modified(|known| {
                let is_new = *known != leader;
                if is_new {
                    let (name, term) = leader.as_ref().map(|leader| (&leader.controller.name, leader.term)).unzip();
                    tracing::info!(leader = name.map_or("none", String::as_str), term, "the leader has changed");
                    *known = leader;
                }
                is_new
            });
            // Gaining or losing a quorum does not change Raft's role, so it must be polled for.
            let look_again = sleep(Duration::from_millis(if is_settled { 250 } else { 5 }));
            tokio::select! {
                changed = roles.changed() => if changed.is_err() {
                    let cause = self.raft.is_initialized().await.err().map(|fatal| fatal.to_string());
                    return anyhow!("Raft has stopped: {}", cause.unwrap_or_default());
                },
                () = look_again => {}
            }
        }
    }

    /// A view shows a level only once the folder does, and the last release then leaves the folder alone.
    async fn move_log_to_segments(&self) -> std::io::Result<()> {
        drop(self.replica.views().wait_for(|view| view.state.header().level >= NEW_LEVEL).await);
        self.log.move_to_segments().await
    }

    fn leader_in(&self, metrics: &RaftMetrics<Types>) -> Option<Leader> {
        let id = metrics.current_leader?;
        let (controller, is_this_controller) = (metrics.membership_config.get_node(&id)?.clone(), id == metrics.id);
        let is_real = !is_this_controller || (metrics.state == ServerState::Leader && self.has_quorum(metrics));
        is_real.then_some(Leader { id, controller, term: metrics.current_term, is_this_controller })
    }
}
