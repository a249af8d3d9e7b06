//! Messages on the Unix sockets and in the files of one host: a length, then the message.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags};
use prost::Message;
use rota_proto::MAX_MESSAGE_BYTES;

pub fn frame(message: &impl Message) -> Vec<u8> {
    let mut bytes = (message.encoded_len() as u32).to_be_bytes().to_vec();
    bytes.extend(message.encode_to_vec());
    bytes
}

/// The first message in `bytes` and what follows it, unless it is cut short.
pub fn split_frame(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*length) as usize)
}

/// A buffered socket that never blocks, for the processes that have no runtime.
pub struct Wire {
    socket: UnixStream,
    pub incoming: Vec<u8>,
    outgoing: VecDeque<u8>,
    closed: bool,
}

impl Wire {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket, incoming: Vec::new(), outgoing: VecDeque::new(), closed: false })
    }

    /// What is buffered is lost.
    pub fn into_blocking(self) -> io::Result<UnixStream> {
        self.socket.set_nonblocking(false)?;
        Ok(self.socket)
    }

    /// Whether the peer has hung up. What it sent before can still be received.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn unsent_bytes(&self) -> usize {
        self.outgoing.len()
    }

    /// What to wait for before the next [`exchange`](Self::exchange).
    pub fn interest(&self) -> Option<PollFd<'_>> {
        let write = if self.outgoing.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        (!self.closed).then(|| PollFd::new(self.socket.as_fd(), PollFlags::POLLIN | write))
    }

    /// Reads and writes as much as the socket has and takes now.
    pub fn exchange(&mut self) {
        self.flush();
        let room = (MAX_MESSAGE_BYTES + size_of::<u32>()).saturating_sub(self.incoming.len());
        let read = (&self.socket).take(room as u64).read_to_end(&mut self.incoming);
        self.closed |= !read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    }

    pub fn send(&mut self, message: &impl Message) {
        self.write(&frame(message));
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.outgoing.extend(bytes);
        self.flush();
    }

    pub fn receive<M: Message + Default>(&mut self) -> Option<M> {
        let (bytes, rest) = split_frame(&self.incoming)?;
        let message = M::decode(bytes).ok();
        self.incoming.drain(..self.incoming.len() - rest.len());
        self.closed |= message.is_none();
        message
    }

    fn flush(&mut self) {
        while !self.outgoing.is_empty() {
            match self.socket.write(self.outgoing.as_slices().0) {
                Ok(written) => drop(self.outgoing.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                // The next read finds the hang-up, after whatever the peer still had to say.
                Err(_) => self.outgoing.clear(),
            }
        }
    }
}
