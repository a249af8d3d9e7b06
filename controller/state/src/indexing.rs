//! Lets one function both add a record to the indexes and remove it, so that the two cannot drift apart.

use imbl::{OrdMap, OrdSet};

use crate::visits::count_visit;

#[derive(Clone, Copy, PartialEq)]
pub enum Indexing {
    Add,
    Remove,
}

impl Indexing {
    pub fn in_set<T: Ord + Clone>(self, set: &mut OrdSet<T>, item: T) {
        count_visit();
        match self {
            Self::Add => set.insert(item),
            Self::Remove => set.remove(&item),
        };
    }

    /// Counts `key` up or down, and gives the new count. A count of 0 is not kept.
    pub fn in_count<K: Ord + Clone>(self, counts: &mut OrdMap<K, u64>, key: K, by: u64) -> u64 {
        let known = counts.get_mut(&key);
        let count = self.applied_to(known.as_deref().copied().unwrap_or(0), by);
        match known {
            _ if count == 0 => drop(counts.remove(&key)),
            Some(known) => *known = count,
            None => drop(counts.insert(key, count)),
        }
        count
    }

    pub fn applied_to(self, count: u64, by: u64) -> u64 {
        match self {
            Self::Add => count.saturating_add(by),
            Self::Remove => count.saturating_sub(by),
        }
    }
}
