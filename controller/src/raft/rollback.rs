//! Notices a controller that has started from an older copy of its folder, as after a restored virtual machine.
//!
//! Such a folder is whole in itself. Only the leader knows that it once held more, so the leader says so with each
//! message.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use rota_proto::log::{AppendReply, AppendRequest, Ballot, LogId, append_reply};

use super::Consensus;
use super::wire::{Vote, Wire};

/// For each follower: the last entry that it has acknowledged, and under which of this controller's leaderships.
#[derive(Default)]
pub struct Acknowledged(Mutex<HashMap<u64, (Option<Ballot>, LogId)>>);

impl Acknowledged {
    pub fn note(&self, follower: u64, vote: Option<Ballot>, reply: &AppendReply) {
        let Some(append_reply::Result::Matched(matched)) = reply.result else { return };
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if all.get(&follower).is_none_or(|(earlier, last)| *earlier != vote || last.index < matched.index) {
            all.insert(follower, (vote, matched));
        }
    }

    pub fn by(&self, follower: u64, vote: Option<Ballot>) -> Option<LogId> {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.get(&follower).filter(|(earlier, _)| *earlier == vote).map(|(_, last)| *last)
    }
}

impl Consensus {
    pub(super) fn check_not_rolled_back(&self, request: &AppendRequest) -> Result<()> {
        let Some(acknowledged) = request.acknowledged else { return Ok(()) };
        let last = self.log.last()?.map(|id| id.index).max(self.replica.view().applied).unwrap_or_default();
        // A later leader may rightly have cut the log. Its vote is stored before that, so it is read after the log.
        let is_superseded = Option::<Vote>::from_wire(self.log.vote()) > Wire::from_wire(request.vote);
        ensure!(
            last >= acknowledged.index || is_superseded,
            "this controller's log ends at entry {last}, and it had told the leader that it has entry {}: its folder \
             is an older copy. It must not vote with that; rebuild it from its peers with `rota cluster replace`",
            acknowledged.index
        );
        Ok(())
    }
}
