//! Remembers the replies to recent commands, so that a retry takes effect once.

use imbl::{OrdMap, Vector};
use rota_proto::log::{Once, Receipt, Reply};

use crate::State;
use crate::refuse::{self, Result};

const KEPT_MS: u64 = 24 * 3600 * 1000;
const MOST_KEPT: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(u64, u64);

impl Key {
    pub fn of(once: &Once) -> Self {
        Self(once.key_high, once.key_low)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Receipts {
    oldest_first: Vector<Receipt>,
    /// Counted from the first receipt that this replica ever held.
    positions: OrdMap<Key, usize>,
    expired: usize,
}

impl Receipts {
    pub fn iter(&self) -> impl Iterator<Item = &Receipt> {
        self.oldest_first.iter()
    }

    pub fn push(&mut self, receipt: Receipt) {
        self.positions.insert(Key(receipt.key_high, receipt.key_low), self.expired + self.oldest_first.len());
        self.oldest_first.push_back(receipt);
    }

    fn get(&self, key: Key) -> Option<&Receipt> {
        self.oldest_first.get(self.positions.get(&key)? - self.expired)
    }

    /// Renumbers as a replica would that had just been restored.
    pub fn renumbered(&self) -> Self {
        let positions = self.positions.iter().map(|(key, position)| (*key, position - self.expired)).collect();
        Self { oldest_first: self.oldest_first.clone(), positions, expired: 0 }
    }
}

impl State {
    /// What the command under this key was answered, if it has taken effect.
    pub fn earlier_reply(&self, once: &Once) -> Result<Option<Reply>> {
        let first_try = self.header.steady_ms.saturating_sub(once.age_ms);
        match self.receipts.get(Key::of(once)) {
            Some(receipt) if receipt.fingerprint == once.fingerprint => {
                Ok(Some(Reply { refusal: None, id: receipt.id, job_refusals: receipt.job_refusals.clone() }))
            }
            Some(_) => Err(refuse::invalid("this idempotency key was used for a different request; use a new key")),
            None if once.age_ms > 0 && self.header.horizon_ms.is_some_and(|horizon| first_try <= horizon) => {
                Err(refuse::outcome_unknown(
                    "the first try is too long ago to tell whether it took effect; \
                     look for the job in the queue and the history before you send it with a new key",
                ))
            }
            None => Ok(None),
        }
    }

    pub(crate) fn keep_receipt(&mut self, once: &Once, reply: &Reply) {
        let Once { key_high, key_low, fingerprint, .. } = *once;
        let (steady_ms, id, job_refusals) = (self.header.steady_ms, reply.id, reply.job_refusals.clone());
        self.receipts.push(Receipt { key_high, key_low, fingerprint, steady_ms, id, job_refusals });
    }

    pub(crate) fn expire_receipts(&mut self, budget: usize) {
        for _ in 0..budget {
            let receipts = &mut self.receipts;
            let Some(&Receipt { key_high, key_low, steady_ms, .. }) = receipts.oldest_first.front() else { return };
            if receipts.oldest_first.len() <= MOST_KEPT && steady_ms + KEPT_MS > self.header.steady_ms {
                return;
            }
            receipts.oldest_first.pop_front();
            receipts.positions.remove(&Key(key_high, key_low));
            receipts.expired += 1;
            self.header_mut().horizon_ms = Some(steady_ms);
        }
    }
}
