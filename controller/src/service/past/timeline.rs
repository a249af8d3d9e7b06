//! What some nodes have done since the moment, and what the forecast expects of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::time::Duration;

use rota_model::policy::Private;
use rota_model::{Allocation, BitSet, Detail, Event, Job, JobId, JobState, Liveness, Moment, Node, Uid};
use rota_state::JobRecord;

use super::Past;
use super::events::Events;
use super::nodes::{drain_after, liveness_after, loan_after, status};
use crate::service::Viewer;
use crate::store::{CLOCK_SLACK, Subject};

/// For the ended runs and the expected ones each. Past that, the timeline covers less time.
const MOST_STAYS: usize = 4000;
const MOST_READ: u64 = 100_000;
const STRIDE: u64 = 500;
/// Tasks of an array that begin and end within so small a part of the period are one stay.
const RESOLUTION: u32 = 400;

pub struct Timeline {
    /// One for each node.
    pub lanes: Vec<Lane>,
    /// The part of the period for which no run was left out.
    pub whole: Range<Moment>,
}

#[derive(Default)]
pub struct Lane {
    pub stays: Vec<Stay>,
    /// When it took no jobs, and why. One that is not over lasts for ever.
    pub outages: Vec<(Range<Moment>, String)>,
}

/// A run, or several tasks of an array, on one node.
pub struct Stay {
    pub stint: Stint,
    pub cpus: BitSet,
    pub tasks: u32,
}

#[derive(Clone)]
pub struct Stint {
    pub submission: JobId,
    pub index: Option<u32>,
    pub name: String,
    pub user: String,
    pub uid: Uid,
    /// It is pending if the forecast has started it.
    pub state: JobState,
    pub time: Range<Moment>,
}

struct Stays<'a> {
    lanes: HashMap<&'a str, usize>,
    tick: Duration,
    /// By lane, submission, state, and the ticks of the start and the end.
    all: BTreeMap<(usize, JobId, JobState, u64, u64), Stay>,
}

impl Viewer {
    pub fn timeline(&self, nodes: &[Node], period: Range<Moment>) -> io::Result<Timeline> {
        let past = Past { at: period.start, state: self.state.clone(), replica: self.replica.clone() };
        let mut stays = Stays {
            lanes: nodes.iter().enumerate().map(|(lane, node)| (node.name.as_str(), lane)).collect(),
            tick: ((period.end - period.start) / RESOLUTION).max(Duration::from_millis(1)),
            all: BTreeMap::new(),
        };
        let since = self.add_ended(&past, &mut stays)?;
        let until = self.add_unfinished(period.end, &mut stays);

        let (events, mut lanes) = (Events::new(&past)?, Vec::new());
        let expired_before = past.history().expired_before(past.history_length())?;
        for node in nodes {
            let mut outages = outages(&past, &events, &node.name, expired_before.is_none())?;
            outages.retain(|(time, _)| time.end == Moment::NEVER || !self.privacy().hides(Private::Events));
            lanes.push(Lane { stays: Vec::new(), outages });
        }
        stays.all.into_iter().for_each(|((lane, ..), stay)| lanes[lane].stays.push(stay));
        Ok(Timeline { lanes, whole: expired_before.map_or(since, |it| it.max(since))..until })
    }

    /// It reads backwards from now, and gives how far it has come.
    fn add_ended(&self, past: &Past, stays: &mut Stays) -> io::Result<Moment> {
        let length = past.history_length();
        let first = past.history().position_at(past.at - CLOCK_SLACK, length)?;
        let (mut end, mut reached) = (length, Moment::now());
        while end > first {
            if stays.all.len() >= MOST_STAYS || length - end >= MOST_READ {
                return Ok(reached.max(past.at));
            }
            let start = end.saturating_sub(STRIDE).max(first);
            for stored in past.history().attempts(start..end) {
                let Some(job) = self.privacy().job(stored?.1) else { continue };
                let (Some(allocation), Some(ended)) = (&job.allocation, job.ended) else { continue };
                reached = reached.min(ended);
                if ended >= past.at {
                    stays.add(allocation, || Stint::of_ended(&job, allocation.started..ended));
                }
            }
            end = start;
        }
        Ok(past.at)
    }

