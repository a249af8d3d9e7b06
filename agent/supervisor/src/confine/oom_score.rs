//! Has a node that runs out of memory kill in its jobs, and not in the system. Containers may forbid this.

use std::fmt::Display;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

const OF_JOBS: &[u8] = b"500";

/// `process` is an id, or `self`.
pub fn raise(process: impl Display) {
    let _ = fs::write(format!("/proc/{process}/oom_score_adj"), OF_JOBS);
}

/// Gives this process the score of a job, until it is dropped.
///
/// Processes that share their memory have one score. So that is how a child which is not forked gets its own.
pub struct Borrowed {
    file: File,
    own: Vec<u8>,
}

impl Borrowed {
    pub fn take() -> Option<Self> {
        let file = File::options().read(true).write(true).open("/proc/self/oom_score_adj").ok()?;
        let mut own = vec![0; 16];
        let length = file.read_at(&mut own, 0).ok()?;
        own.truncate(length);
        file.write_at(OF_JOBS, 0).ok()?;
        Some(Self { file, own })
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let _ = self.file.write_at(&self.own, 0);
    }
}
