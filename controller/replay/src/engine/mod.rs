//! Moves virtual time from event to event, and plays the users and the nodes: it submits each job when the log did,
//! and reports its end once it has run as long as it did there.
//!
//! A job that is preempted and requeued runs again from its beginning.

mod controller;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use rota_model::{AttemptId, Caller, Config, JobId, Moment, Network, Report, Seconds, Uid, User};

use self::controller::Controller;
use crate::Cluster;
use crate::left_out::{LeftOut, Why};
use crate::logs::Log;
use crate::switches::{SpanCounter, Spans};

const FIRST_UID: u32 = 1000;
/// A forecast costs as much as replaying the queue, so not every job of a burst gets one.
const BETWEEN_FORECASTS: Seconds = Seconds(60);

#[derive(Debug)]
pub struct Schedule {
    /// For each of the log's jobs.
    pub starts: Vec<Option<Started>>,
    /// By the position in the log: the start that a job was told when it was submitted.
    pub forecasts: BTreeMap<usize, Moment>,
    pub left_out: LeftOut,
    /// Of the cluster.
    pub cpus: u64,
    /// Only where the cluster has a network, and some job has several nodes.
    pub spans: Option<Spans>,
}

#[derive(Clone, Copy, Debug)]
pub struct Started {
    /// Of its last run, and later by the time for which that was suspended. So its wait is all that it lost.
    pub at: Moment,
    /// More than it asked for, where it gets whole nodes.
    pub cpus: u64,
}

/// `on_job` is called as each job ends or is left out.
pub fn replay(log: &Log, cluster: &Cluster, with_forecasts: bool, on_job: impl FnMut()) -> Result<Schedule> {
    let (mut schedule, spans) = play(log, cluster, cluster.config.clone(), with_forecasts, on_job)?;
    if !spans.is_empty() {
        let without_network = Config { network: Network::default(), ..cluster.config.clone() };
        schedule.spans = Some(spans.beside(&play(log, cluster, without_network, false, || {})?.1));
    }
    Ok(schedule)
}

fn play<'a>(
    log: &'a Log,
    cluster: &'a Cluster,
    config: Config,
    with_forecasts: bool,
    on_job: impl FnMut(),
) -> Result<(Schedule, SpanCounter<'a>)> {
    let first = log.jobs.first().map_or(Moment::EPOCH, |job| job.submitted);
    let mut engine = Engine {
        log,
        cluster,
        controller: Controller::found(config, first)?,
        users: HashMap::new(),
        submitted: 0,
        pending: BTreeMap::new(),
        running: BTreeMap::new(),
        ends: BTreeSet::new(),
        preempted: BTreeSet::new(),
        schedule: Schedule {
            starts: vec![None; log.jobs.len()],
            forecasts: BTreeMap::new(),
            left_out: LeftOut::default(),
            cpus: cluster.cpus(),
            spans: None,
        },
        spans: SpanCounter::new(&cluster.config.network),
        on_job,
    };
    let mut next_forecast = if with_forecasts { first } else { Moment::NEVER };
    while let Some(now) = engine.next_event() {
        engine.controller.advance_to(now)?;
        engine.end_jobs(now)?;
        let earlier = engine.submitted;
        engine.submit_jobs(now);
        engine.start_jobs()?;
        if now >= next_forecast && engine.forecast_from(earlier) {
            next_forecast = now + BETWEEN_FORECASTS;
        }
    }
    engine.give_up_on_pending();
    Ok((engine.schedule, engine.spans))
}

struct Engine<'a, F> {
    log: &'a Log,
    cluster: &'a Cluster,
    controller: Controller,
    /// By name. Their uids are made up, so that the host need not know them.
    users: HashMap<&'a str, Caller>,
    /// How many of the log's jobs have had their turn.
    submitted: usize,
    /// Each with its position in the log.
    pending: BTreeMap<JobId, usize>,
    running: BTreeMap<AttemptId, usize>,
    /// Of those that are not suspended.
    ends: BTreeSet<(Moment, AttemptId)>,
    /// They have been told to give way, and have yet to.
    preempted: BTreeSet<AttemptId>,
    schedule: Schedule,
    spans: SpanCounter<'a>,
    on_job: F,
}

