//! Asks the agents what their nodes and jobs use now. Only the leader has their streams, and it keeps no job's sample.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rota_model::{JobId, live};
use rota_proto::{JobSamples, NEW_LEVEL, NodeLoads, NodeSample, SampleJobsRequest, SampleOrder};
use rota_state::State;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

/// A node that has so many orders to answer gets no further one, and counts as not answering.
const MAX_OPEN_ORDERS: usize = 32;
/// Loads are asked for anew after this time, or after that for each node if it is longer. So however many callers
/// there are, the leader gets about 300 a second at most.
const LOADS_KEPT: Duration = Duration::from_secs(2);
const LOADS_KEPT_PER_NODE: Duration = Duration::from_millis(3);

type Question = (SampleOrder, oneshot::Sender<NodeSample>);

#[derive(Default)]
pub struct Sampler {
    nodes: Mutex<BTreeMap<String, mpsc::Sender<Question>>>,
    /// With the time until which they hold. It is locked while the nodes are asked.
    loads: tokio::sync::Mutex<Option<(Instant, NodeLoads)>>,
}

/// A node's end of the sampler, for as long as its stream lasts.
pub struct Questions {
    new: mpsc::Receiver<Question>,
    open: BTreeMap<u64, oneshot::Sender<NodeSample>>,
}

impl Sampler {
    /// An agent of the last release would never answer, so it is never asked.
    pub fn connect(&self, node: &str, max_level: u32) -> Questions {
        let (sender, new) = mpsc::channel(MAX_OPEN_ORDERS);
        if max_level >= NEW_LEVEL {
            self.nodes().insert(node.into(), sender);
        }
        Questions { new, open: BTreeMap::new() }
    }

    pub async fn jobs(&self, state: &State, SampleJobsRequest { jobs, with_tasks }: SampleJobsRequest) -> JobSamples {
        let mut by_node = BTreeMap::<&str, Vec<u64>>::new();
        for attempt in jobs.iter().filter_map(|&id| state.ledger().attempt(state.job(JobId(id))?.attempt())) {
            attempt.held_shares().for_each(|(_, share)| by_node.entry(&share.node).or_default().push(attempt.id.job.0));
        }
        let orders =
            by_node.iter().map(|(&node, jobs)| (node, SampleOrder { number: 0, jobs: jobs.clone(), with_tasks }));
        let mut shares = Vec::new();
        for (node, sample) in self.ask(orders.collect(), live::patience(with_tasks)).await {
            // A node speaks only of itself, and of the jobs that it was asked about.
            shares.extend(sample.shares.into_iter().filter(|it| it.node == node && by_node[node].contains(&it.job)));
        }
        JobSamples { shares }
    }

    pub async fn loads(&self, state: &State) -> NodeLoads {
        let mut kept = self.loads.lock().await;
        if let Some((_, loads)) = kept.as_ref().filter(|(until, _)| *until > Instant::now()) {
            return loads.clone();
        }
        let orders = state.ledger().nodes().map(|node| (node.name(), SampleOrder::default())).collect();
        let samples = self.ask(orders, live::patience(false)).await;
        let loads = samples.into_iter().filter_map(|(node, sample)| Some((node.to_owned(), sample.load?))).collect();
        let lifetime = LOADS_KEPT.max(LOADS_KEPT_PER_NODE * state.ledger().node_count() as u32);
        kept.insert((Instant::now() + lifetime, NodeLoads { loads })).1.clone()
    }

    /// The answers that have come in time.
    async fn ask<'a>(&self, orders: Vec<(&'a str, SampleOrder)>, patience: Duration) -> BTreeMap<&'a str, NodeSample> {
        let answers = FuturesUnordered::new();
        for (node, order) in orders {
            let (sender, answer) = oneshot::channel();
            if self.nodes().get(node).is_some_and(|questions| questions.try_send((order, sender)).is_ok()) {
                answers.push(async move { Some((node, answer.await.ok()?)) });
            }
        }
        answers.take_until(sleep(patience)).filter_map(std::future::ready).collect().await
    }

    fn nodes(&self) -> MutexGuard<'_, BTreeMap<String, mpsc::Sender<Question>>> {
        self.nodes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Questions {
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<SampleOrder> {
        loop {
            let (order, asker) = self.new.recv().await?;
            self.open.retain(|_, asker| !asker.is_closed());
            if self.open.len() < MAX_OPEN_ORDERS {
                // Random, since an answer to an earlier stream may come on this one.
                let number = rand::random();
                self.open.insert(number, asker);
                return Some(SampleOrder { number, ..order });
            }
        }
    }

    pub fn answer(&mut self, sample: NodeSample) {
        if let Some(asker) = self.open.remove(&sample.number) {
            let _ = asker.send(sample);
        }
    }
}
