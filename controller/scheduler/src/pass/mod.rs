//! One pass over the queue: takes each job through the stages, starts what fits, and reserves for the first jobs that
//! do not.
//!
//! One failed fit dismisses a whole class, so a pass costs what it starts, not what is queued.

mod backfill;
mod diagnosis;

use std::cell::RefCell;

use imbl::OrdSet;
use rota_model::{Allocation, Amounts, Moment, Partition};
use rota_state::command::{Plan, Start};
use rota_state::{Class, JobRecord, State, request_hash};

pub use self::diagnosis::{NodeWait, Prospect};
use crate::loads::Loads;
use crate::query::Query;
use crate::stages::choose_nodes::{self, Placement, SortedOffers};
use crate::stages::classes::Classes;
use crate::stages::filter_nodes::NodeFilter;
use crate::stages::fit::Fitter;
use crate::stages::may_run::limits::Use;
use crate::stages::may_run::{self, Denial};
use crate::stages::order::Order;
use crate::timeline::{Claim, Pool, Timeline};

/// These keep a plan within one log entry, and a pass short.
const MOST_SHARES: usize = 2048;
const MOST_BLOCKED: usize = 1000;
const MOST_SKIPPED: usize = 10_000;

/// What to start now. `absent` names the nodes whose agents the leader cannot reach.
pub fn plan(state: &State, now: Moment, absent: &OrdSet<String>) -> Plan {
    let mut pass = Pass::new(state, now, NodeFilter { absent: absent.clone(), ..NodeFilter::default() });
    pass.run(None);
    pass.plan
}

/// What stopped a job whose turn it was.
#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    Denied(Denial),
    /// No nodes could be chosen. [`Pass::node_wait`] has the numbers, which take more work.
    NoRoom,
}

/// The first job of a class that did not start.
pub struct Blocked<'a> {
    pub job: &'a JobRecord,
    pub stop: Stop,
    pub expected_start: Option<Moment>,
}

pub struct Pass<'a> {
    pub state: &'a State,
    pub timeline: Timeline<'a>,
    pub plan: Plan,
    /// In the order of the queue.
    pub blocked: Vec<Blocked<'a>>,
    classes: Classes<'a>,
    loads: Loads<'a>,
    filter: NodeFilter<'a>,
    /// Only a cache, so trying a job needs no more than a shared reference to the pass.
    sorted_offers: RefCell<SortedOffers>,
    fitter: Fitter,
    /// How many shares of nodes the plan has, and how many jobs have a reserved start.
    shares: usize,
    backfill_reservations: u64,
}

impl<'a> Pass<'a> {
    pub fn new(state: &'a State, now: Moment, filter: NodeFilter<'a>) -> Self {
        Self {
            state,
            timeline: Timeline::new(state, now),
            plan: Plan::default(),
            blocked: Vec::new(),
            classes: Classes::new(state),
            loads: Loads::new(state),
            filter,
            sorted_offers: RefCell::default(),
            fitter: Fitter::default(),
            shares: 0,
            backfill_reservations: 0,
        }
    }

    /// Goes through the queue, or through the part of it that is ahead of `until`.
    pub fn run(&mut self, until: Option<&JobRecord>) {
        let state = self.state;
        // Jobs that were promised their place go before the order.
        for job in state.header().promised.iter().filter_map(|&id| state.job(id)) {
            if until.is_some_and(|last| last.id == job.id) {
                return;
            }
            if job.is_ready() && self.classes.has_task_to_start(job) {
                self.start_or_block(job, true);
            }
        }
        let promised_and_blocked: Vec<_> = self.blocked.iter().map(|blocked| &blocked.job.class).collect();
        let mut order = Order::new(state, self.timeline.now, &self.classes, &self.loads);
        let mut skipped = 0;
        while self.shares < MOST_SHARES && self.blocked.len() < MOST_BLOCKED && skipped < MOST_SKIPPED {
            if until.is_some_and(|last| order.has_reached(&self.loads, last)) {
                return;
            }
            let Some(job) = order.next(&self.loads) else { return };
            if promised_and_blocked.contains(&&job.class) {
                continue;
            }
            if !self.classes.has_task_to_start(job) {
                skipped += 1;
                order.advance(&self.loads);
                continue;
            }
            let has_started = self.start_or_block(job, false);
            if has_started && self.classes.has_task_to_start(job) {
                order.repeat(&self.loads);
            } else if has_started {
                order.advance(&self.loads);
            }
        }
    }

