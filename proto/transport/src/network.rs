//! How connections are tuned: a frozen peer closes nothing, so only timeouts reveal it.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint, Server, ServerTlsConfig, Uri};

use crate::files::SetupError;
use crate::host::{Grant, server_name};

/// A connection with calls in flight is pinged after this much silence.
const PING_AFTER: Duration = Duration::from_millis(300);
/// Another controller can take the call, so one that does not answer is left quickly.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(1);
/// Nobody can stand in for a node, and a server only cleans up by hanging up.
const LONG_PATIENCE: Duration = Duration::from_secs(20);
/// Room for a user who is in very many groups.
const MAX_METADATA_BYTES: u32 = 512 << 10;
/// Calls share a connection. Its window is so far above a call's that stalled ones hold up no other.
const CALL_WINDOW_BYTES: u32 = 1 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

static REPLACEMENT: OnceLock<fn(&Endpoint) -> Channel> = OnceLock::new();

/// Has this process make all its connections another way than by TCP, as a simulation does. TLS stays.
pub fn replace_network(connect: fn(&Endpoint) -> Channel) {
    REPLACEMENT.get_or_init(|| connect);
}

pub(crate) fn uri(address: &str) -> Result<Uri, SetupError> {
    let uri = format!("https://{address}").parse::<Uri>().ok();
    uri.filter(|uri| uri.port().is_some() && uri.authority().is_some_and(|authority| authority == address))
        .ok_or_else(|| SetupError::Invalid(format!("{address:?} is not an address; write HOST:PORT")))
}

pub(crate) fn channel(tls: ClientTlsConfig, host: &str, grant: Grant, address: &str) -> Result<Channel, SetupError> {
    let (ping_after, patience) = match grant {
        Grant::Controller => (PING_AFTER, CONTROLLER_PATIENCE),
        _ => (LONG_PATIENCE, LONG_PATIENCE),
    };
    let endpoint = Endpoint::from(uri(address)?)
        .tls_config(tls.domain_name(server_name(host, grant)).timeout(patience))?
        .tcp_nodelay(true)
        .connect_timeout(patience)
        .http2_keep_alive_interval(ping_after)
        .keep_alive_timeout(patience)
        .initial_stream_window_size(CALL_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    Ok(REPLACEMENT.get().map_or_else(|| endpoint.connect_lazy(), |connect| connect(&endpoint)))
}

pub(crate) fn server(tls: ServerTlsConfig) -> Result<Server, SetupError> {
    Ok(Server::builder()
        .tls_config(tls.timeout(LONG_PATIENCE))?
        .http2_keepalive_interval(Some(LONG_PATIENCE))
        .http2_keepalive_timeout(Some(LONG_PATIENCE))
        .http2_max_header_list_size(MAX_METADATA_BYTES)
        .initial_stream_window_size(CALL_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        // One agent's connection carries the calls of all its users, and many of those only wait.
        .max_concurrent_streams(1 << 16))
}

/// The connections that `listener` accepts, without Nagle's delay. Needs a runtime.
pub fn incoming(listener: std::net::TcpListener) -> io::Result<TcpIncoming> {
    listener.set_nonblocking(true)?;
    Ok(TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true)))
}
