//! Remembers the replies to recent commands, so that a retry takes effect once.

use std::time::Duration;

use imbl::{OrdMap, Vector};

use crate::State;
use crate::command::{Accepted, Key, Made, Once};
use crate::refused::{Refused, Result};

const KEPT_FOR: Duration = Duration::from_hours(24);
const MOST_KEPT: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Receipt {
    pub key: Key,
    pub fingerprint: u64,
    /// By the header's steady clock.
    pub given: Duration,
    pub reply: Accepted,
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
        self.positions.insert(receipt.key, self.expired + self.oldest_first.len());
        self.oldest_first.push_back(receipt);
    }

    fn get(&self, key: Key) -> Option<&Receipt> {
        self.oldest_first.get(self.positions.get(&key)? - self.expired)
    }

    fn pop_expired(&mut self, now: Duration) -> Option<Receipt> {
        if self.oldest_first.front()?.given + KEPT_FOR > now && self.oldest_first.len() <= MOST_KEPT {
            return None;
        }
        let oldest = self.oldest_first.pop_front()?;
        self.positions.remove(&oldest.key);
        self.expired += 1;
        Some(oldest)
    }

    /// Renumbers as a replica would that had just been restored.
    pub fn renumbered(&self) -> Self {
        let positions = self.positions.iter().map(|(key, position)| (*key, position - self.expired)).collect();
        Self { oldest_first: self.oldest_first.clone(), positions, expired: 0 }
    }
}

impl State {
    /// What the command under this key was answered, if it has taken effect.
    pub fn earlier_reply(&self, once: &Once) -> Result<Option<Accepted>> {
        let first_try = self.header.steady.saturating_sub(once.age);
        let may_have_expired = !once.age.is_zero() && self.header.horizon.is_some_and(|horizon| first_try <= horizon);
        match self.receipts.get(once.key) {
            Some(receipt) if receipt.fingerprint == once.fingerprint => Ok(Some(receipt.reply.clone())),
            Some(_) => Err(Refused::KeyWasUsed),
            None if may_have_expired => Err(Refused::OutcomeUnknown),
            None => Ok(None),
        }
    }

    pub(crate) fn keep_receipt(&mut self, once: &Once, reply: &Accepted) {
        let reply = self.in_words_if_old_level(Accepted { made: Made::Number(reply.made.number()), ..reply.clone() });
        self.receipts.push(Receipt { key: once.key, fingerprint: once.fingerprint, given: self.header.steady, reply });
    }

    pub(crate) fn expire_receipts(&mut self, budget: usize) {
        for _ in 0..budget {
            match self.receipts.pop_expired(self.header.steady) {
                Some(expired) => self.header_mut().horizon = Some(expired.given),
                None => break,
            }
        }
    }
}
