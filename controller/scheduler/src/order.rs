//! The order of the queue: fair-share of the account, then of the user, then `--nice`, then age.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Bound;
use std::sync::Arc;

use rota_proto::Allocation;
use rota_proto::log::Class;
use rota_state::{Job, Load, Payer, Place, Queue, State};

use crate::limits::entitled;

/// Every running CPU counts for this much more, so that users take turns from their first job on.
const HEAD_START_MS: u128 = 60_000;

/// What runs, with this pass's starts.
pub struct Loads<'a> {
    state: &'a State,
    now_ms: u64,
    changed: BTreeMap<Payer, Load>,
}

impl<'a> Loads<'a> {
    pub fn new(state: &'a State, now_ms: u64) -> Self {
        Self { state, now_ms, changed: BTreeMap::new() }
    }

    pub fn of(&self, payer: &Payer) -> Load {
        self.changed.get(payer).copied().unwrap_or_else(|| self.state.ledger().load(payer))
    }

    pub fn add(&mut self, class: &Class, allocation: &Allocation) {
        for payer in Payer::all_of(class) {
            let mut load = self.of(&payer);
            load.add(allocation);
            self.changed.insert(payer, load);
        }
    }

    /// Use per share, of the account and of the user. A user without a declared account is one alone, or else each
    /// new label would put them first.
    fn standing(&self, class: &Class) -> [u128; 2] {
        let is_declared = self.state.config().declared_account(&class.account).is_some();
        let payers = Payer::all_of(class).filter(|payer| is_declared || matches!(payer, Payer::User(_)));
        let mut standings = payers.map(|payer| {
            let load = self.of(&payer);
            let running = load.cpu_ms(self.now_ms) + u128::from(load.cpus) * HEAD_START_MS;
            let shares = entitled(self.state, class, &payer, |it| it.shares).unwrap_or(1).max(1);
            (running + u128::from(self.state.past_use(&payer, self.now_ms))) / u128::from(shares)
        });
        let first = standings.next().unwrap_or(0);
        [first, standings.next().unwrap_or(first)]
    }
}

/// Lower goes first. A negative `--nice`, which only administrators give, outranks fair-share.
type Rank = (i32, [u128; 2], Place);

/// Hands out the first job of each class, and the next one only if asked to.
pub struct Order<'a> {
    state: &'a State,
    classes: Vec<(&'a Arc<Class>, &'a Queue)>,
    heads: BinaryHeap<Reverse<(Rank, usize)>>,
    /// The class and the place of the job that was last handed out.
    last: Option<(usize, Place)>,
}

impl<'a> Order<'a> {
    pub fn new(state: &'a State, loads: &Loads) -> Self {
        let classes: Vec<_> = state.queues().collect();
        let heads = classes.iter().enumerate().filter_map(|(i, (class, queue))| {
            Some(Reverse((rank(loads, class, state.next_in(queue, Bound::Unbounded)?), i)))
        });
        Self { state, heads: heads.collect(), classes, last: None }
    }

    pub fn next(&mut self, loads: &Loads) -> Option<&'a Arc<Job>> {
        loop {
            let Reverse((queued_as, i)) = self.heads.pop()?;
            let place = queued_as.2;
            // Standings only rise during a pass, so a rank that is out of date is one too good.
            let present = rank(loads, self.classes[i].0, place);
            if present == queued_as {
                self.last = Some((i, place));
                return self.state.job(place.id);
            }
            self.heads.push(Reverse((present, i)));
        }
    }

    /// Whether every job that is still to be handed out comes after `job`.
    pub fn has_reached(&self, loads: &Loads, job: &Job) -> bool {
        let own = rank(loads, &job.class, Place::of(job));
        self.heads.peek().is_none_or(|Reverse((first, _))| *first >= own)
    }

    /// Brings the last job round again, for its next task.
    pub fn repeat(&mut self, loads: &Loads) {
        self.go_on(loads, Bound::Included);
    }

    /// Brings round the job after the last one, in its class.
    pub fn advance(&mut self, loads: &Loads) {
        self.go_on(loads, Bound::Excluded);
    }

    fn go_on(&mut self, loads: &Loads, bound: fn(Place) -> Bound<Place>) {
        let Some((i, place)) = self.last.take() else { return };
        let (class, queue) = self.classes[i];
        if let Some(next) = self.state.next_in(queue, bound(place)) {
            self.heads.push(Reverse((rank(loads, class, next), i)));
        }
    }
}

fn rank(loads: &Loads, class: &Class, place: Place) -> Rank {
    (place.nice.min(0), loads.standing(class), place)
}
