//! Messages in a file, each behind its length and a checksum.

use std::io::{self, Read, Write};

use prost::Message;

const HEAD_BYTES: usize = 8;

pub fn write(file: &mut impl Write, message: &impl Message) -> io::Result<()> {
    let mut frame = Vec::new();
    append(&mut frame, message)?;
    file.write_all(&frame)
}

pub fn append(bytes: &mut Vec<u8>, message: &impl Message) -> io::Result<()> {
    let start = bytes.len();
    bytes.reserve(HEAD_BYTES + message.encoded_len());
    bytes.extend([0; HEAD_BYTES]);
    message.encode(bytes)?;
    let (head, body) = bytes[start..].split_at_mut(HEAD_BYTES);
    let length = u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes();
    head.copy_from_slice([length, checksum(length, body)].as_flattened());
    Ok(())
}

pub fn read<M: Message + Default>(file: &mut impl Read) -> io::Result<M> {
    read_sized(file).map(|(message, _)| message)
}

/// Also gives the bytes that the frame takes.
pub fn read_sized<M: Message + Default>(file: &mut impl Read) -> io::Result<(M, u64)> {
    let (mut length, mut expected) = ([0; 4], [0; 4]);
    file.read_exact(&mut length)?;
    file.read_exact(&mut expected)?;
    let size = u32::from_le_bytes(length) as usize;
    // A damaged length must not decide how much memory is taken.
    let mut body = Vec::with_capacity(size.min(1 << 20));
    file.take(size as u64).read_to_end(&mut body)?;
    if body.len() < size {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it ends within a record"));
    } else if checksum(length, &body) != expected {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a checksum is wrong"));
    }
    Ok((M::decode(&body[..])?, (HEAD_BYTES + size) as u64))
}

/// It covers the length, so that a run of zeros is no valid frame.
fn checksum(length: [u8; 4], body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&length);
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}
