//! What each node has free from now on: running jobs give back, and reserved jobs take.

use std::collections::BTreeMap;

use rota_proto::Request;
use rota_proto::request::Amounts;
use rota_state::{Attempt, JobId, NodeId, State};

/// A job without a time limit counts as running for a century. So of two such jobs the earlier
/// ends first, and neither is backfilled where it could be in the way.
const CENTURY_MS: u64 = 100 * 365 * 86_400_000;

pub fn end_ms(request: &Request, start_ms: u64) -> u64 {
    start_ms.saturating_add(request.time_limit().map_or(CENTURY_MS, |seconds| seconds.saturating_mul(1000)))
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
    pub from_ms: u64,
    pub until_ms: u64,
    pub amounts: Amounts,
}

pub struct Timeline<'a> {
    state: &'a State,
    pub now_ms: u64,
    /// This pass's starts and reservations. What already runs is read from the ledger.
    claims: BTreeMap<Pool, Vec<Claim>>,
    /// The nodes of those claims, in their order.
    claimed: Vec<NodeId>,
}

impl<'a> Timeline<'a> {
    pub fn new(state: &'a State, now_ms: u64) -> Self {
        Self { state, now_ms, claims: BTreeMap::new(), claimed: Vec::new() }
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
            let from_ms = attempt.allocation.started_ms;
            let until_ms = if attempt.progress.abandoned {
                from_ms + CENTURY_MS
            } else if attempt.is_stopping() {
                self.now_ms
            } else {
                end_ms(attempt.class.request(), from_ms)
            };
            // One that is overdue still holds what it has.
            Claim { job: JobId(attempt.id.job), from_ms, until_ms: until_ms.max(self.now_ms + 1), amounts }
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
    pub fn free_during(&self, pool: Pool, from_ms: u64, until_ms: u64) -> Amounts {
        let claims = self.claims(pool);
        let later = claims.iter().map(|claim| claim.from_ms).filter(|&start| from_ms < start && start < until_ms);
        let mut later = later.peekable();
        let holders = if from_ms > self.now_ms || later.peek().is_some() { self.holders(pool) } else { Vec::new() };
        let free_at = |moment: u64| {
            let mut free = self.free_now(pool);
            holders.iter().filter(|it| it.until_ms <= moment).for_each(|it| free.add(&it.amounts));
            let covering = claims.iter().filter(|it| it.from_ms <= moment && moment < it.until_ms);
            covering.for_each(|it| free.subtract(&it.amounts));
            free
        };
        let mut least = free_at(from_ms);
        later.for_each(|moment| least.limit_to(&free_at(moment)));
        least
    }

    /// Whether these licences are free for the whole period.
    pub fn has_licences(&self, needed: &Amounts, from_ms: u64, until_ms: u64) -> bool {
        needed.counters.is_empty() || self.free_during(Pool::Licences, from_ms, until_ms).covers(needed)
    }

    /// Whether a moment comes without waiting for a job that has no time limit.
    pub fn is_foreseeable(&self, moment_ms: u64) -> bool {
        moment_ms < self.now_ms + CENTURY_MS / 2
    }
}
