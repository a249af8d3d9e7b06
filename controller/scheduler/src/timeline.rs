//! What is in use from now on: running jobs give back, and reserved jobs take.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rota_model::policy::{Resource, Resources};
use rota_model::{Amounts, AttemptId, JobId, Moment, Request, Reservation, Seconds, Uid};
use rota_state::{Attempt, AttemptState, NodeId, NodeRecord, Payer, State};

use crate::query::is_for_one_user;
use crate::stages::may_run::limits::{as_amounts, counted_in};

/// A job without a time limit counts as running for a century. So of two such jobs the earlier
/// ends first, and neither is backfilled where it could be in the way.
pub const CENTURY: Seconds = Seconds::days(100 * 365);
/// From one moment to the next.
pub const TICK: Duration = Duration::from_millis(1);

pub fn end(request: &Request, start: Moment) -> Moment {
    start + request.time_limit.length().unwrap_or(CENTURY)
}

/// Those of the administrators' reservations. Of one that repeats, backfill looks at the next few.
pub fn occurrences(state: &State, now: Moment) -> impl Iterator<Item = Range<Moment>> {
    const FORESEEN: usize = 8;
    state.reservations().flat_map(move |reservation| reservation.occurrences_from(now).take(FORESEEN))
}

/// Something that jobs draw on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    Node(NodeId),
    Licences,
    /// What a payer may run at once.
    Limits(Payer),
}

/// An amount that a job holds, or will, for a time.
#[derive(Clone, Debug)]
pub struct Claim {
    pub job: JobId,
    pub owner: Uid,
    pub from: Moment,
    pub until: Moment,
    pub amounts: Amounts,
}

/// What running jobs hold of one pool.
pub struct Holders {
    /// The first to end comes first.
    pub claims: Vec<Claim>,
    /// For each claim, the sum of it and of those after it.
    sums: Vec<Amounts>,
}

impl Holders {
    fn new(mut claims: Vec<Claim>) -> Self {
        claims.sort_by_key(|claim| claim.until);
        let mut sum = Amounts::default();
        let mut sums = Vec::with_capacity(claims.len());
        for claim in claims.iter().rev() {
            sum.add(&claim.amounts);
            sums.push(sum.clone());
        }
        sums.reverse();
        Self { claims, sums }
    }

    fn held_at(&self, moment: Moment) -> Amounts {
        let ended = self.claims.partition_point(|claim| claim.until <= moment);
        self.sums.get(ended).cloned().unwrap_or_default()
    }
}

pub struct Timeline<'a> {
    state: &'a State,
    pub now: Moment,
    /// This pass's starts and reservations. What already runs is read from the ledger.
    claims: BTreeMap<Pool, Vec<Claim>>,
    /// The sum of those that begin now. Thousands of starts may draw on one pool.
    started: BTreeMap<Pool, Amounts>,
    /// What this pass's starts take of budgets, in seconds.
    booked: BTreeMap<Payer, Resources>,
    /// The nodes of those claims, in their order.
    claimed: Vec<NodeId>,
    /// When reservations begin, both this pass's and the administrators'.
    later_starts: BTreeSet<Moment>,
    /// Those with a claim that begins later. In any other, use only falls with time.
    reserved_pools: BTreeSet<Pool>,
    pub reservations_of_cpus: Vec<&'a Reservation>,
    /// The jobs of those claims that keep other users off their nodes.
    pub private_jobs: BTreeSet<JobId>,
    /// These two are read from the ledger when they are first needed.
    holders: RefCell<BTreeMap<Pool, Rc<Holders>>>,
    attempts_of_payers: OnceCell<BTreeMap<Payer, Vec<&'a Attempt>>>,
}

impl<'a> Timeline<'a> {
    pub fn new(state: &'a State, now: Moment) -> Self {
        let later_starts = occurrences(state, now).map(|it| it.start).filter(|&start| start > now).collect();
        let reservations_of_cpus = state.reservations().filter(|it| it.cpus_per_node.is_some()).collect();
        let (claims, started, booked, claimed, holders, attempts_of_payers) = Default::default();
        Self {
            state,
            now,
            claims,
            started,
            booked,
            claimed,
            later_starts,
            reserved_pools: BTreeSet::new(),
            reservations_of_cpus,
            private_jobs: BTreeSet::new(),
            holders,
            attempts_of_payers,
        }
    }

