//! What the PMIx servers of a step say to each other. Requests and letters in, effects out.
//!
//! The first node of a fence gathers what the others bring, and hands the whole to each.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rota_proto::letter::Message;
use rota_proto::{PmixData, PmixFence, PmixWorld};

/// Nodes go by their position in the step. `R` stands for ranks of this node that wait.
#[derive(Debug, PartialEq)]
pub enum Effect<R> {
    Send(Vec<u32>, Message),
    Reply(R, Option<Vec<u8>>),
    /// Another node wants what this rank has published.
    LookUp {
        rank: u32,
        node: u32,
    },
}

type Ranks = Vec<u32>;

pub struct Correspondence<R> {
    node_of_rank: BTreeMap<u32, u32>,
    node_count: u32,
    fences: Queues<Ranks, R>,
    fetches: Queues<u32, R>,
    /// What each node has brought to the fences that this one gathers.
    arrivals: BTreeMap<Ranks, Queues<u32, Vec<u8>>>,
}

impl<R> Correspondence<R> {
    pub fn new(world: &PmixWorld) -> Self {
        let placed = world.nodes.iter().zip(0..).flat_map(|(node, at)| node.ranks.iter().map(move |&rank| (rank, at)));
        Self {
            node_of_rank: placed.collect(),
            node_count: world.nodes.len() as u32,
            fences: Queues::default(),
            fetches: Queues::default(),
            arrivals: BTreeMap::new(),
        }
    }

    /// No `ranks` stand for all.
    pub fn fence(&mut self, mut ranks: Ranks, data: Vec<u8>, waiting: R) -> Effect<R> {
        ranks.sort_unstable();
        ranks.dedup();
        let Some(&first) = self.nodes_of(&ranks).first() else { return Effect::Reply(waiting, None) };
        self.fences.push(ranks.clone(), waiting);
        Effect::Send(vec![first], Message::Arrived(PmixFence { ranks, data }))
    }

    pub fn fetch(&mut self, rank: u32, waiting: R) -> Effect<R> {
        let Some(&node) = self.node_of_rank.get(&rank) else { return Effect::Reply(waiting, None) };
        self.fetches.push(rank, waiting);
        Effect::Send(vec![node], Message::Wanted(rank))
    }

    pub fn read(&mut self, sender: u32, letter: Message) -> Option<Effect<R>> {
        Some(match letter {
            Message::Arrived(fence) => self.gather(sender, fence)?,
            Message::Released(PmixFence { ranks, data }) => Effect::Reply(self.fences.pop(&ranks)?, Some(data)),
            Message::Wanted(rank) => Effect::LookUp { rank, node: sender },
            Message::Found(PmixData { rank, data }) => Effect::Reply(self.fetches.pop(&rank)?, data),
        })
    }

    fn gather(&mut self, sender: u32, PmixFence { ranks, data }: PmixFence) -> Option<Effect<R>> {
        let expected = if ranks.is_empty() { self.node_count as usize } else { self.nodes_of(&ranks).len() };
        let arrivals = self.arrivals.entry(ranks.clone()).or_default();
        arrivals.push(sender, data);
        if arrivals.0.len() < expected {
            return None;
        }
        let nodes: Vec<_> = arrivals.0.keys().copied().collect();
        let data = nodes.iter().filter_map(|node| arrivals.pop(node)).collect::<Vec<_>>().concat();
        if arrivals.0.is_empty() {
            self.arrivals.remove(&ranks);
        }
        Some(Effect::Send(nodes, Message::Released(PmixFence { ranks, data })))
    }

    /// None if a rank is not of this step.
    fn nodes_of(&self, ranks: &[u32]) -> BTreeSet<u32> {
        if ranks.is_empty() {
            return (0..self.node_count).collect();
        }
        ranks.iter().map(|rank| self.node_of_rank.get(rank).copied()).collect::<Option<_>>().unwrap_or_default()
    }
}

/// None of them is empty.
struct Queues<K, V>(BTreeMap<K, VecDeque<V>>);

impl<K, V> Default for Queues<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V> Queues<K, V> {
    fn push(&mut self, key: K, value: V) {
        self.0.entry(key).or_default().push_back(value);
    }

    fn pop(&mut self, key: &K) -> Option<V> {
        let queue = self.0.get_mut(key)?;
        let first = queue.pop_front();
        if queue.is_empty() {
            self.0.remove(key);
        }
        first
    }
}

#[cfg(test)]
mod tests {
    use rota_proto::PmixNode;

    use super::*;

    /// Ranks 0 and 3 are on node 0, 1 on node 1, and 2 on node 2.
    fn node() -> Correspondence<&'static str> {
        let nodes = [vec![0, 3], vec![1], vec![2]].map(|ranks| PmixNode { name: String::new(), ranks }).into();
        Correspondence::new(&PmixWorld { nodes, ..PmixWorld::default() })
    }

    fn fence(ranks: &[u32], data: &str) -> PmixFence {
        PmixFence { ranks: ranks.into(), data: data.into() }
    }

    #[test]
    fn a_fence_of_some_ranks_concerns_only_their_nodes() {
        let mut second = node();
        assert_eq!(
            second.fence(vec![2, 1], "b".into(), "some"),
            Effect::Send(vec![1], Message::Arrived(fence(&[1, 2], "b")))
        );
        assert_eq!(second.fence(vec![], "b".into(), "all"), Effect::Send(vec![0], Message::Arrived(fence(&[], "b"))));
        assert_eq!(second.read(2, Message::Arrived(fence(&[1, 2], "c"))), None);
        let released = Message::Released(fence(&[1, 2], "bc"));
        assert_eq!(
            second.read(1, Message::Arrived(fence(&[1, 2], "b"))),
            Some(Effect::Send(vec![1, 2], released.clone()))
        );
        assert_eq!(second.read(1, released), Some(Effect::Reply("some", Some("bc".into()))));
    }

    #[test]
    fn a_node_that_is_a_fence_ahead_counts_once_for_each() {
        let mut first = node();
        let mut arrive = |sender, data| first.read(sender, Message::Arrived(fence(&[], data)));
        let released = |data| Some(Effect::Send(vec![0, 1, 2], Message::Released(fence(&[], data))));
        assert_eq!(
            [arrive(1, "b"), arrive(1, "B"), arrive(0, "a"), arrive(2, "c")],
            [None, None, None, released("abc")]
        );
        assert_eq!([arrive(2, "C"), arrive(0, "A")], [None, released("ABC")]);
    }

    #[test]
    fn a_rank_that_the_step_lacks_is_not_waited_for() {
        assert_eq!(node().fetch(4, "fetch"), Effect::Reply("fetch", None));
        assert_eq!(node().fence(vec![0, 4], Vec::new(), "fence"), Effect::Reply("fence", None));
    }
}
