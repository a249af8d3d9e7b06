//! The process from which supervisors are forked, and the agent's handle on it.
//!
//! The agent starts it once. It has one thread, no keys and no job's data, so a fork is safe and cheap, and holds
//! nothing that its job must not see. A job pays for no `exec` of rota's.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixListener;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};
use rota_proto::VERSION;
use rota_system::Program;
use rota_system::process::{self, sockets};

use crate::job;
use crate::node::{NodeSetup, Settings};

pub struct Spawner(File);

impl Spawner {
    /// Jobs inherit the limits and the CPUs that this process has now.
    pub fn start(settings: &Settings) -> Result<Self> {
        let program = Program::Supervisor.find()?;
        let shown = program.display();
        let (ours, theirs) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        let mut command = Command::new(&program);
        settings.pass_to(command.arg("serve").stdin(theirs));
        command.spawn().with_context(|| format!("cannot run {shown}"))?;
        // It holds the other end, which would hide an early exit.
        drop(command);

        let (mut socket, mut greeting) = (File::from(ours), [0; 64]);
        let length = socket.read(&mut greeting)?;
        let version = String::from_utf8_lossy(&greeting[..length]);
        ensure!(!version.is_empty(), "{shown} has exited");
        ensure!(version == VERSION, "{shown} is of rota {version}, and the agent of {VERSION}; install all programs");
        Ok(Self(socket))
    }

    /// Fails if the process is gone.
    pub fn check(&self) -> io::Result<()> {
        // It says nothing after its greeting, so only its end makes the socket readable.
        match poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) {
            Ok(1..) => Err(io::ErrorKind::BrokenPipe.into()),
            _ => Ok(()),
        }
    }

    /// The new supervisor takes over `listener`. If it cannot start, the socket just closes.
    pub fn spawn(&self, listener: UnixListener) -> io::Result<()> {
        sockets::send_descriptor(self.0.as_fd(), &[0], listener.as_fd())
    }
}

/// Serves the agent at the other end of stdin, and ends with it.
pub(crate) fn serve(setup: &NodeSetup) -> Result<()> {
    // Supervisors keep their standard streams, and must not keep this socket.
    let mut agent = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    nix::unistd::setsid()?;
    nix::sys::prctl::set_name(c"rota-spawner")?;
    std::env::set_current_dir("/")?;
    // Once for all jobs, which then only have to unblock them.
    process::reset_signals()?;
    SigSet::from(Signal::SIGPIPE).thread_block()?;
    process::disown_children();
    agent.write_all(VERSION.as_bytes())?;

    while let Some(listener) = sockets::receive_descriptor(agent.as_fd(), &mut [0])? {
        if let Err(error) = process::fork(&[listener.as_raw_fd()], || job::run(setup, listener.into()).map(|()| 0)) {
            let _ = writeln!(io::stderr(), "rota: cannot fork a supervisor: {error}");
        }
    }
    Ok(())
}
