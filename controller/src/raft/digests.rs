//! What the state machine keeps so that replicas can be compared.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, PoisonError};

use rota_state::State;
use tokio::sync::watch;

pub const DIGESTS_KEPT: usize = 1 << 16;

#[derive(Default)]
pub struct Digests {
    /// The index of each of the latest entries, without gaps, and the digest after it.
    by_index: Mutex<VecDeque<(u64, u64)>>,
    /// The number of an audit, and the state at the entry that asked for it.
    pub to_audit: watch::Sender<Option<(u64, State)>>,
    /// The first entry at which another controller was found to differ, or 0.
    pub differs_at: AtomicU64,
}

impl Digests {
    pub fn note(&self, index: u64, digest: u64) {
        let mut digests = self.by_index.lock().unwrap_or_else(PoisonError::into_inner);
        if digests.back().is_some_and(|&(last, _)| last + 1 != index) {
            digests.clear();
        } else if digests.len() == DIGESTS_KEPT {
            digests.pop_front();
        }
        digests.push_back((index, digest));
    }

    pub fn at(&self, index: u64) -> Option<u64> {
        let digests = self.by_index.lock().unwrap_or_else(PoisonError::into_inner);
        digests.get(index.checked_sub(digests.front()?.0)? as usize).map(|&(_, digest)| digest)
    }
}
