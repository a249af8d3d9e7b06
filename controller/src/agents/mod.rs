//! The leader's side of the agents' streams.

mod folded_shares;
mod leadership;
mod registry;
mod sent_files;
mod session;
mod submit_hosts;

use std::sync::Arc;
use std::time::Duration;

use rota_proto::{AgentMessage, Controller, Order};
use rota_rpc::agents_server::{Agents, AgentsServer};
use rota_transport::{Certificate, Credentials, Grant, LEADER_METADATA, MAX_MESSAGE_BYTES, Turns};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tracing::Instrument;

pub use self::leadership::announce;
pub use self::registry::AgentRegistry;
use self::session::Session;
use crate::error::Error;
use crate::raft::Consensus;

const QUEUED_ORDERS: usize = 64;
/// During an election, an agent that waits here is served sooner than one that tries the other controllers.
const ELECTION_PATIENCE: Duration = Duration::from_millis(500);

/// Set while this controller leads.
type CurrentRegistry = watch::Receiver<Option<Arc<AgentRegistry>>>;

pub struct AgentService {
    consensus: Arc<Consensus>,
    current: CurrentRegistry,
    credentials: Credentials,
    turns: Turns,
}

pub fn service(
    consensus: Arc<Consensus>,
    current: CurrentRegistry,
    credentials: Credentials,
) -> AgentsServer<AgentService> {
    AgentsServer::new(AgentService { consensus, current, credentials, turns: Turns::default() })
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
}

impl AgentService {
    async fn registry(&self, current: &mut CurrentRegistry) -> Result<Arc<AgentRegistry>, Status> {
        let mut leaders = self.consensus.leaders();
        let settled = async {
            tokio::select! {
                registry = current.wait_for(Option::is_some) => registry.ok()?.clone(),
                _ = leaders.wait_for(|leader| leader.as_ref().is_some_and(|it| !it.is_this_controller)) => None,
            }
        };
        timeout(ELECTION_PATIENCE, settled).await.ok().flatten().ok_or_else(|| {
            let mut status = Status::unavailable("this controller does not lead");
            if let Some(Controller { name, address }) = self.consensus.leader().map(|leader| leader.controller)
                && let Ok(referral) = format!("{name}={address}").parse()
            {
                status.metadata_mut().insert(LEADER_METADATA, referral);
            }
            status
        })
    }
}

#[tonic::async_trait]
impl Agents for AgentService {
    type AttendStream = ReceiverStream<Result<Order, Status>>;

    async fn attend(&self, request: Request<Streaming<AgentMessage>>) -> Result<Response<Self::AttendStream>, Status> {
        let certificate = Certificate::of(request.extensions()).map(|certificate| Certificate::clone(certificate));
        let certificate = certificate.ok_or_else(|| Status::unauthenticated("an agent needs a certificate"))?;
        // The stream renews certificates, and must not carry a controller's across a rotation of the authority.
        if certificate.host.has(Grant::Controller) {
            return Err(Status::permission_denied("a controller's certificate is not an agent's"));
        }
        let mut current = self.current.clone();
        let registry = self.registry(&mut current).await?;
        let (orders, stream) = mpsc::channel(QUEUED_ORDERS);
        let span = tracing::debug_span!("agent", host = certificate.host.name);
        let session =
            Session::new(certificate, self.credentials.clone(), registry, request.into_inner(), orders.clone());
        let serve = async move {
            let end = tokio::select! {
                Err(end) = session.run() => end,
                () = orders.closed() => Error::unavailable("nobody takes its orders"),
                _ = current.changed() => Error::unavailable("this controller has stopped leading"),
            };
            tracing::debug!(cause = %end, "the stream has ended");
            drop(orders.try_send(Err(end.into())));
        };
        // Boxed, or the task would hold room for the session twice.
        tokio::spawn(self.turns.clone().take(Box::pin(serve)).instrument(span));
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}
