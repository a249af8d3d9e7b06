//! When to send heartbeats, and when to call an election.
//!
//! openraft has one fixed time for both "the leader is silent" and "a vote takes too long". A quick failover needs
//! the first short, and a slow disk needs the second long. So its timers are off, its deadlines are generous, and
//! the timing is here, where it follows the disks. No promise of Raft depends on any of it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::anyhow;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::{Instant as _, RaftMetrics, ServerState};
use rota_proto::log::{Ballot, VoteReply, VoteRequest};
use tokio::time::{Instant, sleep, timeout};

use super::Consensus;
use super::members::RaftMember;
use super::wire::{LogId, Membership, Types, Wire};
use crate::error::{Error, Result};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(75);
/// A follower that has heard the leader this recently helps nobody to replace it.
const LEASE: Duration = Duration::from_millis(350);
const ELECTION_AFTER_MS: std::ops::Range<u64> = 575..700;
/// The wait doubles with each election that commits nothing, so that the slowest disk gets its time in the end.
const MOST_DOUBLINGS: u32 = 4;
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// After this long, the pre-votes so far are too old to count.
const PRE_VOTE_PATIENCE: Duration = Duration::from_secs(3);
/// openraft lets a leader that is cut off go on. After this long without a majority it counts as none.
pub const QUORUM_SILENCE: Duration = Duration::from_secs(2);
/// However alive its followers seem, a leader that they have not answered for this long counts as none.
const LONGEST_STALL: Duration = Duration::from_secs(30);

impl Consensus {
    pub(super) async fn send_heartbeats(&self) -> anyhow::Error {
        loop {
            sleep(HEARTBEAT_INTERVAL).await;
            if self.with_metrics(|metrics| metrics.state == ServerState::Leader)
                && let Err(fatal) = self.raft.trigger().heartbeat().await
            {
                return anyhow!("Raft has stopped: {fatal}");
            }
        }
    }

    pub(super) async fn call_elections(&self) -> anyhow::Error {
        let (mut term, mut fruitless, mut last_call) = (self.with_metrics(|it| it.current_term), 0, None);
        let mut patience = wait_after(0);
        loop {
            let (present_term, leads) = self.with_metrics(|it| (it.current_term, it.state == ServerState::Leader));
            // To have heard a leader proves little: a rival may still be syncing its own vote.
            let has_committed =
                self.with_metrics(|it| it.last_applied.is_some_and(|id| id.leader_id.term == it.current_term));
            if present_term != term {
                (term, fruitless) = (present_term, fruitless + 1);
                patience = wait_after(fruitless);
            } else if has_committed && fruitless > 0 {
                (fruitless, patience) = (0, wait_after(0));
            }

            let has_waited = self.quiet_for() >= patience || self.is_only_voter();
            let has_just_called = last_call.is_some_and(|at: Instant| at.elapsed() < patience);
            if leads || !has_waited || has_just_called || !self.may_vote() {
                sleep(patience.saturating_sub(self.quiet_for()).clamp(Duration::from_millis(5), HEARTBEAT_INTERVAL))
                    .await;
            } else if self.would_be_elected().await {
                last_call = Some(Instant::now());
                if let Err(fatal) = self.raft.trigger().elect(false).await {
                    return anyhow!("Raft has stopped: {fatal}");
                }
            }
        }
    }

    /// A follower answers only once its disk has caught up, and the next heartbeat comes only after the answer. So
    /// the time in which its own disk is busy is no silence of the leader's.
    pub fn quiet_for(&self) -> Duration {
        self.heard.borrow().max(self.log.last_busy()).unwrap_or(self.started).elapsed()
    }

    pub(super) fn has_quorum(&self, metrics: &RaftMetrics<Types>) -> bool {
        let is_there = |id| id == self.peers.id || self.followers.is_there(id, QUORUM_SILENCE);
        let is_alone = metrics.membership_config.voter_ids().count() == 1;
        let was_answered = metrics.last_quorum_acked.is_some_and(|acked| acked.elapsed() < LONGEST_STALL);
        is_alone || (was_answered && is_majority(metrics.membership_config.membership(), is_there))
    }

