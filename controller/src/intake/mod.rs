//! The way of users' commands into the log: checked against a view, queued by user, and committed in groups.

mod changes;
mod filter;
mod filtered_updates;
mod gathering;
mod heterogeneous;
mod once;
mod parents;
mod rerun;
mod shard;
mod steps;
mod submission;

use std::sync::Arc;

use bytes::Bytes;
use rota_model::{Caller, Moment, RefusalKind, Uid};
use rota_state::command::{Accepted, Action, Command, Once, Reply};

pub use self::changes::read_reference;
use self::filter::SubmitFilter;
use self::gathering::Gathering;
pub use self::once::once;
pub use self::rerun::files_of_ended;
pub use self::shard::Shard;
use crate::error::{Error, Result, Unavailable};
use crate::raft::Consensus;

/// Also the most entries that one controller has in flight for users.
const SHARDS: usize = 4;
/// How often a command is made again because the state moved under it.
const TRIES: usize = 16;
/// For commands that are not cut into parts.
const MAX_COMMAND_BYTES: usize = 8 << 20;

pub struct Intake {
    consensus: Arc<Consensus>,
    shards: [Shard<Uid>; SHARDS],
    gathering: Gathering,
    filter: SubmitFilter,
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
        Self { consensus: consensus.clone(), shards, gathering: Gathering::default(), filter: SubmitFilter::default() }
    }

    /// For commands that are not cut into parts, and so have a limit on their size.
    pub async fn commit(&self, caller: &Caller, once: Once, action: Action) -> Result<Accepted> {
        let command = self.encode(Some(once), action).await?;
        if command.len() > MAX_COMMAND_BYTES {
            return Err(Error::too_large(command.len(), MAX_COMMAND_BYTES));
        }
        Ok(self.send(caller, command).await?.ok_or(Unavailable::StateKeptChanging)?)
    }

    /// `None` means that what the command assumed has changed.
    async fn try_commit(&self, caller: &Caller, once: Once, action: Action) -> Result<Option<Accepted>> {
        self.send(caller, self.encode(Some(once), action).await?).await
    }

    /// This controller's own view may lag, so only a current one refuses.
    async fn encode(&self, once: Option<Once>, mut action: Action) -> Result<Bytes> {
        if self.consensus.replica.state().prepare(&mut action, Moment::now()).is_err() {
            self.consensus.read().await?.prepare(&mut action, Moment::now())?;
        }
        Ok(Command { once, action }.encode())
    }

    async fn send(&self, caller: &Caller, command: Bytes) -> Result<Option<Accepted>> {
        match self.enqueue(caller, command).await? {
            Ok(accepted) => Ok(Some(accepted)),
            Err(refused) if refused.kind() == RefusalKind::LookAgain => Ok(None),
            Err(refused) => Err(refused.into()),
        }
    }

    async fn enqueue(&self, caller: &Caller, command: Bytes) -> Result<Reply> {
        let uid = caller.user.uid;
        self.shards[uid.0 as usize % SHARDS].enqueue(uid, command).await.await
    }
}
