//! Brings a follower up to date from a snapshot: the history that it lacks, and then the file.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;

use prost::Message;
use rota_proto::Done;
use rota_proto::log::snapshot_piece::Piece;
use rota_proto::log::{Ballot, HistoryEntry, HistoryPiece, SnapshotHeader, SnapshotPiece};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::network::Stub;
use crate::replica::Replica;
use crate::store::{Snapshots, read_snapshot};

const PIECE_BYTES: usize = 256 << 10;
const PIECES_IN_FLIGHT: usize = 4;

/// Gives the follower's vote.
pub async fn send(mut stub: Stub, replica: Arc<Replica>, vote: Ballot, file: File) -> Result<Ballot, Status> {
    let lacks_from = stub.describe(Done {}).await?.get_ref().history_length;
    let (pieces, stream) = mpsc::channel(PIECES_IN_FLIGHT);
    let reader = spawn_blocking(move || {
        let mut emit = |piece| pieces.blocking_send(SnapshotPiece { piece: Some(piece) }).map_err(io::Error::other);
        emit(Piece::Vote(vote))?;
        read_history(&replica, lacks_from, &mut emit)?;
        read_file(file, &mut emit)
    });
    let reply = stub.install_snapshot(ReceiverStream::new(stream)).await;
    match (reply, reader.await.map_err(io::Error::from)?) {
        (Ok(reply), _) => Ok(reply.into_inner()),
        (Err(_), Err(error)) if error.kind() != io::ErrorKind::Other => Err(error.into()),
        (Err(status), _) => Err(status),
    }
}

/// The first piece has no entries. It says how much the follower is believed to have.
fn read_history(replica: &Replica, from: u64, emit: &mut impl FnMut(Piece) -> io::Result<()>) -> io::Result<()> {
    let starting_at = |first_position| HistoryPiece { first_position, entries: Vec::new() };
    let (mut piece, mut bytes) = (starting_at(from), PIECE_BYTES);
    // All of it is committed, so it does no harm to send more than the snapshot covers.
    for stored in replica.history.entries(from..replica.state().header().history_length) {
        let (position, entry) = stored?;
        if bytes >= PIECE_BYTES || position != piece.first_position + piece.entries.len() as u64 {
            emit(Piece::History(std::mem::replace(&mut piece, starting_at(position))))?;
            bytes = 0;
        }
        bytes += entry.encoded_len();
        piece.entries.push(entry.encode_to_vec());
    }
    emit(Piece::History(piece))
}

fn read_file(file: File, emit: &mut impl FnMut(Piece) -> io::Result<()>) -> io::Result<()> {
    loop {
        let mut bytes = Vec::with_capacity(PIECE_BYTES);
        if (&file).take(PIECE_BYTES as u64).read_to_end(&mut bytes)? == 0 {
            return Ok(());
        }
        emit(Piece::File(bytes))?;
    }
}

/// Gives the leader's vote, and a snapshot that has passed its checksums.
pub async fn receive(
    mut pieces: Streaming<SnapshotPiece>,
    replica: Arc<Replica>,
    snapshots: &Snapshots,
) -> Result<(Ballot, SnapshotHeader, File), Status> {
    let (mut file, runtime) = (snapshots.scratch()?, tokio::runtime::Handle::current());
    let write = move || {
        let mut vote = Ballot::default();
        while let Some(SnapshotPiece { piece: Some(piece) }) = runtime.block_on(pieces.message())? {
            match piece {
                Piece::Vote(ballot) => vote = ballot,
                Piece::History(piece) => add_history(&replica, &piece)?,
                Piece::File(bytes) => file.write_all(&bytes)?,
            }
        }
        Ok((vote, read_snapshot(&file)?.0, file))
    };
    spawn_blocking(write).await.map_err(io::Error::from)?
}

fn add_history(replica: &Replica, piece: &HistoryPiece) -> Result<(), Status> {
    if piece.entries.is_empty() && piece.first_position > replica.state().header().history_length {
        return Err(Status::unavailable("this controller has restarted since it described its history"));
    }
    let entries: Result<Vec<_>, _> = piece.entries.iter().map(|entry| HistoryEntry::decode(&entry[..])).collect();
    Ok(replica.history.add((piece.first_position..).zip(entries.map_err(io::Error::from)?))?)
}
