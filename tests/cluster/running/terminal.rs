//! `srun --pty` gives a real terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;

use nix::fcntl::{F_SETFD, F_SETFL, FdFlag, OFlag, fcntl};
use nix::sys::termios::tcgetattr;
use rota_proto::WindowSize;
use rota_system::process::terminal::resize;

use super::*;
use crate::harness::Cluster;

struct Screen {
    master: File,
    shown: Vec<u8>,
}

impl Screen {
    #[track_caller]
    fn type_and_await(&mut self, keys: &str, wanted: &str) {
        self.shown.clear();
        self.master.write_all(keys.as_bytes()).unwrap();
        let mut look = || {
            let _ = self.master.read_to_end(&mut self.shown);
            let shown = String::from_utf8_lossy(&self.shown).into_owned();
            if shown.contains(wanted) { wanted.into() } else { shown }
        };
        eventually(&mut look, wanted);
    }
}

#[test]
fn a_shell_can_be_resized_interrupted_and_suspend_its_commands() {
    let cluster = Cluster::start(ONE_NODE);
    let pty = nix::pty::openpty(None, None).unwrap();
    for fd in [&pty.master, &pty.slave] {
        fcntl(fd, F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
    }
    fcntl(&pty.master, F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    resize(pty.master.as_fd(), WindowSize { rows: 30, columns: 100 }).unwrap();
    let settings = tcgetattr(&pty.slave).unwrap();
    let slave = || pty.slave.try_clone().unwrap();
    let mut command = cluster.command("PS1='ready> ' exec setsid --ctty srun --pty dash -i");
    let mut srun = command.stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap();
    let mut screen = Screen { master: pty.master.into(), shown: Vec::new() };

    screen.type_and_await("", "ready> ");
    screen.type_and_await("stty size\r", "30 100");
    resize(screen.master.as_fd(), WindowSize { rows: 40, columns: 120 }).unwrap();
    screen.type_and_await("until stty size | grep 40.120; do sleep 0.05; done\r", "40 120");
    let sleeper = "sh -c 'echo $((6 * 7)); exec sleep 600'\r";
    screen.type_and_await(sleeper, "42");
    screen.type_and_await("\x03", "ready> ");
    screen.type_and_await(sleeper, "42");
    screen.type_and_await("\x1a", "Stopped");
    screen.type_and_await("exec sh -c 'exit 4'\r", "");

    eventually(|| srun.try_wait().unwrap().and_then(|status| status.code()), Some(4));
    srun.wait().unwrap();
    assert_eq!(tcgetattr(&pty.slave).unwrap(), settings);
}
