//! Who is at the other end of the agent's socket, as the kernel tells it.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::Stream;
use rota_model::{Uid, User};
use rota_system::process::{sockets, user};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use tonic::transport::server::Connected;
use tracing::warn;

use crate::accounts;

/// Further ones are closed, and their commands try again. So no user takes all of the agent's descriptors.
const MAX_CONNECTIONS_PER_USER: usize = 8192;
/// A user's further calls wait. So replies that one user never reads fill neither the agent's memory
/// nor its connection to the controller.
const MAX_CALLS_PER_USER: [usize; 3] = [64, 1024, 2 * MAX_CONNECTIONS_PER_USER];
const NAME_KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Peer {
    pub pid: i32,
    pub uid: u32,
    gid: u32,
    groups: Vec<u32>,
    limits: Arc<UserLimits>,
    _connection: Arc<OwnedSemaphorePermit>,
}

/// What a user's connections share.
struct UserLimits {
    /// Kept only once it was found, so that a new account counts at once.
    name: Mutex<Option<(String, Instant)>>,
    connections: Arc<Semaphore>,
    calls: [Arc<Semaphore>; 3],
}

/// Each kind has its own bound, so that calls which wait for jobs hold up no others.
pub enum CallKind {
    Ordinary,
    Submitting,
    Waiting,
}

impl Default for UserLimits {
    fn default() -> Self {
        let permits = |count| Arc::new(Semaphore::new(count));
        Self {
            name: Mutex::default(),
            connections: permits(MAX_CONNECTIONS_PER_USER),
            calls: MAX_CALLS_PER_USER.map(permits),
        }
    }
}

impl Peer {
    pub fn of(extensions: &http::Extensions) -> Result<Self, Status> {
        extensions.get().cloned().ok_or_else(|| Status::permission_denied("only for commands on this host"))
    }

    pub async fn turn(&self, kind: CallKind) -> Option<OwnedSemaphorePermit> {
        self.limits.calls[kind as usize].clone().acquire_owned().await.ok()
    }

    /// Fails for a user whom this agent does not serve. One without an account goes by their number.
    pub async fn user(&self) -> Result<User, Status> {
        let Self { uid, gid, .. } = *self;
        user::check_servable(uid).map_err(|error| Status::permission_denied(error.to_string()))?;
        let name = self.name().await?.unwrap_or_else(|| uid.to_string());
        Ok(User { uid: Uid(uid), gid, groups: self.groups.clone(), name })
    }

    /// Subordinate uids have no account, and would each be a new user to limits and fair-share.
    pub async fn require_account(&self) -> Result<(), Status> {
        // An agent without root serves nobody but its own user, who in a container often has no account.
        if self.uid == nix::unistd::geteuid().as_raw() || self.name().await?.is_some() {
            return Ok(());
        }
        Err(Status::permission_denied(format!("uid {} has no account on this host, so it runs no job", self.uid)))
    }

    async fn name(&self) -> Result<Option<String>, Status> {
        let known = self.limits.name.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some((name, _)) = known.filter(|(_, since)| since.elapsed() < NAME_KEPT_FOR) {
            return Ok(Some(name));
        }
        let name = look_up(self.uid).await?;
        let found = name.clone().map(|name| (name, Instant::now()));
        *self.limits.name.lock().unwrap_or_else(PoisonError::into_inner) = found;
        Ok(name)
    }
}

/// This may ask a directory server.
async fn look_up(uid: u32) -> Result<Option<String>, Status> {
    let answer = tokio::task::spawn_blocking(move || accounts::entry_of(uid)).await;
    let entry = answer.ok().and_then(Result::ok);
    let entry = entry.ok_or_else(|| Status::unavailable(format!("this host cannot look up the name of uid {uid}")))?;
    Ok(entry.map(|entry| entry.name))
}

pub struct Connection {
    pub socket: UnixStream,
    pub peer: Peer,
}

pub fn connections(listener: UnixListener) -> impl Stream<Item = Connection> {
    futures::stream::unfold((listener, BTreeMap::<_, Arc<UserLimits>>::new()), |(listener, mut by_uid)| async {
        loop {
            let identified = listener.accept().await.and_then(|(socket, _)| {
                let (caller, groups) = (socket.peer_cred()?, sockets::peer_groups(socket.as_fd())?);
                let (pid, uid, gid) = (caller.pid().unwrap_or(0), caller.uid(), caller.gid());
                let limits = by_uid.entry(uid).or_default().clone();
                let permit = limits.connections.clone().try_acquire_owned().ok();
                Ok(permit.map(|it| Connection {
                    socket,
                    peer: Peer { pid, uid, gid, groups, limits, _connection: it.into() },
                }))
            });
            match identified {
                Ok(None) => {}
                Ok(Some(connection)) => return Some((connection, (listener, by_uid))),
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
