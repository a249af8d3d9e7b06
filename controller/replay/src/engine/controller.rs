//! What a leading controller does, without Raft and with a clock that is set from outside.
//!
//! Only this file calls the state and the scheduler.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use rota_dialects::memory_option;
use rota_model::{AttemptId, Caller, Config, Ended, JobId, JobSpec, JobState, Moment, NodeFacts, Outcome};
use rota_model::{Reason, Refusal, Report};
use rota_scheduler::{Admission, Forecast, Survey, Syntax, next_end_of_protection};
use rota_state::command::{Accepted, Action, Entry, File, Found, NodeHello, NodeReport, Plan, Submit};
use rota_state::{Attempt, Hash, Packer, State};

const SYNTAX: Syntax = Syntax {
    memory_option: memory_option::write,
    looks_like_a_total: memory_option::looks_like_a_total,
    as_written: memory_option::as_written,
};

/// Stands for every job's script and environment.
const EMPTY_FILE: Hash = [0; 32];

/// What a plan has done.
#[derive(Default)]
pub struct Decided {
    /// Attempts that have started, or go on.
    pub running: Vec<AttemptId>,
    pub preempted: Vec<AttemptId>,
}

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
        self.state
            .next_work()
            .into_iter()
            .chain(next_end_of_protection(&self.state, self.now))
            .min()
            .map(|due| due.max(self.now))
    }

    pub fn advance_to(&mut self, now: Moment) -> Result<()> {
        self.now = now;
        while self.state.next_work().is_some_and(|due| due <= now) {
            self.decide(Action::Sweep)?;
        }
        Ok(())
    }

    pub fn submit(&mut self, caller: &Caller, mut spec: JobSpec) -> Result<JobId, Refusal> {
        let mut admission = Admission::new(&self.state, &SYNTAX, caller, &caller.user);
        admission.admit(&mut spec)?;
        let bounds = admission.take_bounds().to_vec();
        let mut packer = Packer::default();
        packer.add(spec, Some([EMPTY_FILE; 2]));
        let files = vec![File { hash: EMPTY_FILE, content: Default::default() }];
        let submit = Submit { files, bounds, ..packer.take(caller.clone(), self.state.header().config_revision) };
        Ok(self.decide(Action::Submit(submit))?.made.first_job().expect("a submission of one part is whole"))
    }

    /// Runs one pass. Gives `None` if it has left everything as it is, apart from its promises.
    pub fn schedule(&mut self) -> Result<Option<Decided>> {
        let plan = match self.state.has_work_for_a_pass() {
            true => rota_scheduler::plan(&self.state, self.now, &Default::default()),
            false => Plan::default(),
        };
        if !plan.changes(&self.state) {
            return Ok(None);
        }
        let started = plan.starts.iter().map(|start| AttemptId { job: start.job, attempt: start.attempt });
        let victims = plan.takeovers.iter().flat_map(|takeover| &takeover.victims);
        let decided = (plan.decisions() > 0).then(|| Decided {
            running: started.chain(plan.resumes.iter().copied()).collect(),
            preempted: victims.map(|victim| victim.id).collect(),
        });
        if let Some((_, refused)) = self.decide(Action::Plan(plan))?.job_refusals.first() {
            bail!("the ledger has refused what the scheduler planned: {refused}");
        }
        Ok(decided)
    }

    pub fn attempt(&self, id: AttemptId) -> Result<&Attempt> {
        self.state.ledger().attempt(id).map(Arc::as_ref).ok_or_else(|| anyhow!("job {} has ended early", id.job))
    }

    pub fn has_job(&self, id: JobId) -> bool {
        self.state.job(id).is_some()
    }

    /// Each of the attempt's nodes reports that its processes are gone.
    pub fn report_end(&mut self, id: AttemptId) -> Result<()> {
        self.report(id, &Report::Ended(id, Ended::new(Outcome::new(JobState::Completed))))
    }

    /// From each of the attempt's nodes.
    pub fn report(&mut self, id: AttemptId, report: &Report) -> Result<()> {
        let from = |node: &String| Ok(Action::Report(NodeReport { node: node.clone(), report: report.clone() }).into());
        let commands = self.attempt(id)?.allocation.nodes().map(from).collect();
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
