//! One pass over the queue: takes each job through the stages, starts what fits, and reserves for the first jobs that
//! do not.
//!
//! It comes to every class. One failed fit dismisses a whole class, and most classes fail without a look at the nodes.

mod arrivals;
mod backfill;
mod diagnosis;
mod heterogeneous;
mod oversubscribing;
mod placing;
mod preempting;
mod preemptors;
mod promises;
mod resuming;
mod shortening;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdSet;
use rota_model::{Allocation, Moment, PartitionName, Uid};
use rota_state::command::{Plan, Start};
use rota_state::{Class, JobRecord, Place, Queue, State, request_hash};

pub use self::arrivals::{Leftovers, keep_within_limits, plan_with_leftovers};
use self::backfill::Bottleneck;
pub use self::diagnosis::{NodeWait, Prospect};
use self::heterogeneous::HetTurns;
use self::placing::Caches;
use self::preempting::Preemptions;
use self::resuming::Resumer;
use crate::memo::Memo;
use crate::query::Query;
use crate::stages::classes::{Classes, tiers_of};
use crate::stages::filter_nodes::NodeFilter;
use crate::stages::fit::Fitter;
use crate::stages::may_run::limits::as_amounts;
use crate::stages::may_run::rules::LimitedPayer;
use crate::stages::may_run::{Denial, Wanted};
use crate::stages::order::{Order, Ranking};
use crate::stages::victims::rounds;
use crate::timeline::{Claim, Pool, Timeline};

/// Of one log entry. A plan that starts anything is followed by another pass at once.
const MOST_SHARES: usize = 2048;
/// The next pass would meet the blocked classes again. So one that has met many goes on, for more entries.
const SHARES_PER_BLOCKED: usize = 2;
const MOST_ENTRIES: usize = 16;

/// What to start now. `absent` names the nodes whose agents the leader cannot reach.
pub fn plan(state: &State, now: Moment, absent: &OrdSet<String>) -> Plan {
    let mut pass = Pass::new(state, now, NodeFilter::without(absent));
    pass.run(None);
    pass.plan
}