impl<F: FnMut()> Engine<'_, F> {
    fn next_event(&self) -> Option<Moment> {
        let submission = self.log.jobs.get(self.submitted).map(|job| job.submitted);
        let end = self.ends.first().map(|&(at, _)| at);
        [submission, end, self.controller.next_timer()].into_iter().flatten().min()
    }

    fn end_jobs(&mut self, now: Moment) -> Result<()> {
        while let Some(&(at, attempt)) = self.ends.first()
            && at <= now
        {
            self.end(attempt)?;
        }
        self.give_way()
    }

    /// When it will have run as long as in the log, unless it is suspended before.
    fn end_of(&self, id: AttemptId) -> Result<Moment> {
        let attempt = self.controller.attempt(id)?;
        Ok(attempt.allocation.started + attempt.suspended + self.log.jobs[self.running[&id]].ran)
    }

    fn end(&mut self, id: AttemptId) -> Result<()> {
        self.ends.remove(&(self.end_of(id)?, id));
        let position = self.running.remove(&id).expect("only an attempt that has started ends");
        self.controller.report_end(id)?;
        if !self.preempted.remove(&id) {
            (self.on_job)();
            return Ok(());
        }
        self.schedule.starts[position] = None;
        match self.controller.has_job(id.job) {
            true => _ = self.pending.insert(id.job, position),
            false => self.leave_out(position, Why::Preempted, None),
        }
        Ok(())
    }

    /// Nodes stop or suspend a job as soon as they are told.
    fn give_way(&mut self) -> Result<()> {
        for id in self.preempted.clone() {
            let attempt = self.controller.attempt(id)?;
            if let Some(number) = attempt.suspension().map(|suspension| suspension.number) {
                self.ends.remove(&(self.end_of(id)?, id));
                self.preempted.remove(&id);
                self.controller.report(id, &Report::Suspended(id, number))?;
            } else if attempt.is_stopping() {
                self.end(id)?;
            }
        }
        Ok(())
    }

    fn submit_jobs(&mut self, now: Moment) {
        while let Some(job) = self.log.jobs.get(self.submitted)
            && job.submitted <= now
        {
            let uid = FIRST_UID + self.users.len() as u32;
            let caller = self.users.entry(&job.user).or_insert_with(|| caller(&job.user, uid));
            caller.rights.groups.clone_from(&job.request.terms.groups);
            match self.controller.submit(caller, self.cluster.spec(job)) {
                Ok(id) => _ = self.pending.insert(id, self.submitted),
                Err(refusal) => self.leave_out(self.submitted, Why::Refused, Some(refusal.message)),
            }
            self.submitted += 1;
        }
    }

    fn start_jobs(&mut self) -> Result<()> {
        while let Some(decided) = self.controller.schedule()? {
            for id in decided.running {
                self.running.extend(self.pending.remove(&id.job).map(|position| (id, position)));
                let attempt = self.controller.attempt(id)?;
                let (at, cpus) = (attempt.allocation.started + attempt.suspended, attempt.allocation.cpus());
                self.spans.add(&attempt.allocation);
                self.schedule.starts[self.running[&id]] = Some(Started { at, cpus });
                self.ends.insert((self.end_of(id)?, id));
            }
            self.preempted.extend(decided.preempted);
            self.give_way()?;
        }
        Ok(())
    }

    /// Keeps a forecast for the waiting jobs from this position of the log on. Gives whether there are any.
    fn forecast_from(&mut self, first: usize) -> bool {
        let new: Vec<_> = self.pending.iter().rev().take_while(|&(_, &position)| position >= first).collect();
        if !new.is_empty() {
            let starts = self.controller.expected_starts(new.iter().map(|&(&id, _)| id));
            let known = new.iter().zip(starts).filter_map(|(&(_, &position), start)| Some((position, start?)));
            self.schedule.forecasts.extend(known);
        }
        !new.is_empty()
    }

    fn give_up_on_pending(&mut self) {
        let reasons: BTreeMap<_, _> = self.controller.reasons_to_wait().into_iter().collect();
        for (id, position) in std::mem::take(&mut self.pending) {
            match reasons.get(&id) {
                Some(reason) => self.leave_out(position, Why::NeverStarted, Some(reason.name().replace('_', " "))),
                None => self.leave_out(position, Why::TooLate, None),
            }
        }
    }

    fn leave_out(&mut self, position: usize, why: Why, cause: Option<String>) {
        self.schedule.left_out.add(why, format_args!("job {}", self.log.jobs[position].id), cause);
        (self.on_job)();
    }
}

fn caller(name: &str, uid: u32) -> Caller {
    let user = User { uid: Uid(uid), gid: uid, groups: Vec::new(), name: name.into() };
    Caller::new(user)
}
