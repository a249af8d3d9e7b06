//! This controller's copy of the state: the latest view of it, and who waits for which change.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rota_model::JobId;
use rota_state::State;
use tokio::sync::{Notify, watch};

use crate::forecasts::Forecasts;
use crate::store::History;

/// The state as of one entry of the log. It never changes, and holds nobody up.
#[derive(Clone, Default)]
pub struct View {
    pub state: Arc<State>,
    pub applied: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// A job, or any task of an array.
    Job(JobId),
    /// A node's orders.
    Node(String),
}

pub struct Replica {
    pub history: History,
    pub forecasts: Arc<Forecasts>,
    view: watch::Sender<View>,
    listeners: Mutex<HashMap<Topic, Vec<Listener>>>,
}

/// A subscription, and the place of the topic in it.
type Listener = (Arc<Inbox>, usize);

#[derive(Default)]
struct Inbox {
    changed: Mutex<BTreeSet<usize>>,
    wake: Notify,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Replica {
    pub fn new(history: History, view: View) -> Self {
        Self { history, forecasts: Arc::default(), view: watch::Sender::new(view), listeners: Mutex::default() }
    }

    /// It may lag behind the cluster.
    pub fn view(&self) -> View {
        self.view.borrow().clone()
    }

    pub fn state(&self) -> Arc<State> {
        self.view().state
    }

    pub fn views(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    /// Waits until the entry at `index` is applied.
    pub async fn at(&self, index: u64) -> Arc<State> {
        let _ = self.views().wait_for(|view| view.applied >= Some(index)).await;
        self.state()
    }

    pub fn publish(&self, view: View, changed: &[Topic]) {
        self.view.send_replace(view);
        let listeners = lock(&self.listeners);
        changed.iter().filter_map(|topic| listeners.get(topic)).flatten().for_each(notify);
    }

    /// For a state from a snapshot, in which anything may have changed.
    pub fn publish_anew(&self, view: View) {
        self.view.send_replace(view);
        lock(&self.listeners).values().flatten().for_each(notify);
    }

    /// Subscribe first and read afterwards, and no change is missed.
    pub fn subscribe(self: &Arc<Self>, topics: Vec<Topic>) -> Subscription {
        let (inbox, mut listeners) = (Arc::<Inbox>::default(), lock(&self.listeners));
        for (position, topic) in topics.iter().enumerate() {
            listeners.entry(topic.clone()).or_default().push((inbox.clone(), position));
        }
        Subscription { replica: self.clone(), topics, inbox }
    }
}

fn notify((inbox, position): &Listener) {
    lock(&inbox.changed).insert(*position);
    inbox.wake.notify_one();
}

pub struct Subscription {
    replica: Arc<Replica>,
    topics: Vec<Topic>,
    inbox: Arc<Inbox>,
}

impl Subscription {
    /// The positions of the topics that have changed since the last call.
    pub async fn changed(&mut self) -> BTreeSet<usize> {
        self.inbox.wake.notified().await;
        std::mem::take(&mut lock(&self.inbox.changed))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut all = lock(&self.replica.listeners);
        for topic in &self.topics {
            let Some(listeners) = all.get_mut(topic) else { continue };
            listeners.retain(|(inbox, _)| !Arc::ptr_eq(inbox, &self.inbox));
            if listeners.is_empty() {
                all.remove(topic);
            }
        }
    }
}