/// Parts a plan into those of one log entry each. The parts of a heterogeneous job stay together.
pub fn entries_of(plan: Plan, state: &State) -> Vec<Plan> {
    let Plan { starts, promised, resumes, takeovers, settled } = plan;
    let (mut entries, mut shares) = (Vec::new(), 0);
    let mut entry = Plan { promised: promised.clone(), settled, ..Plan::default() };
    for start in starts {
        let is_later_part =
            || state.job(start.job).and_then(|job| job.het_part()).is_some_and(|it| it.leader != start.job);
        if shares >= MOST_SHARES && !is_later_part() {
            entries.push(std::mem::replace(&mut entry, Plan { promised: promised.clone(), ..Plan::default() }));
            shares = 0;
        }
        shares += start.allocation.shares.len();
        entry.starts.push(start);
    }
    entries.push(Plan { resumes, takeovers, ..entry });
    entries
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
    pub preemption: Preemptions<'a>,
    pub het_turns: HetTurns,
    resumers: Vec<Resumer<'a>>,
    classes: Classes<'a>,
    memo: Option<&'a Memo>,
    ranking: Ranking<'a>,
    filter: NodeFilter<'a>,
    caches: RefCell<Caches>,
    fitter: Fitter,
    /// The class of the last start, and the hash of its request.
    last_hashed: Option<(&'a Arc<Class>, u64)>,
    /// How many shares of nodes the plan has.
    shares: usize,
    pub most_shares: usize,
    /// How many blocked jobs have been given a later start, by what they wait for.
    reserved_for: BTreeMap<Bottleneck, u64>,
    /// The users who have a job that starts, and those who have one with a promise in a partition.
    started_owners: BTreeSet<Uid>,
    promised_owners: BTreeSet<(Uid, PartitionName)>,
}

impl<'a> Pass<'a> {
    pub fn new(state: &'a State, now: Moment, filter: NodeFilter<'a>) -> Self {
        Self::with_memo(state, now, filter, None)
    }

    fn with_memo(state: &'a State, now: Moment, filter: NodeFilter<'a>, memo: Option<&'a Memo>) -> Self {
        Self {
            state,
            timeline: Timeline::new(state, now),
            plan: Plan::default(),
            blocked: Vec::new(),
            preemption: Preemptions::default(),
            het_turns: HetTurns::default(),
            resumers: Vec::new(),
            classes: Classes::new(state),
            memo,
            ranking: Ranking::new(state, now, memo),
            filter,
            caches: RefCell::default(),
            fitter: Fitter::default(),
            last_hashed: None,
            shares: 0,
            most_shares: MOST_SHARES,
            reserved_for: BTreeMap::new(),
            started_owners: BTreeSet::new(),
            promised_owners: BTreeSet::new(),
        }
    }

    /// Goes through the queue. With `until`, it stops when that job's turn has come, or its class is blocked.
    pub fn run(&mut self, until: Option<&JobRecord>) {
        self.serve_preemptors();
        self.keep_cpus_of_suspended();
        let last_tier = until.and_then(|job| tiers_of(self.state, &job.class).min()).unwrap_or(0);
        for (tier, classes) in self.classes.by_tier().take_while(|&(tier, _)| tier >= last_tier) {
            let until = until.filter(|_| tier == last_tier);
            for classes in rounds(self.state, classes) {
                let is_last = until.is_some_and(|job| classes.iter().any(|(class, _)| **class == job.class));
                self.run_tier(tier, classes, until);
                if is_last {
                    return;
                }
            }
        }
        self.start_preemptors_elsewhere();
        self.resume_suspended();
    }

    fn run_tier(&mut self, tier: u32, classes: Vec<(&'a Arc<Class>, &'a Queue)>, until: Option<&JobRecord>) {
        let (state, blocked_before) = (self.state, self.blocked.len());
        let promised = state.header().promised.iter().filter_map(|&id| state.job(id));
        // The classes are sorted, as the state has them.
        let is_among_them =
            |job: &&Arc<JobRecord>| classes.binary_search_by(|(class, _)| class.cmp(&&job.class)).is_ok();
        let promised: Vec<_> = promised.filter(is_among_them).collect();
        let mut order = Order::new(state, tier, classes, &mut self.ranking);
        let has_reached = |pass: &Self, next: &JobRecord| {
            let latest = pass.blocked[blocked_before..].last();
            until.is_some_and(|last| last.id == next.id || latest.is_some_and(|it| it.job.class == last.class))
        };
        // Jobs that were promised their place go before the order.
        for job in promised {
            if has_reached(self, job) {
                return;
            }
            if job.is_ready() && self.classes.has_task_to_start(job) {
                self.start_or_block(job, tier, Standing::Promised);
            }
        }
        let promised_and_blocked: BTreeSet<_> =
            self.blocked[blocked_before..].iter().map(|it| Arc::as_ptr(&it.job.class)).collect();
        while let Some(job) = order.next(&self.ranking) {
            if self.is_full() || has_reached(self, job) {
                return;
            }
            if promised_and_blocked.contains(&Arc::as_ptr(&job.class)) {
                continue;
            }
            let standing =
                if job.count() > 1 || order.has_more_in_line() { Standing::BeforeMore } else { Standing::Last };
            if self.classes.has_task_to_start(job) && !self.start_or_block(job, tier, standing) {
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

    pub fn query(&self, job: &JobRecord) -> Query<'a> {
        Query::of_job(self.state, job, self.timeline.now, self.memo)
    }

    fn is_full(&self) -> bool {
        let for_blocked = if self.plan.takeovers.is_empty() { self.blocked.len() * SHARES_PER_BLOCKED } else { 0 };
        self.shares >= self.most_shares.max(for_blocked.min(MOST_SHARES * MOST_ENTRIES)) || self.preemption.is_spent()
    }

    /// Gives whether it starts, now or once others have given way.
    fn start_or_block(&mut self, job: &'a JobRecord, tier: u32, standing: Standing) -> bool {
        if job.het_part().is_some() {
            return self.start_parts_or_block(job, tier, standing);
        }
        let mut query = self.query(job);
        query.tier = Some(tier);
        if standing != Standing::Promised && self.needs_no_look_at_limits(job, &query) {
            self.ranking.add_blocked(job);
            self.blocked.push(Blocked { job, obstruction: Obstruction::NoRoom });
            return false;
        }
        match self.try_longest(&job.class, &mut query) {
            Ok(allocation) => {
                self.start(job, &query, allocation);
                true
            }
            Err(Obstruction::NoRoom) if self.preempt(job, &query) => true,
            Err(obstruction) => {
                self.reserve(job, &query, &obstruction, standing);
                self.blocked.push(Blocked { job, obstruction });
                false
            }
        }
    }

    fn start(&mut self, job: &'a JobRecord, query: &Query, allocation: Allocation) {
        let index = self.classes.take_task(job);
        self.start_task(job, query, allocation, index);
    }

    fn start_task(&mut self, job: &'a JobRecord, query: &Query, allocation: Allocation, index: Option<u32>) {
        let (from, until) = (self.timeline.now, query.end(self.timeline.now));
        for share in &allocation.shares {
            if let Some(id) = self.state.ledger().node_id(&share.node) {
                self.fitter.record(id, share);
                let amounts = query.node(id).amounts_of(share);
                self.timeline.claim(Pool::Node(id), Claim { job: job.id, owner: job.uid(), from, until, amounts });
            }
        }
        self.claim_pools(job, query, &allocation.partition, || Wanted::allocated(query.state, &allocation), from);
        self.shares += allocation.shares.len();
        self.started_owners.insert(job.uid());
        let time_limit = query.time_in(&allocation.partition).filter(|_| job.request().time_follows_partition);
        let cut_to = query.request.time_limit.length().filter(|_| query.request.time_limit != job.request().time_limit);
        let request_hash = match self.last_hashed {
            Some((class, hash)) if Arc::ptr_eq(class, &job.class) => hash,
            _ => self.last_hashed.insert((&job.class, request_hash(job.request()))).1,
        };
        self.plan.starts.push(Start {
            job: job.id,
            attempt: job.restarts,
            index,
            overdue_from: self.ranking.add_start(job, &allocation),
            allocation,
            request_hash,
            time_limit,
            cut_to,
        });
    }

    /// Claims what the job takes beside its nodes.
    fn claim_pools(
        &mut self,
        job: &JobRecord,
        query: &Query,
        partition: &PartitionName,
        wanted: impl FnOnce() -> Wanted,
        from: Moment,
    ) {
        let payers = query.limited_payers(&job.class, partition);
        if payers.is_empty() && !query.needs_licences() {
            return;
        }
        let wanted = wanted();
        let claim = |amounts| Claim { job: job.id, owner: job.uid(), from, until: query.end(from), amounts };
        let cost = wanted.cost(query.time_in(partition).unwrap_or_default());
        self.timeline.claim(Pool::Licences, claim(wanted.licences));
        for LimitedPayer { payer, has_budget, bounds_running_jobs } in payers {
            if *has_budget && from == self.timeline.now {
                self.timeline.book(payer.clone(), &cost);
            }
            if *bounds_running_jobs {
                self.timeline.claim(Pool::Limits(payer.clone()), claim(as_amounts(&wanted.resources)));
            }
        }
    }
}

impl Obstruction {
    /// The licences or the limits that it is.
    fn pool(&self) -> Option<Pool> {
        match self {
            Self::Denied(Denial::Licences(_)) => Some(Pool::Licences),
            Self::Denied(Denial::Limit(excess)) => Some(Pool::Limits(excess.rule.payer.clone())),
            Self::Denied(_) | Self::NoRoom => None,
        }
    }
}
