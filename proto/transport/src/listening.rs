//! Accepts connections: shakes hands with many at once, and bounds those of peers without a certificate.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::rustls::HandshakeKind;
use tokio_rustls::rustls::server::Acceptor;
use tokio_rustls::server::TlsStream;
use tonic::transport::Server;
use tonic::transport::server::{Connected, TcpConnectInfo, TcpIncoming};

use crate::host::{Certificate, Grant};
use crate::leadership::{self, Leadership, ONLY_THE_LEADER};
use crate::network::{CALL_WINDOW_BYTES, CONNECTION_WINDOW_BYTES, Io, LONG_PATIENCE};
use crate::tls::RAFT;
use crate::trust::{Standing, Trusted};
use crate::turns::Turns;

/// Room for a user who is in very many groups.
const MAX_METADATA_BYTES: u32 = 512 << 10;
/// For one address. A further one ends the oldest, so that no user of a host can shut its agent out.
const MAX_HANDSHAKES: usize = 1024;
/// The connections without a certificate from one address. A further one is closed.
const MAX_STRANGERS: usize = 1024;
/// Addresses without connections are forgotten once there are this many.
const ADDRESSES_KEPT: usize = 4096;
/// After a failure to accept, such as for a lack of descriptors.
const PAUSE: Duration = Duration::from_millis(50);

/// To serve the connections that [`Credentials::accept`](crate::Credentials::accept) gives.
pub fn server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(LONG_PATIENCE))
        .http2_keepalive_timeout(Some(LONG_PATIENCE))
        .http2_max_header_list_size(MAX_METADATA_BYTES)
        .initial_stream_window_size(CALL_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        // One agent's connection carries the calls of all its users, and many of those only wait.
        .max_concurrent_streams(1 << 16)
}

/// The connections that `listener` accepts, without Nagle's delay. Needs a runtime.
pub fn incoming(listener: std::net::TcpListener) -> io::Result<TcpIncoming> {
    listener.set_nonblocking(true)?;
    Ok(TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true)))
}

/// The connections that have yet to say who they are, by their address.
#[derive(Default)]
pub struct Newcomers {
    sources: HashMap<Option<IpAddr>, Source>,
    forget_at: usize,
}

struct Source {
    /// Dropping one ends its handshake.
    handshakes: VecDeque<oneshot::Sender<()>>,
    /// Has a permit for each connection without a certificate.
    strangers: Arc<Semaphore>,
}

impl Newcomers {
    /// Gives up on `greeting` when it takes too long, or when too many later ones come from the same address.
    pub fn bound<F: Future>(
        &mut self,
        address: Option<IpAddr>,
        greeting: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        let (handshakes, (turn, ousted)) = (&mut self.source(address).handshakes, oneshot::channel());
        handshakes.retain(|handshake| !handshake.is_closed());
        handshakes.push_back(turn);
        handshakes.drain(..handshakes.len().saturating_sub(MAX_HANDSHAKES));
        async move { unless(ousted, timeout(LONG_PATIENCE, greeting)).await?.ok() }
    }

    fn source(&mut self, address: Option<IpAddr>) -> &mut Source {
        if self.sources.len() >= self.forget_at {
            self.sources.retain(|_, it| {
                Arc::strong_count(&it.strangers) > 1 || it.handshakes.iter().any(|turn| !turn.is_closed())
            });
            self.forget_at = ADDRESSES_KEPT.max(2 * self.sources.len());
        }
        let new = || Source { handshakes: VecDeque::new(), strangers: Semaphore::new(MAX_STRANGERS).into() };
        self.sources.entry(address).or_insert_with(new)
    }
}

