//! The text of a log, however it was saved.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use rota_model::Bytes;
use rota_model::units::GIB;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const LARGEST: Bytes = Bytes(4 * GIB);

/// Unpacked, without a byte order mark, and with every line ended as on Unix.
pub fn read(input: impl Read) -> Result<String> {
    let mut bytes = read_bounded(input)?;
    if bytes.starts_with(&GZIP_MAGIC) {
        bytes = read_bounded(MultiGzDecoder::new(&bytes[..])).context("cannot unpack it")?;
    }
    // Only names and comments can be in another encoding, and no figure depends on their spelling.
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn read_bounded(input: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(LARGEST.0 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST.0, "a log may have {LARGEST} of text; replay a shorter period");
    Ok(bytes)
}
