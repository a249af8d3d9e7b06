//! One pass over the queue: start what fits, and reserve for the first jobs that do not.
//!
//! One failed fit dismisses a whole class, so a pass costs what it starts, not what is queued.

use std::collections::BTreeMap;

use imbl::OrdSet;
use rota_proto::log::{Class, Plan, Start};
use rota_proto::request::Amounts;
use rota_proto::{Allocation, PartitionState, Reason, Reservation};
use rota_state::{Job, JobId, Payer, State, request_hash};

use crate::grant::Grants;
use crate::limits::{Excess, excess, least_use};
use crate::order::{Loads, Order};
use crate::placement::Placement;
use crate::shape::Shape;
use crate::timeline::{CENTURY_MS, Claim, Pool, Timeline};

/// These keep a plan within one log entry, and a pass short. The next pass takes up the rest.
const MOST_SHARES: usize = 2048;
const MOST_BLOCKED: usize = 1000;
const MOST_SKIPPED: usize = 10_000;

/// What to start now. `absent` names the nodes whose agents the leader cannot reach.
pub fn plan(state: &State, now_ms: u64, absent: &OrdSet<String>) -> Plan {
    let mut pass = Pass::new(state, now_ms, absent);
    pass.run(None);
    pass.plan
}

/// Why a ready job does not start.
#[derive(Clone, Debug, PartialEq)]
pub enum Block {
    PartitionDown,
    OwnReservation,
    Limit(Excess),
    Licences,
    Nodes,
}

/// The first job of a class that did not start.
pub struct Blocked<'a> {
    pub job: &'a Job,
    pub block: Block,
    pub expected_start_ms: Option<u64>,
}

pub struct Pass<'a> {
    pub state: &'a State,
    pub timeline: Timeline<'a>,
    pub plan: Plan,
    /// In the order of the queue.
    pub blocked: Vec<Blocked<'a>>,
    loads: Loads<'a>,
    grants: Grants,
    /// How many tasks this pass has started of each record, and of each array.
    started: BTreeMap<JobId, usize>,
    started_of_array: BTreeMap<JobId, u64>,
    shares: usize,
    reservations: u64,
}

impl<'a> Pass<'a> {
    pub fn new(state: &'a State, now_ms: u64, absent: &'a OrdSet<String>) -> Self {
        let (timeline, loads) = (Timeline::new(state, now_ms, absent), Loads::new(state, now_ms));
        let (plan, blocked, grants, started, started_of_array) = Default::default();
        Self { state, timeline, plan, blocked, loads, grants, started, started_of_array, shares: 0, reservations: 0 }
    }

    /// Goes through the queue, or through the part of it that is ahead of `until`.
    pub fn run(&mut self, until: Option<&Job>) {
        let state = self.state;
        for job in state.header().promised.iter().filter_map(|&id| state.job(JobId(id))) {
            if until.is_some_and(|last| last.id == job.id) {
                return;
            }
            if job.is_ready() && self.may_try(job) {
                self.try_job(job, true);
            }
        }
        let promised_and_blocked: Vec<_> = self.blocked.iter().map(|blocked| &blocked.job.class).collect();
        let mut order = Order::new(state, &self.loads);
        let mut skipped = 0;
        while self.shares < MOST_SHARES && self.blocked.len() < MOST_BLOCKED && skipped < MOST_SKIPPED {
            if until.is_some_and(|last| order.has_reached(&self.loads, last)) {
                return;
            }
            let Some(job) = order.next(&self.loads) else { return };
            if promised_and_blocked.contains(&&job.class) {
                continue;
            }
            if !self.may_try(job) {
                skipped += 1;
                order.advance(&self.loads);
            } else if self.try_job(job, false) {
                if self.may_try(job) { order.repeat(&self.loads) } else { order.advance(&self.loads) }
            }
        }
    }

    pub fn started_of(&self, job: &Job) -> usize {
        self.started.get(&job.id).copied().unwrap_or(0)
    }

    /// Whether it has a task left that nothing but the cluster keeps waiting.
    fn may_try(&self, job: &Job) -> bool {
        let has_task = match &job.tasks {
            Some(tasks) => {
                let started = self.started_of_array.get(&tasks.array).copied().unwrap_or(0);
                (self.started_of(job) as u64) < tasks.indices.len() && started < self.state.room_in(tasks.array)
            }
            None => self.started_of(job) == 0,
        };
        has_task && self.state.attempt_in_the_way(job).is_none() && self.state.canceller_of(job).is_none()
    }

    /// Whether it started.
    fn try_job(&mut self, job: &'a Job, was_promised: bool) -> bool {
        let shape = Shape::of_class(self.state, &job.class);
        match self.fit(&job.class, &shape) {
            Ok(allocation) => {
                self.start(job, &shape, allocation);
                true
            }
            Err(block) => {
                let deserves_one = self.reservations < self.state.settings().backfill_reservations;
                let reserves = matches!(block, Block::Nodes | Block::Licences) && deserves_one;
                let expected_start_ms = reserves.then(|| self.reserve(job, &shape, &block, was_promised)).flatten();
                self.blocked.push(Blocked { job, block, expected_start_ms });
                false
            }
        }
    }

