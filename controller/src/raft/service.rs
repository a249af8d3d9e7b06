//! The calls that the other controllers make to this one.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, future};
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest};
use rota_proto::log::{
    AppendReply, AppendRequest, AuthorityKey, Ballot, Description, Digest, LogEntry, LogId, Number, Replies,
    SnapshotPiece, TransferRequest, VoteReply, VoteRequest,
};
use rota_proto::{Audit, ChangeMembersRequest, Done, JobSamples, NodeLoads, SampleJobsRequest};
use rota_rpc::log::peers_server::{Peers, PeersServer};
use rota_transport::MAX_MESSAGE_BYTES;
use tonic::{Request, Response, Status, Streaming};

use super::leader_traffic::LeaderTraffic;
use super::wire::{Snapshot, Types, Wire, required};
use super::{Consensus, transfer};

type Answer<T> = Result<Response<T>, Status>;

pub struct PeerService(Arc<Consensus>);

pub fn service(consensus: Arc<Consensus>) -> LeaderTraffic<PeersServer<PeerService>> {
    let server = PeersServer::new(PeerService(consensus.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    LeaderTraffic::new(server, consensus.heard.clone())
}

impl PeerService {
    fn admit<T>(&self, request: Request<T>) -> Result<T, Status> {
        self.0.peers.sender(&request, false)?;
        Ok(request.into_inner())
    }

    /// For calls that have the leader act for the sender. Raft's own calls may come from members not yet heard of.
    fn admit_member<T>(&self, request: Request<T>) -> Result<T, Status> {
        let sender = self.0.peers.sender(&request, false)?;
        match self.0.membership().iter().any(|member| member.id == sender) {
            true => Ok(request.into_inner()),
            false => Err(Status::permission_denied("the sender is no member of this cluster")),
        }
    }
}

impl Consensus {
    /// `None` if Raft must not see the request.
    fn check_append(&self, request: AppendRequest) -> Option<AppendEntriesRequest<Types>> {
        if let Err(fatal) = self.check_not_rolled_back(&request) {
            drop(self.fatal.try_send(fatal));
            return None;
        }
        Some(Wire::from_wire(request))
    }
}

fn stopped(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

#[tonic::async_trait]
impl Peers for PeerService {
    type AppendStream = BoxStream<'static, Result<AppendReply, Status>>;

    async fn append(&self, request: Request<Streaming<AppendRequest>>) -> Answer<Self::AppendStream> {
        let consensus = self.0.clone();
        let requests = self.admit(request)?.scan((), move |(), request| {
            future::ready(request.ok().and_then(|request| consensus.check_append(request)))
        });
        let replies = self.0.raft.stream_append(requests);
        Ok(Response::new(replies.map(|reply| reply.map(Wire::to_wire).map_err(stopped)).boxed()))
    }

    async fn vote(&self, request: Request<VoteRequest>) -> Answer<VoteReply> {
        let mut request = self.admit(request)?;
        // This sets openraft's own lease aside, which is far too long; see `elections`.
        request.leadership_transfer |= self.0.is_open_to_candidates();
        Ok(Response::new(self.0.raft.vote(Wire::from_wire(request)).await.map_err(stopped)?.to_wire()))
    }

    async fn pre_vote(&self, request: Request<VoteRequest>) -> Answer<VoteReply> {
        Ok(Response::new(self.0.answer_pre_vote(self.admit(request)?)?))
    }

    async fn install_snapshot(&self, request: Request<Streaming<SnapshotPiece>>) -> Answer<Ballot> {
        let received = transfer::receive(self.admit(request)?, self.0.replica.clone(), self.0.snapshots.scratch()?);
        let (vote, header, file) = received.await?;
        let snapshot = Snapshot { meta: Wire::from_wire(header), snapshot: file };
        let reply = self.0.raft.install_full_snapshot(Wire::from_wire(vote), snapshot).await.map_err(stopped)?;
        Ok(Response::new(reply.vote.to_wire()))
    }

    async fn transfer_leader(&self, request: Request<TransferRequest>) -> Answer<Done> {
        let TransferRequest { from, to, last } = self.admit(request)?;
        let request = TransferLeaderRequest::new(required(from), to, Wire::from_wire(last));
        self.0.raft.handle_transfer_leader(request).await.map_err(stopped)?.map_err(stopped)?;
        Ok(Response::new(Done {}))
    }

    async fn forward(&self, request: Request<LogEntry>) -> Answer<Replies> {
        let replies = self.0.while_leading(self.0.commit_fitted(self.admit_member(request)?.commands)).await?;
        Ok(Response::new(Replies { replies: replies.into_iter().map(rota_state::write_reply).collect() }))
    }

    async fn read_index(&self, request: Request<Done>) -> Answer<LogId> {
        self.admit_member(request)?;
        Ok(Response::new(self.0.while_leading(self.0.read_index_as_leader()).await?))
    }

    async fn describe(&self, request: Request<Done>) -> Answer<Description> {
        self.0.peers.sender(&request, true)?;
        Ok(Response::new(self.0.describe()))
    }

    async fn change_members(&self, request: Request<ChangeMembersRequest>) -> Answer<Done> {
        self.0.change_members_as_leader(self.admit_member(request)?).await?;
        Ok(Response::new(Done {}))
    }

    async fn sample_jobs(&self, request: Request<SampleJobsRequest>) -> Answer<JobSamples> {
        let request = self.admit_member(request)?;
        Ok(Response::new(self.0.sampler.jobs(&self.0.replica.state(), request).await))
    }

    async fn sample_nodes(&self, request: Request<Done>) -> Answer<NodeLoads> {
        self.admit_member(request)?;
        Ok(Response::new(self.0.sampler.loads(&self.0.replica.state()).await))
    }

    async fn keep_next_key(&self, request: Request<AuthorityKey>) -> Answer<Done> {
        self.0.keep_next_key(self.admit_member(request)?.pem).await?;
        Ok(Response::new(Done {}))
    }

    async fn get_digest(&self, request: Request<Number>) -> Answer<Digest> {
        Ok(Response::new(Digest { digest: self.0.digests.at(self.admit(request)?.number) }))
    }

    async fn get_audit(&self, request: Request<Number>) -> Answer<Audit> {
        Ok(Response::new(self.0.audit(self.admit(request)?.number).await?))
    }
}
