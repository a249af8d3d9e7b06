//! The way of users' commands into the log: checked against a view, queued by user, and committed in groups.

mod changes;
mod once;
mod parents;
mod shard;
mod steps;
mod submission;

use std::sync::Arc;

use prost::Message;
use rota_proto::RefusalKind;
use rota_proto::log::command::Action;
use rota_proto::log::{Caller, Command, Once, Reply};

pub use self::changes::check_reference;
pub use self::once::once;
pub use self::shard::Shard;
use crate::error::{Result, Unavailable};
use crate::raft::Consensus;

/// Also the most entries that one controller has in flight for users.
const SHARDS: usize = 4;
/// How often a command is made again because the state moved under it.
const TRIES: usize = 16;

pub struct Intake {
    consensus: Arc<Consensus>,
    shards: [Shard<u32>; SHARDS],
}

impl Intake {
    pub fn new(consensus: &Arc<Consensus>) -> Self {
        let shards = std::array::from_fn(|_| {
            let consensus = consensus.clone();
            Shard::new(move |commands| {
                let consensus = consensus.clone();
                async move { consensus.commit(commands).await }
            })
        });
        Self { consensus: consensus.clone(), shards }
    }

    pub async fn commit(&self, caller: &Caller, once: Once, action: Action) -> Result<Reply> {
        Ok(self.attempt(caller, once, action).await?.ok_or(Unavailable::StateKeptChanging)?)
    }

    /// `None` means that what the command assumed has changed.
    async fn attempt(&self, caller: &Caller, once: Once, action: Action) -> Result<Option<Reply>> {
        let (uid, command) = (caller.user().uid, Command { once: Some(once), action: Some(action) });
        let outcome = self.shards[uid as usize % SHARDS].enqueue(uid, command.encode_to_vec().into()).await;
        match outcome.await? {
            Reply { refusal: Some(refusal), .. } if refusal.kind() == RefusalKind::LookAgain => Ok(None),
            Reply { refusal: Some(refusal), .. } => Err(refusal.into()),
            reply => Ok(Some(reply)),
        }
    }
}