    pub fn claim(&mut self, pool: Pool, claim: Claim) {
        if claim.amounts == Amounts::default() {
            return;
        }
        if claim.from > self.now {
            self.later_starts.insert(claim.from);
            self.reserved_pools.insert(pool.clone());
        } else {
            self.started.entry(pool.clone()).or_default().add(&claim.amounts);
        }
        if let Pool::Node(id) = pool {
            self.claimed.push(id);
            if self.state.job(claim.job).is_some_and(|job| is_for_one_user(self.state.config(), job.request())) {
                self.private_jobs.insert(claim.job);
            }
        }
        self.claims.entry(pool).or_default().push(claim);
    }

    /// Notes that a running job gives these amounts of a node back by a moment.
    pub fn cut_short(&mut self, node: NodeId, job: JobId, amounts: &Amounts, by: Moment) {
        let mut claims = self.holders(&Pool::Node(node)).claims.clone();
        if let Some(claim) = claims.iter_mut().find(|claim| claim.job == job && claim.amounts.covers(amounts)) {
            claim.amounts.subtract(amounts);
            let given_back = Claim { until: by.min(claim.until), amounts: amounts.clone(), ..*claim };
            claims.push(given_back);
        }
        self.holders.get_mut().insert(Pool::Node(node), Rc::new(Holders::new(claims)));
    }

    pub fn book(&mut self, payer: Payer, cost: &Resources) {
        self.booked.entry(payer).or_default().add(cost);
    }

    /// What ended jobs have taken of a budget, in seconds.
    pub fn spent(&self, payer: &Payer, resource: &Resource) -> u64 {
        self.state.spent(payer, self.now).get(resource).div_ceil(1000)
    }

    /// What running jobs, and those that start now, would take of it if each ran to its time limit.
    pub fn booked(&self, payer: &Payer, resource: &Resource) -> u64 {
        let all = self.state.load(payer).map(|load| &load.booked).into_iter().chain(self.booked.get(payer));
        all.map(|booked| booked.get(resource)).fold(0, u64::saturating_add)
    }

    pub fn claims(&self, pool: &Pool) -> &[Claim] {
        self.claims.get(pool).map_or(&[], Vec::as_slice)
    }

    /// The claims that begin after now.
    pub fn reserved(&self) -> impl Iterator<Item = (&Pool, &Claim)> {
        let all = self.claims.iter().flat_map(|(pool, claims)| claims.iter().map(move |claim| (pool, claim)));
        all.filter(|(_, claim)| claim.from > self.now)
    }

    /// A node for each claim on one so far, oldest first.
    pub fn claimed_nodes(&self) -> &[NodeId] {
        &self.claimed
    }

    /// The last start of a reservation before `until`. Periods that share it run into the same reservations.
    pub fn last_start_before(&self, until: Moment) -> Option<Moment> {
        self.later_starts.range(..until).next_back().copied()
    }

    pub fn holders(&self, pool: &Pool) -> Rc<Holders> {
        let mut known = self.holders.borrow_mut();
        known.entry(pool.clone()).or_insert_with(|| Rc::new(Holders::new(self.read_holders(pool)))).clone()
    }

    /// What one user's running jobs, and those that start now, give back of a node by a moment.
    pub fn given_back_by(&self, owner: Uid, node: NodeId, moment: Moment) -> Amounts {
        let mut sum = Amounts::default();
        self.for_each_claim(&Pool::Node(node), |claim| {
            if claim.owner == owner && claim.from <= self.now && claim.until <= moment {
                sum.add(&claim.amounts);
            }
        });
        sum
    }

