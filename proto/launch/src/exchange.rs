//! One end of a step's conversation, in which each message arrives once however often the tunnel breaks.

use std::collections::VecDeque;

use prost::Message;
use rota_proto::Packet;

#[derive(Default)]
pub struct Exchange {
    /// The messages that the other end has not confirmed, and how many came before them.
    kept: VecDeque<Vec<u8>>,
    confirmed: u64,
    kept_bytes: usize,
    /// The number of the last message sent through the present tunnel.
    sent: u64,
    received: u64,
    /// What the present tunnel has been told of `received`.
    told: u64,
}

impl Exchange {
    pub fn push(&mut self, message: &impl Message) {
        let bytes = message.encode_to_vec();
        self.kept_bytes += bytes.len();
        self.kept.push_back(bytes);
    }

    /// The size of what the other end has yet to confirm. A sender holds back while this is large.
    pub fn backlog(&self) -> usize {
        self.kept_bytes
    }

    /// Starts over for a new tunnel, since anything may have been lost in the last.
    pub fn rewind(&mut self) {
        (self.sent, self.told) = (self.confirmed, 0);
    }

    pub fn has_packet(&self) -> bool {
        self.told < self.received || self.sent < self.confirmed + self.kept.len() as u64
    }

    pub fn next_packet(&mut self) -> Option<Packet> {
        if !self.has_packet() {
            return None;
        }
        self.told = self.received;
        let mut packet = Packet { taken: self.received, ..Packet::default() };
        if let Some(message) = self.kept.get((self.sent - self.confirmed) as usize) {
            self.sent += 1;
            (packet.number, packet.message) = (self.sent, message.clone());
        }
        Some(packet)
    }

    /// The packet's message, unless it has none, or one that has come before.
    pub fn receive<M: Message + Default>(&mut self, packet: &Packet) -> Option<M> {
        while self.confirmed < packet.taken
            && let Some(message) = self.kept.pop_front()
        {
            self.kept_bytes -= message.len();
            self.confirmed += 1;
        }
        self.sent = self.sent.max(self.confirmed);
        if packet.number != self.received + 1 {
            return None;
        }
        self.received += 1;
        M::decode(&packet.message[..]).ok()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(rota_model::seeded!())]

        #[test]
        fn messages_arrive_once_and_in_order_whenever_the_tunnel_breaks(moves in prop::collection::vec(0..6u8, 0..200)) {
            let (mut sender, mut receiver) = (Exchange::default(), Exchange::default());
            let (mut there, mut back) = (VecDeque::new(), VecDeque::new());
            let (mut pushed, mut arrived) = (0u64, Vec::new());
            let settle = [1, 2, 3, 4].into_iter().cycle().take(2000);
            for step in moves.into_iter().chain(settle) {
                match step {
                    0 => {
                        pushed += 1;
                        sender.push(&pushed);
                    }
                    1 => there.extend(sender.next_packet()),
                    2 => arrived.extend(there.pop_front().and_then(|packet| receiver.receive::<u64>(&packet))),
                    3 => back.extend(receiver.next_packet()),
                    4 => drop(back.pop_front().and_then(|packet| sender.receive::<u64>(&packet))),
                    _ => {
                        (there, back) = Default::default();
                        sender.rewind();
                        receiver.rewind();
                    }
                }
            }
            prop_assert_eq!(arrived, (1..=pushed).collect::<Vec<_>>());
            prop_assert_eq!(sender.backlog(), 0);
        }
    }
}
