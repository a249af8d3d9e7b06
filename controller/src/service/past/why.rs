//! What a job was doing at the moment and, if it waited, why. It names only causes that the records prove.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use rota_model::units::counted;
use rota_model::{Event, EventKind, Explanation, Hold, HoldCause, Job, JobRef, Moment, hostlist};

use super::crowding::Findings;
use super::events::Events;
use super::jobs::{CurrentAttempts, attempts, rewound};
use super::nodes::Cluster;
use super::{Past, conditions};
use crate::error::Result;
use crate::service::lookup::{exit_status, unknown};
use crate::store::Subject;

const CONDITIONS_NAMED: usize = 5;
const NO_CAUSE: &str = "the records show no cause; what was free may not have suited it, or was kept for a job ahead";

/// Where a job was in its life. Of an array, the tasks at the greatest are of most interest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    NotSubmitted,
    Ended,
    Running,
    Waiting,
}

pub fn explain(past: &Past, reference: &JobRef) -> Result<Explanation> {
    let (stage, attempt) = choose(past, reference)?.ok_or_else(|| unknown(&past.state, reference))?;
    let mut findings = Findings::default();
    match stage {
        Stage::NotSubmitted => findings.causes.push(format!("it was submitted {}", past.relative(attempt.submitted))),
        Stage::Ended => {
            findings.causes.extend(ending(past, &attempt));
            findings.details.extend(attempt.outcome.iter().map(|it| it.message()).filter(|it| !it.is_empty()));
        }
        Stage::Running => {
            findings.causes.extend(start(past, &attempt));
            findings.details.extend(ending(past, &attempt));
        }
        Stage::Waiting => {
            Wait::new(past, &attempt)?.judge(&mut findings)?;
            let sequel = start(past, &attempt).or_else(|| ending(past, &attempt));
            findings.details.push(sequel.unwrap_or_else(|| "it still waits".into()));
        }
    }
    let mut causes = findings.causes.into_iter();
    let cause = causes.next().unwrap_or_else(|| NO_CAUSE.into());
    let details = causes.map(|other| format!("also, {other}")).chain(findings.details).collect();
    let job = if stage == Stage::Ended { attempt } else { rewound(attempt, past.at) };
    Ok(Explanation { job, cause, details, remedies: Vec::new() })
}

/// Of tasks at one stage, it takes the worst that had ended, and else the first.
fn choose(past: &Past, reference: &JobRef) -> io::Result<Option<(Stage, Job)>> {
    let rank = |(stage, job): &(Stage, Job)| {
        (*stage, exit_status(job).filter(|_| *stage == Stage::Ended), Reverse(job.indices().first()))
    };
    let (mut current, mut chosen) = (CurrentAttempts::default(), None);
    for attempt in attempts(past, reference)? {
        let attempt = attempt?;
        let stage = match current.includes(&attempt, past.at) {
            true if attempt.started().is_some_and(|started| started <= past.at) => Stage::Running,
            true => Stage::Waiting,
            false if attempt.submitted > past.at => Stage::NotSubmitted,
            false if attempt.ended.is_some_and(|ended| ended <= past.at) && !attempt.was_requeued => Stage::Ended,
            false => continue,
        };
        chosen = [(stage, attempt)].into_iter().chain(chosen).max_by_key(rank);
    }
    Ok(chosen)
}

fn start(past: &Past, attempt: &Job) -> Option<String> {
    Some(format!("it started {}, on {}", past.relative(attempt.started()?), hostlist::fold(attempt.nodes())))
}

fn ending(past: &Past, attempt: &Job) -> Option<String> {
    let (when, state) = (past.relative(attempt.ended?), attempt.state.name());
    Some(if attempt.was_requeued {
        format!("it went back to the queue {when}")
    } else {
        format!("it ended {when}, as {state}")
    })
}

/// A job that waited, and the events about it. Of tasks that waited together, the first stands for all.
struct Wait<'a> {
    past: &'a Past,
    events: Events<'a>,
    /// As it was at the end of the attempt, or is now.
    job: &'a Job,
    earlier: Vec<Arc<Event>>,
    later: Vec<Arc<Event>>,
    /// The fields that were updated later, so that their values at the moment are unknown.
    unknown: BTreeSet<String>,
    /// Nothing has expired that happened since its submission.
    is_young: bool,
}

