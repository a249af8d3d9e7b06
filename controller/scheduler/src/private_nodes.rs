//! Keeps users apart, where a job shares its nodes only with its owner's.

use rota_model::{JobId, Moment};
use rota_state::NodeId;

use crate::query::Query;
use crate::stages::victims::Power;
use crate::timeline::{Claim, Pool, Timeline};

impl Timeline<'_> {
    /// Whether what a node has for this job may depend on whose it is.
    pub fn minds_owners(&self, query: &Query) -> bool {
        query.is_for_one_user || query.state.ledger().has_private_shares() || !self.private_jobs.is_empty()
    }

    /// Whether another user has a job there, at any moment of a period, that cannot be beside this one.
    pub fn has_strangers(&self, query: &Query, node: NodeId, from: Moment, until: Moment) -> bool {
        let Some(owner) = query.owner.filter(|_| self.minds_owners(query)) else { return false };
        let mut running = query.state.ledger().strangers(query.node(node), owner, query.is_for_one_user);
        let is_in_the_way = |claim: &Claim| {
            let overlaps = claim.from < until && from < claim.until;
            let is_private = query.is_for_one_user || self.private_jobs.contains(&claim.job);
            claim.owner != owner && overlaps && is_private && !is_suspended_below(query, claim.job)
        };
        running.any(|attempt| from < self.end_of(attempt)) || self.claims(&Pool::Node(node)).iter().any(is_in_the_way)
    }
}

/// A job that waits to go on keeps its node only from those that could not have it suspended again.
fn is_suspended_below(query: &Query, id: JobId) -> bool {
    let state = query.state;
    let suspended = state.job(id).and_then(|job| state.attempt_of(job)).filter(|it| it.suspension().is_some());
    let mut powers = query.open_partitions().filter_map(|partition| Power::of(state, &query.request, partition));
    suspended.is_some_and(|attempt| powers.any(|power| power.is_over(state, attempt)))
}
