//! Raft's calls to the other controllers.

use std::fs::File;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use openraft::RaftNetworkFactory;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use rota_proto::Controller;
use rota_proto::log::{AppendRequest, TransferRequest};

use super::followers::Followers;
use super::peers::{Peers, Stub};
use super::transfer;
use super::wire::{Snapshot, Types, Vote, Wire};
use crate::error::Error;
use crate::replica::Replica;

pub struct Network {
    pub peers: Arc<Peers>,
    pub replica: Arc<Replica>,
    pub followers: Arc<Followers>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, id: u64, peer: &Controller) -> Link {
        let (peers, replica, followers) = (self.peers.clone(), self.replica.clone(), self.followers.clone());
        Link { id, stub: peers.stub(id, peer), peers, replica, followers }
    }
}

pub struct Link {
    id: u64,
    stub: Result<Stub, Error>,
    peers: Arc<Peers>,
    replica: Arc<Replica>,
    followers: Arc<Followers>,
}

impl Link {
    fn stub(&self) -> Result<Stub, Unreachable<Types>> {
        self.stub.clone().map_err(unreachable)
    }
}

fn unreachable(cause: impl Into<Error>) -> Unreachable<Types> {
    Unreachable::from_string(cause.into().to_string())
}

impl NetBackoff<Types> for Link {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

type Rpc<T> = Result<T, RPCError<Types>>;

impl NetStreamAppend<Types> for Link {
    /// It has no deadline, so a follower's slow disk is waited for. Keepalives reveal a dead one.
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Rpc<BoxStream<'s, Rpc<StreamAppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            // openraft waits between tries only within this stream. Unless it is asked first, a peer that refuses
            // the connection is dialled without a pause.
            let (peers, mut requests) = (self.peers.clone(), requests.peekable());
            let Some(first) = std::pin::Pin::new(&mut requests).peek().await else {
                return Ok(futures::stream::empty().boxed());
            };
            let (id, vote, followers) = (self.id, first.vote.to_wire(), self.followers.clone());
            let requests =
                requests.take_while(move |_| std::future::ready(!peers.feigns_death())).map(move |request| {
                    AppendRequest { acknowledged: followers.acknowledged_by(id, vote), ..request.to_wire() }
                });
            let replies = self.stub()?.append(requests).await.map_err(unreachable)?.into_inner();
            let stream = self.followers.open_stream(id, vote);
            let replies = replies.inspect_ok(move |reply| stream.note(reply));
            Ok(replies.map(|reply| reply.map(Wire::from_wire).map_err(|status| unreachable(status).into())).boxed())
        })
    }
}

impl NetVote<Types> for Link {
    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Rpc<VoteResponse<Types>> {
        Ok(Wire::from_wire(self.stub()?.vote(request.to_wire()).await.map_err(unreachable)?.into_inner()))
    }
}

impl NetTransferLeader<Types> for Link {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Rpc<TransferLeaderResponse<Types>> {
        let (from, last) = (Some(request.from_leader().to_wire()), request.last_log_id().copied().to_wire());
        let request = TransferRequest { from, to: *request.to_node_id(), last };
        self.stub()?.transfer_leader(request).await.map_err(unreachable)?;
        Ok(Ok(()))
    }
}

impl NetSnapshot<Types> for Link {
    type SnapshotData = File;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = transfer::send(self.stub()?, self.replica.clone(), vote.to_wire(), snapshot.snapshot) => {
                Ok(SnapshotResponse { vote: Wire::from_wire(sent.map_err(unreachable)?) })
            }
        }
    }
}
