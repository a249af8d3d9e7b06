//! Spares an agent the handshake with a controller that does not lead.
//!
//! An agent that has lost its leader says in its first message of TLS that it wants only the next. A controller lets it
//! wait out the election, and then shakes hands if it has won, or hangs up.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// Among the protocols that a client offers. A controller of release 0.2 passes over it.
pub(crate) const ONLY_THE_LEADER: &[u8] = b"rota-leader";
/// An election takes less. After this, the agent gets its handshake, and is told what is wrong.
const PATIENCE: Duration = Duration::from_secs(2);

/// Who leads, as far as one controller knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Leadership {
    #[default]
    Unknown,
    Here,
    /// With the time of its last sign of life.
    Elsewhere(Instant),
}

/// A follower notices the leader's death later than the agents do, so only a sign of life from now on counts.
pub(crate) async fn is_elsewhere(mut leadership: watch::Receiver<Leadership>) -> bool {
    let asked = Instant::now();
    let is_settled = |leadership: &Leadership| match *leadership {
        Leadership::Unknown => false,
        Leadership::Here => true,
        Leadership::Elsewhere(heard) => heard > asked,
    };
    matches!(timeout(PATIENCE, leadership.wait_for(is_settled)).await, Ok(Ok(it)) if *it != Leadership::Here)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_agent_waits_while_the_leader_may_be_dead() {
        let later = Instant::now() + Duration::from_secs(3600);
        for (outcome, is_turned_away) in [(Leadership::Here, false), (Leadership::Elsewhere(later), true)] {
            let leadership = watch::Sender::new(Leadership::Elsewhere(Instant::now()));
            let mut verdict = Box::pin(is_elsewhere(leadership.subscribe()));
            assert!(futures::poll!(&mut verdict).is_pending());
            leadership.send_replace(outcome);
            assert_eq!(verdict.await, is_turned_away);
        }
    }
}
