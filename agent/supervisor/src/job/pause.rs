//! Keeps a suspended job's processes stopped, and counts for how long.

use std::time::{Duration, Instant};

use rota_system::process::tree;

#[derive(Default)]
pub struct Pause {
    present: Option<Present>,
    /// The length of those that are over.
    pub earlier: Duration,
}

struct Present {
    /// Of the suspension.
    number: u64,
    since: Instant,
    is_reported: bool,
}

impl Pause {
    pub fn is_on(&self) -> bool {
        self.present.is_some()
    }

    /// `wanted` is the number of the job's suspension, if it has one.
    pub fn follow(&mut self, wanted: Option<u64>) {
        match (wanted, &self.present) {
            (Some(number), present) if present.as_ref().is_none_or(|present| present.number != number) => {
                let since = present.as_ref().map_or_else(Instant::now, |present| present.since);
                self.present = Some(Present { number, since, is_reported: false });
                self.enforce();
            }
            (None, Some(present)) => {
                self.earlier += present.since.elapsed();
                self.present = None;
                tree::continue_all(&tree::descendants(&[]));
            }
            _ => {}
        }
    }

    /// The job's owner can continue its processes from outside, so this is repeated.
    pub fn enforce(&self) {
        if self.is_on() {
            tree::stop_descendants(&[]);
        }
    }

    /// The number that the agent has not been told, or with `again` the present one.
    pub fn take_news(&mut self, again: bool) -> Option<u64> {
        let present = self.present.as_mut().filter(|present| again || !present.is_reported)?;
        present.is_reported = true;
        Some(present.number)
    }
}
