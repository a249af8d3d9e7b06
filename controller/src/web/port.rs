//! Lets plain HTTP share the controller's port with TLS, by each connection's first byte.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures::{Stream, StreamExt};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rota_transport::Newcomers;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

const TLS_HANDSHAKE: u8 = 0x16;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);
/// More are closed at once, so that they cannot take the descriptors that agents need.
const PLAIN_CONNECTIONS: usize = 256;
const PLAIN_LIFETIME: Duration = Duration::from_secs(60);
const MAX_HEAD_BYTES: usize = 32 << 10;

pub struct PlainConnections(mpsc::Receiver<TcpStream>);

/// Gives the connections that speak TLS, and the others. Both flow while the first is polled.
pub fn split_by_protocol(
    all: impl Stream<Item = io::Result<TcpStream>> + Send + 'static,
) -> (impl Stream<Item = io::Result<TcpStream>> + Send + 'static, PlainConnections) {
    let (others, plain) = mpsc::channel(PLAIN_CONNECTIONS);
    let mut newcomers = Newcomers::default();
    let sort = move |accepted: io::Result<TcpStream>| {
        let (others, address) = (others.clone(), accepted.as_ref().ok().and_then(|it| Some(it.peer_addr().ok()?.ip())));
        newcomers.bound(address, async move {
            let (connection, mut first) = (accepted.ok()?, [0]);
            connection.peek(&mut first).await.ok().filter(|&read| read > 0)?;
            if first[0] == TLS_HANDSHAKE {
                return Some(Ok(connection));
            }
            // If too many wait, it is closed.
            drop(others.try_send(connection));
            None
        })
    };
    // Accepting fails while there are no descriptors, and trying again at once would spin.
    let paced = all.then(async |accepted| {
        if accepted.is_err() {
            sleep(PAUSE_AFTER_FAILURE).await;
        }
        accepted
    });
    (
        paced.map(sort).buffer_unordered(usize::MAX).filter_map(|sorted| std::future::ready(sorted.flatten())),
        PlainConnections(plain),
    )
}

impl PlainConnections {
    /// Connections from loopback, which have crossed no network, are served by `this_host`.
    pub async fn serve(mut self, this_host: Router, elsewhere: Router) {
        let places = Arc::new(Semaphore::new(PLAIN_CONNECTIONS));
        while let Some(connection) = self.0.recv().await {
            let Ok(place) = places.clone().try_acquire_owned() else { continue };
            let is_local = connection.peer_addr().is_ok_and(|peer| peer.ip().to_canonical().is_loopback());
            let service = TowerToHyperService::new(if is_local { &this_host } else { &elsewhere }.clone());
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).keep_alive(false).max_buf_size(MAX_HEAD_BYTES);
            let answer = timeout(PLAIN_LIFETIME, builder.serve_connection(TokioIo::new(connection), service));
            tokio::spawn(async move {
                drop(answer.await);
                drop(place);
            });
        }
    }
}
