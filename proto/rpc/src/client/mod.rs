//! The client of commands: finds its way to the cluster, and repeats a call until it is answered.

mod retry;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rota_call::route::{self, DEFAULT_TIMEOUT, Route, WARN_AFTER};
use rota_transport::caller::AUTHORIZATION;
use rota_transport::{Channel, MAX_MESSAGE_BYTES, SetupError, Token, socket};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::{Interceptor, interceptor::InterceptedService};
use tonic::{Request, Response, Status, Streaming};

use self::retry::Outage;
pub use self::retry::{CallError, UNREACHED};
pub use self::watch::JobWatch;
use crate::rota_client::RotaClient;

pub type Stub = RotaClient<InterceptedService<Channel, Bearer>>;

/// Cheap to clone. Making one needs a runtime, and connects to nothing yet.
#[derive(Clone)]
pub struct Client {
    /// The local agent, or else each controller.
    channels: Arc<[Channel]>,
    current: Arc<AtomicUsize>,
    bearer: Bearer,
    socket: Option<PathBuf>,
    timeout: Duration,
}

impl Client {
    pub fn from_env() -> Result<Self, SetupError> {
        let client = match Route::from_env().map_err(SetupError::Invalid)? {
            Route::Socket(path) => Self::with_socket(path),
            Route::Token(text) => {
                let invalid = |cause: String| SetupError::Invalid(format!("ROTA_TOKEN: {cause}"));
                Self::with_token(&text.parse().map_err(invalid)?)?
            }
        };
        Ok(client.with_timeout(route::timeout().map_err(SetupError::Invalid)?))
    }

    pub fn with_socket(path: PathBuf) -> Self {
        Self::new(vec![socket::channel(path.clone())], Bearer(None), Some(path))
    }

    pub fn with_token(token: &Token) -> Result<Self, SetupError> {
        Ok(Self::new(token.channels()?, Bearer(token.authorization().parse().ok()), None))
    }

    fn new(channels: Vec<Channel>, bearer: Bearer, socket: Option<PathBuf>) -> Self {
        Self { channels: channels.into(), current: Arc::default(), bearer, socket, timeout: DEFAULT_TIMEOUT }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The socket of this host's agent, unless the client uses a token.
    pub fn socket(&self) -> Option<&Path> {
        self.socket.as_deref()
    }

    /// Runs `attempt` until the cluster answers it, or the timeout has passed.
    pub async fn call<T, F>(&self, attempt: impl FnMut(Stub) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, Status>>,
    {
        self.call_after(None, attempt).await
    }

    /// Like [`call`](Self::call), where an earlier try may have gone `unanswered` for some time, which then counts.
    pub async fn call_after<T, F>(
        &self,
        unanswered: Option<Duration>,
        mut attempt: impl FnMut(Stub) -> F,
    ) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let mut outage = Outage::new(self);
        if let Some(waited) = unanswered {
            outage.count_earlier_try(waited);
        }
        loop {
            match outage.bound(attempt(self.stub())).await? {
                Ok(answer) => return Ok(answer),
                Err(status) => outage.endure(status).await?,
            }
        }
    }

    /// Like [`call`](Self::call), for an answer in pieces. It may take any time while they keep coming, and is asked
    /// for anew if they break off.
    pub async fn collect<T, F>(&self, mut attempt: impl FnMut(Stub) -> F) -> Result<Vec<T>, CallError>
    where
        F: Future<Output = Result<Response<Streaming<T>>, Status>>,
    {
        let mut outage = Outage::new(self);
        loop {
            let (mut pieces, mut stream) = (Vec::new(), outage.bound(attempt(self.stub())).await?);
            let status = loop {
                match &mut stream {
                    Ok(stream) => match Outage::new(self).bound(stream.get_mut().message()).await? {
                        Ok(Some(piece)) => pieces.push(piece),
                        Ok(None) => return Ok(pieces),
                        Err(status) => break status,
                    },
                    Err(status) => break status.clone(),
                }
            };
            outage.endure(status).await?;
        }
    }

    /// Like [`call`](Self::call), for an answer that may rightly take any time. Only failures count
    /// towards the timeout.
    pub async fn call_waiting<T, F>(&self, mut attempt: impl FnMut(Stub) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let mut outage = Outage::new(self);
        loop {
            let began = tokio::time::Instant::now();
            let status = match attempt(self.stub()).await {
                Ok(answer) => return Ok(answer),
                Err(status) => status,
            };
            // A controller without a quorum turns a call away sooner, so this one was being served.
            if began.elapsed() > 5 * WARN_AFTER {
                outage = Outage::new(self);
            }
            outage.endure(status).await?;
        }
    }

    /// One try's way to the cluster, without any retrying.
    pub fn stub(&self) -> Stub {
        RotaClient::with_interceptor(self.channel(), self.bearer.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// For the services beside the API, on the same connection.
    pub fn channel(&self) -> Channel {
        self.channels[self.current.load(Ordering::Relaxed) % self.channels.len()].clone()
    }
}

/// Adds the token and the trace of the command's caller, where there are such, to each call.
#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert(AUTHORIZATION, value.clone());
        }
        if let Some(value) = route::traceparent().and_then(|it| it.parse().ok()) {
            request.metadata_mut().insert("traceparent", value);
        }
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::net::TcpListener;

    use rota_proto::{ClusterStatusRequest, Controller};
    use rota_transport::{Authority, Grant, Host, caller};
    use tonic::body::Body;

    use super::*;

    #[tokio::test]
    async fn a_token_finds_the_controller_that_is_up() {
        let [closed, open] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let controllers = [("c1", &closed), ("c2", &open)]
            .map(|(name, port)| Controller { name: name.into(), address: port.local_addr().unwrap().to_string() });
        drop(closed);
        let authority = Authority::generate(controllers.to_vec()).unwrap();
        let up = authority.issue(&Host::new("c2", [Grant::Controller])).unwrap();
        let refuse = tower::service_fn(|request: http::Request<Body>| async {
            let token = caller::token(Request::from_http(request).metadata()).unwrap();
            let seen = if token.is_some() { "a token" } else { "no token" };
            Ok::<_, Infallible>(Status::permission_denied(seen).into_http::<Body>())
        });
        let connections = up.accept(rota_transport::incoming(open).unwrap());
        tokio::spawn(rota_transport::server().serve_with_incoming(refuse, connections));

        let token = Token::generate(&up, controllers.into());
        let client = Client::with_token(&token.to_string().parse().unwrap()).unwrap();
        let answer = client.call(|mut stub| async move { stub.get_cluster_status(ClusterStatusRequest {}).await });
        assert_eq!(answer.await.unwrap_err().to_string(), "a token");
    }
}
