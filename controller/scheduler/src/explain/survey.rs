//! The one-word reason, the priority and the expected start of every waiting job, from a single pass.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use rota_model::{Hold, Job, JobId, Moment, Reason};
use rota_state::{Class, JobRecord, State};

use crate::pass::{Pass, Prospect, Stop};
use crate::stages::classes::NotReady;
use crate::stages::filter_nodes::NodeFilter;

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
    expected_start: Option<Moment>,
    position: u32,
}

impl<'a> Survey<'a> {
    pub fn new(state: &'a State, now: Moment) -> Self {
        Self { state, findings: LazyCell::new(Box::new(move || Findings::new(state, now))) }
    }

    /// The job, with the reason why it waits.
    pub fn show(&self, job: &JobRecord) -> Job {
        let mut shown = self.state.show(job);
        if let Some(outcome) = self.state.cancellation_of(job) {
            (shown.state, shown.ended, shown.outcome) = (outcome.state, Some(self.state.header().now), Some(outcome));
        } else if let Some(not_ready) = NotReady::of(self.state, job) {
            shown.reason = not_ready.reason();
            shown.expected_start = if let NotReady::BeginTime { at } = not_ready { Some(at) } else { None };
            shown.priority = u32::from(job.hold == Hold::None);
        } else if !job.is_running() {
            self.add_findings(job, &mut shown);
        }
        shown
    }

    fn add_findings(&self, job: &JobRecord, shown: &mut Job) {
        let finding = self.findings.blocked.get(&*job.class);
        let is_first = finding.is_some_and(|finding| finding.first == job.id);
        shown.reason = match finding.map_or(Reason::Priority, |finding| finding.reason) {
            _ if self.findings.starting.contains(&job.id) => Reason::None,
            Reason::Resources if !is_first => Reason::Priority,
            reason => reason,
        };
        shown.expected_start = finding.filter(|_| is_first).and_then(|it| it.expected_start);
        let ahead = finding.map_or(TOP_PRIORITY / 2, |finding| finding.position + u32::from(!is_first));
        shown.priority = if shown.reason == Reason::None { TOP_PRIORITY } else { TOP_PRIORITY - 1 - ahead };
    }
}

impl<'a> Findings<'a> {
    fn new(state: &'a State, now: Moment) -> Self {
        let mut pass = Pass::new(state, now, NodeFilter::default());
        pass.run(None);
        // Only the first job that waits for a partition waits for resources. The others wait behind it.
        let mut contested = BTreeSet::new();
        let mut blocked = BTreeMap::new();
        for (position, it) in (0..).zip(&pass.blocked) {
            let partitions = &it.job.request().partitions;
            let reason = match &it.stop {
                Stop::Denied(denial) => denial.reason(),
                Stop::NoRoom => match pass.prospect(it.job) {
                    Prospect::JobsMustEnd if partitions.iter().all(|name| contested.contains(name)) => Reason::Priority,
                    Prospect::JobsMustEnd => Reason::Resources,
                    Prospect::NodesMustReturn => Reason::NodesUnavailable,
                    Prospect::Never => Reason::Impossible,
                },
            };
            if reason == Reason::Resources {
                contested.extend(partitions);
            }
            let finding = Finding { first: it.job.id, reason, expected_start: it.expected_start, position };
            blocked.insert(&*it.job.class, finding);
        }
        Self { starting: pass.plan.starts.iter().map(|start| start.job).collect(), blocked }
    }
}
