//! Lets a call in only while its certificate or token counts. A stream is ended once it stops counting.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Request, Response};
use http_body::{Body as HttpBody, Frame};
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::{Service, ServiceExt};

use crate::{Certificate, Token, caller};

const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// What a call has shown. It has at least one of the two.
#[derive(Clone)]
pub struct Visitor {
    pub certificate: Option<Arc<Certificate>>,
    pub token: Option<Token>,
}

type Admit = Arc<dyn Fn(Visitor) -> BoxFuture<'static, Result<(), Status>> + Send + Sync>;

/// It decides before any message is read, so a large message from a stranger costs nothing.
#[derive(Clone)]
pub struct Gate<S> {
    service: S,
    admit: Admit,
}

impl<S> Gate<S> {
    pub fn new<F>(service: S, admit: impl Fn(Visitor) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Status>> + Send + 'static,
    {
        Self { service, admit: Arc::new(move |visitor| admit(visitor).boxed()) }
    }
}

impl<S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>> Gate<S> {
    async fn pass(self, request: Request<Body>) -> Result<Response<Body>, Status> {
        let Self { service, admit } = self;
        let certificate = Certificate::of(request.extensions()).cloned();
        let visitor = Visitor { certificate, token: caller::token_in(request.headers())? };
        if visitor.certificate.is_none() && visitor.token.is_none() {
            return Err(Status::unauthenticated("the call has neither a certificate nor a token"));
        }
        admit(visitor.clone()).await?;
        let mut expulsion = Box::pin(async move {
            loop {
                tokio::time::sleep(LOOK_AGAIN_AFTER).await;
                if let Err(status) = admit(visitor.clone()).await {
                    return status;
                }
            }
        });
        let Ok(response) = tokio::select! {
            biased;
            response = service.oneshot(request) => response,
            status = &mut expulsion => return Err(status),
        };
        Ok(response.map(|body| Body::new(Watched { body, expulsion: Some(expulsion) })))
    }
}

impl<S: NamedService> NamedService for Gate<S> {
    const NAME: &str = S::NAME;
}

impl<S> Service<Request<Body>> for Gate<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.clone().pass(request).map(|answer| Ok(answer.unwrap_or_else(Status::into_http))).boxed()
    }
}

struct Watched {
    body: Body,
    expulsion: Option<BoxFuture<'static, Status>>,
}

impl HttpBody for Watched {
    type Data = <Body as HttpBody>::Data;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Self::Data>, Status>>> {
        if let Some(Poll::Ready(status)) = self.expulsion.as_mut().map(|expulsion| expulsion.poll_unpin(context)) {
            (self.body, self.expulsion) = (Body::empty(), None);
            return Poll::Ready(Some(Ok(Frame::trailers(status.into_http::<()>().into_parts().0.headers))));
        }
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
