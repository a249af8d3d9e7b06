//! What each node has free from now on: running jobs give back, and reserved jobs take.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::{Amounts, JobId, Moment, Request, Seconds};
use rota_state::{Attempt, NodeId, State};

/// A job without a time limit counts as running for a century. So of two such jobs the earlier
/// ends first, and neither is backfilled where it could be in the way.
const CENTURY: Seconds = Seconds::days(100 * 365);
/// From one moment to the next.
pub const TICK: Duration = Duration::from_millis(1);

pub fn end(request: &Request, start: Moment) -> Moment {
    start + request.time_limit.length().unwrap_or(CENTURY)
}

/// Something that jobs draw on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    Node(NodeId),
    Licences,
}

/// An amount that a job holds, or will, for a time.
#[derive(Clone, Debug)]
pub struct Claim {
    pub job: JobId,
    pub from: Moment,
    pub until: Moment,
    pub amounts: Amounts,
}

pub struct Timeline<'a> {
    state: &'a State,
    pub now: Moment,
    /// This pass's starts and reservations. What already runs is read from the ledger.
    claims: BTreeMap<Pool, Vec<Claim>>,
    /// The nodes of those claims, in their order.
    claimed: Vec<NodeId>,
}

impl<'a> Timeline<'a> {
    pub fn new(state: &'a State, now: Moment) -> Self {
        Self { state, now, claims: BTreeMap::new(), claimed: Vec::new() }
    }

    pub fn claim(&mut self, pool: Pool, claim: Claim) {
        if claim.amounts != Amounts::default() {
            self.claims.entry(pool).or_default().push(claim);
            if let Pool::Node(id) = pool {
                self.claimed.push(id);
            }
        }
    }

    pub fn claims(&self, pool: Pool) -> &[Claim] {
        self.claims.get(&pool).map_or(&[], Vec::as_slice)
    }

    /// A node for each claim on one so far, oldest first.
    pub fn claimed_nodes(&self) -> &[NodeId] {
        &self.claimed
    }

    /// What running jobs hold of a pool.
    pub fn holders(&self, pool: Pool) -> Vec<Claim> {
        let ledger = self.state.ledger();
        let claim = |attempt: &Attempt, amounts| {
            let from = attempt.allocation.started;
            let until = if attempt.is_abandoned() {
                from + CENTURY
            } else if attempt.is_stopping() {
                self.now
            } else {
                end(&attempt.class.request, from)
            };
            // One that is overdue still holds what it has.
            Claim { job: attempt.id.job, from, until: until.max(self.now + TICK), amounts }
        };
        match pool {
            Pool::Node(id) => {
                let node = ledger.node(id);
                let shares = node.attempts.iter().filter_map(|(id, &position)| Some((ledger.attempt(*id)?, position)));
                shares.map(|(attempt, i)| claim(attempt, node.amounts_of(&attempt.allocation.shares[i]))).collect()
            }
            Pool::Licences => {
                let holders = ledger.attempts().filter(|attempt| !attempt.allocation.licences.is_empty());
                let amounts = |it: &Attempt| Amounts { counters: it.allocation.licences.clone(), ..Amounts::default() };
                holders.map(|attempt| claim(attempt, amounts(attempt))).collect()
            }
        }
    }

    pub fn free_now(&self, pool: Pool) -> Amounts {
        match pool {
            Pool::Node(id) => self.state.ledger().node(id).free.clone(),
            Pool::Licences => {
                let mut free = Amounts::default();
                for (name, total) in &self.state.config().licences {
                    free.add_counter(name, total.saturating_sub(self.state.ledger().licences_used(name)));
                }
                free
            }
        }
    }

    /// The least that a pool has free at any moment of a period.
    pub fn free_during(&self, pool: Pool, from: Moment, until: Moment) -> Amounts {
        let claims = self.claims(pool);
        let later = claims.iter().map(|claim| claim.from).filter(|&start| from < start && start < until);
        let mut later = later.peekable();
        let holders = if from > self.now || later.peek().is_some() { self.holders(pool) } else { Vec::new() };
        let free_at = |moment: Moment| {
            let mut free = self.free_now(pool);
            holders.iter().filter(|it| it.until <= moment).for_each(|it| free.add(&it.amounts));
            let covering = claims.iter().filter(|it| it.from <= moment && moment < it.until);
            covering.for_each(|it| free.subtract(&it.amounts));
            free
        };
        let mut least = free_at(from);
        later.for_each(|moment| least.limit_to(&free_at(moment)));
        least
    }

    /// Whether these licences are free for the whole period.
    pub fn has_licences(&self, needed: &Amounts, from: Moment, until: Moment) -> bool {
        needed.counters.is_empty() || self.free_during(Pool::Licences, from, until).covers(needed)
    }

    /// Whether a moment comes without waiting for a job that has no time limit.
    pub fn is_foreseeable(&self, moment: Moment) -> bool {
        moment < self.now + CENTURY.duration() / 2
    }
}