    /// Visits what running jobs hold of a pool, and then what this pass has claimed.
    pub fn for_each_claim(&self, pool: &Pool, visit: impl FnMut(&Claim)) {
        self.holders(pool).claims.iter().chain(self.claims(pool)).for_each(visit);
    }

    /// The most of a pool that is in use at any moment of a period.
    pub fn peak_use(&self, pool: &Pool, from: Moment, until: Moment) -> Amounts {
        let claims = self.claims(pool);
        let use_at = |moment: Moment| {
            if moment == self.now {
                let mut used = self.used_now(pool);
                self.started.get(pool).into_iter().for_each(|started| used.add(started));
                return used;
            }
            let mut used = self.holders(pool).held_at(moment);
            claims.iter().filter(|it| it.from <= moment && moment < it.until).for_each(|it| used.add(&it.amounts));
            used
        };
        let mut peak = use_at(from);
        if !self.reserved_pools.contains(pool) {
            return peak;
        }
        for claim in claims.iter().filter(|claim| from < claim.from && claim.from < until) {
            peak.raise_to(&use_at(claim.from));
        }
        peak
    }

    /// The same for one resource of a payer's limits. Each job with a limit asks, so the usual case builds no amounts.
    pub fn peak_of_limit(&self, payer: &Payer, resource: &Resource, from: Moment, until: Moment) -> u64 {
        let pool = Pool::Limits(payer.clone());
        if from > self.now || self.reserved_pools.contains(&pool) {
            return counted_in(&self.peak_use(&pool, from, until), resource);
        }
        let running = self.state.load(payer).map_or(0, |load| load.held.get(resource));
        running.saturating_add(self.started.get(&pool).map_or(0, |started| counted_in(started, resource)))
    }

    /// The least that a node has free at any moment of a period.
    pub fn free_during(&self, node: NodeId, from: Moment, until: Moment) -> Amounts {
        let mut free = self.state.ledger().node(node).size.clone();
        free.subtract(&self.peak_use(&Pool::Node(node), from, until));
        free
    }

    /// Whether a moment comes without waiting for a job that has no time limit.
    pub fn is_foreseeable(&self, moment: Moment) -> bool {
        moment < self.now + CENTURY.duration() / 2
    }

    fn used_now(&self, pool: &Pool) -> Amounts {
        let ledger = self.state.ledger();
        match pool {
            Pool::Node(id) => ledger.node(*id).used.clone(),
            Pool::Licences => {
                let mut used = Amounts::default();
                self.state.config().licences.keys().for_each(|name| used.add_counter(name, ledger.licences_used(name)));
                used
            }
            Pool::Limits(payer) => self.state.load(payer).map(|load| as_amounts(&load.held)).unwrap_or_default(),
        }
    }

    fn read_holders(&self, pool: &Pool) -> Vec<Claim> {
        let ledger = self.state.ledger();
        match pool {
            Pool::Node(id) => {
                let node = ledger.node(*id);
                let shares = node.attempts.iter().filter_map(|(id, &position)| Some((ledger.attempt(*id)?, position)));
                let mut claims = Vec::new();
                let last_users = self.last_users_of_shared_cpus(node);
                for (attempt, position) in shares {
                    let held = attempt.held_of(position);
                    let mut claim = self.held_by(attempt, node.amounts_of(&held));
                    let is_kept_by_another =
                        |(cpu, last): (&u32, &AttemptId)| held.cpus.contains(*cpu) && *last != attempt.id;
                    claim.amounts.cpus -= last_users.iter().filter(|&it| is_kept_by_another(it)).count() as u64;
                    if attempt.suspension().is_some() && claim.amounts.cpus > 0 {
                        let cpus = Amounts { cpus: std::mem::take(&mut claim.amounts.cpus), ..Amounts::default() };
                        claims.push(Claim { until: self.now + TICK, amounts: cpus, ..claim });
                    }
                    claims.push(claim);
                }
                claims
            }
            Pool::Licences => {
                let holders = ledger.attempts().filter(|attempt| !attempt.allocation.licences.is_empty());
                let amounts = |it: &Attempt| Amounts { counters: it.allocation.licences.clone(), ..Amounts::default() };
                holders.map(|attempt| self.held_by(attempt, amounts(attempt))).collect()
            }
            Pool::Limits(payer) => {
                let mut attempts = self.attempts_of_payers().get(payer).cloned().unwrap_or_default();
                // They are in the order of their classes' addresses, which no decision may depend on.
                attempts.sort_by_key(|attempt| attempt.id);
                attempts
                    .into_iter()
                    .map(|attempt| self.held_by(attempt, as_amounts(&attempt.allocation.resources())))
                    .collect()
            }
        }
    }

