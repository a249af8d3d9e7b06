//! The `sattach` commands that look on at a step. One that is slow misses output, and never slows the tasks.

use std::collections::VecDeque;
use std::io;
use std::iter::from_fn;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};
use prost::Message as _;
use rota_model::Outcome;
use rota_proto::to_attached::Message;
use rota_proto::{Done, Packet, TaskOutput, ToAttached};
use rota_system::process;

use super::streams::Inputs;
use crate::wire::Wire;

/// Further ones are closed.
const MAX_ATTACHED: usize = 16;
/// A new one first gets about so much of what came before it.
const RECENT_BYTES: usize = 64 << 10;
/// What may wait in each direction of one connection.
const MAX_WAITING_BYTES: usize = 2 << 20;
/// How long they get to take the last of a step that has ended.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Attached {
    pub listener: UnixListener,
    onlookers: Vec<Onlooker>,
    recent: VecDeque<TaskOutput>,
    recent_bytes: usize,
}

struct Onlooker {
    wire: Wire,
    skipped_bytes: u64,
}

impl Onlooker {
    fn send(&mut self, message: Message) {
        self.wire.send(&Packet { message: ToAttached { message: Some(message) }.encode_to_vec(), ..Packet::default() });
    }

    fn show(&mut self, output: &TaskOutput) {
        if self.wire.unsent_bytes() > MAX_WAITING_BYTES {
            self.skipped_bytes += output.bytes.len() as u64;
        } else {
            self.tell_of_gap();
            self.send(Message::Output(output.clone()));
        }
    }

    fn tell_of_gap(&mut self) {
        if self.skipped_bytes > 0 {
            let skipped = std::mem::take(&mut self.skipped_bytes);
            self.send(Message::SkippedBytes(skipped));
        }
    }
}

impl Attached {
    pub fn new(listener: UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener, onlookers: Vec::new(), recent: VecDeque::new(), recent_bytes: 0 })
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let wires = self.onlookers.iter().filter_map(|onlooker| onlooker.wire.interest());
        wires.chain([PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)])
    }

    /// Lets new ones in, and passes their input on to the tasks, a piece at a time.
    pub(super) fn listen(&mut self, mut inputs: Option<&mut Inputs>) {
        for wire in from_fn(|| Wire::new(self.listener.accept().ok()?.0).ok()) {
            if self.onlookers.len() < MAX_ATTACHED {
                let mut onlooker = Onlooker { wire, skipped_bytes: 0 };
                self.recent.iter().for_each(|output| onlooker.show(output));
                self.onlookers.push(onlooker);
            }
        }
        for onlooker in &mut self.onlookers {
            onlooker.wire.exchange();
            if let Some(inputs) = inputs.as_mut().filter(|inputs| !inputs.has_foreign_piece())
                && let Some(Packet { message: piece, .. }) = onlooker.wire.receive()
                && !piece.is_empty()
            {
                inputs.push_foreign(piece);
                onlooker.send(Message::InputTaken(Done {}));
            }
        }
        self.onlookers.retain(|it| !it.wire.is_closed() && it.wire.incoming.len() <= MAX_WAITING_BYTES);
    }

    pub(super) fn show(&mut self, output: TaskOutput) {
        self.onlookers.iter_mut().for_each(|onlooker| onlooker.show(&output));
        self.recent_bytes += cost(&output);
        self.recent.push_back(output);
        while let Some(oldest) = self.recent.pop_front_if(|it| self.recent_bytes - cost(it) >= RECENT_BYTES) {
            self.recent_bytes -= cost(&oldest);
        }
    }

    pub(super) fn finish(mut self, outcome: Outcome) {
        for onlooker in &mut self.onlookers {
            onlooker.tell_of_gap();
            onlooker.send(Message::Finished(outcome.clone().into()));
        }
        let until = Instant::now() + FAREWELL;
        loop {
            self.onlookers.iter_mut().for_each(|onlooker| onlooker.wire.exchange());
            self.onlookers.retain(|it| it.wire.unsent_bytes() > 0 && !it.wire.is_closed());
            let mut interests: Vec<_> = self.onlookers.iter().filter_map(|it| it.wire.interest()).collect();
            if interests.is_empty() || Instant::now() >= until || process::wait_for(&mut interests, until).is_err() {
                return;
            }
        }
    }
}

fn cost(output: &TaskOutput) -> usize {
    size_of::<TaskOutput>() + output.bytes.len()
}
