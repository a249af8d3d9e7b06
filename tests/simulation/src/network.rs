//! Connections that behave as TCP does on a bad network: bytes are late, held up, or cut off.
//!
//! A lost packet is a delay, or a reset. Messages repeat because callers then try again.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{Stream, StreamExt};
use rota_transport::Io;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tonic::transport::server::{Connected, TcpConnectInfo};

use crate::host::{self, Host};
use crate::seeded::{now_ms, one_in, within};

const RETRANSMISSION_MS: u64 = 200;

struct Network {
    listeners: BTreeMap<Host, mpsc::UnboundedSender<Connection>>,
    pipes: Vec<Arc<Mutex<Pipe>>>,
    /// Until when nothing gets from the first host to the second.
    cuts: BTreeMap<(Host, Host), u64>,
    lossy_until_ms: u64,
}

static NETWORK: Mutex<Network> =
    Mutex::new(Network { listeners: BTreeMap::new(), pipes: Vec::new(), cuts: BTreeMap::new(), lossy_until_ms: 0 });

fn network() -> MutexGuard<'static, Network> {
    NETWORK.lock().unwrap()
}

impl Network {
    fn is_open(&self, from: Host, to: Host) -> bool {
        self.cuts.get(&(from, to)).is_none_or(|&until| until <= now_ms())
    }
}

/// One direction of a connection.
struct Pipe {
    from: Host,
    to: Host,
    /// With the time of arrival. No bytes is the end.
    in_flight: VecDeque<(u64, Vec<u8>)>,
    arrived: VecDeque<u8>,
    has_ended: bool,
    is_reset: bool,
    reader: Option<Waker>,
}

pub struct Connection {
    inbound: Arc<Mutex<Pipe>>,
    outbound: Arc<Mutex<Pipe>>,
}

pub fn cut(from: Host, to: Host, for_ms: u64) {
    network().cuts.insert((from, to), now_ms() + for_ms);
}

pub fn lose_packets(for_ms: u64) {
    network().lossy_until_ms = now_ms() + for_ms;
}

pub fn reset_connections(host: Host) {
    for pipe in &network().pipes {
        let mut pipe = pipe.lock().unwrap();
        pipe.is_reset |= pipe.from == host || pipe.to == host;
    }
}

pub fn deliver_to(host: Host) {
    let mut network = network();
    network.pipes.retain(|pipe| Arc::strong_count(pipe) > 1);
    for pipe in &network.pipes {
        let mut pipe = pipe.lock().unwrap();
        if pipe.to != host {
            continue;
        }
        while network.is_open(pipe.from, host)
            && let Some((_, bytes)) = pipe.in_flight.pop_front_if(|(arrival, _)| *arrival <= now_ms())
        {
            pipe.has_ended |= bytes.is_empty();
            pipe.arrived.extend(bytes);
        }
        if pipe.is_reset || pipe.has_ended || !pipe.arrived.is_empty() {
            pipe.reader.take().into_iter().for_each(Waker::wake);
        }
    }
}

pub fn listen(host: Host) -> impl Stream<Item = io::Result<Connection>> {
    let (listener, connections) = mpsc::unbounded_channel();
    let replaced = network().listeners.insert(host, listener);
    drop(replaced);
    tokio_stream::wrappers::UnboundedReceiverStream::new(connections).map(Ok)
}

pub fn dial(uri: http::Uri) -> BoxFuture<'static, io::Result<Box<dyn Io>>> {
    Box::pin(connect(uri.host().and_then(Host::named)))
}

async fn connect(to: Option<Host>) -> io::Result<Box<dyn Io>> {
    let (from, to) = (host::current(), to.ok_or(ErrorKind::NotFound)?);
    let is_open = |network: &Network| network.is_open(from, to) && network.is_open(to, from);
    if !is_open(&network()) {
        tokio::time::sleep(Duration::from_secs(1)).await;
        return Err(ErrorKind::TimedOut.into());
    }
    let [up, down] = [(from, to), (to, from)].map(|(from, to)| {
        let (in_flight, arrived) = Default::default();
        Arc::new(Mutex::new(Pipe { from, to, in_flight, arrived, has_ended: false, is_reset: false, reader: None }))
    });
    network().pipes.extend([up.clone(), down.clone()]);
    let listener = network().listeners.get(&to).cloned().ok_or(ErrorKind::ConnectionRefused)?;
    listener
        .send(Connection { inbound: up.clone(), outbound: down.clone() })
        .map_err(|_| ErrorKind::ConnectionRefused)?;
    Ok(Box::new(Connection { inbound: down, outbound: up }))
}

impl Connection {
    fn send(&self, bytes: &[u8]) {
        let is_lossy = network().lossy_until_ms > now_ms();
        let delay = if !is_lossy {
            0
        } else if one_in(20) {
            RETRANSMISSION_MS
        } else {
            within(0..30)
        };
        self.outbound.lock().unwrap().in_flight.push_back((now_ms() + delay, bytes.into()));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.send(&[]);
    }
}

impl AsyncRead for Connection {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let mut pipe = self.inbound.lock().unwrap();
        if pipe.is_reset {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        } else if pipe.arrived.is_empty() && !pipe.has_ended {
            pipe.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        let count = pipe.arrived.len().min(buffer.remaining());
        buffer.put_slice(&pipe.arrived.make_contiguous()[..count]);
        pipe.arrived.drain(..count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !bytes.is_empty() {
            self.send(bytes);
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.send(&[]);
        Poll::Ready(Ok(()))
    }
}

impl Connected for Connection {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        TcpConnectInfo { local_addr: None, remote_addr: None }
    }
}
