//! Supervisors whose attempt is over, each waiting for another attempt of the same user.
//!
//! One that is taken saves a fork, a folder, a socket and often a script's file. It ends when its connection is closed.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rota_model::{AttemptId, Uid};
use rota_supervisor::spool::{AttemptFolder, Spool};
use tokio::net::UnixStream;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tracing::warn;

const LONGEST_WAIT: Duration = Duration::from_secs(2);
const MAX_WAITING: usize = 1024;

/// The connection on which a supervisor has got its attempt, and told of its end.
pub struct FirstConnection {
    pub socket: UnixStream,
    pub uid: Uid,
}

struct Waiting {
    connection: FirstConnection,
    folder: AttemptFolder,
    until: Instant,
}

#[derive(Default)]
struct Queue {
    /// The one that has waited longest is first.
    waiting: VecDeque<Waiting>,
    is_watched: bool,
}

#[derive(Clone)]
pub struct IdleSupervisors {
    spool: Spool,
    queue: Arc<Mutex<Queue>>,
}

impl IdleSupervisors {
    pub fn new(spool: Spool) -> Self {
        spool.remove_idle();
        Self { spool, queue: Arc::default() }
    }

    /// Moves the folder of one of this user's to `folder`, and gives its connection.
    pub fn take(&self, uid: Uid, folder: &AttemptFolder) -> Option<UnixStream> {
        let mut queue = lock(&self.queue);
        // The latest, so that those which are not needed run out of time.
        let position = queue.waiting.iter().rposition(|it| it.connection.uid == uid)?;
        queue.waiting[position].folder.rename_to(folder).ok()?;
        Some(queue.waiting.remove(position)?.connection.socket)
    }

    /// For an attempt whose end is committed. Drops its record, and lets its supervisor wait if that has stayed.
    pub async fn put(&self, id: AttemptId, connection: Option<FirstConnection>) {
        let (folder, idle) = (self.spool.attempt(id), self.spool.idle_after(id));
        let has_stayed =
            |it: &FirstConnection| it.socket.try_read(&mut [0]).is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
        let has_room = lock(&self.queue).waiting.len() < MAX_WAITING;
        let Some(connection) = connection.filter(|it| has_room && has_stayed(it)) else { return remove(folder).await };
        if folder.rename_to(&idle).is_err() {
            return remove(folder).await;
        }
        if idle.tidy().is_err() {
            return remove(idle).await;
        }
        let mut queue = lock(&self.queue);
        queue.waiting.push_back(Waiting { connection, folder: idle, until: Instant::now() + LONGEST_WAIT });
        if !std::mem::replace(&mut queue.is_watched, true) {
            tokio::spawn(end_the_unneeded(self.queue.clone()));
        }
    }
}

/// Returns when none is left.
async fn end_the_unneeded(queue: Arc<Mutex<Queue>>) {
    loop {
        sleep(LONGEST_WAIT / 4).await;
        let (unneeded, is_watched) = {
            let mut queue = lock(&queue);
            let count = queue.waiting.partition_point(|it| it.until <= Instant::now());
            queue.is_watched = count < queue.waiting.len();
            (queue.waiting.drain(..count).map(|it| it.folder).collect::<Vec<_>>(), queue.is_watched)
        };
        for folder in unneeded {
            remove(folder).await;
        }
        if !is_watched {
            return;
        }
    }
}

async fn remove(folder: AttemptFolder) {
    if let Ok(Err(error)) = spawn_blocking(move || folder.remove()).await
        && error.kind() != ErrorKind::NotFound
    {
        warn!(%error, "cannot remove an attempt's folder");
    }
}

fn lock(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    queue.lock().unwrap_or_else(PoisonError::into_inner)
}
