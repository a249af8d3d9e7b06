//! Remembers who has just changed a job. A job that cancels itself is stopped only after its `scancel` has finished.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The ids of the processes that last asked for a change, newest first.
#[derive(Default)]
pub struct Requesters(Mutex<VecDeque<(i32, Instant)>>);

impl Requesters {
    const KEPT: usize = 256;
    const KEPT_FOR: Duration = Duration::from_secs(10);

    pub fn note(&self, pid: i32) {
        let mut requesters = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        requesters.truncate(Self::KEPT - 1);
        requesters.push_front((pid, Instant::now()));
    }

    pub fn recent(&self) -> Vec<i32> {
        let requesters = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        requesters.iter().take_while(|(_, at)| at.elapsed() < Self::KEPT_FOR).map(|&(pid, _)| pid).collect()
    }
}
