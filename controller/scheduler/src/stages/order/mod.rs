//! The third stage: whose turn it is.
//!
//! Each user's jobs stand in a line, by nice value and age. The lines of an account compete by the [`Rank`] of their
//! first jobs, and the winner then competes for the account among its siblings, and so on up to the root.

mod fair_tree;
mod loads;
mod overdue;
mod rank;
mod weighted;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Bound;
use std::sync::Arc;

use rota_model::{AccountName, Moment, PartitionName};
use rota_state::{Class, JobRecord, Place, Queue, State};

pub use self::fair_tree::{Contest, standings};
pub use self::overdue::{OVERDUE, Stake, weight_of_owner};
use self::rank::Rank;
pub use self::rank::{Ranking, TOP_PRIORITY};
pub use self::weighted::Weighing;

/// Hands out the first job of each class, and the next one only if asked to.
pub struct Order<'a> {
    state: &'a State,
    tier: u32,
    queues: Vec<&'a Queue>,
    /// For each of those, the job whose turn is next. Under weights, each is looked at several times.
    firsts: Vec<&'a Arc<JobRecord>>,
    lines: Vec<Line>,
    /// The root is the first, and each comes after the one above it.
    branches: Vec<Branch<'a>>,
    /// The job that was last handed out, with its line. That line and the branches above it are out of their contests.
    last: Option<(Head, usize)>,
}

struct Line {
    /// The first job of each of its classes that has yet to be handed out.
    heads: BinaryHeap<Reverse<Head>>,
    branch: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    topped: Reverse<Option<Moment>>,
    place: Place,
    /// A position in `Order::queues`.
    queue: usize,
}

