//! The file `pid` in a daemon's folder. The daemon holds a lock on it, so a stale id misleads nobody.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use nix::fcntl::{F_GETLK, F_SETLK, fcntl};
use nix::libc;
use nix::unistd::Pid;

const NAME: &str = "pid";
const WHOLE_FILE: libc::flock =
    libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };

/// Makes this process the daemon of `dir`, for as long as the file stays open.
pub fn claim(dir: &Path) -> Result<File> {
    let path = dir.join(NAME);
    let opened = File::options().write(true).create(true).truncate(false).open(&path);
    let mut file = opened.with_context(|| format!("cannot open {}", path.display()))?;
    if let Err(error) = fcntl(&file, F_SETLK(&WHOLE_FILE)) {
        match holder(dir) {
            Some(pid) => bail!("{} is in use by process {pid}", dir.display()),
            None => bail!("cannot lock {}: {error}", path.display()),
        }
    }
    // Overwritten in place, which needs no room on a full disk.
    let line = format!("{}\n", std::process::id());
    file.write_all(line.as_bytes())?;
    file.set_len(line.len() as u64)?;
    Ok(file)
}

/// The running daemon of `dir`.
pub fn holder(dir: &Path) -> Option<Pid> {
    let mut lock = WHOLE_FILE;
    fcntl(File::open(dir.join(NAME)).ok()?, F_GETLK(&mut lock)).ok()?;
    (lock.l_pid > 0).then(|| Pid::from_raw(lock.l_pid))
}
