//! Passes the calls of this host's commands on to a controller, in the name of who made them.
//!
//! Messages are not read, so an agent also relays calls and fields that are newer than itself.

use std::convert::Infallible;
use std::error::Error;
use std::iter::successors;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::{Request, Response};
use http_body_util::BodyExt;
use rota_rpc::UNREACHED;
use rota_rpc::rota_server::SERVICE_NAME;
use rota_transport::caller;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::server::NamedService;
use tonic::{Code, Status};
use tower::{Service, ServiceExt};

use super::peer::{CallKind, Peer};
use crate::link::Controllers;
use crate::requesters::Requesters;

/// All other metadata is dropped, since a controller takes it for the agent's own word.
const PASSED_HEADERS: [&str; 4] = ["content-type", "te", "grpc-timeout", "traceparent"];
const CALLS_WITH_ACCOUNT: [&str; 3] = ["Submit", "RerunJobs", "CreateToken"];
const STOPPING_CALLS: [&str; 2] = ["ChangeJobs", "CancelMatching"];

#[derive(Clone)]
pub struct Relay {
    pub controllers: Arc<Controllers>,
    pub requesters: Arc<Requesters>,
}

impl Relay {
    pub async fn pass_on(self, request: Request<Body>) -> Result<Response<Body>, Status> {
        let (head, body) = request.into_parts();
        let peer = Peer::of(&head.extensions)?;
        let method = head.uri.path().rsplit('/').next().unwrap_or_default();
        let mut metadata = MetadataMap::new();
        caller::vouch(&mut metadata, &peer.user().await?);
        if CALLS_WITH_ACCOUNT.contains(&method) {
            peer.require_account().await?;
        }
        if STOPPING_CALLS.contains(&method) {
            self.requesters.note(peer.pid);
        }
        // The path is made anew, so that no call reaches the services that are for agents alone.
        let request = Request::post(format!("/{SERVICE_NAME}/{method}")).version(head.version).body(body);
        let mut request = request.map_err(|_| Status::unimplemented("there is no such call"))?;
        *request.headers_mut() = metadata.into_headers();
        for name in PASSED_HEADERS {
            head.headers.get(name).map(|value| request.headers_mut().insert(name, value.clone()));
        }

        let kind = match method {
            "Submit" => CallKind::Submitting,
            "WatchJobs" | "StartStep" | "ListEvents" => CallKind::Waiting,
            _ => CallKind::Ordinary,
        };
        let turn = peer.turn(kind).await;
        let controller = self.controllers.preferred();
        let response = controller.channel.clone().oneshot(request).await.map_err(|error| {
            let cause = successors(Some(&error as &dyn Error), |&error| error.source()).last().unwrap_or(&error);
            Status::unavailable(format!("{UNREACHED} ({}: {cause})", controller.name))
        });
        let code = response.as_ref().map(|response| Status::from_header_map(response.headers()).map(|it| it.code()));
        if matches!(code, Err(_) | Ok(Some(Code::Unavailable))) {
            self.controllers.pass_over(&controller);
        }
        // The reply's body owns this closure, and so keeps the user's turn until it has been read.
        let holding_the_turn = move |status| {
            let _held = &turn;
            status
        };
        Ok(response?.map(|body| Body::new(body.map_err(holding_the_turn))))
    }
}

impl NamedService for Relay {
    const NAME: &str = SERVICE_NAME;
}

impl Service<Request<Body>> for Relay {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let answer = self.clone().pass_on(request);
        Box::pin(async { Ok(answer.await.unwrap_or_else(Status::into_http)) })
    }
}
