//! Which nodes the queue would use if all that can come up were on. It asks a pass, so limits, holds and the order count.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::{JobId, Liveness, Moment};
use rota_state::{JobRecord, NodeId, NodeRecord, State};

use crate::pass::Pass;
use crate::stages::filter_nodes::NodeFilter;
use crate::timeline::Pool;

/// Far more than a plan has, so that many small jobs get their nodes in one round. Further nodes follow in the next.
const MOST_SHARES: usize = 1 << 17;

pub struct Demand<'a> {
    pass: Pass<'a>,
    /// The jobs that would start now, and cannot as things are. Each with its nodes.
    starts: Vec<(JobId, Vec<NodeId>)>,
}

impl<'a> Demand<'a> {
    pub fn new(state: &'a State, now: Moment) -> Self {
        let mut as_it_is = Pass::new(state, now, NodeFilter::default());
        as_it_is.run(None);
        let mut start_anyway = BTreeMap::<JobId, usize>::new();
        as_it_is.plan.starts.iter().for_each(|start| *start_anyway.entry(start.job).or_default() += 1);

        let is_nearly_up = |node: &NodeRecord| {
            let status = &node.status;
            let is_checking = status.liveness == Liveness::Up && status.power.is_none() && node.awaits_health_check();
            is_checking && status.drain.is_none() && status.loan.is_none()
        };
        let nodes = state.ledger().nodes().filter(|node| state.can_come_up(node) || is_nearly_up(node));
        let supposed_back = nodes.map(NodeRecord::name).collect();
        let mut pass = Pass::new(state, now, NodeFilter { supposed_back, ..NodeFilter::default() });
        pass.most_shares = MOST_SHARES;
        pass.run(None);
        let mut starts = Vec::new();
        for start in &pass.plan.starts {
            match start_anyway.get_mut(&start.job) {
                Some(count @ 1..) => *count -= 1,
                _ => starts
                    .push((start.job, start.allocation.nodes().filter_map(|it| state.ledger().node_id(it)).collect())),
            }
        }
        Self { pass, starts }
    }

    pub fn used_now(&self) -> BTreeSet<NodeId> {
        self.starts.iter().flat_map(|(_, nodes)| nodes).copied().collect()
    }

    /// Whether a job that waits for others has reserved some of the node, for a start by then.
    pub fn is_reserved_by(&self, node: NodeId, moment: Moment) -> bool {
        let timeline = &self.pass.timeline;
        timeline.claims(&Pool::Node(node)).iter().any(|claim| timeline.now < claim.from && claim.from <= moment)
    }
}

/// The nodes that are not on, and that alone keep the job from starting.
pub fn awaited_nodes<'a>(state: &'a State, now: Moment, job: &JobRecord) -> Vec<&'a NodeRecord> {
    if !state.ledger().nodes().any(|node| state.can_come_up(node)) {
        return Vec::new();
    }
    let is_its = |id: JobId| id == job.id || state.het_parts(job).any(|part| part.id == id);
    let starts = Demand::new(state, now).starts.into_iter().filter(|&(id, _)| is_its(id));
    let nodes: BTreeSet<_> = starts.flat_map(|(_, nodes)| nodes).collect();
    nodes.into_iter().map(|id| state.ledger().node(id)).filter(|node| node.status.power.is_some()).collect()
}
