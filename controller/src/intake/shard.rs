//! A shard of the intake: a bounded queue for each sender, drained in turn into log entries.
//!
//! One entry of a shard is in flight at a time. So a lone command goes at once, those that arrive
//! meanwhile share the next entry, and each sender's commands keep their order.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use rota_state::command::Reply;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::JoinHandle;

use crate::error::{Result, Unavailable};

/// A sender whose queue is full waits.
const QUEUED_PER_SENDER: usize = 1024;
const COMMANDS_PER_ENTRY: usize = 512;
const BYTES_PER_ENTRY: usize = 1 << 20;

pub type Outcome = Result<Reply>;

struct Item {
    command: Bytes,
    answer: oneshot::Sender<Outcome>,
    _place: OwnedSemaphorePermit,
}

struct Queue {
    items: VecDeque<Item>,
    places: Arc<Semaphore>,
}

struct Queues<S> {
    by_sender: HashMap<S, Queue>,
    /// The senders that have items.
    turns: VecDeque<S>,
}

struct Shared<S> {
    queues: Mutex<Queues<S>>,
    filled: Notify,
}

pub struct Shard<S> {
    shared: Arc<Shared<S>>,
    drain: JoinHandle<()>,
}

impl<S: Clone + Eq + Hash + Send + 'static> Shard<S> {
    pub fn new<F>(commit: impl Fn(Vec<Bytes>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Vec<Reply>>> + Send,
    {
        let queues = Mutex::new(Queues { by_sender: HashMap::new(), turns: VecDeque::new() });
        let shared = Arc::new(Shared { queues, filled: Notify::new() });
        let source = shared.clone();
        let drain = tokio::spawn(async move {
            loop {
                let (commands, answers): (Vec<_>, Vec<_>) = source.lock().take_entry().into_iter().unzip();
                if commands.is_empty() {
                    source.filled.notified().await;
                    continue;
                }
                match commit(commands).await {
                    Ok(replies) => answers.into_iter().zip(replies).for_each(|(to, reply)| drop(to.send(Ok(reply)))),
                    Err(error) => answers.into_iter().for_each(|to| drop(to.send(Err(error.clone())))),
                }
            }
        });
        Self { shared, drain }
    }

    /// Returns once the command is queued. If the outcome is dropped before its turn, so is the command.
    pub async fn enqueue(&self, sender: S, command: Bytes) -> impl Future<Output = Outcome> + use<S> {
        let places = self.shared.lock().of(&sender).places.clone();
        let (answer, outcome) = oneshot::channel();
        if let Ok(place) = places.acquire_owned().await {
            let mut queues = self.shared.lock();
            let items = &mut queues.of(&sender).items;
            items.push_back(Item { command, answer, _place: place });
            if items.len() == 1 {
                queues.turns.push_back(sender);
            }
            self.shared.filled.notify_one();
        }
        async { outcome.await.unwrap_or_else(|_| Err(Unavailable::LeaderChanged.into())) }
    }
}

impl<S> Drop for Shard<S> {
    fn drop(&mut self) {
        self.drain.abort();
    }
}

impl<S> Shared<S> {
    fn lock(&self) -> MutexGuard<'_, Queues<S>> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: Clone + Eq + Hash> Queues<S> {
    fn of(&mut self, sender: &S) -> &mut Queue {
        let empty = || Queue { items: VecDeque::new(), places: Semaphore::new(QUEUED_PER_SENDER).into() };
        self.by_sender.entry(sender.clone()).or_insert_with(empty)
    }

    fn take_entry(&mut self) -> Vec<(Bytes, oneshot::Sender<Outcome>)> {
        let (mut entry, mut bytes) = (Vec::new(), 0);
        while entry.len() < COMMANDS_PER_ENTRY && bytes < BYTES_PER_ENTRY {
            let Some(sender) = self.turns.pop_front() else { break };
            let queue = self.of(&sender);
            if let Some(Item { command, answer, .. }) = queue.items.pop_front().filter(|it| !it.answer.is_closed()) {
                bytes += command.len();
                entry.push((command, answer));
            }
            if !queue.items.is_empty() {
                self.turns.push_back(sender);
            } else if Arc::strong_count(&queue.places) == 1 {
                self.by_sender.remove(&sender);
            }
        }
        entry
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::sync::mpsc;

    use super::*;

    /// A shard whose entries the test receives, and which commits one for each permit.
    fn shard() -> (Shard<&'static str>, mpsc::UnboundedReceiver<Vec<Bytes>>, Arc<Semaphore>) {
        let ((entries, received), disk) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(0)));
        let syncs = disk.clone();
        let shard = Shard::new(move |commands: Vec<Bytes>| {
            let (replies, disk) = (vec![Ok(Default::default()); commands.len()], disk.clone());
            entries.send(commands).unwrap();
            async move {
                disk.acquire().await.unwrap().forget();
                Ok(replies)
            }
        });
        (shard, received, syncs)
    }

    #[tokio::test]
    async fn a_flood_waits_and_does_not_delay_another_user() {
        let (shard, mut entries, syncs) = shard();
        let mut outcomes = vec![shard.enqueue("flood", "first".into()).await];
        assert_eq!(entries.recv().await.unwrap(), ["first"]);
        for _ in 0..QUEUED_PER_SENDER {
            outcomes.push(shard.enqueue("flood", "more".into()).await);
        }
        assert!(tokio::task::unconstrained(shard.enqueue("flood", "over".into())).now_or_never().is_none());
        outcomes.push(shard.enqueue("other", "other".into()).await);

        syncs.add_permits(10);
        let entry = entries.recv().await.unwrap();
        assert_eq!((entry.len(), &entry[1][..]), (COMMANDS_PER_ENTRY, &b"other"[..]));
        assert!(futures::future::join_all(outcomes).await.iter().all(Result::is_ok));
        assert!(shard.shared.lock().by_sender.is_empty());
    }

    #[tokio::test]
    async fn a_command_whose_sender_gave_up_is_not_committed() {
        let (shard, mut entries, syncs) = shard();
        let _first = shard.enqueue("a", "first".into()).await;
        entries.recv().await.unwrap();
        drop(shard.enqueue("a", "given up".into()).await);
        let _last = shard.enqueue("a", "last".into()).await;
        syncs.add_permits(1);
        assert_eq!(entries.recv().await.unwrap(), ["last"]);
    }
}