    /// What a job of this class would get if it started now. It changes nothing.
    pub fn try_now(&self, class: &Class, query: &Query) -> Result<Allocation, Stop> {
        let now = self.timeline.now;
        let partitions = may_run::check(class, query, &self.loads, &self.timeline).map_err(Stop::Denied)?;
        let placed = partitions.into_iter().find_map(|name| Some((name, self.place(query, name, now)?)));
        let (partition, placement) = placed.ok_or(Stop::NoRoom)?;
        let allocation = self.fitter.allocate(query, &placement, partition, now);
        // A job with a range of tasks, or with whole nodes, can get more than the least that it asks for.
        may_run::check_limits(class, query, &self.loads, Use::of(&allocation)).map_err(Stop::Denied)?;
        Ok(allocation)
    }

    /// Filters the nodes and chooses among them, for a start at `from`.
    fn place(&self, query: &Query, partition: &str, from: Moment) -> Option<Placement> {
        let Self { filter, timeline, .. } = self;
        let placement = if from == timeline.now {
            let choose = |offers: &[_]| choose_nodes::choose_from_sorted(query, partition, offers);
            self.sorted_offers.borrow_mut().choose(filter, timeline, query, partition, choose)?
        } else {
            choose_nodes::choose(query, partition, filter.offers(timeline, query, partition, from))?
        };
        // Licences may be asked for by the task or the node, so only now is their number known.
        let licences = query.licences(placement.whole(query));
        timeline.has_licences(&licences, from, query.end(from)).then_some(placement)
    }

    /// Gives whether it started.
    fn start_or_block(&mut self, job: &'a JobRecord, was_promised: bool) -> bool {
        let query = Query::of_class(self.state, &job.class);
        match self.try_now(&job.class, &query) {
            Ok(allocation) => {
                self.start(job, &query, allocation);
                true
            }
            Err(stop) => {
                let expected_start = self.reserve(job, &query, &stop, was_promised);
                self.blocked.push(Blocked { job, stop, expected_start });
                false
            }
        }
    }

    fn start(&mut self, job: &JobRecord, query: &Query, allocation: Allocation) {
        let (from, until) = (self.timeline.now, query.end(self.timeline.now));
        let claim = |amounts| Claim { job: job.id, from, until, amounts };
        for share in &allocation.shares {
            if let Some(id) = self.state.ledger().node_id(&share.node) {
                self.fitter.record(id, share);
                self.timeline.claim(Pool::Node(id), claim(query.node(id).amounts_of(share)));
            }
        }
        let licences = Amounts { counters: allocation.licences.clone(), ..Amounts::default() };
        self.timeline.claim(Pool::Licences, claim(licences));
        self.loads.add(&job.class, &allocation);
        self.shares += allocation.shares.len();
        let time_limit = match job.request().time_follows_partition {
            true => self.state.config().partition(&allocation.partition).and_then(Partition::implied_time_limit),
            false => None,
        };
        self.plan.starts.push(Start {
            job: job.id,
            attempt: job.restarts,
            index: self.classes.take_task(job),
            allocation,
            request_hash: request_hash(job.request()),
            time_limit,
        });
    }
}

impl Stop {
    /// Whether it ends when other jobs do.
    pub fn waits_for_resources(&self) -> bool {
        matches!(self, Self::NoRoom | Self::Denied(Denial::Licences(_)))
    }
}
