//! Notes when bytes last came from a leader. On a slow link, a whole message takes longer than an election timeout,
//! and the heartbeats wait behind it.

use std::task::{Context, Poll};

use http::Request;
use http_body_util::BodyExt;
use tokio::sync::watch;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::Service;

const CALLS_OF_A_LEADER: [&str; 2] = ["/Append", "/InstallSnapshot"];

/// A body counts only as it is read, and so only once the service has admitted its sender.
#[derive(Clone)]
pub struct LeaderTraffic<S> {
    service: S,
    heard: watch::Sender<Option<Instant>>,
}

impl<S> LeaderTraffic<S> {
    pub fn new(service: S, heard: watch::Sender<Option<Instant>>) -> Self {
        Self { service, heard }
    }
}

impl<S: NamedService> NamedService for LeaderTraffic<S> {
    const NAME: &str = S::NAME;
}

impl<S: Service<Request<Body>>> Service<Request<Body>> for LeaderTraffic<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> S::Future {
        if !CALLS_OF_A_LEADER.iter().any(|call| request.uri().path().ends_with(call)) {
            return self.service.call(request);
        }
        let heard = self.heard.clone();
        let note = move |frame| {
            heard.send_replace(Some(Instant::now()));
            frame
        };
        self.service.call(request.map(|body| Body::new(body.map_frame(note))))
    }
}
