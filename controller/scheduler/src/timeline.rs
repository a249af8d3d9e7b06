//! What each node has free from now on: running jobs give back, and reserved jobs take.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use imbl::OrdSet;
use rota_proto::request::Amounts;
use rota_proto::{Request, Reservation};
use rota_state::{Attempt, JobId, Node, NodeId, State};

use crate::placement::{Offer, Placement, place, place_among, rank};
use crate::shape::Shape;

/// A job without a time limit counts as running for a century. So of two such jobs the earlier
/// ends first, and neither is backfilled where it could be in the way.
pub const CENTURY_MS: u64 = 100 * 365 * 86_400_000;
/// Up to so many moments are each tried for a reservation. Beyond, they are bisected.
const MOMENTS_TRIED_IN_TURN: usize = 32;
const RANKINGS_KEPT: usize = 64;
/// After more claims than this, ranking anew costs less than moving each offer.
const MOST_MOVES: usize = 256;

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
    /// Nodes that count as in service although they have a loan.
    pub supposed_back: BTreeSet<&'a str>,
    /// Nodes that the leader cannot reach, although the state does not say so yet.
    absent: &'a OrdSet<String>,
    /// This pass's starts and reservations. What already runs is read from the ledger.
    claims: BTreeMap<Pool, Vec<Claim>>,
    /// The nodes of those claims, in their order.
    claimed: Vec<NodeId>,
    /// By request and partition, so that the next job of a class need not look at every node again.
    rankings: RefCell<BTreeMap<(Request, String), Ranking>>,
}

/// The offers for a start now, best first.
struct Ranking {
    offers: Vec<Offer>,
    /// How much of `claimed` they reflect.
    claims_seen: usize,
}

impl<'a> Timeline<'a> {
    pub fn new(state: &'a State, now_ms: u64, absent: &'a OrdSet<String>) -> Self {
        let (supposed_back, claims, claimed, rankings) = Default::default();
        Self { state, now_ms, supposed_back, absent, claims, claimed, rankings }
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

    /// What running jobs hold of a pool.
    pub fn holders(&self, pool: Pool) -> Vec<Claim> {
        let ledger = self.state.ledger();
        let claim = |attempt: &Attempt, amounts| {
            let from_ms = attempt.allocation.started_ms;
            let until_ms = match attempt.progress.abandoned {
                true => from_ms + CENTURY_MS,
                false if attempt.is_stopping() => 0,
                false => end_ms(attempt.class.request(), from_ms),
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

    pub fn is_in_service(&self, node: &Node) -> bool {
        (node.takes_jobs() || self.supposed_back.contains(node.name())) && !self.absent.contains(node.name())
    }

    /// The advance reservation that keeps a job off a node if it starts then.
    pub fn reservation_against(&self, shape: &Shape, node: &Node, from_ms: u64) -> Option<&'a Reservation> {
        let own = &shape.request.reservation;
        let outranks = self.state.reservation(own).is_ok_and(|own| own.maintenance);
        self.state.reservations().find(|other| {
            other.name != *own
                && !outranks
                && other.overlaps(from_ms, shape.end_ms(from_ms))
                && other.has_node(node.name())
        })
    }

    pub fn offers(&self, shape: &Shape, partition: &str, from_ms: u64) -> Vec<Offer> {
        let open = shape
            .candidates(partition)
            .filter(|(_, node)| self.is_in_service(node) && self.reservation_against(shape, node, from_ms).is_none());
        let until_ms = shape.end_ms(from_ms);
        open.map(|(node, _)| Offer { node, free: self.free_during(Pool::Node(node), from_ms, until_ms) }).collect()
    }

    pub fn has_licences(&self, shape: &Shape, needed: &Amounts, from_ms: u64) -> bool {
        needed.counters.is_empty() || self.free_during(Pool::Licences, from_ms, shape.end_ms(from_ms)).covers(needed)
    }

    /// Where the job could run if it started then.
    pub fn place(&self, shape: &Shape, partition: &str, from_ms: u64) -> Option<Placement> {
        let placement = match from_ms == self.now_ms {
            true => self.place_now(shape, partition),
            false => place(shape, self.offers(shape, partition, from_ms), shape.most_nodes(partition)),
        }?;
        self.has_licences(shape, &shape.licences(placement.whole(shape)), from_ms).then_some(placement)
    }

    fn place_now(&self, shape: &Shape, partition: &str) -> Option<Placement> {
        let (key, mut rankings) = ((shape.request.clone(), partition.into()), self.rankings.borrow_mut());
        let offers = match rankings.remove(&key).filter(|known| self.claimed.len() - known.claims_seen <= MOST_MOVES) {
            Some(Ranking { mut offers, claims_seen }) => {
                self.claimed[claims_seen..].iter().for_each(|&node| self.revise(shape, &mut offers, node));
                offers
            }
            None => {
                let mut offers = self.offers(shape, partition, self.now_ms);
                rank(shape, &mut offers);
                offers
            }
        };
        let placement = place_among(shape, &offers, shape.most_nodes(partition))?;
        if rankings.len() < RANKINGS_KEPT {
            rankings.insert(key, Ranking { offers, claims_seen: self.claimed.len() });
        }
        Some(placement)
    }

    /// A claim only takes away, so the node's offer can only move ahead, or go.
    fn revise(&self, shape: &Shape, offers: &mut Vec<Offer>, node: NodeId) {
        let Some(from) = offers.iter().position(|offer| offer.node == node) else { return };
        offers[from].free = self.free_during(Pool::Node(node), self.now_ms, shape.end_ms(self.now_ms));
        if offers[from].free.cpus == 0 {
            offers.remove(from);
        } else {
            let rank = offers[from].rank(shape);
            let to = offers[..from].partition_point(|offer| offer.rank(shape) < rank);
            offers[to..=from].rotate_right(1);
        }
    }

    /// The first moment after now at which it has room, if jobs run to their limits.
    pub fn earliest(&self, shape: &Shape, partition: &str) -> Option<(u64, Placement)> {
        let needs_licences = !shape.licences(shape.request.least()).counters.is_empty();
        let pools = shape.candidates(partition).map(|(id, _)| Pool::Node(id));
        let mut moments = BTreeSet::new();
        for pool in pools.chain(needs_licences.then_some(Pool::Licences)) {
            moments.extend(self.holders(pool).iter().chain(self.claims(pool)).map(|claim| claim.until_ms));
        }
        moments.extend(self.state.reservations().map(|it| it.end_ms).filter(|&end| end > self.now_ms));
        let moments: Vec<_> = moments.into_iter().collect();

        let at = |&moment: &u64| Some((moment, self.place(shape, partition, moment)?));
        let too_early = match moments.len() {
            ..=MOMENTS_TRIED_IN_TURN => 0,
            _ => moments.partition_point(|moment| at(moment).is_none()),
        };
        moments[too_early..].iter().take(MOMENTS_TRIED_IN_TURN).find_map(at)
    }
}
