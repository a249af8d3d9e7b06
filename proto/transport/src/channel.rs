//! The way to one peer. It leaves a frozen peer quickly, and learns to wait for one behind a slow link.
//!
//! A ping that goes unanswered ends the connection. If the peer takes a new one at once, it was never frozen, and
//! later connections wait longer. hyper fixes that wait when a channel is made, so there is one of its
//! channels for each length.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::Handle;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::transport::{self, Endpoint};
use tonic::{Code, Status};
use tower::util::Oneshot;
use tower::{Service, ServiceExt};

use crate::network::{CALL_WINDOW_BYTES, CONNECTION_WINDOW_BYTES, Dialer, Secured};

/// The wait for a ping's answer, in multiples of the shortest.
const STRETCHES: [u32; 4] = [1, 3, 10, 40];
/// How long a link counts as slow after it last seemed so.
const SLOW_FOR: Duration = Duration::from_secs(300);

/// Whether another try may succeed. A status with a source comes from the connection, not the server.
pub fn is_transient(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled) || status.source().is_some()
}

/// Cheap to clone. Connects on first use, and again after a failure.
#[derive(Clone)]
pub struct Channel(Route);

#[derive(Clone)]
enum Route {
    Local(transport::Channel),
    Remote(Arc<Remote>),
}

struct Remote {
    dialer: Arc<Dialer>,
    slowness: Arc<Slowness>,
    /// By position in `STRETCHES`.
    channels: [OnceLock<transport::Channel>; STRETCHES.len()],
    /// Where its connections run, if not where it is first called.
    runtime: Option<Handle>,
}

/// A position in `STRETCHES`, and when it was reached.
#[derive(Default)]
struct Slowness(Mutex<Option<(usize, Instant)>>);

impl Slowness {
    fn level(&self) -> usize {
        let known = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.filter(|(_, since)| since.elapsed() < SLOW_FOR).map_or(0, |(level, _)| level)
    }

    fn rise_above(&self, level: usize) {
        let level = self.level().max(level + 1).min(STRETCHES.len() - 1);
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((level, Instant::now()));
    }
}

impl Channel {
    pub(crate) fn local(channel: transport::Channel) -> Self {
        Self(Route::Local(channel))
    }

    pub(crate) fn remote(dialer: Dialer) -> Self {
        Self::remote_on(dialer, None)
    }

    pub(crate) fn remote_on(dialer: Dialer, runtime: Option<Handle>) -> Self {
        Self(Route::Remote(Arc::new(Remote {
            dialer: dialer.into(),
            slowness: Arc::default(),
            channels: Default::default(),
            runtime,
        })))
    }
}

impl Remote {
    fn channel(&self) -> &transport::Channel {
        let level = self.slowness.level();
        self.channels[level].get_or_init(|| self.open(level))
    }

    fn open(&self, level: usize) -> transport::Channel {
        let _within = self.runtime.as_ref().map(Handle::enter);
        let (dialer, slowness) = (self.dialer.clone(), self.slowness.clone());
        let endpoint = Endpoint::from(dialer.uri.clone())
            .http2_keep_alive_interval(dialer.patience.before_ping)
            .keep_alive_timeout(dialer.patience.for_pong * STRETCHES[level])
            .initial_stream_window_size(CALL_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let (dialer, slowness) = (dialer.clone(), slowness.clone());
            async move {
                let stream = dialer.connect().await?;
                let (last_read, awaits_answer) = (Instant::now(), false);
                io::Result::Ok(TokioIo::new(Watched { stream, dialer, slowness, level, last_read, awaits_answer }))
            }
        }))
    }
}

impl Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = transport::Error;
    type Future = Oneshot<transport::Channel, Request<Body>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        match &self.0 {
            Route::Local(channel) => channel.clone().oneshot(request),
            Route::Remote(remote) => remote.channel().clone().oneshot(request),
        }
    }
}

/// A connection that finds out, when it is given up, whether the link was to blame.
struct Watched {
    stream: Secured,
    dialer: Arc<Dialer>,
    slowness: Arc<Slowness>,
    level: usize,
    last_read: Instant,
    /// It has written since it last read.
    awaits_answer: bool,
}

impl Drop for Watched {
    fn drop(&mut self) {
        let for_pong = self.dialer.patience.for_pong * STRETCHES[self.level];
        let was_given_up = self.awaits_answer && self.last_read.elapsed() >= for_pong;
        if was_given_up && let Ok(runtime) = Handle::try_current() {
            let (dialer, slowness, level) = (self.dialer.clone(), self.slowness.clone(), self.level);
            runtime.spawn(async move {
                if dialer.connect().await.is_ok() {
                    slowness.rise_above(level);
                }
            });
        }
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        if read.is_ready() {
            (self.last_read, self.awaits_answer) = (Instant::now(), false);
        }
        read
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.awaits_answer = true;
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
