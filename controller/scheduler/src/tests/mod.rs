//! Stories of a cluster and its jobs, played through the real state machine with a clock of their own.

mod access;
mod brute_force;
mod cancelling;
mod explanations;
mod placement;
mod policy;
mod sharing;

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use rota_dialects::config::{from_slurm_conf, from_toml};
use rota_dialects::memory_option;
use rota_dialects::slurm::{Options, Tool};
use rota_proto::log::command::Action;
use rota_proto::log::{self, Caller, Command, File, LogEntry, Reply, history_entry};
use rota_proto::units::Bytes;
use rota_proto::*;
use rota_state::{Event, JobId, State};

use crate::{Survey, Syntax, admit, explain, explain_ended, plan};

const MINUTE_MS: u64 = 60_000;
const SYNTAX: Syntax = Syntax {
    memory_option: memory_option::write,
    looks_like_a_total: memory_option::looks_like_a_total,
    as_written: memory_option::as_written,
};

struct World {
    state: State,
    now_ms: u64,
    ended: BTreeMap<u64, Job>,
}

fn user(name: &str) -> Caller {
    let uid = if name == "root" { 0 } else { name.bytes().map(u32::from).sum() };
    let user = User { uid, gid: uid, name: name.into(), groups: Vec::new() };
    Caller { user: Some(user), is_administrator: uid == 0, origin: "login".into() }
}

/// What `sbatch` makes of these options.
fn spec(options: &str) -> JobSpec {
    let arguments: Vec<_> = options.split_whitespace().map(Into::into).collect();
    let spec = Options::parse(Tool::Sbatch, &rota_dialects::Caller::example(), &arguments).unwrap().job_spec();
    JobSpec { name: if spec.name.is_empty() { "job".into() } else { spec.name }, ..spec }
}

impl World {
    /// Unless the lines of `slurm.conf` name a partition, all nodes are in `main`.
    fn new(lines: &str) -> Self {
        Self::with(lines, "")
    }

    /// Takes users and accounts from `toml`.
    fn with(lines: &str, toml: &str) -> Self {
        let main = if lines.contains("PartitionName") { "" } else { "PartitionName=main Nodes=ALL Default=YES" };
        let mut config =
            from_slurm_conf(format!("JobRequeue=0\n{lines}\n{main}").as_bytes(), |_| unreachable!()).unwrap().config;
        if !toml.is_empty() {
            let frame = "[[nodes]]\nnames = \"n\"\n[[partitions]]\nname = \"p\"\nnodes = \"n\"";
            Config { users: config.users, accounts: config.accounts, .. } =
                from_toml(format!("{toml}\n{frame}").as_bytes()).unwrap();
        }
        let now_ms = rota_dialects::Caller::example().now.as_millisecond() as u64;
        let mut world = Self { state: State::default(), now_ms, ended: BTreeMap::new() };
        world.must(Action::Found(log::Found {
            cluster_id: "id".into(),
            level: *LEVELS.end(),
            format: 1,
            config: Some(config),
        }));
        let nodes: Vec<_> = world.state.ledger().nodes().map(|node| node.name().to_owned()).collect();
        nodes.iter().for_each(|node| world.boot(node, "first"));
        world
    }

    fn apply(&mut self, action: Action) -> Reply {
        let command = Command { once: None, action: Some(action) }.encode_to_vec();
        let (mut replies, events) =
            self.state.apply(&LogEntry { time_ms: self.now_ms, commands: vec![command.into()] });
        for event in events {
            if let Event::Archive { entry, .. } = event
                && let Some(history_entry::Entry::Job(job)) = entry.entry
            {
                self.ended.insert(job.id, job);
            }
        }
        replies.remove(0)
    }

    #[track_caller]
    fn must(&mut self, action: Action) -> u64 {
        let reply = self.apply(action);
        assert_eq!((reply.refusal, reply.job_refusals), (None, Vec::new()));
        reply.id
    }

    fn boot(&mut self, node: &str, boot_id: &str) {
        let facts = NodeFacts { boot_id: boot_id.into(), ..NodeFacts::default() };
        self.must(Action::Hello(log::NodeHello { node: node.into(), facts: Some(facts) }));
    }

