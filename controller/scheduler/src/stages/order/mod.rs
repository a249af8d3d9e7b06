//! The third stage: whose turn it is. [`Rank`] has the criteria.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Bound;
use std::sync::Arc;

use rota_model::Moment;
use rota_state::{Class, JobRecord, Payer, Place, Queue, State};

use super::classes::Classes;
use super::may_run::limits::entitled;
use crate::loads::Loads;

/// Every running CPU counts for this much more, so that users take turns from their first job on.
const HEAD_START_MS: u128 = 60_000;

/// The criteria of the order, the weightiest first. The lower rank goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// A negative nice value, which only administrators give. Otherwise 0.
    boost: i32,
    /// The account's use per share. A user without a declared account competes as an account of their own, or else
    /// each new label would put them first.
    account_use: u128,
    /// The user's use per share.
    user_use: u128,
    /// The nice value, and then the age.
    place: Place,
}

/// The first job of a class that has yet to be handed out.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    rank: Rank,
    /// A position in `Order::queues`.
    class: usize,
}

/// Hands out the first job of each class, and the next one only if asked to.
pub struct Order<'a> {
    state: &'a State,
    now: Moment,
    queues: Vec<(&'a Arc<Class>, &'a Queue)>,
    heads: BinaryHeap<Reverse<Head>>,
    /// The job that was last handed out.
    last: Option<Head>,
}

impl<'a> Order<'a> {
    pub fn new(state: &'a State, now: Moment, classes: &Classes<'a>, loads: &Loads) -> Self {
        let mut order = Self { state, now, queues: classes.queues(), heads: BinaryHeap::new(), last: None };
        let heads = (0..order.queues.len()).filter_map(|class| order.head(loads, class, Bound::Unbounded));
        order.heads = heads.map(Reverse).collect();
        order
    }

    pub fn next(&mut self, loads: &Loads) -> Option<&'a Arc<JobRecord>> {
        loop {
            let Reverse(head) = self.heads.pop()?;
            // Use only rises during a pass, so a rank that is out of date is too good. It is put back as it is now.
            let rank = self.rank(loads, self.queues[head.class].0, head.rank.place);
            if rank == head.rank {
                self.last = Some(head);
                return self.state.job(rank.place.id);
            }
            self.heads.push(Reverse(Head { rank, ..head }));
        }
    }

    /// Whether every job that is still to be handed out comes after `job`.
    pub fn has_reached(&self, loads: &Loads, job: &JobRecord) -> bool {
        let own = self.rank(loads, &job.class, Place::of(job));
        self.heads.peek().is_none_or(|Reverse(first)| first.rank >= own)
    }

    /// Gives the last job another turn, for its next task.
    pub fn repeat(&mut self, loads: &Loads) {
        self.go_on(loads, Bound::Included);
    }

    /// Gives a turn to the job after the last one, in its class.
    pub fn advance(&mut self, loads: &Loads) {
        self.go_on(loads, Bound::Excluded);
    }

    fn go_on(&mut self, loads: &Loads, bound: fn(Place) -> Bound<Place>) {
        let Some(last) = self.last.take() else { return };
        if let Some(head) = self.head(loads, last.class, bound(last.rank.place)) {
            self.heads.push(Reverse(head));
        }
    }

    fn head(&self, loads: &Loads, class: usize, from: Bound<Place>) -> Option<Head> {
        let place = self.state.next_in(self.queues[class].1, from)?;
        Some(Head { rank: self.rank(loads, self.queues[class].0, place), class })
    }

    fn rank(&self, loads: &Loads, class: &Class, place: Place) -> Rank {
        let user_use = self.use_per_share(loads, class, &Payer::User(class.user.uid));
        let account_use = match &class.account {
            Some(account) if self.state.config().declared_account(account).is_some() => {
                self.use_per_share(loads, class, &Payer::Account(account.clone()))
            }
            _ => user_use,
        };
        Rank { boost: place.nice.min(0), account_use, user_use, place }
    }

    /// In milliseconds of one CPU.
    fn use_per_share(&self, loads: &Loads, class: &Class, payer: &Payer) -> u128 {
        let load = loads.of(payer);
        let running = load.cpu_ms(self.now) + u128::from(load.cpus) * HEAD_START_MS;
        let past = u128::from(self.state.past_use(payer, self.now));
        let shares = entitled(self.state, class, payer, |it| it.shares).unwrap_or(1).max(1);
        (running + past) / u128::from(shares)
    }
}
