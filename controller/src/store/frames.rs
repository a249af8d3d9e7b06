//! Messages in a file, each behind its length and a checksum.

use std::io::{self, Read, Write};

use prost::Message;

pub fn write(file: &mut impl Write, message: &impl Message) -> io::Result<()> {
    let body = message.encode_to_vec();
    let length = u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes();
    file.write_all(&length)?;
    file.write_all(&checksum(length, &body))?;
    file.write_all(&body)
}

pub fn read<M: Message + Default>(file: &mut impl Read) -> io::Result<M> {
    let (mut length, mut expected, mut body) = ([0; 4], [0; 4], Vec::new());
    file.read_exact(&mut length)?;
    file.read_exact(&mut expected)?;
    // A damaged length must not decide how much memory is taken.
    file.take(u32::from_le_bytes(length).into()).read_to_end(&mut body)?;
    if body.len() < u32::from_le_bytes(length) as usize {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it ends within a record"));
    } else if checksum(length, &body) != expected {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a checksum is wrong"));
    }
    Ok(M::decode(&body[..])?)
}

/// It covers the length, so that a run of zeros is no valid frame.
fn checksum(length: [u8; 4], body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&length);
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}
