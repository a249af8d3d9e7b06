//! How a connection is made: the name is looked up, the host is dialled, and TLS proves who it is.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures::future::{BoxFuture, select_ok};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tonic::transport::Uri;

use crate::files::SetupError;
use crate::host::{Grant, server_name};
use crate::resolver;

pub(crate) const LONG_PATIENCE: Duration = Duration::from_secs(20);
/// Calls share a connection. Its window is so far above a call's that stalled ones hold up no other.
pub(crate) const CALL_WINDOW_BYTES: u32 = 1 << 20;
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// How soon a peer that does not answer is left. A frozen one closes nothing, so only timeouts reveal it.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// The silence before a ping.
    pub before_ping: Duration,
    pub for_pong: Duration,
    pub for_connection: Duration,
    /// A ping waits behind all that the kernel has yet to send, so a short patience needs a short queue.
    pub send_buffer_bytes: Option<u32>,
}

impl Patience {
    /// A client leaves a frozen controller in the time that the others take to elect another.
    pub const CLIENT: Self = Self {
        before_ping: Duration::from_millis(200),
        for_pong: Duration::from_millis(400),
        for_connection: Duration::from_secs(1),
        send_buffer_bytes: Some(64 << 10),
    };
    /// Between controllers, where a broken connection can cost a snapshot's transfer.
    pub const MEMBER: Self = Self {
        before_ping: Duration::from_millis(300),
        for_pong: Duration::from_secs(1),
        for_connection: Duration::from_secs(1),
        send_buffer_bytes: Some(128 << 10),
    };
    /// For peers that no other can replace, such as nodes, and for servers, which gain nothing by hanging up early.
    pub const LONG: Self = Self {
        before_ping: LONG_PATIENCE,
        for_pong: LONG_PATIENCE,
        for_connection: LONG_PATIENCE,
        send_buffer_bytes: None,
    };
}

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin + Any {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + Any> Io for T {}

pub type Dial = fn(Uri) -> BoxFuture<'static, io::Result<Box<dyn Io>>>;

static REPLACEMENT: OnceLock<Dial> = OnceLock::new();

/// Has this process make all its connections another way than by TCP, as a simulation does. TLS stays.
pub fn replace_network(dial: Dial) {
    REPLACEMENT.get_or_init(|| dial);
}

/// The scheme is `http` only because tonic would otherwise add its own TLS to that of [`Dialer`].
pub(crate) fn uri(address: &str) -> Result<Uri, SetupError> {
    let uri = format!("http://{address}").parse::<Uri>().ok();
    uri.filter(|uri| uri.port().is_some() && uri.authority().is_some_and(|authority| authority == address))
        .ok_or_else(|| SetupError::Invalid(format!("{address:?} is not an address; write HOST:PORT")))
}

/// Connects to one host, which must prove its name and a grant.
pub(crate) struct Dialer {
    pub uri: Uri,
    pub patience: Patience,
    address: String,
    grant: Grant,
    name: ServerName<'static>,
    /// Asked for each connection, since the authority can change.
    tls: Box<dyn Fn() -> TlsConnector + Send + Sync>,
    slow_handshakes: AtomicU32,
}

pub(crate) type Secured = TlsStream<Box<dyn Io>>;

impl Dialer {
    pub fn new(
        tls: impl Fn() -> TlsConnector + Send + Sync + 'static,
        host: &str,
        grant: Grant,
        address: &str,
        patience: Patience,
    ) -> Result<Self, SetupError> {
        let (uri, name) = (uri(address)?, ServerName::try_from(server_name(host, grant)));
        let name = name.map_err(|error| SetupError::Invalid(error.to_string()))?;
        if grant == Grant::Controller && REPLACEMENT.get().is_none() {
            resolver::prefetch(address);
        }
        let (tls, slow_handshakes) = (Box::new(tls), AtomicU32::new(0));
        Ok(Self { uri, patience, address: address.into(), grant, name, tls, slow_handshakes })
    }

    pub async fn connect(&self) -> io::Result<Secured> {
        let dial: BoxFuture<_> = match REPLACEMENT.get() {
            Some(replacement) => replacement(self.uri.clone()),
            None => Box::pin(dial_any(self.addresses().await?, self.patience)),
        };
        let stream = timeout(self.patience.for_connection, dial).await.map_err(|_| ErrorKind::TimedOut)??;

        // A server that is merely busy would otherwise spend itself on handshakes that are all given up.
        let doublings = self.slow_handshakes.fetch_add(1, Relaxed).min(2);
        let patience = LONG_PATIENCE.min(self.patience.for_connection * (1 << doublings));
        let handshake = (self.tls)().connect(self.name.clone(), stream);
        let stream = timeout(patience, handshake).await.map_err(|_| ErrorKind::TimedOut)?;
        self.slow_handshakes.store(0, Relaxed);
        stream
    }

    /// There are few controllers, and may be very many nodes, so only the former are remembered.
    async fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        match self.grant {
            Grant::Controller => resolver::resolve(&self.address).await,
            _ => Ok(lookup_host(&self.address).await?.collect()),
        }
    }
}

/// All at once, since one that swallows packets would use up the time for the rest.
async fn dial_any(addresses: Vec<SocketAddr>, patience: Patience) -> io::Result<Box<dyn Io>> {
    if addresses.is_empty() {
        return Err(io::Error::other("the name has no address"));
    }
    let (stream, _) = select_ok(addresses.into_iter().map(|address| Box::pin(dial(address, patience)))).await?;
    Ok(Box::new(stream))
}

async fn dial(address: SocketAddr, patience: Patience) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_nodelay(true)?;
    if let Some(bytes) = patience.send_buffer_bytes {
        socket.set_send_buffer_size(bytes)?;
        // What is left in it when the connection is given up would hold up the next.
        socket.set_zero_linger()?;
    }
    socket.connect(address).await
}
