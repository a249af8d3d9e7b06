//! Tells this controller's port who leads, for the agents that shake hands only with the leader.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rota_transport::{Credentials, Leadership};
use tokio::time::{Instant, sleep};

use super::CurrentRegistry;
use crate::raft::Consensus;

/// Looking is cheaper than to be woken by each message of the leader.
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub async fn announce(consensus: Arc<Consensus>, mut current: CurrentRegistry, credentials: Credentials) -> Result<()> {
    let mut leaders = consensus.leaders();
    loop {
        credentials.note_leadership(match consensus.leader() {
            _ if current.borrow_and_update().is_some() => Leadership::Here,
            Some(leader) if !leader.is_this_controller => {
                Instant::now().checked_sub(consensus.quiet_for()).map_or(Leadership::Unknown, Leadership::Elsewhere)
            }
            _ => Leadership::Unknown,
        });
        tokio::select! {
            biased;
            Ok(()) = current.changed() => {}
            Ok(()) = leaders.changed() => {}
            () = sleep(LOOK_EVERY) => {}
        }
    }
}
