//! The runner's ends of its tasks' standard streams. Nothing here blocks.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{F_SETFL, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags};
use rota_launch::INPUT_WINDOW;
use rota_proto::TaskOutput;
use rota_proto::from_step::Message;

use super::lines::Lines;

const CHUNK_BYTES: usize = 64 << 10;
/// What a terminal takes for the end of input.
const END_OF_TRANSMISSION: u8 = 4;

fn without_blocking(fd: OwnedFd) -> io::Result<File> {
    fcntl(&fd, F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(fd.into())
}

struct Source {
    file: File,
    lines: Lines,
    wrap: fn(Vec<u8>) -> Message,
    /// `None` unless it comes from a task.
    rank: Option<u32>,
}

/// In turn, so that a task which floods does not silence the others.
#[derive(Default)]
pub struct Outputs(VecDeque<Source>);

impl Outputs {
    pub fn add(&mut self, fd: OwnedFd, lines: Lines, wrap: fn(Vec<u8>) -> Message) -> io::Result<()> {
        self.0.push_back(Source { file: without_blocking(fd)?, lines, wrap, rank: None });
        Ok(())
    }

    /// The same for a stream that `sattach` is shown too.
    pub fn add_of_task(
        &mut self,
        rank: u32,
        fd: OwnedFd,
        lines: Lines,
        wrap: fn(Vec<u8>) -> Message,
    ) -> io::Result<()> {
        self.0.push_back(Source { file: without_blocking(fd)?, lines, wrap, rank: Some(rank) });
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.0.iter().map(|source| PollFd::new(source.file.as_fd(), PollFlags::POLLIN))
    }

    /// Reads each stream once, until about `room` bytes are taken. With `is_over`, an empty one has ended.
    ///
    /// `copy` gets what the tasks wrote, as they wrote it.
    pub fn collect(&mut self, mut room: usize, is_over: bool, copy: &mut impl FnMut(TaskOutput)) -> Vec<Message> {
        let (mut messages, mut chunk) = (Vec::new(), [0; CHUNK_BYTES]);
        for _ in 0..self.0.len() {
            let Some(mut source) = self.0.pop_front_if(|_| room > 0) else { break };
            let (bytes, is_open) = match source.file.read(&mut chunk) {
                Ok(length @ 1..) => {
                    if let Some(rank) = source.rank {
                        let is_stderr = matches!((source.wrap)(Vec::new()), Message::Stderr(_));
                        copy(TaskOutput { rank, is_stderr, bytes: chunk[..length].into() });
                    }
                    (source.lines.feed(&chunk[..length]), true)
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock && !is_over => (Vec::new(), true),
                _ => (source.lines.finish(), false),
            };
            room = room.saturating_sub(bytes.len());
            messages.extend((!bytes.is_empty()).then(|| (source.wrap)(bytes)));
            self.0.extend(is_open.then_some(source));
        }
        messages
    }
}

struct Sink {
    file: File,
    /// How much of the first waiting piece it has taken.
    taken: usize,
    is_terminal: bool,
}

/// Gives every task that reads the same input, at the pace of the slowest.
#[derive(Default)]
pub struct Inputs {
    sinks: Vec<Sink>,
    waiting: VecDeque<Piece>,
}

struct Piece {
    bytes: Vec<u8>,
    /// It is from `sattach`, and no part of `srun`'s window.
    is_foreign: bool,
}

impl Inputs {
    pub fn add(&mut self, fd: OwnedFd, is_terminal: bool) -> io::Result<()> {
        self.sinks.push(Sink { file: without_blocking(fd)?, taken: 0, is_terminal });
        Ok(())
    }

    /// An empty piece is the end. False if `srun` has sent more than it may.
    pub fn push(&mut self, piece: Vec<u8>) -> bool {
        self.waiting.push_back(Piece { bytes: piece, is_foreign: false });
        self.waiting.iter().filter(|piece| !piece.is_foreign).count() <= INPUT_WINDOW
    }

    pub fn push_foreign(&mut self, piece: Vec<u8>) {
        self.waiting.push_back(Piece { bytes: piece, is_foreign: true });
    }

    pub fn has_foreign_piece(&self) -> bool {
        self.waiting.iter().any(|piece| piece.is_foreign)
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let length = self.waiting.front().map_or(0, |piece| piece.bytes.len());
        let behind = self.sinks.iter().filter(move |sink| sink.taken < length);
        behind.map(|sink| PollFd::new(sink.file.as_fd(), PollFlags::POLLOUT))
    }

    /// Writes what the tasks take now. Returns how many of `srun`'s pieces all of them are done with.
    pub fn deliver(&mut self) -> usize {
        let mut done = 0;
        while let Some(Piece { bytes: piece, is_foreign }) = self.waiting.front() {
            self.sinks.retain_mut(|sink| sink.offer(piece));
            if self.sinks.iter().any(|sink| sink.taken < piece.len()) {
                break;
            }
            for sink in &mut self.sinks {
                sink.taken = 0;
            }
            done += usize::from(!is_foreign);
            self.waiting.pop_front();
        }
        done
    }
}

impl Sink {
    /// Says whether the stream stays open.
    fn offer(&mut self, piece: &[u8]) -> bool {
        if piece.is_empty() {
            if self.is_terminal {
                let _ = self.file.write(&[END_OF_TRANSMISSION]);
            }
            return false;
        }
        match self.file.write(&piece[self.taken..]) {
            Ok(written) => self.taken += written,
            Err(error) => return error.kind() == ErrorKind::WouldBlock,
        }
        true
    }
}
