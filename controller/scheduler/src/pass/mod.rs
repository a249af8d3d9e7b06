//! One pass over the queue: takes each job through the stages, starts what fits, and reserves for the first jobs that
//! do not.
//!
//! It comes to every class. One failed fit dismisses a whole class, and most classes fail without a look at the nodes.

mod arrivals;
mod backfill;
mod diagnosis;
mod placing;
mod promises;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdSet;
use rota_model::{Allocation, Moment, Partition, PartitionName, Uid};
use rota_state::command::{Plan, Start};
use rota_state::{JobRecord, Place, State, request_hash};

pub use self::arrivals::{Leftovers, keep_within_limits, plan_with_leftovers};
use self::backfill::Bottleneck;
pub use self::diagnosis::{NodeWait, Prospect};
use self::placing::Caches;
use crate::query::Query;
use crate::stages::classes::Classes;
use crate::stages::filter_nodes::NodeFilter;
use crate::stages::fit::Fitter;
use crate::stages::may_run::limits::limited_payers;
use crate::stages::may_run::{Denial, Wanted};
use crate::stages::order::{Order, Ranking};
use crate::timeline::{Claim, Pool, Timeline};

/// This keeps a plan within one log entry. A plan that starts anything is followed by another pass at once.
const MOST_SHARES: usize = 2048;

/// What to start now. `absent` names the nodes whose agents the leader cannot reach.
pub fn plan(state: &State, now: Moment, absent: &OrdSet<String>) -> Plan {
    let mut pass = Pass::new(state, now, NodeFilter::without(absent));
    pass.run(None);
    pass.plan
}

/// What stopped a job whose turn it was.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstruction {
    Denied(Denial),
    /// No nodes could be chosen. [`Pass::node_wait`] has the numbers, which take more work.
    NoRoom,
}

/// Where a job stands when its turn comes.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Promised,
    /// Its owner has more jobs waiting.
    BeforeMore,
    Last,
}

/// The first job of a class that did not start.
pub struct Blocked<'a> {
    pub job: &'a JobRecord,
    pub obstruction: Obstruction,
}

pub struct Pass<'a> {
    pub state: &'a State,
    pub timeline: Timeline<'a>,
    pub plan: Plan,
    /// In the order of the queue.
    pub blocked: Vec<Blocked<'a>>,
    classes: Classes<'a>,
    ranking: Ranking<'a>,
    filter: NodeFilter<'a>,
    caches: RefCell<Caches>,
    fitter: Fitter,
    /// How many shares of nodes the plan has.
    shares: usize,
    /// How many blocked jobs have been given a later start, by what they wait for.
    reserved_for: BTreeMap<Bottleneck, u64>,
    /// The users who have a job that starts, and those who have one with a promise in a partition.
    started_owners: BTreeSet<Uid>,
    promised_owners: BTreeSet<(Uid, PartitionName)>,
}

impl<'a> Pass<'a> {
    pub fn new(state: &'a State, now: Moment, filter: NodeFilter<'a>) -> Self {
        Self {
            state,
            timeline: Timeline::new(state, now),
            plan: Plan::default(),
            blocked: Vec::new(),
            classes: Classes::new(state),
            ranking: Ranking::new(state, now),
            filter,
            caches: RefCell::default(),
            fitter: Fitter::default(),
            shares: 0,
            reserved_for: BTreeMap::new(),
            started_owners: BTreeSet::new(),
            promised_owners: BTreeSet::new(),
        }
    }

