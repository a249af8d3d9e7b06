//! Starts one task of a step, as the job's user and with the streams that `srun` asked for.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::fcntl::OFlag;
use nix::sys::wait::waitpid;
use nix::unistd::{self, Pid, Uid};
use rota_launch::environment::{Environment, JobContext, Node, Task};
use rota_model::output::{self, Writer};
use rota_model::{AppliedLimit, Launch, Mpi, Step, StepShare};
use rota_proto::convert::read;
use rota_proto::from_step::Message;
use rota_proto::task_stream::Route;
use rota_proto::{StepLaunch, TaskStream};
use rota_system::process::{self, limits, terminal, user};

use super::lines::Lines;
use super::pmix::Invitation;
use super::streams::{Inputs, Outputs};
use crate::attempt::Attempt;
use crate::task_hooks::{self, TaskEpilog};

/// What this node's tasks of a step have in common.
pub struct Plan<'a> {
    pub attempt: &'a Attempt<'a>,
    pub step: &'a Step,
    pub node_number: usize,
    pub launch: &'a StepLaunch,
    /// The directory, umask and the like in which `srun` was called.
    pub circumstances: Launch,
    pub limits: Vec<AppliedLimit>,
}

/// The runner's ends of what connects it to its tasks.
#[derive(Default)]
pub struct Streams {
    pub inputs: Inputs,
    pub outputs: Outputs,
    pub terminal: Option<OwnedFd>,
}

/// The task's ends of the same.
#[derive(Default)]
struct TaskFds {
    stdin: Option<OwnedFd>,
    stdout: Option<OwnedFd>,
    /// Leads to `srun` until the task is set up, so that a failure to start is seen.
    stderr: Option<OwnedFd>,
    terminal: Option<OwnedFd>,
    pmi: Option<OwnedFd>,
}

enum Target {
    Null,
    Srun,
    File(PathBuf),
}