/// An account in which jobs wait.
#[derive(Default)]
struct Branch<'a> {
    /// Its name and the branch above it, unless it is the root.
    place_in_tree: Option<(&'a AccountName, usize)>,
    contest: BinaryHeap<Reverse<(Rank, Contender)>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Contender {
    Line(usize),
    Branch(usize),
}

impl<'a> Order<'a> {
    /// For classes that compete for the partitions of one tier.
    pub fn new(
        state: &'a State,
        tier: u32,
        classes: Vec<(&'a Arc<Class>, &'a Queue)>,
        ranking: &mut Ranking<'a>,
    ) -> Self {
        let (mut queues, mut lines, mut by_owner) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let mut firsts = Vec::new();
        for (class, queue) in classes {
            let Some(place) = state.next_in(queue, Bound::Unbounded) else { continue };
            let head = Head { topped: Reverse(class.request.terms.topped), place, queue: queues.len() };
            // Under weights, two classes of one user may have any two priorities.
            if ranking.weighing.is_some() {
                lines.push(BinaryHeap::from([Reverse(head)]));
            } else {
                let owner =
                    (class.user.uid, state.rulebook().declared_account(class), ranking.stated_priorities(class));
                by_owner.entry(owner).or_default().push((head, &class.request.partitions));
            }
            queues.push(queue);
            firsts.push(job_at(state, place));
        }
        let mut order =
            Self { state, tier, queues, firsts, lines: Vec::new(), branches: vec![Branch::default()], last: None };
        let mut branches = BTreeMap::new();
        lines.extend(by_owner.into_values().flat_map(|heads| lines_of(state, heads, ranking)));
        for (line, heads) in lines.into_iter().enumerate() {
            order.lines.push(Line { heads, branch: 0 });
            let first = order.first_of(line).expect("a line begins with a job");
            ranking.add_waiting(first);
            for account in ranking.path(&first.class) {
                let above = order.lines[line].branch;
                order.lines[line].branch = *branches.entry(account).or_insert_with(|| {
                    order.branches.push(Branch { place_in_tree: Some((account, above)), ..Branch::default() });
                    order.branches.len() - 1
                });
            }
        }
        (0..order.lines.len()).for_each(|line| order.enter_line(line, ranking));
        (0..order.branches.len()).rev().for_each(|branch| _ = order.enter_branch(branch, ranking));
        order
    }

    pub fn next(&mut self, ranking: &Ranking) -> Option<&'a Arc<JobRecord>> {
        if let Some((_, line)) = self.last.take() {
            self.put_back(line, ranking);
        }
        loop {
            let (rank, line) = self.take_winner()?;
            let job = self.first_of(line)?;
            // Use only rises during a pass, so a rank that is out of date is too good. It is put back as it is now.
            if !ranking.has_changed(job) || self.rank(job, ranking) == rank {
                self.last = self.lines[line].heads.pop().map(|Reverse(head)| (head, line));
                return Some(job);
            }
            self.put_back(line, ranking);
        }
    }

    /// Gives the class of the last job another turn, with its first job from a place on.
    pub fn resume(&mut self, from: Bound<Place>) {
        let Some((head, line)) = self.last else { return };
        if let Some(place) = self.state.next_in(self.queues[head.queue], from) {
            self.lines[line].heads.push(Reverse(Head { place, ..head }));
            self.firsts[head.queue] = job_at(self.state, place);
        }
    }

    /// Whether the last job's owner has others waiting. Those that a cancel has yet to reach may count.
    pub fn has_more_in_line(&self) -> bool {
        self.last.is_some_and(|(Head { place, queue, .. }, line)| {
            !self.lines[line].heads.is_empty() || self.queues[queue].get_max().is_some_and(|last| *last > place)
        })
    }

    fn first_of(&self, line: usize) -> Option<&'a Arc<JobRecord>> {
        Some(self.firsts[self.lines[line].heads.peek()?.0.queue])
    }

    fn rank(&self, job: &JobRecord, ranking: &Ranking) -> Rank {
        if self.lines.len() == 1 { Rank::alone(Place::of(job)) } else { ranking.rank(job, self.tier) }
    }

    /// Goes down from the root, and takes each winner out of its contest.
    fn take_winner(&mut self) -> Option<(Rank, usize)> {
        let mut branch = 0;
        loop {
            match self.branches[branch].contest.pop()?.0 {
                (rank, Contender::Line(line)) => return Some((rank, line)),
                (_, Contender::Branch(below)) => branch = below,
            }
        }
    }

    fn put_back(&mut self, line: usize, ranking: &Ranking) {
        self.enter_line(line, ranking);
        let mut branch = self.lines[line].branch;
        while let Some(above) = self.enter_branch(branch, ranking) {
            branch = above;
        }
    }

    fn enter_line(&mut self, line: usize, ranking: &Ranking) {
        if let Some(job) = self.first_of(line) {
            let rank = self.rank(job, ranking);
            self.branches[self.lines[line].branch].contest.push(Reverse((rank, Contender::Line(line))));
        }
    }

    /// Gives the branch above it.
    fn enter_branch(&mut self, branch: usize, ranking: &Ranking) -> Option<usize> {
        let (account, above) = self.branches[branch].place_in_tree?;
        if let Some(&Reverse((best, _))) = self.branches[branch].contest.peek() {
            let rank = ranking.rank_of_account(account, best);
            self.branches[above].contest.push(Reverse((rank, Contender::Branch(branch))));
        }
        Some(above)
    }
}

fn job_at(state: &State, place: Place) -> &Arc<JobRecord> {
    state.job(place.id).expect("a place is of a queued job")
}

/// An owner's jobs stand in one line. Once one is old enough to be overdue they have a line for each partition, or it
/// could be kept back by a job for other nodes.
fn lines_of(
    state: &State,
    heads: Vec<(Head, &Vec<PartitionName>)>,
    ranking: &Ranking,
) -> Vec<BinaryHeap<Reverse<Head>>> {
    let is_old = |(head, _): &(Head, _)| state.job(head.place.id).is_some_and(|job| ranking.is_old(job));
    let is_split = heads.iter().any(|(_, partitions)| *partitions != heads[0].1) && heads.iter().any(is_old);
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for (head, partitions) in heads {
        lines.entry(partitions.first().filter(|_| is_split)).or_default().push(Reverse(head));
    }
    lines.into_values().map(BinaryHeap::from).collect()
}
