//! Stories of a cluster and its jobs, played through the real state machine with a clock of their own.

mod access;
mod arrivals;
mod billing;
mod brute_force;
mod cancelling;
mod company;
mod cores;
mod explanations;
mod forecasts;
mod heterogeneous;
mod limits;
mod networks;
mod order;
mod placement;
mod policy;
mod power;
mod preemption;
mod priority;
mod progress;
mod reservations;
mod sharing;
mod stalls;

use std::collections::{BTreeMap, BTreeSet};

use rota_dialects::config::{from_slurm_conf, from_toml};
use rota_dialects::memory_option;
use rota_dialects::slurm::{Options, Tool};
use rota_model::*;
use rota_state::command::*;
use rota_state::{Archived, Effect, Packer, State};

use crate::{Admission, Forecast, Survey, Syntax, explain, explain_ended, plan};

const SYNTAX: Syntax = Syntax {
    memory_option: memory_option::write,
    looks_like_a_total: memory_option::looks_like_a_total,
    as_written: memory_option::as_written,
};

struct World {
    state: State,
    now: Moment,
    ended: BTreeMap<JobId, Job>,
}

fn minutes(count: u64) -> Seconds {
    Seconds(60 * count)
}

fn user(name: &str) -> Caller {
    let uid = if name == "root" { 0 } else { name.bytes().map(u32::from).sum() };
    let user = User { uid: Uid(uid), gid: uid, name: name.into(), groups: Vec::new() };
    Caller { is_administrator: uid == 0, origin: "login".into(), ..Caller::new(user) }
}