impl Plan<'_> {
    pub fn share(&self) -> &StepShare {
        &self.step.shares[self.node_number]
    }

    /// The same on every node of an MPI program.
    pub fn name(&self) -> String {
        let own = || format!("{}.{}", self.attempt.job().id, self.step.id);
        self.launch.world.as_ref().map_or_else(own, |world| world.name.clone())
    }

    pub fn size(&self) -> usize {
        self.step.shares.iter().map(|share| share.ranks.len()).sum()
    }

    /// `Auto` stands for both protocols.
    pub fn mpi(&self) -> Result<Mpi> {
        let Some(stated) = self.launch.mpi else { return Ok(if self.launch.pmi { Mpi::Pmi } else { Mpi::None }) };
        Ok(match (read(stated)?, self.attempt.assignment.mpi) {
            // A program that is started from a terminal would wait for the other ranks.
            (Mpi::Auto, Mpi::Auto) if self.size() == 1 || self.launch.terminal.is_some() => Mpi::None,
            (Mpi::Auto, of_site) => of_site,
            (stated, _) => stated,
        })
    }

    fn target(&self, stream: &Option<TaskStream>, rank: u32) -> Target {
        match stream.as_ref().and_then(|stream| stream.route.as_ref()) {
            Some(Route::Srun(_)) => Target::Srun,
            Some(&Route::SrunForRank(only)) if only == rank => Target::Srun,
            Some(Route::File(pattern)) => {
                let node = Some((&*self.share().node, self.node_number as u32));
                Target::File(output::expand(
                    pattern,
                    self.attempt.job(),
                    Writer { step: Some(self.step.id), rank, node },
                ))
            }
            _ => Target::Null,
        }
    }

    fn lines(&self, rank: u32) -> Lines {
        let label = if self.launch.label { Lines::label(rank, self.size()) } else { String::new() };
        Lines::new(label, !self.launch.unbuffered && self.size() > 1)
    }

    /// Empties the output files before any task starts, since several may share one.
    pub fn truncate_files(&self) -> Result<()> {
        let targets = |&rank: &u32| [&self.launch.stdout, &self.launch.stderr].map(|stream| self.target(stream, rank));
        let is_file = |target| if let Target::File(path) = target { Some(path) } else { None };
        let paths: Vec<_> = self.share().ranks.iter().flat_map(targets).filter_map(is_file).collect();
        if !paths.is_empty() && !self.circumstances.append {
            // A failure here is met again, and reported, by the task.
            let truncate = || {
                user::assume(&self.attempt.job().user)?;
                user::settle_in(&self.attempt.account, &self.circumstances)?;
                paths.iter().filter(|path| path.is_file()).try_for_each(|path| user::open_output(path, false).map(drop))
            };
            waitpid(process::fork(&[], || Ok(truncate().is_err().into()))?, None)?;
        }
        Ok(())
    }

    /// Forks this node's task number `local`, and adds the other ends of its streams to `ends`.
    pub fn start(
        &self,
        local: usize,
        pmi: Option<UnixStream>,
        pmix: Option<&Invitation>,
        epilog: Option<&TaskEpilog>,
        streams: &mut Streams,
    ) -> Result<Pid> {
        let rank = self.share().ranks[local];
        let mut given = TaskFds { pmi: pmi.map(Into::into), ..TaskFds::default() };
        let pipe = || unistd::pipe2(OFlag::O_CLOEXEC).context("cannot make a pipe");
        if let Some(size) = self.launch.terminal
            && rank == 0
        {
            let pty = nix::pty::openpty(None, None).context("cannot open a terminal")?;
            terminal::resize(pty.master.as_fd(), size)?;
            if Uid::effective().is_root() {
                fchown(&pty.slave, Some(self.attempt.job().user.uid.0), None)?;
            }
            streams.inputs.add(pty.master.try_clone()?, true)?;
            streams.outputs.add_of_task(
                rank,
                pty.master.try_clone()?,
                Lines::new(String::new(), false),
                Message::Stdout,
            )?;
            (streams.terminal, given.terminal) = (Some(pty.master), Some(pty.slave));
        } else {
            if let Target::Srun = self.target(&self.launch.stdin, rank) {
                let (theirs, ours) = pipe()?;
                streams.inputs.add(ours, false)?;
                given.stdin = Some(theirs);
            }
            let mut output = |wrap| {
                let (ours, theirs) = pipe()?;
                streams.outputs.add_of_task(rank, ours, self.lines(rank), wrap)?;
                anyhow::Ok(Some(theirs))
            };
            if let Target::Srun = self.target(&self.launch.stdout, rank) {
                given.stdout = output(Message::Stdout)?;
            }
            given.stderr = output(Message::Stderr)?;
        }
        let TaskFds { stdin, stdout, stderr, terminal, pmi } = &given;
        let kept = [stdin, stdout, stderr, terminal, pmi].into_iter().flatten().chain(pmix.map(|it| &it.readiness));
        let keep: Vec<_> = kept.map(AsRawFd::as_raw_fd).chain(epilog.map(AsRawFd::as_raw_fd)).collect();
        let child = || {
            let Err(error) = self.become_task(local, given, pmix, epilog);
            let _ = writeln!(io::stderr(), "rota: task {rank} on {}: {error:#}", self.share().node);
            // As under Slurm, the code tells a missing program from one that may not be run.
            Ok(error.downcast_ref().and_then(io::Error::raw_os_error).unwrap_or(1) as u8)
        };
        process::fork(&keep, child).context("cannot fork")
    }

    fn become_task(
        &self,
        local: usize,
        mut given: TaskFds,
        pmix: Option<&Invitation>,
        epilog: Option<&TaskEpilog>,
    ) -> Result<Infallible> {
        let (job, launch, rank) = (self.attempt.job(), &self.circumstances, self.share().ranks[local]);
        given.stderr.as_ref().or(given.terminal.as_ref()).map(unistd::dup2_stderr).transpose()?;
        unistd::setsid()?;
        self.attempt.confinement.enter()?;
        user::assume(&job.user)?;
        process::unblock_signals()?;
        let gpus = self.bind(local)?;
        let work_dir = user::settle_in(&self.attempt.account, launch)?;
        match given.terminal.take() {
            Some(tty) => {
                terminal::take_control(tty.as_fd())?;
                unistd::dup2_stdin(&tty).and_then(|()| unistd::dup2_stdout(&tty))?;
            }
            None => self.connect_streams(rank, &mut given)?,
        }

        let mut environment = Environment::parse(&self.launch.environment);
        if launch.login_environment {
            environment.add_login(&self.attempt.account, self.attempt.setup.settings.local_dir.as_deref());
        }
        let task = Task { step: self.step, node_number: self.node_number, local_number: local, gpus: &gpus };
        let node = Some(Node { keeps_tmp_dir: launch.keeps_tmp_dir, ..self.attempt.node() });
        environment.describe(&JobContext {
            node,
            task: (!self.launch.as_script).then_some(task),
            ..self.attempt.context()
        });
        environment.add_all(Environment::parse(&self.launch.overrides));
        environment.set("PWD", work_dir);
        if launch.keeps_tmp_dir || job.spec.launch.keeps_tmp_dir {
            environment.create_tmp_dir();
        }
        if let Some(pmix) = pmix {
            environment.add_all(pmix.variables(rank)?);
        }
        if let Some(pmi) = &given.pmi {
            environment.set("PMI_FD", process::keep_across_exec(pmi.as_fd())?.to_string());
            environment.set("PMI_RANK", rank.to_string());
            environment.set("PMI_SIZE", self.size().to_string());
            environment.set("PMI_JOBID", self.name());
        }
        task_hooks::run_prologs(self.attempt, &self.launch.task_prolog, epilog, &mut environment)?;

        let program = self.launch.programs.get(local).or(self.launch.programs.first());
        let words = program.into_iter().flat_map(|program| &program.arguments);
        let mut words: Vec<OsString> = words.map(|word| user::path(word).into()).collect();
        if words.is_empty() {
            let shell = if launch.shell.is_empty() { &self.attempt.account.shell } else { &launch.shell };
            words = vec![user::path(shell).into(), "-l".into()];
        }
        limits::apply(&self.limits).context("cannot set the process limits")?;
        if let Some(container) = &launch.container {
            return crate::container::execute(self.attempt, container, &words, None, environment);
        }
        let mut error = environment.execute(&words[0], &words[1..]);
        // Like Slurm, and unlike a shell, a step also finds its program in the working directory.
        let here = PathBuf::from(".").join(&words[0]);
        if error.kind() == ErrorKind::NotFound && here.is_file() {
            error = environment.execute(here.as_os_str(), &words[1..]);
        }
        Err(error).with_context(|| format!("cannot run {}", words[0].display()))
    }

    fn connect_streams(&self, rank: u32, given: &mut TaskFds) -> Result<()> {
        let stdin = match (self.target(&self.launch.stdin, rank), given.stdin.take()) {
            (_, Some(pipe)) => pipe,
            (Target::File(path), _) => user::open_input(&path)?.into(),
            _ => File::open("/dev/null")?.into(),
        };
        let open = |stream, pipe: Option<OwnedFd>| match (self.target(stream, rank), pipe) {
            (Target::Srun, Some(pipe)) => Ok(pipe),
            (Target::File(path), _) if self.launch.label => labeller(user::open_output(&path, true)?, self.lines(rank)),
            (Target::File(path), _) => Ok(user::open_output(&path, true)?.into()),
            _ => Ok(File::options().write(true).open("/dev/null")?.into()),
        };
        let stdout = open(&self.launch.stdout, given.stdout.take())?;
        let stderr = match self.launch.stderr {
            Some(_) => open(&self.launch.stderr, given.stderr.take())?,
            None => stdout.try_clone()?,
        };
        unistd::dup2_stdin(stdin)?;
        unistd::dup2_stdout(stdout)?;
        Ok(unistd::dup2_stderr(stderr)?)
    }
}

/// A pipe whose lines reach `file` with their label, through a process that is no child of the task.
fn labeller(mut file: File, mut lines: Lines) -> Result<OwnedFd> {
    let (reader, writer) = unistd::pipe2(OFlag::O_CLOEXEC)?;
    let keep = [reader.as_raw_fd(), file.as_raw_fd()];
    let copy = move || {
        let (mut reader, mut chunk) = (File::from(reader), vec![0; 64 << 10]);
        while let length @ 1.. = reader.read(&mut chunk)? {
            file.write_all(&lines.feed(&chunk[..length]))?;
        }
        Ok(file.write_all(&lines.finish()).map(|()| 0)?)
    };
    let detach = || {
        // Signals are meant for the task, and the copy ends when that has closed the pipe. They are blocked before the
        // fork, since a short task can be over, and its leftovers signalled, before the copy has first run.
        nix::sys::signal::SigSet::all().thread_block()?;
        process::fork(&keep, copy)?;
        Ok(0)
    };
    waitpid(process::fork(&keep, detach)?, None)?;
    Ok(writer)
}