    /// Goes through the queue. With `until`, it stops when that job's turn has come, or its class is blocked.
    pub fn run(&mut self, until: Option<&JobRecord>) {
        let state = self.state;
        let mut order = Order::new(state, self.classes.queues(), &mut self.ranking);
        // Jobs that were promised their place go before the order.
        for job in state.header().promised.iter().filter_map(|&id| state.job(id)) {
            if self.has_reached(until, job) {
                return;
            }
            if job.is_ready() && self.classes.has_task_to_start(job) {
                self.start_or_block(job, Standing::Promised);
            }
        }
        let promised_and_blocked: BTreeSet<_> = self.blocked.iter().map(|it| Arc::as_ptr(&it.job.class)).collect();
        while let Some(job) = order.next(&self.ranking) {
            if self.is_full() || self.has_reached(until, job) {
                return;
            }
            if promised_and_blocked.contains(&Arc::as_ptr(&job.class)) {
                continue;
            }
            let standing =
                if job.count() > 1 || order.has_more_in_line() { Standing::BeforeMore } else { Standing::Last };
            if self.classes.has_task_to_start(job) && !self.start_or_block(job, standing) {
                continue;
            }
            let place = Place::of(job);
            order.resume(if self.classes.has_task_to_start(job) {
                Bound::Included(place)
            } else if self.classes.is_throttled(job) {
                Bound::Excluded(place.end_of(job.submission_id()))
            } else {
                Bound::Excluded(place)
            });
        }
    }

    fn has_reached(&self, until: Option<&JobRecord>, next: &JobRecord) -> bool {
        until.is_some_and(|last| last.id == next.id || self.blocked.last().is_some_and(|it| it.job.class == last.class))
    }

    fn is_full(&self) -> bool {
        self.shares >= MOST_SHARES
    }

    /// Gives whether it started.
    fn start_or_block(&mut self, job: &'a JobRecord, standing: Standing) -> bool {
        let query = Query::of_class(self.state, &job.class);
        match self.try_now(&job.class, &query) {
            Ok(allocation) => {
                self.start(job, &query, allocation);
                true
            }
            Err(obstruction) => {
                self.reserve(job, &query, &obstruction, standing);
                self.blocked.push(Blocked { job, obstruction });
                false
            }
        }
    }

    fn start(&mut self, job: &'a JobRecord, query: &Query, allocation: Allocation) {
        let (from, until) = (self.timeline.now, query.end(self.timeline.now));
        for share in &allocation.shares {
            if let Some(id) = self.state.ledger().node_id(&share.node) {
                self.fitter.record(id, share);
                let amounts = query.node(id).amounts_of(share);
                self.timeline.claim(Pool::Node(id), Claim { job: job.id, owner: job.uid(), from, until, amounts });
            }
        }
        self.claim_pools(job, query, Wanted::allocated(&allocation), from);
        self.shares += allocation.shares.len();
        self.started_owners.insert(job.uid());
        let time_limit = match job.request().time_follows_partition {
            true => self.state.config().partition(&allocation.partition).and_then(Partition::implied_time_limit),
            false => None,
        };
        self.plan.starts.push(Start {
            job: job.id,
            attempt: job.restarts,
            index: self.classes.take_task(job),
            overdue_from: self.ranking.add_start(job, &allocation),
            allocation,
            request_hash: request_hash(job.request()),
            time_limit,
        });
    }

    /// Claims what the job takes beside its nodes.
    fn claim_pools(&mut self, job: &JobRecord, query: &Query, wanted: Wanted, from: Moment) {
        let claim = |amounts| Claim { job: job.id, owner: job.uid(), from, until: query.end(from), amounts };
        self.timeline.claim(Pool::Licences, claim(wanted.licences));
        for payer in limited_payers(self.state, &job.class) {
            self.timeline.claim(Pool::Limits(payer), claim(wanted.of_limits.into()));
        }
    }
}

impl Obstruction {
    /// The licences or the limits that it is.
    fn pool(&self) -> Option<Pool> {
        match self {
            Self::Denied(Denial::Licences(_)) => Some(Pool::Licences),
            Self::Denied(Denial::Limit(excess)) => Some(Pool::Limits(excess.payer.clone())),
            Self::Denied(_) | Self::NoRoom => None,
        }
    }
}
