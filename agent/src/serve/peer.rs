//! Who is at the other end of the agent's socket, as the kernel tells it.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::Stream;
use rota_proto::User;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{UnixListener, UnixStream};
use tonic::Status;
use tonic::transport::server::Connected;
use tracing::warn;

use crate::process::{sockets, user};

/// Further ones are closed, and their commands try again. So no user takes all of the agent's descriptors.
const MAX_CONNECTIONS_PER_USER: usize = 8192;
const NAME_KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Peer {
    pub pid: i32,
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    /// Shared by the user's connections, which it thereby counts.
    name: Arc<Mutex<Option<(String, Instant)>>>,
}

impl Peer {
    pub fn of(extensions: &http::Extensions) -> Result<Self, Status> {
        extensions.get().cloned().ok_or_else(|| Status::permission_denied("only for commands on this host"))
    }

    /// Fails for a user whom this agent does not serve.
    pub async fn user(&self) -> Result<User, Status> {
        let Self { uid, gid, .. } = *self;
        user::check_servable(uid).map_err(|error| Status::permission_denied(error.to_string()))?;
        let known = self.name.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let name = match known {
            Some((name, since)) if since.elapsed() < NAME_KEPT_FOR => name,
            _ => {
                let name = look_up(uid).await?;
                *self.name.lock().unwrap_or_else(PoisonError::into_inner) = Some((name.clone(), Instant::now()));
                name
            }
        };
        Ok(User { uid, gid, groups: self.groups.clone(), name })
    }
}

/// This may ask a directory server. A user without a name goes by their number.
async fn look_up(uid: u32) -> Result<String, Status> {
    match tokio::task::spawn_blocking(move || nix::unistd::User::from_uid(uid.into())).await {
        Ok(Ok(entry)) => Ok(entry.map_or_else(|| uid.to_string(), |entry| entry.name)),
        Ok(Err(nix::Error::ENOENT | nix::Error::ESRCH)) => Ok(uid.to_string()),
        _ => Err(Status::unavailable(format!("this host cannot look up the name of uid {uid}"))),
    }
}

pub struct Connection {
    socket: UnixStream,
    peer: Peer,
}

pub fn connections(listener: UnixListener) -> impl Stream<Item = io::Result<Connection>> {
    futures::stream::unfold((listener, BTreeMap::new()), |(listener, mut names)| async {
        loop {
            let identified = listener.accept().await.and_then(|(socket, _)| {
                let (caller, groups) = (socket.peer_cred()?, sockets::peer_groups(socket.as_fd())?);
                let name = Arc::clone(names.entry(caller.uid()).or_default());
                let peer = Peer { pid: caller.pid().unwrap_or(0), uid: caller.uid(), gid: caller.gid(), groups, name };
                Ok(Connection { socket, peer })
            });
            match identified {
                // A connection holds up to three references: its own, the server's and a call's.
                Ok(connection) if Arc::strong_count(&connection.peer.name) > 3 * MAX_CONNECTIONS_PER_USER => {}
                Ok(connection) => return Some((Ok(connection), (listener, names))),
                Err(error) => {
                    warn!(%error, "cannot accept a command");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    })
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
