//! How connections are made and tuned: a frozen peer closes nothing, so only timeouts reveal it.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tonic::transport::{Channel, Endpoint, Uri};

use crate::files::SetupError;
use crate::host::{Grant, server_name};

pub(crate) const LONG_PATIENCE: Duration = Duration::from_secs(20);
/// Calls share a connection. Its window is so far above a call's that stalled ones hold up no other.
pub(crate) const CALL_WINDOW_BYTES: u32 = 1 << 20;
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// How soon a peer that does not answer is left.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    /// A client leaves a frozen controller in the time that the others take to elect another.
    Client,
    /// Between controllers, where a broken connection can cost a snapshot's transfer.
    Member,
    /// Nobody can stand in for a node, and a server only cleans up by hanging up.
    Long,
}

impl Patience {
    /// The silence before a ping, the wait for its answer, and the wait for a connection.
    fn times(self) -> [Duration; 3] {
        match self {
            Self::Client => [200, 400, 1000].map(Duration::from_millis),
            Self::Member => [300, 1000, 1000].map(Duration::from_millis),
            Self::Long => [LONG_PATIENCE; 3],
        }
    }
}

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub type Dial = fn(Uri) -> BoxFuture<'static, io::Result<Box<dyn Io>>>;

static REPLACEMENT: OnceLock<Dial> = OnceLock::new();

/// Has this process make all its connections another way than by TCP, as a simulation does. TLS stays.
pub fn replace_network(dial: Dial) {
    REPLACEMENT.get_or_init(|| dial);
}

async fn dial(uri: Uri) -> io::Result<Box<dyn Io>> {
    if let Some(replacement) = REPLACEMENT.get() {
        return replacement(uri).await;
    }
    let stream = TcpStream::connect(uri.authority().map_or("", |authority| authority.as_str())).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

/// The scheme is `http` only because tonic would otherwise add its own TLS to that of [`channel`].
pub(crate) fn uri(address: &str) -> Result<Uri, SetupError> {
    let uri = format!("http://{address}").parse::<Uri>().ok();
    uri.filter(|uri| uri.port().is_some() && uri.authority().is_some_and(|authority| authority == address))
        .ok_or_else(|| SetupError::Invalid(format!("{address:?} is not an address; write HOST:PORT")))
}

pub(crate) fn channel(
    tls: TlsConnector,
    host: &str,
    grant: Grant,
    address: &str,
    patience: Patience,
) -> Result<Channel, SetupError> {
    let [ping_after, ping_patience, patience] = patience.times();
    let name =
        ServerName::try_from(server_name(host, grant)).map_err(|error| SetupError::Invalid(error.to_string()))?;
    let slow_handshakes = Arc::new(AtomicU32::new(0));
    let connect = tower::service_fn(move |uri| {
        let (tls, name, slow_handshakes) = (tls.clone(), name.clone(), slow_handshakes.clone());
        async move {
            let stream = timeout(patience, dial(uri)).await.map_err(|_| ErrorKind::TimedOut)??;
            // A server that is merely busy would otherwise spend itself on handshakes that are all given up.
            let patience = LONG_PATIENCE.min(patience * (1 << slow_handshakes.fetch_add(1, Relaxed).min(2)));
            let stream = timeout(patience, tls.connect(name, stream)).await.map_err(|_| ErrorKind::TimedOut)?;
            slow_handshakes.store(0, Relaxed);
            stream.map(TokioIo::new)
        }
    });
    Ok(Endpoint::from(uri(address)?)
        .http2_keep_alive_interval(ping_after)
        .keep_alive_timeout(ping_patience)
        .initial_stream_window_size(CALL_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .connect_with_connector_lazy(connect))
}
