//! Moves virtual time from event to event, and plays the users and the nodes: it submits each job when the log did,
//! and reports its end once it has run as long as it did there.

mod controller;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use anyhow::Result;
use rota_model::{AttemptId, Caller, JobId, Moment, Seconds, Uid, User};

use self::controller::Controller;
use crate::Cluster;
use crate::left_out::{LeftOut, Why};
use crate::logs::Log;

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
}

#[derive(Clone, Copy, Debug)]
pub struct Started {
    pub at: Moment,
    /// More than it asked for, where it gets whole nodes.
    pub cpus: u64,
}

/// `on_job` is called as each job starts or is left out.
pub fn replay(log: &Log, cluster: &Cluster, with_forecasts: bool, on_job: impl FnMut()) -> Result<Schedule> {
    let first = log.jobs.first().map_or(Moment::EPOCH, |job| job.submitted);
    let mut engine = Engine {
        log,
        cluster,
        controller: Controller::found(cluster.config.clone(), first)?,
        users: HashMap::new(),
        submitted: 0,
        pending: BTreeMap::new(),
        ends: BinaryHeap::new(),
        schedule: Schedule {
            starts: vec![None; log.jobs.len()],
            forecasts: BTreeMap::new(),
            left_out: LeftOut::default(),
            cpus: cluster.cpus(),
        },
        on_job,
    };
    let mut next_forecast = if with_forecasts { first } else { Moment::NEVER };
    while let Some(now) = engine.next_event() {
        engine.controller.advance_to(now)?;
        engine.end_jobs(now)?;
        let earlier = engine.submitted;
        engine.submit_jobs(now);
        engine.start_jobs(now)?;
        if now >= next_forecast && engine.forecast_from(earlier) {
            next_forecast = now + BETWEEN_FORECASTS;
        }
    }
    engine.give_up_on_pending();
    Ok(engine.schedule)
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
    ends: BinaryHeap<Reverse<(Moment, AttemptId)>>,
    schedule: Schedule,
    on_job: F,
}

impl<F: FnMut()> Engine<'_, F> {
    fn next_event(&self) -> Option<Moment> {
        let submission = self.log.jobs.get(self.submitted).map(|job| job.submitted);
        let end = self.ends.peek().map(|&Reverse((at, _))| at);
        [submission, end, self.controller.next_timer()].into_iter().flatten().min()
    }

    fn end_jobs(&mut self, now: Moment) -> Result<()> {
        while let Some(&Reverse((at, attempt))) = self.ends.peek()
            && at <= now
        {
            self.ends.pop();
            self.controller.report_end(attempt)?;
        }
        Ok(())
    }

    fn submit_jobs(&mut self, now: Moment) {
        while let Some(job) = self.log.jobs.get(self.submitted)
            && job.submitted <= now
        {
            let uid = FIRST_UID + self.users.len() as u32;
            let caller = self.users.entry(&job.user).or_insert_with(|| caller(&job.user, uid));
            match self.controller.submit(caller, self.cluster.spec(job)) {
                Ok(id) => _ = self.pending.insert(id, self.submitted),
                Err(refusal) => self.leave_out(self.submitted, Why::Refused, refusal.message),
            }
            self.submitted += 1;
        }
    }

    fn start_jobs(&mut self, now: Moment) -> Result<()> {
        for (attempt, cpus) in self.controller.schedule()? {
            let position = self.pending.remove(&attempt.job).expect("only a job that was submitted starts, and once");
            self.schedule.starts[position] = Some(Started { at: now, cpus });
            self.ends.push(Reverse((now + self.log.jobs[position].ran, attempt)));
            (self.on_job)();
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
        for (id, reason) in self.controller.reasons_to_wait() {
            self.leave_out(self.pending[&id], Why::NeverStarted, reason.name().replace('_', " "));
        }
    }

    fn leave_out(&mut self, position: usize, why: Why, cause: String) {
        self.schedule.left_out.add(why, format_args!("job {}", self.log.jobs[position].id), Some(cause));
        (self.on_job)();
    }
}

fn caller(name: &str, uid: u32) -> Caller {
    let user = User { uid: Uid(uid), gid: uid, groups: Vec::new(), name: name.into() };
    Caller::new(user)
}