    /// Submits, and does not schedule.
    fn enqueue(&mut self, owner: &str, mut spec: JobSpec) -> Result<u64, String> {
        let caller = user(owner);
        admit(&self.state, &SYNTAX, &caller, caller.user(), &mut spec).map_err(|refusal| refusal.message)?;
        let (hash, config_revision) = (vec![0; 32], self.state.header().config_revision);
        let mut packer = rota_state::Packer::default();
        packer.add(spec, [hash.clone().into(), hash.clone().into()]);
        Ok(self.must(Action::Submit(log::Submit {
            caller: Some(caller),
            config_revision,
            files: vec![File { hash, content: "true".into() }],
            ..packer.take()
        })))
    }

    #[track_caller]
    fn submit_as(&mut self, owner: &str, options: &str) -> u64 {
        let id = self.enqueue(owner, spec(options)).unwrap();
        self.schedule();
        id
    }

    #[track_caller]
    fn submit(&mut self, options: &str) -> u64 {
        self.submit_as("ada", options)
    }

    #[track_caller]
    fn refusal(&mut self, options: &str) -> String {
        self.enqueue("ada", spec(options)).unwrap_err()
    }

    /// The ledger must accept every start.
    fn schedule(&mut self) {
        self.must(Action::Sweep(Done {}));
        loop {
            let plan = plan(&self.state, self.now_ms, &Default::default());
            let is_last = plan.starts.is_empty();
            self.must(Action::Plan(plan));
            if is_last {
                return self.state.check().unwrap();
            }
        }
    }

    fn wait(&mut self, minutes: u64) {
        self.now_ms += minutes * MINUTE_MS;
        self.schedule();
    }

    /// Its nodes report the job's processes gone.
    fn exit(&mut self, id: u64, exit_code: i32) {
        let job = self.job(id);
        for node in job.nodes() {
            let ended = Ended { outcome: Some(Outcome { exit_code, ..Outcome::default() }), ..Ended::default() };
            let id = Some(AttemptId { job: id, attempt: job.restarts });
            let report = Some(Report { id, event: Some(report::Event::Ended(ended)) });
            self.must(Action::Report(log::NodeReport { node: node.clone(), report }));
        }
        self.schedule();
    }

    fn change(&mut self, id: u64, action: job_change::Action) {
        let target = log::Target { job: Some(JobRef::whole(id)), change: Some(JobChange { action: Some(action) }) };
        let change = log::ChangeJobs { caller: Some(user("root")), targets: vec![target], ended_parents: Vec::new() };
        self.must(Action::ChangeJobs(change));
        self.schedule();
    }

    fn job(&self, id: u64) -> Job {
        let unfinished = self.state.job(JobId(id)).map(|job| Survey::new(&self.state, self.now_ms).show(job));
        unfinished.unwrap_or_else(|| self.ended[&id].clone())
    }

    fn running(&self) -> Vec<Job> {
        self.state.jobs().filter(|job| job.is_running()).map(|job| self.state.show(job)).collect()
    }

    /// Its state or, if it waits, the reason.
    fn status(&self, id: u64) -> &'static str {
        let job = self.job(id);
        if job.state() == JobState::Pending {
            job.reason().as_str_name().trim_start_matches("REASON_")
        } else {
            job.state().name()
        }
    }

    fn shares(&self, id: u64) -> String {
        let line = |share: &Share| {
            let gpus = if share.gpus.is_empty() { String::new() } else { format!(", GPUs {:?}", share.gpus) };
            let (tasks, cpus, memory) = (share.task_count(), share.cpus.len(), Bytes(share.memory_bytes));
            format!("{}: {tasks} tasks, {cpus} CPUs, {memory}{gpus}\n", share.node)
        };
        self.job(id).allocation().shares.iter().map(line).collect()
    }

    fn why(&self, id: u64) -> String {
        let Explanation { cause, details, remedies, .. } = match self.state.job(JobId(id)) {
            Some(job) => explain(&self.state, &SYNTAX, self.now_ms, job),
            None => explain_ended(self.job(id), self.now_ms),
        };
        [vec![cause], details, remedies].concat().join("\n")
    }
}
