//! Lets HTTP/1 share the controller's port with gRPC: plain by a connection's first byte, and over TLS by its handshake.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures::{Stream, StreamExt};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rota_transport::{Connections, Newcomers};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

const TLS_HANDSHAKE: u8 = 0x16;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);
/// More are closed at once, so that they cannot take the descriptors that agents need.
const PLAIN_CONNECTIONS: usize = 256;
const PLAIN_LIFETIME: Duration = Duration::from_secs(60);
/// For the page and the REST API, whose listings may be long.
const LONGEST_ANSWER: Duration = Duration::from_secs(600);
/// A connection over TLS takes further requests for so long.
const KEPT_OPEN: Duration = Duration::from_secs(60);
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
            let answer = server().keep_alive(false).serve_connection(TokioIo::new(connection), service);
            let answer = timeout(if is_local { LONGEST_ANSWER } else { PLAIN_LIFETIME }, answer);
            tokio::spawn(async move {
                drop(answer.await);
                drop(place);
            });
        }
    }
}

/// Serves the connections that speak HTTP/1, and gives the others.
pub fn serve_http1_among(all: Connections, routes: Router) -> Connections {
    let others = all.filter_map(move |accepted| match accepted {
        Ok(connection) if connection.speaks_http1() => {
            let answers = server().serve_connection(TokioIo::new(connection), TowerToHyperService::new(routes.clone()));
            tokio::spawn(async move {
                let mut answers = std::pin::pin!(answers);
                if timeout(KEPT_OPEN, answers.as_mut()).await.is_err() {
                    answers.as_mut().graceful_shutdown();
                    drop(timeout(LONGEST_ANSWER, answers).await);
                }
            });
            std::future::ready(None)
        }
        other => std::future::ready(Some(other)),
    });
    others.boxed()
}

fn server() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).max_buf_size(MAX_HEAD_BYTES);
    builder
}
