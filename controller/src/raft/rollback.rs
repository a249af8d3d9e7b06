//! Notices a controller that has started from an older copy of its folder, as after a restored virtual machine.
//!
//! Such a folder is whole in itself. Only the leader knows that it once held more, so the leader says so with each
//! message.

use anyhow::{Context, Result, bail};
use rota_proto::log::AppendRequest;

use super::Consensus;
use super::wire::{Vote, Wire};
use crate::store::rolled_back;

impl Consensus {
    pub(super) fn check_not_rolled_back(&self, request: &AppendRequest) -> Result<()> {
        let Some(acknowledged) = request.acknowledged else { return Ok(()) };
        let last = self.log.last()?.map(|id| id.index).max(self.replica.view().applied).unwrap_or_default();
        // A later leader may rightly have cut the log. Its vote is stored before that, so it is read after the log.
        let is_superseded = Option::<Vote>::from_wire(self.log.vote()) > Wire::from_wire(request.vote);
        if last >= acknowledged.index || is_superseded {
            return Ok(());
        }
        let cause = format!(
            "this controller's log ends at entry {last}, and it had told the leader that it has entry {}: its folder \
             is an older copy. It must not vote with that; rebuild it from its peers with `rota cluster replace`",
            acknowledged.index
        );
        rolled_back::mark(&self.dir, &cause).context(cause.clone())?;
        bail!(cause)
    }
}
