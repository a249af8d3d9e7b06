//! From a command's options to a step: what is asked of the cluster, and what each node is told.

use std::ffi::OsStr;
use std::io::stdin;
use std::net::{ToSocketAddrs, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::{BString, ByteSlice};
use rota_dialects::slurm::{MultiProg, Options, Route, RunOptions};
use rota_dialects::{Caller, Environment};
use rota_model::binding::{Binding, CpuRule};
use rota_model::output::{self, Writer};
use rota_model::request::{GPU, MAX_OVERCOMMITTED_TASKS};
use rota_model::{
    Demand, Distribution, Job, JobId, JobSpec, Launch, Moment, Mpi, Scope, Seconds, Step, StepRequest, StepShare,
    TaskGroup, Uid, User,
};
use rota_proto::cpu_binding::Rule;
use rota_proto::{CpuBinding, CpuLists, Done, Program, StepLaunch, TaskStream, convert, task_stream};
use rota_system::process::terminal;

use super::Shell;
use crate::console;

pub struct Plan {
    pub request: StepRequest,
    pub run: RunOptions,
    /// The step's own, within a job that may last longer.
    pub time_limit: Option<Seconds>,
    launch: StepLaunch,
    /// It becomes a part of `launch` when that is sent.
    process: Launch,
    overrides: Environment,
    programs: Option<MultiProg>,
    command: Vec<BString>,
}

/// The files that `srun` itself reads and writes in place of its standard streams.
pub struct OwnFiles {
    pub stdin: Option<PathBuf>,
    pub stdout: Option<PathBuf>,
    pub stderr: Option<PathBuf>,
    pub append: bool,
}

impl Plan {
    pub fn of_srun(options: &Options, caller: &Caller) -> Result<Self> {
        let (mut run, mut request, mut command) =
            (options.run.clone(), options.step_request(), options.command.clone());
        ensure!(
            !command.is_empty(),
            "there is no command to run; try `{} hostname`",
            console::program().replace("rota", "rota run")
        );
        let programs = run.multi_prog.then(|| command.remove(0));
        let programs =
            programs.map(|path| MultiProg::parse(&caller.read(path.as_bstr())?).with_context(|| path.to_string()));
        let programs = programs.transpose()?;
        if let (Some(programs), 0, 0, None) = (&programs, request.tasks, request.min_nodes, run.job_id) {
            request.tasks = programs.tasks();
        }
        let terminal = run.pty.then(|| terminal::size(stdin().as_fd()).ok()).flatten();
        if run.pty && terminal.is_none() {
            console::warn("--pty is ignored, since stdin is not a terminal");
        } else if run.pty {
            (run.input, run.output, run.error) = (Route::Task(0), Route::Task(0), Some(Route::Task(0)));
        }
        let spec = options.job_spec();
        let group = &spec.request.task_groups()[0];
        let launch = StepLaunch {
            environment: options.environment()?.encode(),

            label: run.label,
            unbuffered: run.unbuffered,
            terminal,
            pmi: run.mpi == Mpi::Pmi,
            mpi: Some(convert::write(run.mpi)),
            pmix_namespace: format!("rota.{:032x}", rand::random::<u128>()),
            binding: Some(binding(Binding {
                tasks_per_socket: spec.request.layout.tasks_per_socket,
                ..run.binding.clone()
            })),
            gpus_per_task: gpus_per_task(&request.demands),
            tasks_per_gpu: group.tasks_per_gpu,
            task_prolog: run.task_prolog.to_vec(),
            task_epilog: run.task_epilog.to_vec(),
            ..StepLaunch::default()
        };
        let mut overrides = Environment::default();
        if run.preserve_env {
            for name in ["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NNODES"] {
                if let Some(value) = caller.environment.get(name) {
                    overrides.set(name, value);
                }
            }
        }
        if request.cpus_per_task > 0 {
            overrides.set("SLURM_CPUS_PER_TASK", request.cpus_per_task.to_string());
        }
        if group.tasks_per_node > 0 && !group.tasks_per_node_is_implied {
            overrides.set("SLURM_NTASKS_PER_NODE", group.tasks_per_node.to_string());
        }
        // A step that was given a name goes by it, and any other by its job's.
        if !options.command[0].ends_with(request.name.as_bytes()) {
            overrides.set("SLURM_JOB_NAME", &request.name);
        }
        let process = Launch { append: run.append.unwrap_or(false), ..spec.launch.clone() };
        Ok(Self { request, run, time_limit: None, launch, process, overrides, programs, command })
    }

    pub fn of_shell(job: &Job, environment: &Environment, shell: Shell) -> Self {
        let gpus = job.shares().first().map_or(0, |share| share.gpus.len() as u64);
        let request = StepRequest {
            name: "interactive".into(),
            demands: vec![Demand::new(GPU, gpus, Scope::Node)],
            tasks: 1,
            required_nodes: job.nodes().take(1).cloned().collect(),
            overlap: true,
            ..StepRequest::default()
        };
        let launch = StepLaunch {
            environment: environment.encode(),

            terminal: terminal::size(stdin().as_fd()).ok().filter(|_| shell.wants_terminal),
            as_script: true,
            ..StepLaunch::default()
        };
        let (mut run, process) = (RunOptions::default(), job.spec.launch.clone());
        if !shell.reads_stdin {
            run.input = Route::None;
        }
        Self {
            request,
            run,
            time_limit: None,
            launch,
            process,
            overrides: Environment::default(),
            programs: None,
            command: shell.command,
        }
    }

    /// For a step that gets a job of its own. That has what was asked for, and the step takes all of it.
    pub fn shape_job(&mut self, spec: &mut JobSpec) {
        let (job, step) = (&mut spec.request, &mut self.request);
        let mut group = job.task_groups()[0].clone();
        group.tasks = step.tasks;
        step.demands.clear();
        step.cpus_per_gpu = 0;
        if step.distribution == Distribution::Arbitrary {
            let on_node = |node: &String| {
                let tasks = step.required_nodes.iter().filter(|named| *named == node).count() as u32;
                TaskGroup { tasks, min_nodes: 1, max_nodes: 0, hosts: vec![node.clone()], ..group.clone() }
            };
            job.groups = job.required_nodes.iter().map(on_node).collect();
        } else if step.overcommit {
            // The CPUs of one task on each node.
            let for_tasks = step.tasks.div_ceil(if step.tasks_per_node > 0 {
                step.tasks_per_node
            } else {
                MAX_OVERCOMMITTED_TASKS as u32
            });
            let nodes = group.min_nodes.max(for_tasks).max(job.required_nodes.len() as u32).max(1);
            job.groups = vec![TaskGroup { tasks: 0, tasks_per_node: 1, min_nodes: nodes, ..group }];
        } else {
            job.groups = vec![group];
            (step.tasks, step.min_nodes, step.max_nodes, step.tasks_per_node) = (0, 0, 0, 0);
            step.required_nodes.clear();
        }
    }

    /// Whether `follow_job` will leave the request as it is, whatever the job.
    pub fn is_settled(&self) -> bool {
        self.request.cpus_per_task <= 1
    }

    /// For the same step, once it has its job. A submit filter may have made that smaller.
    pub fn follow_job(&mut self, job: &Job) {
        let granted = job.spec.request.task_groups()[0].cpus_per_task;
        if (1..self.request.cpus_per_task).contains(&granted) {
            self.request.cpus_per_task = granted;
            self.overrides.set("SLURM_CPUS_PER_TASK", granted.to_string());
        }
    }

    /// For a step in a job that exists: takes from that what the options leave open.
    pub fn within(&mut self, job: &Job, options: &Options) {
        self.time_limit = options.job_spec().request.time_limit.length();
        self.process.append = self.run.append.unwrap_or(job.spec.launch.append);
        if let Some(of_job) = &job.spec.launch.container {
            self.process.container = Some(self.process.container.take().unwrap_or_default().within(of_job));
        }
        let bound = self.launch.binding.iter_mut().flat_map(|binding| &mut binding.tasks);
        for binding in bound.filter(|binding| binding.tasks_per_socket == 0) {
            binding.tasks_per_socket = job.spec.request.layout.tasks_per_socket;
        }
        if !self.request.demands.iter().any(|demand| demand.is_gpu()) && self.launch.tasks_per_gpu == 0 {
            self.launch.gpus_per_task = gpus_per_task(&job.spec.request.demands);
            self.launch.tasks_per_gpu = job.spec.request.task_groups()[0].tasks_per_gpu;
        }
    }

    /// For `--relative`.
    pub fn skip_nodes(&mut self, job: &Job, count: u32) -> Result<()> {
        let nodes = job.nodes().count();
        ensure!((count as usize) < nodes, "--relative={count} counts from 0, and job {} has {nodes} nodes", job.id);
        self.request.excluded_nodes.extend(job.nodes().take(count as usize).cloned());
        Ok(())
    }

    /// Tells the tasks this host's address on the way to the step's first node. Nothing is sent to find it.
    pub fn note_own_address(&mut self, step: &Step) {
        let own = || {
            let node = step.shares.first()?.address.to_socket_addrs().ok()?.next()?;
            let socket = UdpSocket::bind(if node.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
            socket.connect(node).and_then(|()| socket.local_addr()).ok()
        };
        if let Some(address) = own()
            && !self.launch.as_script
        {
            self.overrides.set("SLURM_LAUNCH_NODE_IPADDR", address.ip().to_string());
            self.overrides.set("SLURM_SRUN_COMM_HOST", address.ip().to_string());
        }
    }

    pub fn has_terminal(&self) -> bool {
        self.launch.terminal.is_some()
    }

    /// Whether any task of `share` reads what `srun` sends.
    pub fn feeds(&self, share: &StepShare) -> bool {
        match stream(&self.run.input).route {
            Some(task_stream::Route::Srun(_)) => true,
            Some(task_stream::Route::SrunForRank(rank)) => share.ranks.contains(&rank),
            _ => false,
        }
    }

    pub fn own_files(&self, job: &Job, step: &Step) -> OwnFiles {
        let launch = &self.process;
        let path = |route: &Route| match route {
            Route::File(pattern) if !is_per_task(pattern) => {
                let path = output::expand(pattern, job, Writer { step: Some(step.id), ..Writer::default() });
                Some(Path::new(OsStr::from_bytes(&launch.work_dir)).join(path))
            }
            _ => None,
        };
        let RunOptions { input, output, error, .. } = &self.run;
        let stderr = path(error.as_ref().unwrap_or(output));
        OwnFiles { stdin: path(input), stdout: path(output), stderr, append: launch.append }
    }

    /// For each node of the step: the way there, and what it is told.
    pub fn launches(&self, job: &Job, step: &Step) -> Result<Vec<(rota_proto::Route, StepLaunch)>> {
        let attempt = Some(job.attempt().into());
        let route = |share: &StepShare| rota_proto::Route {
            errand: None,
            node: share.node.clone(),
            address: share.address.clone(),
            attempt,
            step: step.id,
        };
        step.shares.iter().map(|share| Ok((route(share), self.launch_on(share)?))).collect()
    }

    /// For tasks that are one program with those of `first`, in a step of their own.
    pub fn join(&mut self, first: &Self) {
        let StepLaunch { pmi, mpi, pmix_namespace, .. } = first.launch.clone();
        (self.launch.pmi, self.launch.mpi, self.launch.pmix_namespace) = (pmi, mpi, pmix_namespace);
    }

    pub fn set_variable(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.overrides.set(name, value.as_ref());
    }

    fn launch_on(&self, share: &StepShare) -> Result<StepLaunch> {
        let program = |words: Vec<BString>| Program {
            arguments: words.iter().chain(&self.command).map(|it| it.to_vec()).collect(),
        };
        let programs = match &self.programs {
            Some(programs) => {
                share.ranks.iter().map(|&rank| programs.command(rank).map(program)).collect::<Result<_>>()?
            }
            None => vec![program(Vec::new())],
        };
        let RunOptions { input, output, error, .. } = &self.run;
        let stderr = match (error, output) {
            (Some(error), _) => Some(stream(error)),
            (None, Route::File(_)) => None,
            (None, _) => Some(stream(output)),
        };
        Ok(StepLaunch {
            programs,
            launch: Some(self.process.clone().into()),
            stdin: Some(stream(input)),
            stdout: Some(stream(output)),
            stderr,
            overrides: self.overrides.encode(),
            ..self.launch.clone()
        })
    }
}

/// With the nearest that a node of the last release can do.
fn binding(binding: Binding) -> CpuBinding {
    let rule = match binding.cpus {
        CpuRule::None => Some(Rule::Job(Done {})),
        CpuRule::Threads | CpuRule::Cores => Some(Rule::PerTask(Done {})),
        CpuRule::CpuLists => Some(Rule::Lists(CpuLists { lists: convert::write(binding.cpu_lists.clone()) })),
        _ => None,
    };
    CpuBinding { rule, tasks: Some(binding.into()) }
}

fn gpus_per_task(demands: &[Demand]) -> u32 {
    let per_task = demands.iter().filter(|demand| demand.is_gpu() && demand.scope == Scope::Task);
    per_task.map(|demand| demand.amount).sum::<u64>().try_into().unwrap_or(0)
}

fn stream(route: &Route) -> TaskStream {
    let route = match route {
        Route::None => None,
        Route::Task(rank) => Some(task_stream::Route::SrunForRank(*rank)),
        Route::File(pattern) if is_per_task(pattern) => Some(task_stream::Route::File(pattern.to_vec())),
        Route::All | Route::File(_) => Some(task_stream::Route::Srun(Done {})),
    };
    TaskStream { route }
}

/// Whether tasks or nodes get different files from it, and so open them for themselves.
fn is_per_task(pattern: &[u8]) -> bool {
    let nobody = User { uid: Uid(u32::MAX), gid: u32::MAX, groups: Vec::new(), name: String::new() };
    let any_job = Job::pending(JobId::MIN, nobody, JobSpec::default(), Moment::EPOCH);
    let path = |rank, node| output::expand(pattern, &any_job, Writer { step: None, rank, node: Some((node, rank)) });
    path(0, "a") != path(1, "b")
}