    /// Whether this controller may vote for a new leader, because it hears none or leads without a quorum.
    pub(super) fn is_open_to_candidates(&self) -> bool {
        let has_quorum = self.with_metrics(|it| (it.state == ServerState::Leader).then(|| self.has_quorum(it)));
        has_quorum.map_or_else(|| self.quiet_for() >= LEASE, |has_quorum| !has_quorum)
    }

    pub(super) fn answer_pre_vote(&self, request: VoteRequest) -> Result<VoteReply> {
        let last = self.log.last()?;
        let [theirs, own] = [request.last, last].map(Option::<LogId>::from_wire);
        Ok(VoteReply { vote: self.log.vote(), granted: theirs >= own && self.is_open_to_candidates(), last })
    }

    /// Asks before it raises the term, so that a controller which is cut off deposes nobody when it returns.
    async fn would_be_elected(&self) -> bool {
        let began = Instant::now();
        let is_no_longer_quiet = async {
            while self.quiet_for() >= began.elapsed() {
                sleep(ASK_AGAIN_AFTER).await;
            }
        };
        tokio::select! {
            biased;
            gathered = timeout(PRE_VOTE_PATIENCE, self.gather_pre_votes()) => gathered.is_ok(),
            () = is_no_longer_quiet => false,
        }
    }

    /// Returns once a majority would vote for this controller.
    async fn gather_pre_votes(&self) {
        let stored = self.with_metrics(|metrics| metrics.membership_config.clone());
        let others = self.membership().into_iter().filter(|member| member.id != self.peers.id);
        let mut grants: FuturesUnordered<_> = others.map(|member| self.await_pre_vote(member)).collect();
        let mut granted = BTreeSet::from([self.peers.id]);
        while !is_majority(stored.membership(), |id| granted.contains(&id)) {
            match grants.next().await {
                Some(id) => _ = granted.insert(id),
                None => std::future::pending().await,
            }
        }
    }

    async fn await_pre_vote(&self, RaftMember { id, controller, .. }: RaftMember) -> u64 {
        // Nobody stores a pre-vote. The highest term keeps a lagging one from being a reason to refuse.
        let vote = Some(Ballot { term: u64::MAX, leader: self.peers.id, committed: false });
        let ask = async || {
            let request = VoteRequest { vote, last: self.log.last()?, leadership_transfer: false };
            Ok::<_, Error>(self.peers.stub(id, &controller)?.pre_vote(request).await?.into_inner().granted)
        };
        while !ask().await.unwrap_or(false) {
            sleep(ASK_AGAIN_AFTER).await;
        }
        id
    }

    /// One that a change is removing still may, until the change is committed: it may have the longest log.
    fn may_vote(&self) -> bool {
        let memberships =
            self.with_metrics(|it| [it.membership_config.clone(), it.committed_membership_config.clone()]);
        memberships.iter().any(|membership| membership.voter_ids().any(|id| id == self.peers.id))
    }

    fn is_only_voter(&self) -> bool {
        self.with_metrics(|metrics| metrics.membership_config.voter_ids().eq([self.peers.id]))
    }
}

/// During a change of members, it takes a majority of the old voters and a majority of the new.
fn is_majority(membership: &Membership, counts: impl Fn(u64) -> bool) -> bool {
    membership
        .get_joint_config()
        .iter()
        .all(|voters| 2 * voters.iter().filter(|&&id| counts(id)).count() > voters.len())
}

/// After a fruitless election, the waits also spread widely, so that rivals come more than a sync apart.
fn wait_after(fruitless_elections: u32) -> Duration {
    let first = Duration::from_millis(rand::random_range(ELECTION_AFTER_MS));
    if fruitless_elections == 0 {
        return first;
    }
    (first * (1 << fruitless_elections.min(MOST_DOUBLINGS))).mul_f64(rand::random_range(0.5..1.5))
}
