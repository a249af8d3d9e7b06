//! Writes the file of an `sbcast`, as the job's user and within its confinement.

use std::fs::{self, File, FileTimes, Permissions};
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags};
use nix::sys::signalfd::SignalFd;
use prost::Message;
use rota_proto::file_part::Part;
use rota_proto::{FileHeader, FilePart, FileReceipt, Packet};
use rota_system::process::{self, user};

use crate::attempt::Attempt;
use crate::wire::frame;

/// Far above what `sbcast` sends at once.
const MAX_PACKET_BYTES: usize = 4 << 20;

/// If it cannot start, the connection just closes.
pub fn start(attempt: &Attempt, mut sender: UnixStream) {
    let _ = process::fork(&[sender.as_raw_fd()], || {
        let problem = receive(attempt, &mut sender).err().map(|error| format!("{error:#}"));
        // A sender that has given up takes no receipt.
        let _ = confirm(&mut sender, problem.unwrap_or_default());
        Ok(0)
    });
}

/// The file takes its place whole or not at all, so nodes that share a file system do no harm to each other.
fn receive(attempt: &Attempt, sender: &mut UnixStream) -> Result<()> {
    attempt.confinement.enter()?;
    user::assume(&attempt.job().user)?;
    let signals = process::signals_as_events()?;
    let Part::Header(header) = next_part(sender)? else { bail!("the file has no name") };
    let path = user::path(&header.path);
    if fs::symlink_metadata(path).is_ok() {
        ensure!(path.is_file() || !path.exists(), "{} exists, and is not a plain file", path.display());
        ensure!(header.replaces, "{} exists; give --force to replace it", path.display());
    }
    let draft = path.with_file_name(format!(".sbcast-{:016x}", rand::random::<u64>()));
    let file = File::options().write(true).create_new(true).mode(0o600).open(&draft);
    let written = file.map_err(Into::into).and_then(|file| fill(file, &header, sender, &signals));
    let placed = written.and_then(|()| Ok(fs::rename(&draft, path)?));
    if placed.is_err() {
        let _ = fs::remove_file(&draft);
    }
    placed.with_context(|| format!("cannot write {}", path.display()))
}

fn fill(mut file: File, header: &FileHeader, sender: &mut UnixStream, signals: &SignalFd) -> Result<()> {
    confirm(sender, String::new())?;
    while let Part::Content(bytes) = await_part(sender, signals).and_then(|()| next_part(sender))? {
        file.write_all(&bytes)?;
    }
    file.set_permissions(Permissions::from_mode(header.mode & 0o777))?;
    if let Some((accessed, modified)) = header.accessed_ns.zip(header.modified_ns) {
        let time = |nanoseconds| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds);
        file.set_times(FileTimes::new().set_accessed(time(accessed)).set_modified(time(modified)))?;
    }
    // A network file system may tell only now that it is full.
    Ok(nix::unistd::close(file)?)
}

/// It fails when the job is being stopped, which leaves time to remove the draft.
fn await_part(sender: &UnixStream, signals: &SignalFd) -> Result<()> {
    loop {
        let mut fds = [sender.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        process::wait_for(&mut fds, Instant::now() + Duration::from_secs(3600))?;
        while let Some(signal) = signals.read_signal()? {
            ensure!(signal.ssi_signo != libc::SIGTERM as u32, "the job is ending");
        }
        if fds[0].any() == Some(true) {
            return Ok(());
        }
    }
}

fn next_part(sender: &mut UnixStream) -> Result<Part> {
    let mut length = [0; size_of::<u32>()];
    sender.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length) as usize;
    ensure!(length <= MAX_PACKET_BYTES, "a part has {length} bytes, and the limit is {MAX_PACKET_BYTES}");
    let mut bytes = vec![0; length];
    sender.read_exact(&mut bytes)?;
    FilePart::decode(&Packet::decode(&bytes[..])?.message[..])?.part.context("the sender has gone")
}

fn confirm(sender: &mut UnixStream, problem: String) -> std::io::Result<()> {
    sender.write_all(&frame(&Packet { message: FileReceipt { problem }.encode_to_vec(), ..Packet::default() }))
}
