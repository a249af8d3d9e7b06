//! The backup file: a header, the history, a snapshot, and an empty piece that shows it is whole.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use prost::Message;
use rota_proto::log::entry::Payload;
use rota_proto::log::snapshot_piece::Piece;
use rota_proto::log::{BackupHeader, HistoryPiece, SnapshotHeader, SnapshotPiece};
use rota_state::{Effect, State};

use super::founding::FORMAT;
use super::{History, Log, Sled, Snapshots, frames, read_snapshot, write_snapshot};

pub const PIECE_BYTES: usize = 256 << 10;

pub fn frame(message: &impl Message) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    frames::append(&mut bytes, message).map(|()| bytes)
}

/// From the folder of a stopped controller. Its whole log counts, since it may not have heard all that was committed.
///
/// sled writes to whatever it opens, so this works on a copy within `scratch`.
pub fn write_from(dir: &Path, scratch: &Path, file: &mut impl Write) -> Result<()> {
    let copy = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(scratch)?;
    copy_folder(dir, copy.path()).with_context(|| format!("cannot copy {} to {}", dir.display(), scratch.display()))?;
    let (snapshot, mut state) = Snapshots::in_dir(copy.path()).load()?.unwrap_or_default();
    let (log, mut stored) = (Log::open(&(Arc::new(Sled) as _), copy.path())?, 0..state.header().history_length);
    let history = History::open(&Sled, copy.path(), stored.end)?;
    let (mut next, mut later) = (snapshot.last.map_or(0, |id| id.index + 1), Vec::new());
    while let entries @ [_, ..] = &log.entries(next..u64::MAX, PIECE_BYTES)?[..] {
        next += entries.len() as u64;
        for entry in entries {
            let Some(Payload::Commands(commands)) = &entry.payload else { continue };
            for effect in state.apply(commands.into()).1 {
                if let Effect::Archive { position, time, entry } = effect {
                    later.push(HistoryPiece {
                        first_position: position,
                        entries: vec![entry.to_stored(time).encode_to_vec()],
                    });
                }
            }
        }
    }
    ensure!(state.is_founded(), "{} has never been part of a running cluster", dir.display());

    let (cluster_id, taken_ms) = (state.header().cluster_id.clone(), state.header().now.as_millis());
    frames::write(file, &BackupHeader { format: FORMAT, cluster_id, taken_ms })?;
    let mut write = |piece| frames::write(file, &SnapshotPiece { piece });
    while let Some(piece) = history.piece(stored.clone(), PIECE_BYTES)? {
        stored.start = piece.first_position + piece.entries.len() as u64;
        write(Some(Piece::History(piece)))?;
    }
    later.into_iter().try_for_each(|piece| write(Some(Piece::History(piece))))?;
    let mut bytes = Vec::new();
    write_snapshot(&mut bytes, &SnapshotHeader::default(), &state)?;
    bytes.chunks(PIECE_BYTES).try_for_each(|chunk| write(Some(Piece::File(chunk.into()))))?;
    Ok(write(None)?)
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if source.is_dir() {
            fs::create_dir(&target)?;
            copy_folder(&source, &target)?;
        } else {
            fs::copy(source, target)?;
        }
    }
    Ok(())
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
            Ok(_) => {
                return Ok((header, read_snapshot(&snapshot).with_context(|| format!("cannot restore {shown}"))?.1));
            }
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => anyhow::bail!("{shown} is cut short"),
            Err(error) => return Err(error).with_context(|| format!("{shown} is damaged")),
        }
    }
}
