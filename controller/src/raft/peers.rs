//! Connections to the other controllers, and whose calls this one takes.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rota_proto::Controller;
use rota_rpc::log::peers_client::PeersClient;
use rota_transport::{Channel, Credentials, Grant, Host, MAX_MESSAGE_BYTES};
use tokio::runtime::Handle;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status};

use crate::error::{Error, Result};

const ROUTE: &str = "rota-route";
/// Stands for the id of a controller that is no member yet.
pub const ANY_ID: u64 = 0;
const RETRIES: usize = 4;
const RETRY_AFTER: Duration = Duration::from_millis(10);

pub type Stub = PeersClient<InterceptedService<Channel, Route>>;

pub struct Peers {
    /// This controller's own.
    pub id: u64,
    pub credentials: Credentials,
    channels: Mutex<HashMap<Controller, Channel>>,
    feigns_death: Arc<AtomicBool>,
    runtime: Handle,
}

#[derive(Clone)]
pub struct Route {
    value: AsciiMetadataValue,
    feigns_death: Arc<AtomicBool>,
}

impl Interceptor for Route {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert(ROUTE, self.value.clone());
        if self.feigns_death.load(Relaxed) { Err(in_a_drill().into()) } else { Ok(request) }
    }
}

fn in_a_drill() -> Error {
    Error::unavailable("this controller is silent for a drill")
}

impl Peers {
    pub fn new(id: u64, credentials: Credentials, runtime: Handle) -> Self {
        Self { id, credentials, channels: Mutex::default(), feigns_death: Arc::default(), runtime }
    }

    pub fn stub(&self, id: u64, peer: &Controller) -> Result<Stub> {
        let mut channels = self.channels.lock().unwrap_or_else(PoisonError::into_inner);
        let channel = match channels.get(peer) {
            Some(channel) => channel.clone(),
            None => {
                let channel = self.credentials.raft_channel(peer, self.runtime.clone());
                channel.map_err(|error| Error::Invalid(error.to_string()))?
            }
        };
        channels.insert(peer.clone(), channel.clone());
        let value = format!("{}>{id}", self.id).parse().map_err(|_| Error::Internal("an id is not ASCII".into()))?;
        let route = Route { value, feigns_death: self.feigns_death.clone() };
        Ok(PeersClient::with_interceptor(channel, route).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    /// For a call that does no harm when it is repeated. At the end of a rotation, every connection is cut with the
    /// trust in its authority. A channel goes on taking calls for a moment after that, so one cut can fail two tries.
    pub async fn ask<T, F>(&self, id: u64, peer: &Controller, call: impl Fn(Stub) -> F) -> Result<T>
    where
        F: Future<Output = Result<tonic::Response<T>, tonic::Status>>,
    {
        let mut answer = call(self.stub(id, peer)?).await;
        for _ in 0..RETRIES {
            // Only a status that was made from an error of the transport has a source.
            if !answer.as_ref().is_err_and(|status| std::error::Error::source(status).is_some()) {
                break;
            }
            tokio::time::sleep(RETRY_AFTER).await;
            answer = call(self.stub(id, peer)?).await;
        }
        Ok(answer?.into_inner())
    }

    /// The id of the controller that sent `request`, if it was meant for this one.
    pub fn sender<T>(&self, request: &Request<T>, accepts_any_id: bool) -> Result<u64> {
        let host = Host::of(request)
            .ok_or_else(|| Error::Unauthenticated("only a controller's certificate speaks Raft".into()))?;
        if !host.has(Grant::Controller) {
            return Err(Error::Forbidden(format!("the certificate of {} is not a controller's", host.name)));
        }
        let route = request.metadata().get(ROUTE).and_then(|route| route.to_str().ok()?.split_once('>'));
        match route.and_then(|(from, to)| Some((from.parse().ok()?, to.parse::<u64>().ok()?))) {
            _ if self.feigns_death() => Err(in_a_drill()),
            Some((from, to)) if to == self.id || (to == ANY_ID && accepts_any_id) => Ok(from),
            _ => Err(Error::unavailable("the call is for another member, whose place this controller has taken")),
        }
    }

    pub fn feigns_death(&self) -> bool {
        self.feigns_death.load(Relaxed)
    }

    /// While it is set, no call to or from a peer gets through.
    pub fn feign_death(&self, feigns: bool) {
        self.feigns_death.store(feigns, Relaxed);
    }
}