pub(crate) fn accept<C: Io + Connected<ConnectInfo = TcpConnectInfo> + 'static>(
    trusted: Arc<Trusted>,
    leadership: watch::Receiver<Leadership>,
    incoming: impl Stream<Item = io::Result<C>> + Send + 'static,
) -> Connections {
    let ((ready, mut connections), turns) = (mpsc::channel(1), Turns::default());
    tokio::spawn(async move {
        let (mut incoming, mut newcomers) = (Box::pin(incoming), Newcomers::default());
        while let Some(Some(accepted)) = unless(ready.closed(), incoming.next()).await {
            let Ok(socket) = accepted else {
                sleep(PAUSE).await;
                continue;
            };
            let address = socket.connect_info().remote_addr.map(|address| address.ip());
            let (strangers, ready) = (newcomers.source(address).strangers.clone(), ready.clone());
            let handshake = Box::pin(shake_hands(Box::new(socket), trusted.clone(), leadership.clone()));
            let (handshake, trusted) = (newcomers.bound(address, turns.clone().take(handshake)), trusted.clone());
            tokio::spawn(async move {
                let stream = handshake.await??;
                ready.send(Ok(Connection::new(stream, &trusted, strangers)?)).await.ok()
            });
        }
    });
    stream::poll_fn(move |context| connections.poll_recv(context)).boxed()
}

async fn shake_hands(
    socket: Box<dyn Io>,
    trusted: Arc<Trusted>,
    leadership: watch::Receiver<Leadership>,
) -> Option<TlsStream<Box<dyn Io>>> {
    let begun = LazyConfigAcceptor::new(Acceptor::default(), socket).await.ok()?;
    let offered: Vec<_> = begun.client_hello().alpn().into_iter().flatten().collect();
    if offered.contains(&ONLY_THE_LEADER) && leadership::is_elsewhere(leadership).await {
        return None;
    }
    let config = trusted.acceptor(&offered);
    begun.into_stream(config).await.ok()
}

async fn unless<T>(end: impl Future, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! { biased; _ = end => None, done = work => Some(done) }
}

pub type Connections = stream::BoxStream<'static, io::Result<Connection>>;

pub struct Connection {
    stream: TlsStream<Box<dyn Io>>,
    certificate: Option<Arc<Certificate>>,
    /// Of the certificate's authority.
    standing: Standing,
    _stranger: Option<OwnedSemaphorePermit>,
}

impl Connection {
    fn new(stream: TlsStream<Box<dyn Io>>, trusted: &Trusted, strangers: Arc<Semaphore>) -> Option<Self> {
        let Some(der) = stream.get_ref().1.peer_certificates().and_then(<[_]>::first) else {
            let permit = strangers.try_acquire_owned().ok()?;
            return Some(Self { stream, certificate: None, standing: Standing::default(), _stranger: Some(permit) });
        };
        let certificate = Certificate::from_der(der)?;
        // TLS has checked a resumed session's certificate only when the session began.
        if stream.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed) && certificate.has_expired() {
            return None;
        }
        let standing = trusted.standing_of(&certificate.issuer)?;
        Some(Self { stream, certificate: Some(certificate.into()), standing, _stranger: None })
    }

    pub fn is_for_raft(&self) -> bool {
        let is_of_a_controller = self.certificate.as_ref().is_some_and(|it| it.host.has(Grant::Controller));
        is_of_a_controller && self.stream.get_ref().1.alpn_protocol() == Some(RAFT)
    }

    /// As most REST clients and proxies do. Whoever speaks HTTP/2 over TLS must say so in the handshake.
    pub fn speaks_http1(&self) -> bool {
        self.stream.get_ref().1.alpn_protocol().is_none_or(|protocol| protocol == crate::tls::HTTP1)
    }

    /// A socket is watched by the runtime that made it, which may be too busy to look.
    pub fn move_to(mut self, runtime: &Handle) -> io::Result<Self> {
        let transport: &mut dyn Any = &mut **self.stream.get_mut().0;
        if let Some(socket) = transport.downcast_mut::<TcpStream>() {
            let _within = runtime.enter();
            *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
        }
        Ok(self)
    }

    /// A host of the cluster then connects again, with its new certificate.
    fn check_standing(&self) -> io::Result<()> {
        if self.standing.is_void() {
            return Err(io::Error::new(io::ErrorKind::ConnectionAborted, "the peer's authority has been replaced"));
        }
        Ok(())
    }
}

impl Connected for Connection {
    type ConnectInfo = Option<Arc<Certificate>>;

    fn connect_info(&self) -> Self::ConnectInfo {
        self.certificate.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.check_standing()?;
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.check_standing()?;
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