impl<'a> Wait<'a> {
    fn new(past: &'a Past, job: &'a Job) -> io::Result<Self> {
        let (events, subject) = (Events::new(past)?, Subject::Job(job.submission_id()));
        let (mut earlier, mut later) = (events.all_before(&subject)?, events.all_after(&subject)?);
        let is_own = |event: &Arc<Event>| {
            let names = |index| rota_dialects::array::indices(&event.tasks).is_ok_and(|tasks| tasks.contains(index));
            // Any task's throttle is that of its array.
            event.tasks.is_empty() || job.indices().first().is_some_and(names) || event.detail_in_words() == "throttle"
        };
        earlier.retain(is_own);
        later.retain(|event| is_own(event) && job.ended.is_none_or(|ended| event.time <= ended));
        let updates = later.iter().filter(|event| event.kind == EventKind::JobUpdated);
        let fields = updates.flat_map(|event| Vec::from_iter(event.detail_in_words().split(", ").map(String::from)));
        let is_young = job.submitted >= past.beginning()?;
        Ok(Self { past, events, job, unknown: fields.collect(), earlier, later, is_young })
    }

    fn knows(&self, field: &str) -> bool {
        !self.unknown.contains(field)
    }

    fn judge(&self, findings: &mut Findings) -> io::Result<()> {
        let (past, job) = (self.past, self.job);
        findings.causes.extend(self.hold());
        if self.knows("dependencies") {
            findings.causes.extend(dependency(conditions::unmet(past, job)?));
        }
        let begin = job.spec.begin.filter(|&begin| begin > past.at && self.knows("begin"));
        findings.causes.extend(begin.map(|begin| format!("its begin time was {}", past.relative(begin))));

        // What the nodes had matters only to a job that was free to start.
        if findings.causes.is_empty() {
            let cluster = Cluster::of(past, &self.events)?;
            findings.causes.extend(self.throttle(&cluster));
            if findings.causes.is_empty() {
                cluster.judge(job, findings);
                findings.causes.retain(|_| self.knows("request") && self.knows("account"));
            }
            findings.details.extend(self.release_of_unrecorded_hold());
        }
        if !self.unknown.is_empty() {
            let fields = Vec::from_iter(self.unknown.iter().cloned()).join(", ");
            findings.details.push(format!("it was updated later ({fields}), and the earlier values are not on record"));
        }
        if self.lacks_previous_run()? {
            findings.causes = vec!["its earlier runs are not on record, so it may have been running".into()];
        }
        Ok(())
    }

    /// Release 0.2 does not keep a run after which the job was requeued.
    fn lacks_previous_run(&self) -> io::Result<bool> {
        let Self { past, job, .. } = self;
        if !self.is_young || job.restarts == 0 {
            return Ok(false);
        }
        let runs = past.history().attempts_of_job(job.id, 0..past.history_length())?;
        let kept: Vec<_> = runs.map(|stored| stored.map(|(_, run)| run.restarts)).collect::<io::Result<_>>()?;
        Ok(!kept.contains(&(job.restarts - 1)))
    }

    fn hold(&self) -> Option<String> {
        let job = self.job;
        let last = self.earlier.iter().rfind(|event| event.kind != EventKind::JobUpdated);
        let is_unchanged = self.later.iter().all(|event| event.kind == EventKind::JobUpdated);
        let restored = Moment::from_millis(self.past.state.header().epoch);
        match last {
            Some(event) if event.kind == EventKind::JobHeld => {
                Some(format!("it was held by {}, {}", event.by, self.past.relative(event.time)))
            }
            None if job.spec.hold && self.is_young => {
                Some("it was submitted with a hold, and had not been released".into())
            }
            // A requeue and a restore put on a hold without an event, which shows for as long as it stands.
            _ if job.hold == Hold::None || !is_unchanged => None,
            _ if job.hold_cause == HoldCause::Restore => {
                (restored <= self.past.at).then(|| "it was held since a backup had been restored".into())
            }
            _ => Some("it was held".into()),
        }
    }

    fn release_of_unrecorded_hold(&self) -> Option<String> {
        let next = self.later.iter().find(|event| event.kind != EventKind::JobUpdated)?;
        let (by, when) = (&next.by, self.past.relative(next.time));
        (next.kind == EventKind::JobReleased).then(|| format!("{by} released it {when}, so it may have been held"))
    }

    fn throttle(&self, cluster: &Cluster) -> Option<String> {
        let throttle = self.job.spec.array.as_ref().map(|array| array.throttle as usize)?;
        let is_sibling = |job: &&Job| job.submission_id() == self.job.submission_id();
        let running = cluster.running.iter().filter(is_sibling).count();
        (self.knows("throttle") && throttle > 0 && running >= throttle)
            .then(|| format!("its array ran {}, which is as many as its throttle allowed", counted(running, "task")))
    }
}

fn dependency(unmet: Vec<String>) -> Option<String> {
    let named = unmet.get(..CONDITIONS_NAMED).unwrap_or(&unmet).join(", ");
    match unmet.len().saturating_sub(CONDITIONS_NAMED) {
        _ if unmet.is_empty() => None,
        0 => Some(format!("it waited for a dependency: {named}")),
        more => Some(format!("it waited for a dependency: {named}, and {more} more")),
    }
}
