//! The third stage: whose turn it is.
//!
//! Each user's jobs stand in a line, by nice value and age. The first jobs of the lines compete by their [`Rank`].

mod loads;
mod overdue;
mod rank;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Bound;
use std::sync::Arc;

use rota_model::PartitionName;
use rota_state::{Class, JobRecord, Place, Queue, State};

pub use self::overdue::OVERDUE;
use self::rank::Rank;
pub use self::rank::Ranking;

/// Hands out the first job of each class, and the next one only if asked to.
pub struct Order<'a> {
    state: &'a State,
    queues: Vec<&'a Queue>,
    /// For each user and account, the first job of each of their classes that has yet to be handed out.
    lines: Vec<Line>,
    /// The lines that are not empty, apart from that of `last`.
    turns: BinaryHeap<Reverse<(Rank, usize)>>,
    /// The job that was last handed out, with its line.
    last: Option<(Head, usize)>,
}

type Line = BinaryHeap<Reverse<Head>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    place: Place,
    /// A position in `Order::queues`.
    queue: usize,
}

impl<'a> Order<'a> {
    pub fn new(
        state: &'a State,
        classes: impl Iterator<Item = (&'a Arc<Class>, &'a Queue)>,
        ranking: &mut Ranking<'a>,
    ) -> Self {
        let (mut queues, mut by_owner) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (class, queue) in classes {
            let Some(place) = state.next_in(queue, Bound::Unbounded) else { continue };
            let owner = (class.user.uid, state.declared_account(class));
            by_owner.entry(owner).or_default().push((Head { place, queue: queues.len() }, &class.request.partitions));
            queues.push(queue);
        }
        let lines = by_owner.into_values().flat_map(|heads| lines_of(state, heads, ranking)).collect();
        let mut order = Self { state, queues, lines, turns: BinaryHeap::new(), last: None };
        for line in 0..order.lines.len() {
            ranking.add_waiting(order.first_of(line).expect("a line begins with a job"));
            order.queue_up(line, ranking);
        }
        order
    }

    pub fn next(&mut self, ranking: &Ranking) -> Option<&'a Arc<JobRecord>> {
        if let Some((_, line)) = self.last.take() {
            self.queue_up(line, ranking);
        }
        loop {
            let Reverse((rank, line)) = self.turns.pop()?;
            let job = self.first_of(line)?;
            // Use only rises during a pass, so a rank that is out of date is too good. It is put back as it is now.
            if !ranking.has_changed() || ranking.rank(job) == rank {
                self.last = self.lines[line].pop().map(|Reverse(head)| (head, line));
                return Some(job);
            }
            self.queue_up(line, ranking);
        }
    }

    /// Gives the class of the last job another turn, with its first job from a place on.
    pub fn resume(&mut self, from: Bound<Place>) {
        let Some((Head { queue, .. }, line)) = self.last else { return };
        if let Some(place) = self.state.next_in(self.queues[queue], from) {
            self.lines[line].push(Reverse(Head { place, queue }));
        }
    }

    /// Whether the last job's owner has others waiting.
    pub fn has_more_in_line(&self) -> bool {
        self.last.is_some_and(|(Head { place, queue }, line)| {
            !self.lines[line].is_empty() || self.state.next_in(self.queues[queue], Bound::Excluded(place)).is_some()
        })
    }

    fn first_of(&self, line: usize) -> Option<&'a Arc<JobRecord>> {
        self.state.job(self.lines[line].peek()?.0.place.id)
    }

    fn queue_up(&mut self, line: usize, ranking: &Ranking) {
        if let Some(job) = self.first_of(line) {
            self.turns.push(Reverse((ranking.rank(job), line)));
        }
    }
}

/// An owner's jobs stand in one line. Once one is old enough to be overdue they have a line for each partition, or it
/// could be kept back by a job for other nodes.
fn lines_of(state: &State, heads: Vec<(Head, &Vec<PartitionName>)>, ranking: &Ranking) -> Vec<Line> {
    let is_old = |(head, _): &(Head, _)| state.job(head.place.id).is_some_and(|job| ranking.is_old(job));
    let is_split = heads.iter().any(|(_, partitions)| *partitions != heads[0].1) && heads.iter().any(is_old);
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for (head, partitions) in heads {
        lines.entry(partitions.first().filter(|_| is_split)).or_default().push(Reverse(head));
    }
    lines.into_values().map(Line::from).collect()
}