    /// What a job of this shape would get if it started now.
    pub fn fit(&self, class: &Class, shape: &Shape) -> Result<Allocation, Block> {
        let now_ms = self.timeline.now_ms;
        let over_limit = |used| excess(self.state, class, used, |payer| self.loads.of(payer)).map(Block::Limit);
        let own = &shape.request.reservation;
        let is_usable = |own: &Reservation| own.start_ms <= now_ms && own.has_time_for(&shape.request, now_ms);
        if self.open_partitions(shape).next().is_none() {
            return Err(Block::PartitionDown);
        } else if !own.is_empty() && !self.state.reservation(own).is_ok_and(is_usable) {
            return Err(Block::OwnReservation);
        } else if let Some(block) = over_limit(least_use(class)) {
            return Err(block);
        } else if !self.timeline.has_licences(shape, &shape.licences(shape.request.least()), now_ms) {
            return Err(Block::Licences);
        }
        let placed = self.open_partitions(shape).find_map(|it| Some((it, self.timeline.place(shape, it, now_ms)?)));
        let (partition, placement) = placed.ok_or(Block::Nodes)?;
        let allocation = self.grants.allocate(shape, &placement, partition, now_ms);
        over_limit((allocation.cpus(), allocation.gpus())).map_or(Ok(allocation), Err)
    }

    pub fn open_partitions<'s>(&self, shape: &'s Shape) -> impl Iterator<Item = &'s str> + use<'s, 'a> {
        let config = self.state.config();
        let starts_jobs = |state| matches!(state, PartitionState::Up | PartitionState::Drain);
        let names = shape.request.partitions.iter().map(String::as_str);
        names.filter(move |name| config.partition(name).is_some_and(|partition| starts_jobs(partition.state())))
    }

    fn start(&mut self, job: &Job, shape: &Shape, allocation: Allocation) {
        let (from_ms, until_ms) = (self.timeline.now_ms, shape.end_ms(self.timeline.now_ms));
        let claim = |amounts| Claim { job: job.id, from_ms, until_ms, amounts };
        for share in &allocation.shares {
            if let Some(id) = self.state.ledger().node_id(&share.node) {
                self.grants.record(id, share);
                self.timeline.claim(Pool::Node(id), claim(shape.node(id).amounts_of(share)));
            }
        }
        let licences = Amounts { counters: allocation.licences.clone(), ..Amounts::default() };
        self.timeline.claim(Pool::Licences, claim(licences));
        self.loads.add(&job.class, &allocation);
        self.shares += allocation.shares.len();

        let index = job.tasks.as_ref().and_then(|tasks| tasks.indices.iter().nth(self.started_of(job)));
        *self.started.entry(job.id).or_default() += 1;
        if let Some(tasks) = &job.tasks {
            *self.started_of_array.entry(tasks.array).or_default() += 1;
        }
        let (attempt, request_hash) = (job.restarts, request_hash(job.request()));
        self.plan.starts.push(Start { job: job.id.0, attempt, index, allocation: Some(allocation), request_hash });
    }

    pub fn earliest(&self, shape: &Shape) -> Option<(u64, Placement)> {
        let chances = self.open_partitions(shape).filter_map(|partition| self.timeline.earliest(shape, partition));
        chances.min_by_key(|(start_ms, _)| *start_ms)
    }

    /// Keeps later jobs from delaying this one. Gives its start, unless that waits for a job without a limit.
    fn reserve(&mut self, job: &Job, shape: &Shape, block: &Block, was_promised: bool) -> Option<u64> {
        let (from_ms, placement) = self.earliest(shape)?;
        let is_foreseeable = self.is_foreseeable(from_ms);
        let claim = |amounts| Claim { job: job.id, from_ms, until_ms: shape.end_ms(from_ms), amounts };
        self.reservations += 1;
        self.timeline.claim(Pool::Licences, claim(shape.licences(placement.whole(shape))));
        // Nodes must not stand idle for a licence that may never come back.
        if *block == Block::Licences && !is_foreseeable {
            return None;
        }
        let is_owners_first =
            self.blocked.iter().all(|ahead| ahead.job.uid() != job.uid() || ahead.block != Block::Nodes);
        if was_promised || (is_owners_first && job.nice <= 0 && self.could_starve(shape, &placement, from_ms)) {
            self.plan.promised.push(job.id.0);
        }
        placement.needs(shape).for_each(|(id, need)| self.timeline.claim(Pool::Node(id), claim(need)));
        is_foreseeable.then_some(from_ms)
    }

    pub fn is_foreseeable(&self, moment_ms: u64) -> bool {
        moment_ms < self.timeline.now_ms + CENTURY_MS / 2
    }

    /// Whether it needs more than the end of one job gives. Then small jobs that rank higher could
    /// take each piece as it comes free, so it is promised its place.
    fn could_starve(&self, shape: &Shape, placement: &Placement, from_ms: u64) -> bool {
        let mut awaited = BTreeMap::<JobId, u64>::new();
        for pool in placement.0.keys().map(|&id| Pool::Node(id)) {
            for holder in self.timeline.holders(pool).iter().chain(self.timeline.claims(pool)) {
                if holder.until_ms <= from_ms {
                    let cpus = awaited.entry(holder.job).or_default();
                    *cpus += holder.amounts.cpus;
                }
            }
        }
        let needed = placement.needs(shape).map(|(_, need)| need.cpus).sum();
        awaited.values().max().is_some_and(|&largest| largest < needed)
    }
}

impl Block {
    /// Jobs that wait for nodes are told apart by `Survey`, since that takes more fits.
    pub fn reason(&self) -> Reason {
        match self {
            Self::PartitionDown => Reason::PartitionDown,
            Self::OwnReservation => Reason::Reservation,
            Self::Limit(Excess { payer: Payer::User(_), .. }) => Reason::UserLimit,
            Self::Limit(_) => Reason::AccountLimit,
            Self::Licences => Reason::Licences,
            Self::Nodes => Reason::Resources,
        }
    }
}
