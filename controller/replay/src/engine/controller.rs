//! What a leading controller does, without Raft and with a clock that is set from outside.
//!
//! Only this file calls the state and the scheduler.

use anyhow::{Result, anyhow, bail};
use rota_dialects::memory_option;
use rota_model::{AttemptId, Caller, Config, Ended, JobId, JobSpec, JobState, Moment, NodeFacts, Outcome};
use rota_model::{Reason, Refusal, Report};
use rota_scheduler::{Admission, Forecast, Survey, Syntax};
use rota_state::command::{Accepted, Action, Entry, File, Found, NodeHello, NodeReport, Plan, Submit};
use rota_state::{Hash, Packer, State};

const SYNTAX: Syntax = Syntax {
    memory_option: memory_option::write,
    looks_like_a_total: memory_option::looks_like_a_total,
    as_written: memory_option::as_written,
};

/// Stands for every job's script and environment.
const EMPTY_FILE: Hash = [0; 32];

pub struct Controller {
    state: State,
    now: Moment,
}

impl Controller {
    /// With every node up.
    pub fn found(config: Config, now: Moment) -> Result<Self> {
        let nodes: Vec<_> = config.node_names().cloned().collect();
        let mut controller = Self { state: State::default(), now };
        controller.decide(Action::Found(Found {
            cluster_id: "replay".into(),
            level: *rota_proto::LEVELS.end(),
            format: 1,
            config: config.into(),
            half_life: None,
        }))?;
        for node in nodes {
            let facts = NodeFacts { boot_id: "replay".into(), ..NodeFacts::default() };
            controller.decide(Action::Hello(NodeHello { node, facts }))?;
        }
        Ok(controller)
    }

    /// When time alone next changes something.
    pub fn next_timer(&self) -> Option<Moment> {
        self.state.next_work().map(|due| due.max(self.now))
    }

    pub fn advance_to(&mut self, now: Moment) -> Result<()> {
        self.now = now;
        while self.next_timer() == Some(now) {
            self.decide(Action::Sweep)?;
        }
        Ok(())
    }

    pub fn submit(&mut self, caller: &Caller, mut spec: JobSpec) -> Result<JobId, Refusal> {
        Admission::new(&self.state, &SYNTAX, caller, &caller.user).admit(&mut spec)?;
        let mut packer = Packer::default();
        packer.add(spec, Some([EMPTY_FILE; 2]));
        let files = vec![File { hash: EMPTY_FILE, content: Default::default() }];
        let submit = Submit { files, ..packer.take(caller.clone(), self.state.header().config_revision) };
        Ok(self.decide(Action::Submit(submit))?.made.first_job().expect("a submission of one part is whole"))
    }

    /// Runs passes until one starts nothing. Gives the attempts that have started, each with its number of CPUs.
    pub fn schedule(&mut self) -> Result<Vec<(AttemptId, u64)>> {
        let mut started = Vec::new();
        loop {
            let plan = self.plan();
            if plan.starts.is_empty() && plan.promised == self.state.header().promised {
                return Ok(started);
            }
            let is_last = plan.starts.is_empty();
            for start in &plan.starts {
                started.push((AttemptId { job: start.job, attempt: start.attempt }, start.allocation.cpus()));
            }
            if let Some((_, refused)) = self.decide(Action::Plan(plan))?.job_refusals.first() {
                bail!("the ledger has refused a start that the scheduler planned: {refused}");
            }
            if is_last {
                return Ok(started);
            }
        }
    }

    fn plan(&mut self) -> Plan {
        if self.state.queues().next().is_none() {
            return Plan::default();
        }
        rota_scheduler::plan(&self.state, self.now, &Default::default())
    }

    /// Each of the attempt's nodes reports that its processes are gone.
    pub fn report_end(&mut self, id: AttemptId) -> Result<()> {
        let attempt = self.state.ledger().attempt(id).ok_or_else(|| anyhow!("job {} has ended early", id.job))?;
        let report = |node: &String| {
            let report = Report::Ended(id, Ended::new(Outcome::new(JobState::Completed)));
            Ok(Action::Report(NodeReport { node: node.clone(), report }).into())
        };
        let commands = attempt.allocation.nodes().map(report).collect();
        let (replies, _) = self.state.apply(Entry { time: self.now, commands });
        Ok(replies.into_iter().try_for_each(|reply| reply.map(drop))?)
    }

    pub fn expected_starts(&self, jobs: impl Iterator<Item = JobId>) -> Vec<Option<Moment>> {
        let forecast = Forecast::new(&self.state, self.now);
        let start_of = |id| {
            let mut job = self.state.show(self.state.job(id)?);
            forecast.fill_in(&mut job, self.now);
            job.expected_start
        };
        jobs.map(start_of).collect()
    }

    /// Of every job in the queue.
    pub fn reasons_to_wait(&self) -> Vec<(JobId, Reason)> {
        let survey = Survey::new(&self.state, self.now);
        self.state.jobs().map(|job| (job.id, survey.show(job).reason)).collect()
    }

    fn decide(&mut self, mut action: Action) -> Result<Accepted, Refusal> {
        self.state.prepare(&mut action, self.now)?;
        let (mut replies, _) = self.state.apply(Entry { time: self.now, commands: vec![Ok(action.into())] });
        Ok(replies.remove(0)?)
    }
}
