//! The calls that the other controllers make to this one.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, future};
use openraft::raft::TransferLeaderRequest;
use rota_proto::Done;
use rota_proto::log::peers_server::{Peers, PeersServer};
use rota_proto::log::{
    AppendReply, AppendRequest, Ballot, Description, LogEntry, LogId, Replies, SnapshotPiece, TransferRequest,
    VoteReply, VoteRequest,
};
use rota_transport::{Grant, Host, MAX_MESSAGE_BYTES};
use tonic::{Request, Response, Status, Streaming};

use super::wire::{Snapshot, Wire, required};
use super::{Consensus, transfer};

type Answer<T> = Result<Response<T>, Status>;

pub struct Service(Arc<Consensus>);

pub fn service(consensus: Arc<Consensus>) -> PeersServer<Service> {
    PeersServer::new(Service(consensus)).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

fn from_peer<T>(request: Request<T>) -> Result<T, Status> {
    match Host::of(&request) {
        Some(host) if host.has(Grant::Controller) => Ok(request.into_inner()),
        Some(host) => Err(Status::permission_denied(format!("the certificate of {} is not a controller's", host.name))),
        None => Err(Status::unauthenticated("only a controller's certificate speaks Raft")),
    }
}

fn stopped(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

#[tonic::async_trait]
impl Peers for Service {
    type AppendStream = BoxStream<'static, Result<AppendReply, Status>>;

    async fn append(&self, request: Request<Streaming<AppendRequest>>) -> Answer<Self::AppendStream> {
        let requests = from_peer(request)?.scan((), |(), request| future::ready(request.ok().map(Wire::from_wire)));
        let replies = self.0.raft.stream_append(requests);
        Ok(Response::new(replies.map(|reply| reply.map(Wire::to_wire).map_err(stopped)).boxed()))
    }

    async fn vote(&self, request: Request<VoteRequest>) -> Answer<VoteReply> {
        Ok(Response::new(self.0.raft.vote(Wire::from_wire(from_peer(request)?)).await.map_err(stopped)?.to_wire()))
    }

    async fn pre_vote(&self, request: Request<VoteRequest>) -> Answer<VoteReply> {
        Ok(Response::new(self.0.raft.pre_vote(Wire::from_wire(from_peer(request)?)).await.map_err(stopped)?.to_wire()))
    }

    async fn install_snapshot(&self, request: Request<Streaming<SnapshotPiece>>) -> Answer<Ballot> {
        let received = transfer::receive(from_peer(request)?, self.0.replica.clone(), &self.0.snapshots);
        let (vote, header, file) = received.await?;
        let snapshot = Snapshot { meta: Wire::from_wire(header), snapshot: file };
        let reply = self.0.raft.install_full_snapshot(Wire::from_wire(vote), snapshot).await.map_err(stopped)?;
        Ok(Response::new(reply.vote.to_wire()))
    }

    async fn transfer_leader(&self, request: Request<TransferRequest>) -> Answer<Done> {
        let TransferRequest { from, to, last } = from_peer(request)?;
        let request = TransferLeaderRequest::new(required(from), to, Wire::from_wire(last));
        self.0.raft.handle_transfer_leader(request).await.map_err(stopped)?.map_err(stopped)?;
        Ok(Response::new(Done {}))
    }

    async fn forward(&self, request: Request<LogEntry>) -> Answer<Replies> {
        Ok(Response::new(Replies { replies: self.0.commit_as_leader(from_peer(request)?.commands).await? }))
    }

    async fn read_index(&self, request: Request<Done>) -> Answer<LogId> {
        from_peer(request)?;
        Ok(Response::new(self.0.read_index_as_leader().await?))
    }

    async fn describe(&self, request: Request<Done>) -> Answer<Description> {
        from_peer(request)?;
        Ok(Response::new(self.0.describe()))
    }
}
