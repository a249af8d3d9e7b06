//! Which scripts and environments an agent has kept, so that those of an array go to each node once.

use std::time::Duration;

use rota_model::{JobFiles, Uid};
use rota_proto::FILES_SLOTS;
use tokio::time::Instant;

/// Larger ones are sent each time.
const MAX_KEPT_BYTES: usize = 1 << 20;
/// An agent drops them all when it has needed none for this long.
const KEPT_FOR: Duration = Duration::from_secs(10);

/// The owner, and the hashes of the script and the environment.
pub type Key = (Uid, [[u8; 32]; 2]);

#[derive(Default)]
pub struct SentFiles {
    /// By slot, each with its last use.
    slots: Vec<(Key, Instant)>,
}

impl SentFiles {
    /// Gives the order's slot or 0, and the files unless the agent has them there.
    pub fn place(&mut self, key: Key, files: JobFiles, now: Instant) -> (u32, Option<JobFiles>) {
        if files.script.len() + files.environment.len() > MAX_KEPT_BYTES {
            return (0, Some(files));
        }
        let (entry, kept) = ((key, now), self.slots.iter().position(|(kept, _)| *kept == key));
        let oldest = || (0..self.slots.len()).min_by_key(|&slot| self.slots[slot].1);
        let Some(slot) = kept.or_else(|| oldest().filter(|_| self.slots.len() == FILES_SLOTS)) else {
            self.slots.push(entry);
            return (self.slots.len() as u32, Some(files));
        };
        self.slots[slot] = entry;
        (slot as u32 + 1, kept.is_none().then_some(files))
    }

    /// Forgets them if they are no longer needed, and says so.
    pub fn expire(&mut self, now: Instant) -> bool {
        let is_due = self.slots.iter().map(|(_, used)| *used).max().is_some_and(|used| now - used >= KEPT_FOR);
        if is_due {
            self.slots = Vec::new();
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_sent_once_for_each_user_and_kept_within_bounds() {
        let (mut sent, began) = (SentFiles::default(), Instant::now());
        let at = |second| began + Duration::from_secs(second);
        // Gives the slot, and whether the files are sent.
        let mut place = |uid, hash, bytes, second| {
            let files = JobFiles { script: vec![0; bytes].into(), ..JobFiles::default() };
            let (slot, files) = sent.place((Uid(uid), [[hash; 32]; 2]), files, at(second));
            (slot, files.is_some())
        };
        assert_eq!([1, 1, 2].map(|uid| place(uid, 0, 9, 0)), [(1, true), (1, false), (2, true)]);
        assert_eq!([3, 3].map(|uid| place(uid, 0, MAX_KEPT_BYTES + 1, 0)), [(0, true); 2]);

        assert_eq!(place(1, 0, 9, 5), (1, false));
        for hash in 3..=FILES_SLOTS as u8 {
            assert_eq!(place(1, hash, 9, 5), (hash.into(), true));
        }
        assert_eq!(place(4, 0, 9, 5), (2, true));
        assert_eq!([14, 15, 16].map(|second| sent.expire(at(second))), [false, true, false]);
    }
}
