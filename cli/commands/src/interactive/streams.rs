//! The standard streams of `srun`. They may block, so threads serve them, and signals are still taken.

use std::fs::{self, File};
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SIGTTIN, SigSet};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use rota_proto::from_step::Message;
use tokio::sync::mpsc;

use super::launch::OwnFiles;

/// The pieces of output that wait to be written. Tasks are slowed once it is full.
const WAITING: usize = 16;

pub enum Event {
    /// From the node at this position in the step, after all the output that it sent before.
    Node(usize, Message),
    /// The first failure to write. What follows on that stream is dropped.
    CannotWrite(io::Error),
}

pub struct Streams {
    input: Option<File>,
    outputs: [File; 2],
}

impl Streams {
    pub fn inherit() -> Result<Self> {
        Self::open(&OwnFiles { stdin: None, stdout: None, stderr: None, append: false })
    }

    pub(super) fn open(files: &OwnFiles) -> Result<Self> {
        let inherit = |fd: BorrowedFd| fd.try_clone_to_owned().map(File::from);
        let input = match &files.stdin {
            Some(path) => Some(File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
            None => inherit(io::stdin().as_fd()).ok(),
        };
        let output = |path: Option<&Path>, fd| match path {
            Some(path) => create(path, files.append).with_context(|| format!("cannot write {}", path.display())),
            None => Ok(inherit(fd)?),
        };
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let outputs =
            [output(files.stdout.as_deref(), stdout.as_fd())?, output(files.stderr.as_deref(), stderr.as_fd())?];
        Ok(Self { input, outputs })
    }

    /// The input, piece by piece. The last is empty.
    pub fn read_input(&mut self) -> mpsc::Receiver<Vec<u8>> {
        let (pieces, receiver) = mpsc::channel(1);
        let mut input = self.input.take();
        std::thread::spawn(move || {
            // In the background, a read from the terminal then fails in place of stopping the command.
            let _ = SigSet::from(SIGTTIN).thread_block();
            let mut chunk = vec![0; 64 << 10];
            while let Some(file) = &mut input {
                match file.read(&mut chunk) {
                    Ok(length @ 1..) if pieces.blocking_send(chunk[..length].into()).is_ok() => {}
                    Err(error) if error.kind() == ErrorKind::WouldBlock => wait(file, PollFlags::POLLIN),
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(_) if file.is_terminal() => std::thread::sleep(Duration::from_millis(200)),
                    _ => break,
                }
            }
            let _ = pieces.blocking_send(Vec::new());
        });
        receiver
    }

    /// Takes every node's messages. Output is written, and all else comes back as events.
    pub fn write_output(self) -> (mpsc::Sender<(usize, Message)>, mpsc::Receiver<Event>) {
        let ((sender, mut messages), (events, receiver)) = (mpsc::channel(WAITING), mpsc::channel(WAITING));
        let mut outputs = self.outputs.map(Some);
        std::thread::spawn(move || {
            while let Some((node, message)) = messages.blocking_recv() {
                let mut write = |stream: usize, bytes: Vec<u8>| {
                    let error = write_all(outputs[stream].as_mut()?, &bytes).err()?;
                    outputs[stream] = None;
                    Some(Event::CannotWrite(error))
                };
                let event = match message {
                    Message::Stdout(bytes) => write(0, bytes),
                    Message::Stderr(bytes) => write(1, bytes),
                    other => Some(Event::Node(node, other)),
                };
                if let Some(event) = event {
                    let _ = events.blocking_send(event);
                }
            }
        });
        (sender, receiver)
    }
}

/// Writes go to the end, since the job's script may write to the same file.
fn create(path: &Path, append: bool) -> io::Result<File> {
    path.parent().filter(|folder| !folder.exists()).map(fs::create_dir_all).transpose()?;
    let truncate = if append { 0 } else { nix::libc::O_TRUNC };
    File::options().append(true).create(true).custom_flags(truncate).open(path)
}

/// Launchers such as `mpirun` hand down streams that do not block.
fn write_all(file: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => wait(file, PollFlags::POLLOUT),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn wait(file: &File, until: PollFlags) {
    let _ = poll(&mut [PollFd::new(file.as_fd(), until)], PollTimeout::NONE);
}

/// Leaves all handling of keys to the task's terminal, until it is dropped.
pub struct RawTerminal(Termios);

impl RawTerminal {
    pub fn enter() -> Result<Self> {
        let before = tcgetattr(io::stdin()).context("cannot read the terminal's settings")?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).context("cannot change the terminal's settings")?;
        Ok(Self(before))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.0);
    }
}
