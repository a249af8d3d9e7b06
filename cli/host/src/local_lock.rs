//! The file that `rota local` keeps locked. By it, the daemons can tell when their cluster is over, however it ended.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Context, Result, bail};

const LOCK_FILE: &str = ".lock";

pub fn take(dir: &Path) -> Result<File> {
    let file = File::create(dir.join(LOCK_FILE)).with_context(|| format!("cannot write in {}", dir.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another `rota local` runs in {}", dir.display()),
        locked => Ok(locked.map(|()| file)?),
    }
}

/// Blocks while the local cluster in `dir` runs.
pub fn await_end(dir: &Path) {
    let _ = File::open(dir.join(LOCK_FILE)).and_then(|file| file.lock_shared());
}

pub fn has_ended(dir: &Path) -> bool {
    !File::open(dir.join(LOCK_FILE)).is_ok_and(|file| file.try_lock_shared().is_err())
}
