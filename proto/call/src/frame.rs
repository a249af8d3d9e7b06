//! One call to the agent in one frame, which `command.proto` describes.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr};
use prost::Message;
use rota_proto::framed_answer::Answer;
use rota_proto::{FramedAnswer, FramedCall};
use rota_system::ShortPath;

use crate::route;

/// HTTP/2 begins with another byte, so both share a socket, and an agent that knows no frames hangs up.
pub const MARK: [u8; 4] = *b"ROTA";
pub const HEAD_BYTES: usize = 8;
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub enum Failure {
    /// The cluster's final answer.
    Refused(String),
    Unsent,
    /// The call may have taken effect.
    Unanswered,
}

/// Makes one try, in which the agent may be silent for `patience`.
pub fn call<R: Message + Default>(
    socket: &Path,
    method: &str,
    request: &impl Message,
    patience: Duration,
) -> Result<R, Failure> {
    let traceparent = route::traceparent().unwrap_or_default();
    let call = FramedCall { method: method.into(), request: request.encode_to_vec().into(), traceparent };
    let frame = encode(&call).ok_or(Failure::Unsent)?;
    let mut stream = connect(socket, patience).map_err(|_| Failure::Unsent)?;
    match stream.write_all(&frame).and_then(|()| read::<FramedAnswer>(BufReader::new(stream))).map(|it| it.answer) {
        Ok(Some(Answer::Reply(reply))) => R::decode(reply).map_err(|_| Failure::Unanswered),
        Ok(Some(Answer::Refusal(message))) => Err(Failure::Refused(message)),
        Ok(None) | Err(_) => Err(Failure::Unanswered),
    }
}

/// The timeouts come first, since connecting blocks while a frozen agent's backlog is full.
fn connect(path: &Path, patience: Duration) -> io::Result<UnixStream> {
    let stream = UnixStream::from(socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?);
    stream.set_write_timeout(Some(patience))?;
    stream.set_read_timeout(Some(patience))?;
    match UnixAddr::new(path) {
        Ok(address) => socket::connect(stream.as_raw_fd(), &address)?,
        Err(_) => {
            let short = ShortPath::new(path)?;
            socket::connect(stream.as_raw_fd(), &UnixAddr::new(short.path())?)?;
        }
    }
    Ok(stream)
}

/// `None` if the message is too large.
pub fn encode(message: &impl Message) -> Option<Vec<u8>> {
    let length = Some(message.encoded_len()).filter(|&length| length <= MAX_MESSAGE_BYTES)?;
    let mut frame = Vec::with_capacity(HEAD_BYTES + length);
    frame.extend(MARK);
    frame.extend((length as u32).to_be_bytes());
    message.encode(&mut frame).ok()?;
    Some(frame)
}

/// The length of the message that follows `head`.
pub fn length(head: [u8; HEAD_BYTES]) -> io::Result<usize> {
    let length = head.strip_prefix(&MARK).and_then(|rest| Some(u32::from_be_bytes(rest.try_into().ok()?) as usize));
    length.filter(|&length| length <= MAX_MESSAGE_BYTES).ok_or_else(|| ErrorKind::InvalidData.into())
}

pub fn read<M: Message + Default>(mut source: impl Read) -> io::Result<M> {
    let mut head = [0; HEAD_BYTES];
    source.read_exact(&mut head)?;
    let mut message = vec![0; length(head)?];
    source.read_exact(&mut message)?;
    Ok(M::decode(&message[..])?)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn calls() -> impl Strategy<Value = FramedCall> {
        (".{0,20}", vec(any::<u8>(), 0..300), ".{0,60}").prop_map(|(method, request, traceparent)| FramedCall {
            method,
            request: request.into(),
            traceparent,
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_frame_reads_as_it_was_written_and_never_when_it_is_cut(call in calls(), cut: Index) {
            let frame = encode(&call).unwrap();
            prop_assert_eq!(read::<FramedCall>(&frame[..]).unwrap(), call);
            prop_assert!(read::<FramedCall>(&frame[..cut.index(frame.len())]).is_err());
        }

        #[test]
        fn a_damaged_frame_is_read_no_further_than_its_head_allows(call in calls(), at: Index, flipped in 1..=255u8) {
            let mut frame = encode(&call).unwrap();
            let at = at.index(frame.len().min(2 * HEAD_BYTES));
            frame[at] ^= flipped;
            let mut endless = frame.chain(io::repeat(0)).take(u64::MAX);
            let result = read::<FramedCall>(&mut endless);
            prop_assert!(u64::MAX - endless.limit() <= (HEAD_BYTES + MAX_MESSAGE_BYTES) as u64);
            prop_assert!(at >= MARK.len() || result.is_err());
        }
    }

    #[test]
    fn writer_and_reader_have_the_same_bound() {
        // The field's number and length take four bytes.
        let of_size = |bytes: usize| FramedCall { request: vec![7; bytes - 4].into(), ..FramedCall::default() };
        let mut largest = encode(&of_size(MAX_MESSAGE_BYTES)).unwrap();
        assert!(read::<FramedCall>(&largest[..]).is_ok());
        assert!(encode(&of_size(MAX_MESSAGE_BYTES + 1)).is_none());
        largest[HEAD_BYTES - 1] += 1;
        assert_eq!(read::<FramedCall>(&largest[..]).unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
