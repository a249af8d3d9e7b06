//! The one-word reason of every waiting job, from a single pass.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use rota_proto::log::Class;
use rota_proto::{ConditionState, Hold, Reason};
use rota_state::{Job, JobId, Node, State};

use super::NOBODY_ABSENT;
use crate::pass::{Block, Pass};
use crate::placement::fits_when_empty;
use crate::shape::Shape;

const TOP_PRIORITY: u32 = 1_000_000;

pub struct Survey<'a> {
    state: &'a State,
    /// Made only if a job that is free to start is shown.
    findings: LazyCell<Findings<'a>, Box<dyn FnOnce() -> Findings<'a> + 'a>>,
}

struct Findings<'a> {
    starting: BTreeSet<JobId>,
    blocked: BTreeMap<&'a Class, Finding>,
}

struct Finding {
    first: JobId,
    reason: Reason,
    expected_start_ms: Option<u64>,
    position: u32,
}

impl<'a> Survey<'a> {
    pub fn new(state: &'a State, now_ms: u64) -> Self {
        Self { state, findings: LazyCell::new(Box::new(move || Findings::new(state, now_ms))) }
    }

    /// The job, with the reason why it waits.
    pub fn show(&self, job: &Job) -> rota_proto::Job {
        let mut shown = self.state.show(job);
        if let Some(outcome) = self.state.cancellation_of(job) {
            (shown.state, shown.ended_ms, shown.outcome) = (outcome.state, self.state.header().now_ms, Some(outcome));
        } else if let Some(reason) = own_reason(self.state, job) {
            shown.set_reason(reason);
            shown.expected_start_ms = if reason == Reason::BeginTime { job.not_before_ms } else { 0 };
            shown.priority = u32::from(job.hold == Hold::None);
        } else if !job.is_running() {
            self.add_findings(job, &mut shown);
        }
        shown
    }

    fn add_findings(&self, job: &Job, shown: &mut rota_proto::Job) {
        let finding = self.findings.blocked.get(&*job.class);
        let is_first = finding.is_some_and(|finding| finding.first == job.id);
        shown.set_reason(match finding.map_or(Reason::Priority, |finding| finding.reason) {
            _ if self.findings.starting.contains(&job.id) => Reason::None,
            Reason::Resources if !is_first => Reason::Priority,
            reason => reason,
        });
        shown.expected_start_ms = finding.filter(|_| is_first).and_then(|it| it.expected_start_ms).unwrap_or(0);
        let ahead = finding.map_or(TOP_PRIORITY / 2, |finding| finding.position + u32::from(!is_first));
        shown.priority = if shown.reason() == Reason::None { TOP_PRIORITY } else { TOP_PRIORITY - 1 - ahead };
    }
}

impl<'a> Findings<'a> {
    fn new(state: &'a State, now_ms: u64) -> Self {
        let mut pass = Pass::new(state, now_ms, &NOBODY_ABSENT);
        pass.run(None);
        let mut contested = BTreeSet::new();
        let mut blocked = BTreeMap::new();
        for (position, it) in (0..).zip(&pass.blocked) {
            let partitions = &it.job.request().partitions;
            let reason = match &it.block {
                Block::Nodes => match node_reason(&pass, it.job) {
                    Reason::Resources if partitions.iter().all(|name| contested.contains(name)) => Reason::Priority,
                    reason => reason,
                },
                block => block.reason(),
            };
            contested.extend(partitions.iter().filter(|_| reason == Reason::Resources));
            let finding = Finding { first: it.job.id, reason, expected_start_ms: it.expected_start_ms, position };
            blocked.insert(&*it.job.class, finding);
        }
        Self { starting: pass.plan.starts.iter().map(|start| JobId(start.job)).collect(), blocked }
    }
}

/// A reason that lies in the job, not in the cluster.
pub fn own_reason(state: &State, job: &Job) -> Option<Reason> {
    Some(match (job.hold, job.dependency_state()) {
        _ if job.is_running() => return None,
        (Hold::User, _) if job.hold_cause == rota_proto::HoldCause::Restore => Reason::HeldAfterRestore,
        (Hold::User, _) => Reason::HeldByUser,
        (Hold::Administrator, _) => Reason::HeldByAdministrator,
        (_, ConditionState::Failed) => Reason::DependencyNeverSatisfied,
        (_, ConditionState::Open) => Reason::Dependency,
        _ if job.not_before_ms > 0 => Reason::BeginTime,
        _ if state.attempt_in_the_way(job).is_some() => Reason::EarlierAttempt,
        _ if state.room_in(job.family()) == 0 => Reason::ArrayThrottle,
        _ => return None,
    })
}

/// Tells a job that waits for other jobs from one that waits for nodes to return.
pub fn node_reason(pass: &Pass, job: &Job) -> Reason {
    let (timeline, shape) = (&pass.timeline, &Shape::new(pass.state, job.request()));
    let is_open = |node: &Node| {
        timeline.is_in_service(node)
            && node.knows_user(job.uid())
            && timeline.reservation_against(shape, node, timeline.now_ms).is_none()
    };
    let is_unmeasured = |partition| shape.candidates(partition).any(|(_, node)| node.size.cpus == 0);
    if pass.open_partitions(shape).any(|partition| fits_when_empty(shape, partition, is_open)) {
        Reason::Resources
    } else if pass.open_partitions(shape).any(|it| fits_when_empty(shape, it, |_| true) || is_unmeasured(it)) {
        Reason::NodesUnavailable
    } else {
        Reason::Impossible
    }
}
