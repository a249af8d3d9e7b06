//! Why a job found no room. It runs the stages for nodes again under easier terms, and sees which terms let it through.

use std::collections::BTreeMap;

use rota_model::JobId;
use rota_state::{JobRecord, NodeId, NodeRecord};

use super::Pass;
use super::backfill::Opening;
use crate::query::Query;
use crate::stages::choose_nodes::shortage::{Impossibility, Shortage};
use crate::stages::choose_nodes::{choose, fits_when_empty};
use crate::stages::filter_nodes::{Closed, Offer, candidates, reach};
use crate::timeline::{Claim, Pool, TICK};

/// What would have to happen for a job to find room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prospect {
    JobsMustEnd,
    NodesMustReturn,
    /// It would not fit even with every node empty and in service.
    Never,
}

#[derive(Debug)]
pub enum NodeWait {
    Impossible(Impossibility),
    /// [`Pass::closed_nodes`] says which nodes, and why.
    NodesClosed,
    /// It fits what is free at this moment, but not for as long as its time limit.
    WouldDelayAnother,
    /// The amounts are free, but not on the sockets, with the features or under the switches that it asks for.
    Layout,
    Short(Shortage),
}

/// What one job holds, or has reserved, of the nodes that another waits for.
pub struct Obstacle {
    /// The sum over `nodes`.
    pub claim: Claim,
    pub nodes: Vec<NodeId>,
}

impl<'a> Pass<'a> {
    pub fn prospect(&self, job: &JobRecord) -> Prospect {
        let query = &Query::new(self.state, job.request());
        let is_open = |node: &NodeRecord| {
            node.knows_user(job.uid()) && self.filter.is_open_once_on(query, node, self.timeline.now)
        };
        // A node whose agent has yet to report its size may be large enough for anything.
        let is_unmeasured = |partition: &str| candidates(query, partition).any(|(_, node)| node.size.cpus == 0);
        if query.open_partitions().any(|partition| fits_when_empty(query, partition, is_open)) {
            Prospect::JobsMustEnd
        } else if query.open_partitions().any(|it| fits_when_empty(query, it, |_| true) || is_unmeasured(it)) {
            Prospect::NodesMustReturn
        } else {
            Prospect::Never
        }
    }

    pub fn node_wait(&self, job: &JobRecord, query: &Query, partition: &str) -> NodeWait {
        match self.prospect(job) {
            Prospect::Never => NodeWait::Impossible(Impossibility::of(query, partition)),
            Prospect::NodesMustReturn => NodeWait::NodesClosed,
            Prospect::JobsMustEnd => {
                let now = self.timeline.now;
                let mut offers = self.filter.offers(&self.timeline, query, partition, now);
                for offer in &mut offers {
                    offer.free = self.timeline.free_for(query, offer.node, now, now + TICK);
                }
                let plain = query.without_layout();
                if choose(query, partition, self.with_slots(query, &offers).into()).is_some() {
                    NodeWait::WouldDelayAnother
                } else if choose(&plain, partition, offers.clone()).is_some() {
                    NodeWait::Layout
                } else {
                    NodeWait::Short(Shortage::of(&plain, &offers))
                }
            }
        }
    }

    /// Whether it would have room if the nodes that can come up were on. No job then gives way to it.
    pub(super) fn only_waits_for_power(&self, query: &Query) -> bool {
        let now = self.timeline.now;
        query.open_partitions().any(|partition| {
            let offers = || {
                let open = reach(query, partition).filter(|(_, node)| self.filter.is_open_once_on(query, node, now));
                let offer = |(id, node)| Offer {
                    free: self.timeline.free_for(query, id, now, query.end(now)),
                    ..Offer::when_empty((id, node))
                };
                open.map(offer).collect()
            };
            let is_awaited = |node: &NodeRecord| self.state.can_come_up(node) && !self.filter.is_in_service(node);
            reach(query, partition).any(|(_, node)| is_awaited(node)) && choose(query, partition, offers()).is_some()
        })
    }

    /// The nodes that suit the job, and were filtered out. If it names all of its nodes, only those.
    pub fn closed_nodes(&self, job: &JobRecord, partition: &str) -> Vec<(&'a NodeRecord, Closed<'a>)> {
        let query = Query::new(self.state, job.request());
        let nodes = reach(&query, partition);
        nodes.filter_map(|(_, node)| Some((node, Closed::of(&query, job.uid(), node, self.timeline.now)?))).collect()
    }

    /// The jobs on the nodes where this one is expected to run, that must be gone by then. They come by id.
    pub fn obstacles(&self, job: &JobRecord, query: &Query) -> Vec<Obstacle> {
        let Some(Opening { from, placement, .. }) = self.earliest(&job.class, query) else { return Vec::new() };
        let mut by_job = BTreeMap::<JobId, Obstacle>::new();
        for &id in placement.0.keys() {
            self.timeline.for_each_claim(&Pool::Node(id), |claim| {
                if claim.until <= from {
                    let nothing = Claim { amounts: Default::default(), ..*claim };
                    let obstacle = by_job.entry(claim.job).or_insert(Obstacle { claim: nothing, nodes: Vec::new() });
                    obstacle.claim.amounts.add(&claim.amounts);
                    if obstacle.nodes.last() != Some(&id) {
                        obstacle.nodes.push(id);
                    }
                }
            });
        }
        by_job.into_values().collect()
    }
}
