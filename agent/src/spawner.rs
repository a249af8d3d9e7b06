//! The process from which supervisors are forked.
//!
//! It splits off before the agent has threads, keys or any job's data. So a fork is safe and cheap,
//! and holds nothing that its job must not see.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;

use anyhow::{Result, ensure};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};
use rota_proto::AttemptId;

use crate::process::{self, sockets};
use crate::supervisor::{self, Site};

pub struct Spawner(OwnedFd);

impl Spawner {
    pub fn start(site: &Site) -> Result<Self> {
        ensure!(
            std::fs::read_dir("/proc/self/task")?.count() == 1,
            "the agent must be prepared before any thread starts"
        );
        let (ours, theirs) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        process::fork(&[theirs.as_raw_fd()], || serve(&theirs, site).map(|()| 0))?;
        Ok(Self(ours))
    }

    /// The new supervisor takes over `listener`. If it cannot start, the socket just closes.
    pub fn spawn(&self, id: AttemptId, listener: UnixListener) -> io::Result<()> {
        let note = u128::from(id.job) << 32 | u128::from(id.attempt);
        sockets::send_descriptor(self.0.as_fd(), &note.to_ne_bytes(), listener.as_fd())
    }
}

/// Ends with the agent.
fn serve(agent: &OwnedFd, site: &Site) -> Result<()> {
    nix::unistd::setsid()?;
    nix::sys::prctl::set_name(c"rota-spawner")?;
    std::env::set_current_dir("/")?;
    process::disown_children();
    let mut note = [0; size_of::<u128>()];
    while let Some(listener) = sockets::receive_descriptor(agent.as_fd(), &mut note)? {
        let note = u128::from_ne_bytes(note);
        let id = AttemptId { job: (note >> 32) as u64, attempt: note as u32 };
        if let Err(error) =
            process::fork(&[listener.as_raw_fd()], || supervisor::run(site, id, listener.into()).map(|()| 0))
        {
            let _ = writeln!(io::stderr(), "rota: cannot fork the supervisor of job {}: {error}", id.job);
        }
    }
    Ok(())
}
