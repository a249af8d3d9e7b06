//! Writes and reads that go through the leader, whichever controller that is.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::ReadPolicy;
use rota_model::Moment;
use rota_proto::log::{LogEntry, LogId};
use rota_proto::{Done, released};
use rota_state::command::{Action, Command, Reply};
use rota_state::{State, read_reply};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::wire::{Commands, Wire};
use super::{Consensus, Leader};
use crate::error::{Error, Result, Unavailable};

/// How long a call waits for a leader that answers. After that its caller may try another controller.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_millis(25);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(20);
/// How long a read waits for this controller to catch up with the leader.
const CATCH_UP: Duration = Duration::from_secs(5);
pub const WAITING_READS: usize = 4096;

pub type Read = oneshot::Sender<Result<u64>>;

impl Consensus {
    /// The commands may be committed twice, so each must carry its keys or be harmless to repeat.
    pub async fn commit(&self, commands: Vec<Bytes>) -> Result<Vec<Reply>> {
        self.ask_leader(|leader| {
            let commands = commands.clone();
            async move {
                if leader.is_this_controller {
                    return self.commit_as_leader(commands).await;
                }
                // A leader of the last release would commit the fields that it does not know.
                let commands = self.fit_to_level(commands)?;
                let mut stub = self.peers.stub(leader.id, &leader.controller)?;
                let replies = stub.forward(LogEntry { time_ms: 0, commands }).await?.into_inner().replies;
                Ok(replies.into_iter().map(read_reply).collect())
            }
        })
        .await
    }

    /// For decisions that only a leader may make: they are never passed on to another.
    pub async fn commit_as_leader(&self, commands: Vec<Bytes>) -> Result<Vec<Reply>> {
        self.commit_fitted(self.fit_to_level(commands)?).await
    }

    /// A follower has fitted its commands to the level, and may have applied a new one before the leader has.
    pub(super) async fn commit_fitted(&self, commands: Vec<Bytes>) -> Result<Vec<Reply>> {
        let written = self.raft.client_write(Commands(LogEntry { time_ms: Moment::now().as_millis(), commands })).await;
        written.map(|written| written.data).map_err(|_| self.not_leading())
    }

    /// Commits one decision of the leader's. After a failure it pauses and gives `None`, so it can be called in a loop.
    pub async fn decide(&self, action: Action) -> Option<Reply> {
        match self.commit_as_leader(vec![Command::from(action).encode()]).await {
            Ok(mut replies) => replies.pop(),
            Err(_) => {
                sleep(PAUSE_AFTER_FAILURE).await;
                None
            }
        }
    }

    /// Nothing enters the log that a controller of the last release would read otherwise than this one.
    fn fit_to_level(&self, commands: Vec<Bytes>) -> Result<Vec<Bytes>> {
        let state = self.replica.state();
        if !state.is_founded() || !state.is_at_old_level() {
            return Ok(commands);
        }
        let fitted = commands.iter().map(|command| released::command(command).map(Bytes::from));
        fitted.collect::<Result<_, _>>().map_err(|error| Error::Invalid(error.to_string()))
    }

    /// A state that has everything that was committed before this call.
    pub async fn read(&self) -> Result<Arc<State>> {
        let (read, index) = oneshot::channel();
        self.reads.send(read).await.map_err(|_| self.no_quorum())?;
        let index = index.await.map_err(|_| self.no_quorum())??;
        let behind = || Unavailable::CatchingUp { controller: self.name.clone() };
        let founded = async {
            self.replica.at(index).await;
            let _ = self.replica.views().wait_for(|view| view.state.is_founded()).await;
        };
        timeout(CATCH_UP, founded).await.map_err(|_| behind())?;
        Ok(self.replica.state())
    }

    /// Reads that arrive while the leader is being asked share the next question.
    pub(super) async fn serve_reads(&self, mut queue: mpsc::Receiver<Read>) {
        let mut reads = Vec::new();
        while queue.recv_many(&mut reads, WAITING_READS).await > 0 {
            let asked = self.ask_leader(|leader| async move {
                match leader.is_this_controller {
                    true => self.read_index_as_leader().await,
                    false => {
                        Ok(self.peers.stub(leader.id, &leader.controller)?.read_index(Done {}).await?.into_inner())
                    }
                }
            });
            let index = asked.await.map(|id| id.index);
            reads.drain(..).for_each(|read| drop(read.send(index.clone())));
        }
    }

    pub(super) async fn read_index_as_leader(&self) -> Result<LogId> {
        let linearizer = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.map_err(|_| self.not_leading())?;
        Ok((*linearizer.read_log_id().log_id()).to_wire())
    }

    /// A leader with a quorum may take as long as it needs. It is left as soon as it loses that.
    pub(super) async fn ask_leader<T, F>(&self, ask: impl Fn(Leader) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (mut deadline, mut leaders) = (Instant::now() + PATIENCE, self.leaders());
        loop {
            // As a dead controller would, it lets its callers go elsewhere at once.
            if self.peers.feigns_death() {
                return Err(self.not_leading());
            }
            let leader = leaders.borrow_and_update().clone();
            if let Some(leader) = leader {
                let asked = Instant::now();
                tokio::select! {
                    answer = ask(leader) => match answer {
                        Ok(answer) => return Ok(answer),
                        Err(cause) => tracing::debug!(%cause, "the leader did not answer"),
                    },
                    _ = leaders.changed() => leaders.mark_changed(),
                }
                // It was being served for all that time, so the next leader gets as long as the first.
                if asked.elapsed() > PATIENCE {
                    deadline = Instant::now() + PATIENCE;
                }
            }
            let pause = async {
                tokio::select! {
                    _ = leaders.changed() => {}
                    () = sleep(RETRY_AFTER) => {}
                }
            };
            if timeout_at(deadline, pause).await.is_err() || Instant::now() >= deadline {
                return Err(self.no_quorum());
            }
        }
    }

    /// For a follower's call. One that is cut off together with its leader still hears it, and would wait for ever.
    pub(super) async fn while_leading<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut leaders = self.leaders();
        let no_longer_leads = async {
            drop(leaders.wait_for(|leader| !leader.as_ref().is_some_and(|it| it.is_this_controller)).await);
        };
        tokio::select! {
            biased;
            () = no_longer_leads => Err(self.not_leading()),
            done = work => done,
        }
    }

    pub(super) fn not_leading(&self) -> Error {
        Unavailable::NotLeader { controller: self.name.clone() }.into()
    }

    /// One that waits to be added, or has been removed, knows nothing of the cluster. So it answers as one that is
    /// down would, and a client goes on reporting what a member has said.
    pub fn require_membership(&self) -> Result {
        match self.membership().iter().any(|member| member.id == self.peers.id) {
            true => Ok(()),
            false => Err(Unavailable::NotMember { controller: self.name.clone() }.into()),
        }
    }

    fn no_quorum(&self) -> Error {
        if let Err(not_a_member) = self.require_membership() {
            return not_a_member;
        }
        Unavailable::NoQuorum { controller: self.name.clone(), voters: self.voters().len() }.into()
    }
}