    /// A CPU that jobs share comes free with the last of them.
    fn last_users_of_shared_cpus(&self, node: &NodeRecord) -> BTreeMap<u32, AttemptId> {
        if node.shared_cpus.is_empty() {
            return BTreeMap::new();
        }
        let mut holders: Vec<_> = self.state.ledger().holders(node).collect();
        holders.sort_by_key(|(attempt, _)| self.end_of(attempt));
        let uses = holders.iter().flat_map(|(attempt, share)| share.cpus.iter().map(|cpu| (cpu, attempt.id)));
        uses.filter(|(cpu, _)| node.shared_cpus.contains_key(cpu)).collect()
    }

    fn attempts_of_payers(&self) -> &BTreeMap<Payer, Vec<&'a Attempt>> {
        self.attempts_of_payers.get_or_init(|| {
            // Thousands of attempts may share a class, whose payers are then worked out once.
            let mut alike = BTreeMap::<_, Vec<&Attempt>>::new();
            for attempt in self.state.ledger().attempts().filter(|attempt| !attempt.is_abandoned()) {
                alike.entry((Arc::as_ptr(&attempt.class), &attempt.allocation.partition)).or_default().push(attempt);
            }
            let mut by_payer = BTreeMap::<_, Vec<_>>::new();
            for ((_, partition), attempts) in alike {
                for payer in self.state.rulebook().payers(&attempts[0].class, std::slice::from_ref(partition)) {
                    by_payer.entry(payer).or_default().extend(&attempts);
                }
            }
            by_payer
        })
    }

    fn held_by(&self, attempt: &Attempt, amounts: Amounts) -> Claim {
        let (from, until) = (attempt.allocation.started, self.end_of(attempt));
        Claim { job: attempt.id.job, owner: attempt.class.user.uid, from, until, amounts }
    }

    /// When an attempt ends at the latest.
    pub fn end_of(&self, attempt: &Attempt) -> Moment {
        let (request, started) = (&attempt.class.request, attempt.allocation.started);
        let until = match &attempt.state {
            AttemptState::Running(_) => end(request, started + attempt.suspended),
            AttemptState::Warned(_, grace) => end(request, started + attempt.suspended).min(grace.until),
            AttemptState::Suspended(ran, suspension) if suspension.by.is_none() => {
                end(request, self.resumption_of(attempt)) - *ran
            }
            AttemptState::Suspended(..) | AttemptState::Abandoned(_) => started + CENTURY,
            AttemptState::Stopping(..) => self.now,
        };
        // One that is past its limit still holds what it has.
        until.max(self.now + TICK)
    }

    /// When the jobs that run on a suspended attempt's CPUs have ended.
    pub fn resumption_of(&self, attempt: &Attempt) -> Moment {
        self.users_of_cpus(attempt).map(|other| self.end_of(other)).fold(self.now + TICK, Moment::max)
    }

    /// The attempts that run on the CPUs of one that is suspended.
    pub fn users_of_cpus(&self, attempt: &Attempt) -> impl Iterator<Item = &'a Attempt> {
        let ledger = self.state.ledger();
        attempt.held_shares().flat_map(move |(_, share)| {
            let others = ledger.node_named(&share.node).into_iter().flat_map(|node| &node.attempts);
            others.filter_map(move |(&id, &position)| {
                let other = ledger.attempt(id).filter(|other| other.suspension().is_none())?;
                (!other.held_of(position).cpus.is_disjoint(&share.cpus)).then_some(&**other)
            })
        })
    }
}
