//! What a leader knows of its followers beyond what openraft tells: who is there, and what each has acknowledged.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rota_proto::log::{AppendReply, Ballot, LogId, append_reply};
use tokio::time::Instant;

#[derive(Default)]
pub struct Followers(Mutex<HashMap<u64, Follower>>);

#[derive(Default)]
struct Follower {
    /// The last entry that it has acknowledged, and the leader's vote at that time.
    acknowledged: Option<(Ballot, LogId)>,
    open_streams: usize,
    last_reply: Option<Instant>,
}

/// A stream of entries that a follower has accepted. Keepalives end it if the follower is gone.
pub struct OpenStream {
    followers: Arc<Followers>,
    id: u64,
    vote: Ballot,
}

impl Followers {
    pub fn open_stream(self: &Arc<Self>, id: u64, vote: Ballot) -> OpenStream {
        self.with(id, |follower| follower.open_streams += 1);
        OpenStream { followers: self.clone(), id, vote }
    }

    /// One that has a message and owes the answer is there too: only its disk or its link is slow.
    pub fn is_there(&self, id: u64, longest_silence: Duration) -> bool {
        self.with(id, |it| it.open_streams > 0 || it.last_reply.is_some_and(|at| at.elapsed() < longest_silence))
    }

    pub fn acknowledged_by(&self, id: u64, vote: Ballot) -> Option<LogId> {
        self.with(id, |follower| follower.acknowledged_in(vote))
    }

    fn with<T>(&self, id: u64, act: impl FnOnce(&mut Follower) -> T) -> T {
        act(self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(id).or_default())
    }
}

impl Follower {
    fn acknowledged_in(&self, vote: Ballot) -> Option<LogId> {
        self.acknowledged.filter(|(earlier, _)| *earlier == vote).map(|(_, last)| last)
    }
}

impl OpenStream {
    pub fn note(&self, reply: &AppendReply) {
        self.followers.with(self.id, |follower| {
            follower.last_reply = Some(Instant::now());
            if let Some(append_reply::Result::Matched(matched)) = reply.result
                && follower.acknowledged_in(self.vote).is_none_or(|last| last.index < matched.index)
            {
                follower.acknowledged = Some((self.vote, matched));
            }
        });
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.followers.with(self.id, |follower| follower.open_streams -= 1);
    }
}
