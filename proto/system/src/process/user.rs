//! Becomes a job's user, and does what only that user may do: enter their folder, and open their files.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, Gid, Uid};
use rota_model::{Launch, User, UserAccount};

/// An agent without root has only its own user to offer.
pub fn check_servable(uid: u32) -> Result<()> {
    let own = Uid::effective();
    ensure!(
        own.is_root() || own.as_raw() == uid,
        "this host's agent runs as uid {own}, without root, and serves no other user"
    );
    Ok(())
}

pub(super) fn check_assumable(user: &User) -> Result<()> {
    check_servable(user.uid.0)?;
    // To the kernel, this id means "leave it as it is".
    ensure!(user.uid.0 != u32::MAX && user.gid != u32::MAX, "{} is not a user or group id", u32::MAX);
    Ok(())
}

/// There is no way back.
pub fn assume(user: &User) -> Result<()> {
    check_assumable(user)?;
    if !Uid::effective().is_root() {
        return Ok(());
    }
    let (uid, gid) = (Uid::from_raw(user.uid.0), Gid::from_raw(user.gid));
    let groups: Vec<_> = user.groups.iter().copied().map(Gid::from_raw).collect();
    unistd::setgroups(&groups)
        .and_then(|()| unistd::setresgid(gid, gid, gid))
        .and_then(|()| unistd::setresuid(uid, uid, uid))
        .with_context(|| format!("cannot become user {}", user.name))
}

/// Takes on the umask and the working directory of `launch`, and returns that directory.
pub fn settle_in(account: &UserAccount, launch: &Launch) -> Result<PathBuf> {
    umask(Mode::from_bits_truncate(launch.umask & 0o777));
    let dir = work_dir(account, launch);
    std::env::set_current_dir(dir).with_context(|| format!("cannot enter the working directory {}", dir.display()))?;
    Ok(dir.into())
}

pub fn work_dir<'a>(account: &'a UserAccount, launch: &'a Launch) -> &'a Path {
    path(if launch.work_dir.is_empty() { &account.home } else { &launch.work_dir })
}

pub fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn open_input(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot open the input file {}", absolute(path).display()))
}

/// Creates missing directories. Writes always go to the end, so that several tasks can share the file.
pub fn open_output(path: &Path, append: bool) -> Result<File> {
    let truncate = if append { 0 } else { libc::O_TRUNC };
    let open = || OpenOptions::new().append(true).create(true).custom_flags(truncate | libc::O_NOCTTY).open(path);
    let opened = match (open(), path.parent()) {
        (Err(error), Some(dir)) if error.kind() == ErrorKind::NotFound => fs::create_dir_all(dir).and_then(|()| open()),
        (opened, _) => opened,
    };
    opened.with_context(|| format!("cannot open the output file {}", absolute(path).display()))
}

/// Of all the file's extended attributes together, which include its access lists.
pub fn attribute_names_length(file: &File) -> usize {
    // SAFETY: with a size of 0, the kernel writes nothing.
    unsafe { libc::flistxattr(file.as_raw_fd(), std::ptr::null_mut(), 0) }.try_into().unwrap_or(0)
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}
