//! The backup file: a header, the history, a snapshot, and an empty piece that shows it is whole.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use prost::Message;
use rota_proto::log::snapshot_piece::Piece;
use rota_proto::log::{BackupHeader, HistoryPiece, SnapshotPiece};
use rota_state::State;

use super::founding::FORMAT;
use super::{frames, read_snapshot};

pub fn frame(message: &impl Message) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    frames::write(&mut bytes, message).map(|()| bytes)
}

/// Checks all of it. `scratch` is a folder with room for the state.
pub fn read(
    path: &Path,
    scratch: &Path,
    mut take_history: impl FnMut(&HistoryPiece) -> io::Result<()>,
) -> Result<(BackupHeader, State)> {
    let shown = path.display();
    let mut file = BufReader::new(File::open(path).with_context(|| format!("cannot open {shown}"))?);
    let header: BackupHeader = frames::read(&mut file).with_context(|| format!("{shown} is no backup of rota"))?;
    ensure!(header.format == FORMAT, "{shown} is in format {}, and this version reads {FORMAT}", header.format);
    let mut snapshot = tempfile::tempfile_in(scratch)?;
    loop {
        match frames::read(&mut file) {
            Ok(SnapshotPiece { piece: Some(Piece::History(piece)) }) => take_history(&piece)?,
            Ok(SnapshotPiece { piece: Some(Piece::File(bytes)) }) => snapshot.write_all(&bytes)?,
            Ok(_) => return Ok((header, read_snapshot(&snapshot).with_context(|| format!("{shown} is damaged"))?.1)),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => anyhow::bail!("{shown} is cut short"),
            Err(error) => return Err(error).with_context(|| format!("{shown} is damaged")),
        }
    }
}
