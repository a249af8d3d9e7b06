//! Replays a mix of jobs through the state machine and the scheduler, on a clock of its own.

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Result, ensure};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rota_model::units::GIB;
use rota_model::*;
use rota_state::command::{Action, Entry, Found, NodeHello, NodeReport};
use rota_state::{Packer, State};
use serde_json::{Value, json};

use crate::cluster::Samples;

const NODES: u32 = 64;
const CPUS: u32 = 32;
const JOBS: usize = 5000;
/// The work that arrives, as a share of what the cluster can do.
const LOAD: f64 = 0.9;

struct Arrival {
    at: Moment,
    runs: Seconds,
    uid: Uid,
    cpus: u32,
    request: Request,
}

/// One job in ten takes 2 to 32 whole nodes, and the others 1 to 16 CPUs. They run for 1 minute to 8 hours, evenly on
/// a logarithmic scale, and ask for up to three times that.
fn mix(seed: u64) -> Vec<Arrival> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut job = || {
        let (nodes, cpus_per_task) = match random.random_ratio(1, 10) {
            true => (1 << random.random_range(1..=5), CPUS),
            false => (1, 1 << random.random_range(0..=4)),
        };
        let seconds = 60.0 * 480f64.powf(random.random());
        let request = Request {
            groups: vec![TaskGroup { min_nodes: nodes, cpus_per_task, ..TaskGroup::default() }],
            time_limit: TimeLimit::Of(Seconds((seconds * random.random_range(1.05..3.0)) as u64)),
            ..Request::default()
        };
        let (runs, uid) = (Seconds(seconds as u64), Uid(random.random_range(1..=20)));
        Arrival { at: Moment::EPOCH, runs, uid, cpus: nodes * cpus_per_task, request }
    };
    let mut jobs: Vec<_> = (0..JOBS).map(|_| job()).collect();
    let span_ms = jobs.iter().map(cpu_ms).sum::<f64>() / f64::from(NODES * CPUS) / LOAD;
    jobs.iter_mut().for_each(|job| job.at = Moment::from_millis(random.random_range(0..span_ms as u64)));
    jobs.sort_by_key(|job| job.at);
    jobs
}

fn cpu_ms(job: &Arrival) -> f64 {
    f64::from(job.cpus) * job.runs.as_millis() as f64
}

struct Replay {
    state: State,
    now: Moment,
}

impl Replay {
    fn apply(&mut self, action: Action) -> Result<()> {
        let reply = self.state.apply(Entry { time: self.now, commands: vec![Ok(action.into())] }).0.remove(0);
        ensure!(reply.as_ref().is_ok_and(|accepted| accepted.job_refusals.is_empty()), "{reply:?}");
        Ok(())
    }

    fn found(&mut self) -> Result<()> {
        let names: Vec<_> = (0..NODES).map(|number| format!("n{number}")).collect();
        let config = Config {
            name: "replay".into(),
            nodes: vec![NodeGroup { names: names.clone(), cpus: CPUS, memory: Bytes(128 * GIB), ..Default::default() }],
            partitions: vec![Partition { all_nodes: true, ..Partition::named("main") }],
            ..Config::default()
        };
        let found = Found { cluster_id: "id".into(), level: 1, format: 1, config: config.into(), half_life: None };
        self.apply(Action::Found(found))?;
        let facts = NodeFacts { boot_id: "first".into(), ..NodeFacts::default() };
        names.into_iter().try_for_each(|node| self.apply(Action::Hello(NodeHello { node, facts: facts.clone() })))
    }

    fn submit(&mut self, job: &Arrival) -> Result<()> {
        let user = User { uid: job.uid, gid: 0, groups: Vec::new(), name: String::new() };
        let caller = Caller { user, is_administrator: false, origin: String::new() };
        let mut spec = JobSpec { request: job.request.clone(), kind: JobKind::Standing, ..JobSpec::default() };
        rota_scheduler::admit(&self.state, &rota_controller::SYNTAX, &caller, &caller.user, &mut spec)?;
        let mut packer = Packer::default();
        packer.add(spec, None);
        self.apply(Action::Submit(packer.take(caller, self.state.header().config_revision)))
    }

    fn end(&mut self, job: JobId) -> Result<()> {
        let shown = self.state.show(self.state.job(job).expect("it runs"));
        let report = Report::Ended(shown.attempt(), Ended::new(Outcome::of_exit(0, 0)));
        let mut nodes = shown.nodes().cloned();
        nodes.try_for_each(|node| self.apply(Action::Report(NodeReport { node, report: report.clone() })))
    }
}

/// First come, first served is the same scheduler, shown no job while an earlier one waits.
fn replay(jobs: &[Arrival], is_first_come: bool) -> Result<Value> {
    let (mut replay, mut arrivals) =
        (Replay { state: State::default(), now: Moment::EPOCH }, jobs.iter().collect::<VecDeque<_>>());
    let (mut ends, mut starts) = (BTreeSet::new(), vec![Moment::EPOCH; jobs.len()]);
    replay.found()?;
    loop {
        let may_submit = |replay: &Replay| !is_first_come || replay.state.queues().next().is_none();
        let arrival = arrivals.front().filter(|_| may_submit(&replay)).map(|job| job.at);
        let Some(next) = arrival.into_iter().chain(ends.first().map(|&(end, _)| end)).min() else { break };
        replay.now = replay.now.max(next);
        match arrivals.pop_front_if(|_| arrival == Some(next)) {
            Some(job) => replay.submit(job)?,
            None => replay.end(ends.pop_first().expect("it is next").1)?,
        }
        let plan = rota_scheduler::plan(&replay.state, replay.now, &Default::default());
        for start in &plan.starts {
            starts[start.job.0 as usize - 1] = replay.now;
            ends.insert((replay.now + jobs[start.job.0 as usize - 1].runs, start.job));
        }
        replay.apply(Action::Plan(plan))?;
    }
    ensure!(replay.state.jobs().next().is_none(), "a job never ran");

    let waits = |is_wide| {
        let those = jobs.iter().zip(&starts).filter(|(job, _)| (job.cpus > CPUS) == is_wide);
        let minutes =
            Samples::from(those.map(|(job, start)| (*start - job.at).as_millis() as f64 / 60e3).collect::<Vec<_>>());
        json!({ "p50_min": minutes.percentile(50), "p95_min": minutes.percentile(95), "max_min": minutes.percentile(100) })
    };
    let utilisation = jobs.iter().map(cpu_ms).sum::<f64>() / f64::from(NODES * CPUS) / replay.now.as_millis() as f64;
    Ok(json!({ "utilisation": utilisation, "narrow": waits(false), "wide": waits(true) }))
}

pub fn compare(seed: u64) -> Result<Value> {
    let jobs = mix(seed);
    Ok(json!({ "rota": replay(&jobs, false)?, "first_come": replay(&jobs, true)? }))
}
