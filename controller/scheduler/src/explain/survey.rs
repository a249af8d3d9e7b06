//! The one-word reason and the priority of every waiting job, from a single pass.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use rota_model::policy::{Factors, LimitReached};
use rota_model::{Hold, Job, JobId, Moment, Reason};
use rota_state::{Class, JobRecord, State};

use crate::pass::{Obstruction, Pass, Prospect};
use crate::stages::classes::NotReady;
use crate::stages::filter_nodes::NodeFilter;
use crate::stages::may_run::Denial;
use crate::stages::order::{TOP_PRIORITY, Weighing};

pub struct Survey {
    state: State,
    now: Moment,
    /// Made only if a job that is free to start is shown.
    findings: OnceLock<Findings>,
    /// By the address of the class, where the site has weights.
    factors: OnceLock<BTreeMap<usize, Weighed>>,
}

/// What the jobs of a class have alike, which is all but their age and their nice value.
struct Weighed {
    factors: Factors,
    /// Where it is set by hand, or by a move to the top.
    priority: Option<u32>,
}

struct Findings {
    starting: BTreeSet<JobId>,
    /// Others are giving way to these.
    preemptors: BTreeSet<JobId>,
    /// By the address of the class.
    blocked: BTreeMap<usize, Finding>,
}

struct Finding {
    first: JobId,
    reason: Reason,
    limit: Option<LimitReached>,
    position: u32,
}

impl Survey {
    pub fn new(state: &State, now: Moment) -> Self {
        Self { state: state.clone(), now, findings: OnceLock::new(), factors: OnceLock::new() }
    }

    /// The job, with the reason why it waits.
    pub fn show(&self, job: &JobRecord) -> Job {
        let mut shown = self.state.show(job);
        if let Some(outcome) = self.state.cancellation_of(job) {
            (shown.state, shown.ended, shown.outcome) = (outcome.state, Some(self.state.header().now), Some(outcome));
        } else if let Some((_, not_ready)) = NotReady::of_any_part(&self.state, job) {
            shown.reason = not_ready.reason();
            shown.expected_start = if let NotReady::BeginTime { at } = not_ready { Some(at) } else { None };
            shown.priority = u32::from(job.hold == Hold::None);
        } else if !job.is_running() {
            self.add_findings(job, &mut shown);
        }
        if shown.is_in_line() {
            self.add_priority(job, &mut shown);
        }
        shown
    }

    fn add_priority(&self, job: &JobRecord, shown: &mut Job) {
        let Some(weights) = &self.state.config().policy.weights else {
            shown.priority = job.request().terms.priority.unwrap_or(shown.priority);
            return;
        };
        let Weighed { factors, priority } = &self.factors.get_or_init(|| self.weigh_classes())[&address(&job.class)];
        let factors = Factors { age: weights.age_factor(self.now - job.submitted), ..factors.clone() };
        shown.priority = priority.unwrap_or_else(|| weights.priority(&factors, job.nice));
        shown.factors = Some(factors);
    }

    fn weigh_classes(&self) -> BTreeMap<usize, Weighed> {
        let Some(weighing) = Weighing::new(&self.state, self.now, None) else { return BTreeMap::new() };
        let weigh = |class: &Arc<Class>| {
            let (priority, factors) = (weighing.stated_priority(class), weighing.factors(class, None));
            (address(class), Weighed { factors, priority })
        };
        self.state.classes().map(weigh).collect()
    }

    fn add_findings(&self, job: &JobRecord, shown: &mut Job) {
        let findings = self.findings.get_or_init(|| Findings::new(&self.state, self.now));
        let finding = findings.blocked.get(&address(&job.class));
        let is_first = finding.is_some_and(|finding| finding.first == job.id);
        shown.reason = match finding.map_or(Reason::Priority, |finding| finding.reason) {
            _ if findings.starting.contains(&job.id) => Reason::None,
            _ if findings.preemptors.contains(&job.id) => Reason::Resources,
            Reason::Resources if !is_first => Reason::Priority,
            reason => reason,
        };
        shown.limit = finding.and_then(|finding| finding.limit.clone()).filter(|_| shown.reason != Reason::None);
        let ahead = finding.map_or(TOP_PRIORITY / 2, |finding| finding.position + u32::from(!is_first));
        shown.priority =
            if shown.reason == Reason::None { TOP_PRIORITY } else { (TOP_PRIORITY - 1).saturating_sub(ahead).max(2) };
    }
}

impl Findings {
    fn new(state: &State, now: Moment) -> Self {
        let mut pass = Pass::new(state, now, NodeFilter::default());
        pass.run(None);
        // Only the first job that waits for a partition waits for resources. The others wait behind it.
        let mut contested = BTreeSet::new();
        let mut blocked = BTreeMap::new();
        for (position, it) in (0..).zip(&pass.blocked) {
            let partitions = &it.job.request().partitions;
            let reason = match &it.obstruction {
                Obstruction::Denied(denial) => denial.reason(),
                Obstruction::NoRoom => match pass.prospect_of_all_parts(it.job) {
                    Prospect::JobsMustEnd if partitions.iter().all(|name| contested.contains(name)) => Reason::Priority,
                    Prospect::JobsMustEnd => Reason::Resources,
                    Prospect::NodesMustReturn => Reason::NodesUnavailable,
                    Prospect::Never => Reason::Impossible,
                },
            };
            if reason == Reason::Resources {
                contested.extend(partitions);
            }
            let limit = match &it.obstruction {
                Obstruction::Denied(Denial::Limit(excess)) => Some(excess.rule.reached()),
                _ => None,
            };
            // Of a class that waits in several tiers, the highest in which it may run tells most.
            let finding = || Finding { first: it.job.id, reason, limit: limit.clone(), position };
            let known = blocked.entry(address(&it.job.class)).or_insert_with(finding);
            if it.obstruction == Obstruction::NoRoom && !matches!(known.reason, Reason::Resources | Reason::Priority) {
                *known = finding();
            }
        }
        let preemptors = pass.preemption.waiting.keys().copied().collect();
        Self { preemptors, starting: pass.plan.starts.iter().map(|start| start.job).collect(), blocked }
    }
}

/// A state has one copy of each class.
fn address(class: &Arc<Class>) -> usize {
    Arc::as_ptr(class).addr()
}
