//! Raft's own thread. No crowd of callers or agents can keep it from its heartbeats, and so cause an election.
//!
//! It runs openraft, the timers, and both ends of the connections between controllers. Nothing on it may block or
//! compute for long: the log has a thread for its disk, and entries are applied on another.

use std::future::ready;
use std::io;

use futures::{StreamExt, stream};
use rota_transport::Connections;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::mpsc;

const WAITING_CONNECTIONS: usize = 64;

pub struct RaftRuntime(Option<Runtime>);

impl RaftRuntime {
    pub fn start() -> io::Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("raft").enable_all().build()?;
        Ok(Self(Some(runtime)))
    }

    pub fn handle(&self) -> Handle {
        self.0.as_ref().expect("only `drop` takes it").handle().clone()
    }
}

impl Drop for RaftRuntime {
    /// A runtime's own `drop` blocks, which a task must not.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// Gives the connections that other controllers have made for Raft, and the others. Both flow while the second is polled.
pub fn split_off_peers(all: Connections, runtime: Handle) -> (Connections, Connections) {
    let (for_raft, mut peers) = mpsc::channel(WAITING_CONNECTIONS);
    let others = all.filter_map(move |accepted| match accepted {
        Ok(connection) if connection.is_for_raft() => {
            // If this fails, the connection is closed, and the peer makes another.
            if let Ok(connection) = connection.move_to(&runtime) {
                drop(for_raft.try_send(Ok(connection)));
            }
            ready(None)
        }
        other => ready(Some(other)),
    });
    (stream::poll_fn(move |context| peers.poll_recv(context)).boxed(), others.boxed())
}
