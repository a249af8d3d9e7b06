//! Replays a mix of jobs through the state machine and the scheduler, on a clock of its own.

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Result, ensure};
use prost::Message;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rota_proto::log::command::Action;
use rota_proto::log::{self, Caller, Command, LogEntry};
use rota_proto::units::GIB;
use rota_proto::*;
use rota_state::{JobId, State};
use serde_json::{Value, json};

use crate::cluster::Samples;

const NODES: u32 = 64;
const CPUS: u32 = 32;
const JOBS: usize = 5000;
/// The work that arrives, as a share of what the cluster can do.
const LOAD: f64 = 0.9;

struct Arrival {
    at_ms: u64,
    runs_ms: u64,
    uid: u32,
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
            time_limit_seconds: Some((seconds * random.random_range(1.05..3.0)) as u64),
            ..Request::default()
        };
        let (runs_ms, uid) = (1000 * seconds as u64, random.random_range(1..=20));
        Arrival { at_ms: 0, runs_ms, uid, cpus: nodes * cpus_per_task, request }
    };
    let mut jobs: Vec<_> = (0..JOBS).map(|_| job()).collect();
    let span_ms = jobs.iter().map(cpu_ms).sum::<f64>() / f64::from(NODES * CPUS) / LOAD;
    jobs.iter_mut().for_each(|job| job.at_ms = random.random_range(0..span_ms as u64));
    jobs.sort_by_key(|job| job.at_ms);
    jobs
}

fn cpu_ms(job: &Arrival) -> f64 {
    f64::from(job.cpus) * job.runs_ms as f64
}

#[derive(Default)]
struct Replay {
    state: State,
    now_ms: u64,
}

impl Replay {
    fn apply(&mut self, action: Action) -> Result<()> {
        let commands = vec![Command { once: None, action: Some(action) }.encode_to_vec().into()];
        let reply = self.state.apply(&LogEntry { time_ms: self.now_ms, commands }).0.remove(0);
        ensure!(reply.refusal.is_none() && reply.job_refusals.is_empty(), "{reply:?}");
        Ok(())
    }

    fn found(&mut self) -> Result<()> {
        let names: Vec<_> = (0..NODES).map(|number| format!("n{number}")).collect();
        let config = Config {
            name: "replay".into(),
            nodes: vec![NodeGroup { names: names.clone(), cpus: CPUS, memory_bytes: 128 * GIB, ..Default::default() }],
            partitions: vec![Partition { name: "main".into(), all_nodes: true, ..Partition::default() }],
            ..Config::default()
        };
        self.apply(Action::Found(log::Found { cluster_id: "id".into(), level: 1, format: 1, config: Some(config) }))?;
        let facts = Some(NodeFacts { boot_id: "first".into(), ..NodeFacts::default() });
        names.into_iter().try_for_each(|node| self.apply(Action::Hello(log::NodeHello { node, facts: facts.clone() })))
    }

    fn submit(&mut self, job: &Arrival) -> Result<()> {
        let caller = Caller { user: Some(User { uid: job.uid, ..User::default() }), ..Caller::default() };
        let mut spec = JobSpec { request: Some(job.request.clone()), ..JobSpec::default() };
        spec.set_kind(JobKind::Standing);
        rota_scheduler::admit(&self.state, &rota_controller::SYNTAX, &caller, caller.user(), &mut spec)
            .map_err(|it| anyhow::anyhow!(it.message))?;
        let (mut packer, config_revision) = (rota_state::Packer::default(), self.state.header().config_revision);
        packer.add(spec, Default::default());
        self.apply(Action::Submit(log::Submit { caller: Some(caller), config_revision, ..packer.take() }))
    }

    fn end(&mut self, job: u64) -> Result<()> {
        let shown = self.state.show(self.state.job(JobId(job)).expect("it runs"));
        let (id, event) = (Some(AttemptId { job, attempt: 0 }), Some(report::Event::Ended(Ended::default())));
        let report = Some(Report { id, event });
        (shown.nodes().cloned())
            .try_for_each(|node| self.apply(Action::Report(log::NodeReport { node, report: report.clone() })))
    }
}

/// First come, first served is the same scheduler, shown no job while an earlier one waits.
fn replay(jobs: &[Arrival], is_first_come: bool) -> Result<Value> {
    let (mut replay, mut arrivals) = (Replay::default(), jobs.iter().collect::<VecDeque<_>>());
    let (mut ends, mut starts_ms) = (BTreeSet::new(), vec![0; jobs.len()]);
    replay.found()?;
    loop {
        let may_submit = |replay: &Replay| !is_first_come || replay.state.queues().next().is_none();
        let arrival_ms = arrivals.front().filter(|_| may_submit(&replay)).map(|job| job.at_ms);
        let Some(next_ms) = arrival_ms.into_iter().chain(ends.first().map(|&(end_ms, _)| end_ms)).min() else { break };
        replay.now_ms = replay.now_ms.max(next_ms);
        match arrivals.pop_front_if(|_| arrival_ms == Some(next_ms)) {
            Some(job) => replay.submit(job)?,
            None => replay.end(ends.pop_first().expect("it is next").1)?,
        }
        let plan = rota_scheduler::plan(&replay.state, replay.now_ms, &Default::default());
        for start in &plan.starts {
            starts_ms[start.job as usize - 1] = replay.now_ms;
            ends.insert((replay.now_ms + jobs[start.job as usize - 1].runs_ms, start.job));
        }
        replay.apply(Action::Plan(plan))?;
    }
    ensure!(replay.state.jobs().next().is_none(), "a job never ran");

    let waits = |is_wide| {
        let those = jobs.iter().zip(&starts_ms).filter(|(job, _)| (job.cpus > CPUS) == is_wide);
        let minutes = Samples::from(those.map(|(job, start)| (start - job.at_ms) as f64 / 60e3).collect::<Vec<_>>());
        json!({ "p50_min": minutes.percentile(50), "p95_min": minutes.percentile(95), "max_min": minutes.percentile(100) })
    };
    let utilisation = jobs.iter().map(cpu_ms).sum::<f64>() / f64::from(NODES * CPUS) / replay.now_ms as f64;
    Ok(json!({ "utilisation": utilisation, "narrow": waits(false), "wide": waits(true) }))
}

pub fn compare(seed: u64) -> Result<Value> {
    let jobs = mix(seed);
    Ok(json!({ "rota": replay(&jobs, false)?, "first_come": replay(&jobs, true)? }))
}
