//! Amounts of a node's resources.

use std::collections::BTreeMap;

use super::GPU;
use crate::Bytes;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amounts {
    pub cpus: u64,
    pub memory: Bytes,
    /// GPUs and the site's counters. A GPU with a type counts both as `gpu:TYPE` and as `gpu`.
    pub counters: BTreeMap<String, u64>,
}

impl Amounts {
    pub fn counter(&self, name: &str) -> u64 {
        self.counters.get(name).copied().unwrap_or(0)
    }

    pub fn add_counter(&mut self, name: &str, amount: u64) {
        match self.counters.get_mut(name) {
            Some(counter) => *counter = counter.saturating_add(amount),
            None if amount > 0 => _ = self.counters.insert(name.into(), amount),
            None => {}
        }
    }

    /// Adds one GPU, whose type may be empty.
    pub fn add_gpu(&mut self, kind: &str) {
        self.add_counter(GPU, 1);
        if !kind.is_empty() {
            self.add_counter(&format!("{GPU}:{kind}"), 1);
        }
    }

    pub fn covers(&self, need: &Self) -> bool {
        self.cpus >= need.cpus
            && self.memory >= need.memory
            && need.counters.iter().all(|(name, &amount)| self.counter(name) >= amount)
    }

    pub fn add(&mut self, other: &Self) {
        self.cpus = self.cpus.saturating_add(other.cpus);
        self.memory += other.memory;
        other.counters.iter().for_each(|(name, &amount)| self.add_counter(name, amount));
    }

    /// Takes `other` away, down to nothing at the least.
    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, u64::saturating_sub);
    }

    /// Keeps the smaller of each amount.
    pub fn limit_to(&mut self, other: &Self) {
        self.combine(other, u64::min);
    }

    /// Keeps the larger of each amount.
    pub fn raise_to(&mut self, other: &Self) {
        self.cpus = self.cpus.max(other.cpus);
        self.memory = self.memory.max(other.memory);
        for (name, &amount) in &other.counters {
            self.add_counter(name, amount.saturating_sub(self.counter(name)));
        }
    }

    fn combine(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
        self.cpus = operation(self.cpus, other.cpus);
        self.memory = Bytes(operation(self.memory.0, other.memory.0));
        self.counters.retain(|name, amount| {
            *amount = operation(*amount, other.counter(name));
            *amount > 0
        });
    }
}