    /// Gives the time from which expected runs are missing.
    fn add_unfinished(&self, end: Moment, stays: &mut Stays) -> Moment {
        // A fresh one, or its runs would overlap those that have started since.
        let forecast = self.replica.forecasts.with(&self.state, JobId::MIN);
        let now = Moment::now();
        let is_shown = |job: &JobRecord| self.privacy().shows_job(job.uid(), job.class.account.as_deref());
        let task = |job: &JobRecord| (job.submission_id(), job.array.as_ref().and_then(|part| part.first()));

        let mut running = HashSet::new();
        for attempt in self.state.ledger().attempts().filter(|attempt| !attempt.is_abandoned()) {
            let Some(job) = self.state.job(attempt.id.job).filter(|job| is_shown(job)) else { continue };
            let started = attempt.allocation.started;
            let foreseen = forecast.runs.get(&attempt.id).filter(|run| run.has_begun).map(|run| run.end);
            let at_its_limit = job.request().time_limit.length().map_or(end, |it| started + attempt.suspended + it);
            let time = started..foreseen.unwrap_or(at_its_limit).max(now);
            stays.add(&attempt.allocation, || Stint::of_record(job, attempt.job_state(), time));
            running.insert(task(job));
        }

        // Even so, the forecast may be older than the state.
        let still_waits = |job: &JobRecord| {
            self.state.is_unfinished(job.submission_id()) && !running.contains(&task(job)) && is_shown(job)
        };
        let expected = forecast.runs.values().filter(|run| !run.has_begun && still_waits(&run.job));
        let mut expected: Vec<_> = expected.filter_map(|run| Some((run.job.allocation()?, run))).collect();
        expected.sort_by_key(|(allocation, _)| allocation.started);
        let most = stays.all.len() + MOST_STAYS;
        for (allocation, run) in expected.into_iter().take_while(|(allocation, _)| allocation.started < end) {
            if stays.all.len() >= most {
                return allocation.started.max(now);
            }
            let time = allocation.started.max(now)..run.end.max(now);
            stays.add(allocation, || Stint::of_record(&run.job, JobState::Pending, time));
        }
        forecast.rehearsed_until.map_or(end, |until| until.max(now).min(end))
    }
}

impl Stays<'_> {
    fn add(&mut self, allocation: &Allocation, stint: impl FnOnce() -> Stint) {
        let shares = allocation.shares.iter().filter_map(|share| Some((*self.lanes.get(share.node.as_str())?, share)));
        let mut shares = shares.peekable();
        if shares.peek().is_none() {
            return;
        }
        let (stint, ticks) = (stint(), |moment: Moment| moment.as_millis() / self.tick.as_millis() as u64);
        for (lane, share) in shares {
            let key = (lane, stint.submission, stint.state, ticks(stint.time.start), ticks(stint.time.end));
            let new = || Stay { stint: stint.clone(), cpus: BitSet::default(), tasks: 0 };
            let stay = self.all.entry(key).or_insert_with(new);
            (stay.cpus, stay.tasks) = (stay.cpus.union(&share.cpus), stay.tasks + 1);
        }
    }
}

impl Stint {
    fn of_ended(job: &Job, time: Range<Moment>) -> Self {
        let (name, user) = (job.spec.name.clone(), job.user.name.clone());
        let index = job.array.as_ref().and_then(|part| part.first());
        Self { submission: job.submission_id(), index, name, user, uid: job.user.uid, state: job.state, time }
    }

    fn of_record(job: &JobRecord, state: JobState, time: Range<Moment>) -> Self {
        let (name, user) = (job.name.to_string(), job.class.user.name.clone());
        let index = job.array.as_ref().and_then(|part| part.first());
        Self { submission: job.submission_id(), index, name, user, uid: job.uid(), state, time }
    }
}

/// Silence, drains, loans and power each begin and end by their own events.
fn outages(past: &Past, events: &Events, node: &str, is_whole: bool) -> io::Result<Vec<(Range<Moment>, String)>> {
    let (at_first, mut outages) = (status(past, events, node, is_whole)?, Vec::new());
    let mut follow = |subject: Subject, first: Option<String>, after: &dyn Fn(&Event) -> Option<String>| {
        let mut open = first.map(|cause| (past.at, cause));
        for event in events.all_after(&subject)? {
            outages.extend(open.take().map(|(since, cause)| (since..event.time, cause)));
            open = after(&event).map(|cause| (event.time, cause));
        }
        outages.extend(open.map(|(since, cause)| (since..Moment::NEVER, cause)));
        io::Result::Ok(())
    };
    let silence = |liveness| match liveness {
        Liveness::Silent => Some("silent".to_owned()),
        Liveness::Lost => Some("lost".to_owned()),
        Liveness::Unknown | Liveness::Up => None,
    };
    let drained = |drain: rota_model::Drain| format!("drained: {}", drain.reason);
    let power = |event: &Event| match &event.detail {
        Some(Detail::PowerChanged { power }) => Some(power.describe()),
        _ => None,
    };
    follow(Subject::Liveness(node.into()), silence(at_first.liveness), &|event| silence(liveness_after(event)))?;
    follow(Subject::Drain(node.into()), at_first.drain.map(drained), &|event| drain_after(event, node).map(drained))?;
    follow(Subject::Loan(node.into()), at_first.loan.map(|it| it.describe()), &|it| Some(loan_after(it)?.describe()))?;
    follow(Subject::Power(node.into()), at_first.power.map(|it| it.describe()), &power)?;
    Ok(outages)
}
