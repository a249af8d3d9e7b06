//! Sends the history and a snapshot: to a follower that is far behind, or into a backup.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use rota_model::Moment;
use rota_proto::log::snapshot_piece::Piece;
use rota_proto::log::{BackupHeader, Ballot, HistoryPiece, SnapshotHeader, SnapshotPiece};
use rota_proto::{BackupPiece, Done};
use tonic::Streaming;

use super::Consensus;
use super::peers::Stub;
use crate::blocking;
use crate::error::{Error, Result};
use crate::replica::Replica;
use crate::store::backup::{self, PIECE_BYTES};
use crate::store::{founding, read_snapshot, write_snapshot};

const PIECES_IN_FLIGHT: usize = 4;

/// The history at these positions, and then the file.
fn pieces(replica: Arc<Replica>, positions: Range<u64>, file: File) -> impl Stream<Item = io::Result<SnapshotPiece>> {
    let next = |(replica, mut positions, file): (Arc<Replica>, Range<u64>, File)| {
        let piece = if let Some(piece) = replica.history.piece(positions.clone(), PIECE_BYTES)? {
            positions.start = piece.first_position + piece.entries.len() as u64;
            Piece::History(piece)
        } else {
            let mut bytes = Vec::with_capacity(PIECE_BYTES);
            if (&file).take(PIECE_BYTES as u64).read_to_end(&mut bytes)? == 0 {
                return Ok(None);
            }
            Piece::File(bytes)
        };
        Ok(Some((SnapshotPiece { piece: Some(piece) }, (replica, positions, file))))
    };
    stream::try_unfold(
        (replica, positions, file),
        move |source| async move { blocking::run(move || next(source)).await? },
    )
}

/// Gives the follower's vote.
pub async fn send(mut stub: Stub, replica: Arc<Replica>, vote: Ballot, file: File) -> Result<Ballot> {
    let first_position = stub.describe(Done {}).await?.get_ref().history_length;
    // The empty piece says how much history the follower is believed to have.
    let opening = [Piece::Vote(vote), Piece::History(HistoryPiece { first_position, entries: Vec::new() })];
    // All of the history is committed, so it does no harm to send more than the snapshot covers.
    let positions = first_position..replica.state().header().history_length;
    let rest = pieces(replica, positions, file).inspect_err(|error| tracing::error!(%error, "cannot send a snapshot"));
    let rest = rest.filter_map(|piece| future::ready(piece.ok()));
    let all = stream::iter(opening.map(|piece| SnapshotPiece { piece: Some(piece) })).chain(rest);
    let (sender, receiver) = futures::channel::mpsc::channel(PIECES_IN_FLIGHT);
    let (reply, _) = tokio::join!(stub.install_snapshot(receiver), all.map(Ok).forward(sender));
    Ok(reply?.into_inner())
}

/// Gives the leader's vote, and a snapshot that has passed its checksums.
pub async fn receive(
    mut pieces: Streaming<SnapshotPiece>,
    replica: Arc<Replica>,
    file: File,
) -> Result<(Ballot, SnapshotHeader, File)> {
    let (mut vote, shared) = (Ballot::default(), Arc::new(file.try_clone()?));
    while let Some(SnapshotPiece { piece: Some(piece) }) = pieces.message().await? {
        let (replica, mut file) = (replica.clone(), shared.clone());
        match piece {
            Piece::Vote(ballot) => vote = ballot,
            Piece::History(piece) if piece.entries.is_empty() => {
                if piece.first_position > replica.state().header().history_length {
                    return Err(Error::unavailable("this controller has restarted since it described its history"));
                }
            }
            Piece::History(piece) => blocking::run(move || replica.history.add_piece(&piece)).await??,
            Piece::File(bytes) => blocking::run(move || file.write_all(&bytes)).await??,
        }
    }
    Ok((vote, blocking::run(move || read_snapshot(&shared).map(|(header, _)| header)).await??, file))
}

impl Consensus {
    /// It has everything that was committed before the call.
    pub async fn backup(&self) -> Result<impl Stream<Item = Result<BackupPiece>> + use<>> {
        let (state, mut file) = (self.read().await?, self.snapshots.scratch()?);
        let cluster_id = state.header().cluster_id.clone();
        let header =
            backup::frame(&BackupHeader { format: founding::FORMAT, cluster_id, taken_ms: Moment::now().as_millis() });
        let positions = 0..state.header().history_length;
        let write = move || {
            let mut writer = BufWriter::new(&file);
            write_snapshot(&mut writer, &SnapshotHeader::default(), &state).and_then(|()| writer.flush())?;
            drop(writer);
            file.rewind().map(|()| file)
        };
        let body = pieces(self.replica.clone(), positions, blocking::run(write).await??);
        let body = body.chain(stream::iter([Ok(SnapshotPiece::default())])).map(|piece| backup::frame(&piece?));
        let as_data_loss = |error| io::Error::new(io::ErrorKind::InvalidData, error);
        Ok(stream::iter([header]).chain(body).map(move |bytes| Ok(BackupPiece { bytes: bytes.map_err(as_data_loss)? })))
    }
}
