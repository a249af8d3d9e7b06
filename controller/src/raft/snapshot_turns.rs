//! Controllers write their snapshots one after the other, so that a majority always has a quiet disk and CPU.

use std::time::Duration;

use anyhow::anyhow;
use rota_proto::log::Description;
use tokio::time::{sleep, timeout};

use super::Consensus;

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);
/// The log grows meanwhile, so one that is stuck in its snapshot must not hold up the others for ever.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Snapshotting {
    pub is_due: bool,
    pub is_writing: bool,
}

impl Consensus {
    pub(super) async fn take_snapshots(&self) -> anyhow::Error {
        let mut status = self.snapshotting.subscribe();
        loop {
            drop(status.wait_for(|it| it.is_due && !it.is_writing).await);
            drop(timeout(PATIENCE, self.await_turn()).await);
            if let Err(fatal) = self.raft.trigger().snapshot().await {
                return anyhow!("Raft has stopped: {fatal}");
            }
            // openraft ignores the request while it is finishing the last snapshot.
            drop(timeout(ASK_AGAIN_AFTER, status.wait_for(|it| !it.is_due)).await);
        }
    }

    /// Two that ask at the same moment may both go, which costs only speed.
    async fn await_turn(&self) {
        loop {
            let own = self.describe();
            if !self.descriptions().await.iter().any(|other| goes_before(other, &own)) {
                return;
            }
            sleep(ASK_AGAIN_AFTER).await;
        }
    }
}

/// The oldest snapshot is renewed first, so that no controller is passed over again and again.
fn goes_before(other: &Description, own: &Description) -> bool {
    let rank = |it: &Description| (it.member.as_ref().map(|member| member.snapshot_index), it.id);
    other.id != own.id && (other.writes_snapshot || (other.snapshot_is_due && rank(other) < rank(own)))
}

#[cfg(test)]
mod tests {
    use rota_proto::Member;

    use super::*;

    fn due(id: u64, snapshot_index: u64) -> Description {
        let member = Some(Member { snapshot_index, ..Member::default() });
        Description { id, member, snapshot_is_due: true, ..Description::default() }
    }

    fn those_that_go(all: &[Description]) -> Vec<u64> {
        let goes = |own: &&Description| own.snapshot_is_due && !all.iter().any(|other| goes_before(other, own));
        all.iter().filter(goes).map(|it| it.id).collect()
    }

    #[test]
    fn one_goes_at_a_time_and_the_oldest_snapshot_first() {
        assert_eq!(those_that_go(&[due(1, 0), due(2, 0), due(3, 0)]), [1]);
        assert_eq!(those_that_go(&[due(1, 90), due(2, 80), due(3, 0)]), [3]);
        let unreachable = Description { id: 1, ..Description::default() };
        assert_eq!(those_that_go(&[unreachable, due(2, 0), due(3, 0)]), [2]);
        let writing = Description { writes_snapshot: true, snapshot_is_due: false, ..due(3, 90) };
        assert_eq!(those_that_go(&[due(1, 0), due(2, 0), writing]), [0; 0]);
    }
}