/// What `sbatch` makes of these options.
fn spec(options: &str) -> JobSpec {
    let arguments: Vec<_> = options.split_whitespace().map(Into::into).collect();
    let options = Options::parse(Tool::Sbatch, &rota_dialects::Caller::example(), &arguments).unwrap();
    let spec = options.job_spec();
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
            from_slurm_conf(format!("JobRequeue=0\n{lines}\n{main}").as_bytes(), &[], &mut |_| unreachable!())
                .unwrap()
                .config;
        if !toml.is_empty() {
            let frame = "[[nodes]]\nnames = \"n\"\n[[partitions]]\nname = \"p\"\nnodes = \"n\"";
            config.directory = from_toml(format!("{toml}\n{frame}").as_bytes()).unwrap().directory;
        }
        Self::of(config)
    }

    /// A whole `rota.toml`.
    fn from_toml(toml: &str) -> Self {
        Self::of(from_toml(toml.as_bytes()).unwrap())
    }

    fn of(config: Config) -> Self {
        let now = Moment::from_millis(rota_dialects::Caller::example().now.as_millisecond() as u64);
        let mut world = Self { state: State::default(), now, ended: BTreeMap::new() };
        world.must(Action::Found(Found {
            cluster_id: "id".into(),
            level: *rota_proto::LEVELS.end(),
            format: 1,
            config: config.into(),
            half_life: None,
        }));
        let nodes: Vec<_> = world.state.ledger().nodes().map(|node| node.name().to_owned()).collect();
        nodes.iter().for_each(|node| world.boot(node, "first"));
        world
    }

    #[track_caller]
    fn must(&mut self, mut action: Action) -> u64 {
        self.state.prepare(&mut action, self.now).unwrap();
        let (mut replies, effects) = self.state.apply(Entry { time: self.now, commands: vec![Ok(action.into())] });
        for effect in effects {
            if let Effect::Archive { entry, .. } = effect
                && let Archived::Job(job) = *entry
            {
                self.ended.insert(job.view.record.id, job.show());
            }
        }
        let accepted = replies.remove(0).unwrap();
        assert_eq!(accepted.job_refusals, []);
        accepted.made.first_job().unwrap_or_default().0
    }

    fn boot(&mut self, node: &str, boot_id: &str) {
        let facts = NodeFacts { boot_id: boot_id.into(), ..NodeFacts::default() };
        self.must(Action::Hello(NodeHello { node: node.into(), facts }));
    }

    /// Submits, and does not schedule.
    fn enqueue(&mut self, owner: &str, spec: JobSpec) -> Result<JobId, String> {
        self.enqueue_by(user(owner), spec)
    }

    fn enqueue_by(&mut self, caller: Caller, mut spec: JobSpec) -> Result<JobId, String> {
        let mut admission = Admission::new(&self.state, &SYNTAX, &caller, &caller.user);
        admission.admit(&mut spec).map_err(|refusal| refusal.message)?;
        let bounds = admission.take_bounds().to_vec();
        self.state.check_bounds(&bounds, &caller.user.name).map_err(|refused| refused.to_string())?;
        let (hash, mut packer) = ([0; 32], Packer::default());
        packer.add(spec, Some([hash; 2]));
        let files = vec![File { hash, content: "true".into() }];
        let submit = Submit { files, bounds, ..packer.take(caller, self.state.header().config_revision) };
        Ok(JobId(self.must(Action::Submit(submit))))
    }

    #[track_caller]
    fn submit_as(&mut self, owner: &str, options: &str) -> JobId {
        let id = self.enqueue(owner, spec(options)).unwrap();
        self.schedule();
        id
    }

    #[track_caller]
    fn submit(&mut self, options: &str) -> JobId {
        self.submit_as("ada", options)
    }

    #[track_caller]
    fn refusal(&mut self, options: &str) -> String {
        self.enqueue("ada", spec(options)).unwrap_err()
    }

    /// The ledger must accept every start.
    fn schedule(&mut self) {
        self.must(Action::Sweep);
        loop {
            let plan = plan(&self.state, self.now, &Default::default());
            let is_last = plan.decisions() == 0;
            self.must(Action::Plan(plan));
            if is_last {
                return self.state.check().unwrap();
            }
        }
    }

    fn wait(&mut self, count: u64) {
        self.now = self.now + minutes(count);
        self.schedule();
    }

    /// Its nodes report the job's processes gone.
    fn exit(&mut self, id: JobId, exit_code: i32) {
        let job = self.state.show(self.state.job(id).unwrap());
        for node in job.nodes() {
            let report = Report::Ended(job.attempt(), Ended::new(Outcome::of_exit(exit_code, 0)));
            self.must(Action::Report(NodeReport { node: node.clone(), report }));
        }
        self.schedule();
    }

    /// Goes on to the first end, where each job runs to its time limit. Gives that job.
    fn run_to_next_end(&mut self) -> Job {
        let end = |job: &Job| job.started().unwrap() + job.spec.request.time_limit.length().unwrap();
        let first = self.running().into_iter().min_by_key(end).expect("a job runs");
        self.now = self.now.max(end(&first));
        self.exit(first.id, 0);
        first
    }

    fn is_waiting(&self, id: JobId) -> bool {
        self.state.job(id).is_some_and(|job| !job.is_running())
    }

    fn change(&mut self, id: JobId, change: JobChange) {
        let target = Some(Target { job: JobRef::whole(id), change });
        let change = ChangeJobs::new(user("root"), vec![target]);
        self.must(Action::ChangeJobs(change));
        self.schedule();
    }

    /// Puts the directory of this `rota.toml` in place, by a change to the records that differ.
    fn change_directory(&mut self, toml: &str) {
        let edits = self.state.directory().edits_to(&from_toml(toml.as_bytes()).unwrap().directory);
        self.must(Action::ChangeDirectory(ChangeDirectory { by: "root".into(), edits, resets: Vec::new() }));
        self.schedule();
    }

    fn job(&self, id: JobId) -> Job {
        let unfinished = self.state.job(id).map(|job| Survey::new(&self.state, self.now).show(job));
        unfinished.unwrap_or_else(|| self.ended[&id].clone())
    }

    fn job_with_forecast(&self, id: JobId) -> Job {
        let mut job = self.job(id);
        Forecast::new(&self.state, self.now).fill_in(&mut job, self.now);
        job
    }

    fn running(&self) -> Vec<Job> {
        self.state.jobs().filter(|job| job.is_running()).map(|job| self.state.show(job)).collect()
    }

    /// Its state or, if it waits, the reason.
    fn status(&self, id: JobId) -> String {
        let job = self.job(id);
        if job.state == JobState::Pending { job.reason.name().to_uppercase() } else { job.state.name().into() }
    }

    fn shares(&self, id: JobId) -> String {
        let line = |share: &Share| {
            let gpus = if share.gpus.is_empty() { String::new() } else { format!(", GPUs {:?}", share.gpus) };
            let (tasks, cpus, memory) = (share.task_count(), share.cpus.len(), share.memory);
            format!("{}: {tasks} tasks, {cpus} CPUs, {memory}{gpus}\n", share.node)
        };
        self.job(id).shares().iter().map(line).collect()
    }

    fn nodes(&self, id: JobId) -> String {
        hostlist::fold(self.job(id).nodes())
    }

    /// On its first node.
    fn cpus(&self, id: JobId) -> String {
        self.job(id).shares().first().map(|it| it.cpus.iter().collect::<Indices>().to_string()).unwrap_or_default()
    }

    fn why(&self, id: JobId) -> String {
        let Explanation { cause, details, remedies, .. } = match self.state.job(id) {
            Some(job) => explain(&self.state, &SYNTAX, self.now, job, self.job_with_forecast(id)),
            None => explain_ended(self.job(id), self.now),
        };
        [vec![cause], details, remedies].concat().join("\n")
    }
}
