//! Starts a job's script as its user, and appends the cause of its end to its stderr.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use nix::fcntl::OFlag;
use nix::unistd::{self, Pid};
use rota_launch::environment::Environment;
use rota_model::output::{self, Writer};
use rota_model::text::printable;
use rota_model::{AppliedLimit, Bytes, Dialect, Job, JobFiles, JobState, Outcome};
use rota_system::process::spawn::{Spawn, Spawned};
use rota_system::process::{self, limits, user};

use super::login::{self, Start};
use crate::attempt::Attempt;
use crate::confine::{self, oom_score};
use crate::task_hooks::{self, TaskEpilog};

/// How long a file system may take over the last line.
const LAST_LINE_SECONDS: u32 = 30;
/// A child that reached its limit while it shares this process's memory would be killed together with it.
const LEAST_MEMORY_TO_SPAWN: Bytes = Bytes(32 << 20);
const TASK_PID: &str = "SLURM_TASK_PID";

pub struct Script {
    pub pid: Pid,
    child: Child,
    /// Kept while the script may have to be started again, in another way.
    files: Option<JobFiles>,
    epilog: Option<TaskEpilog>,
}

enum Child {
    /// With the score that this process has for as long as the child shares its memory.
    Spawned(Spawned, Option<oom_score::Borrowed>),
    /// With a pipe that holds the reason if it did not get as far as the script.
    Forked(File),
}

/// Why the child did not get as far as the script.
enum StartFailure {
    /// It would befall any job here.
    Node(String),
    /// Such as an output file that cannot be opened.
    Job(String),
}

impl StartFailure {
    const NODE: u8 = b'n';
    const JOB: u8 = b'j';

    /// For the pipe from the child: a byte for the kind, and then the cause.
    fn encode(&self) -> Vec<u8> {
        match self {
            Self::Node(cause) => [&[Self::NODE], cause.as_bytes()].concat(),
            Self::Job(cause) => [&[Self::JOB], cause.as_bytes()].concat(),
        }
    }

    /// `None` if the child has written nothing, and so has started the script.
    fn decode(bytes: &[u8]) -> Option<Self> {
        let (&kind, cause) = bytes.split_first()?;
        let cause = String::from_utf8_lossy(cause).into_owned();
        Some(if kind == Self::NODE { Self::Node(cause) } else { Self::Job(cause) })
    }
}

/// How the script is reached.
#[derive(Clone, Copy, PartialEq)]
enum StartMethod {
    Direct,
    AfterLogin,
    /// The profile has ended the login shell, or replaced it with another.
    AfterFailedLogin,
}

impl Script {
    /// Does not wait for the child, since the user's files may be slow to open.
    pub fn start(attempt: &Attempt, files: JobFiles, limits: &[AppliedLimit]) -> Result<Self> {
        let launch = &attempt.job().spec.launch;
        if is_plain(attempt)
            && let Ok(script) = Self::spawn(attempt, &files, limits)
        {
            return Ok(Self { files: Some(files), ..script });
        }
        if launch.dialect == Dialect::Slurm || launch.container.is_some() {
            return Self::fork(attempt, &files, limits, StartMethod::Direct);
        }
        login::prepare(attempt)?;
        let script = Self::fork(attempt, &files, limits, StartMethod::AfterLogin)?;
        Ok(Self { files: Some(files), ..script })
    }

    /// For a process that has exited: starts the script in another way, if that process never came to it.
    pub fn start_if_skipped(&self, attempt: &Attempt, limits: &[AppliedLimit]) -> Option<Result<Self>> {
        let files = self.files.as_ref()?;
        let method = match &self.child {
            // A fork can do more, such as create directories, and says what is wrong.
            Child::Spawned(spawned, _) => spawned.has_given_up().then_some(StartMethod::Direct),
            Child::Forked(_) => login::never_came_to_script(attempt).then_some(StartMethod::AfterFailedLogin),
        };
        Some(Self::fork(attempt, files, limits, method?))
    }

    /// Takes this process's own score back, once that no longer changes the child's.
    pub fn settle(&mut self) {
        if let Child::Spawned(spawned, score) = &mut self.child {
            score.take_if(|_| spawned.has_own_memory());
        }
    }

    /// Does what `become_user` and `become_script` do for a plain script, without the cost of a fork.
    fn spawn(attempt: &Attempt, files: &JobFiles, limits: &[AppliedLimit]) -> Result<Self> {
        let (job, path, cpus) = (attempt.job(), attempt.folder.script(), attempt.confinement.cpus());
        let launch = &job.spec.launch;
        let (interpreter, option) = interpreter(attempt, &files.script);
        ensure!(interpreter.is_absolute(), "the interpreter has to be looked for");
        let arguments = launch.arguments.iter().map(|argument| user::path(argument).as_os_str());
        let words = [interpreter.as_os_str()].into_iter().chain(option).chain([path.as_os_str()]).chain(arguments);
        let (work_dir, (stdout, stderr)) = (user::work_dir(&attempt.account, launch), output_paths(job));
        let mut environment = environment(attempt, Environment::parse(&files.environment))?;
        environment.set("PWD", work_dir);
        environment.remove(TASK_PID);
        let spawn = Spawn {
            cgroup: attempt.confinement.cgroup_entrance(),
            cpus: if cpus.is_empty() { None } else { Some(confine::cpu_set(cpus)?) },
            user: &job.user,
            umask: launch.umask,
            work_dir,
            stderr: &stderr,
            stdout: &stdout,
            append: launch.append,
            stdin: &file_path(job, &launch.stdin, b""),
            limits,
            command: &words.collect::<Vec<_>>(),
            environment: environment.encode(),
            pid_variable: TASK_PID,
        };
        let score = oom_score::Borrowed::take();
        let spawned = spawn.start()?;
        Ok(Self { pid: spawned.pid, child: Child::Spawned(spawned, score), files: None, epilog: None })
    }

    fn fork(attempt: &Attempt, files: &JobFiles, limits: &[AppliedLimit], method: StartMethod) -> Result<Self> {
        let (failure, report) = unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        let epilog = TaskEpilog::prepare(attempt, b"")?;
        let keep: Vec<_> = epilog.iter().map(AsRawFd::as_raw_fd).chain([report.as_raw_fd()]).collect();
        let pid = process::fork(&keep, || {
            let mut has_stderr = false;
            let failure = match become_user(attempt) {
                Ok(()) => {
                    let Err(error) = open_stderr(attempt).and_then(|work_dir| {
                        has_stderr = true;
                        become_script(attempt, files, limits, method, epilog.as_ref(), work_dir)
                    });
                    StartFailure::Job(format!("{error:#}"))
                }
                Err(error) => StartFailure::Node(format!("{error:#}")),
            };
            File::from(report).write_all(&failure.encode())?;
            // Said here, since the reader of a FIFO leaves when this process does. It comes last, as a limit may kill it.
            if has_stderr && let StartFailure::Job(cause) = &failure {
                let _ = std::io::stderr().write_all(last_line(attempt, cause).as_bytes());
            }
            Ok(1)
        });
        Ok(Self { pid: pid.context("cannot fork")?, child: Child::Forked(failure.into()), files: None, epilog })
    }

    /// For a script that has exited. Gives the process that runs its task epilog, if it has one.
    pub fn start_epilog(self, attempt: &Attempt) -> Option<Pid> {
        self.epilog?.start(attempt, &[], || Ok(user::open_output(&output_paths(attempt.job()).1, true)?.into()))
    }

    /// The error is the node's fault, which kept the script from starting.
    pub fn outcome(&mut self, status: ExitStatus) -> Result<Outcome, String> {
        let mut failure = Vec::new();
        match &mut self.child {
            Child::Spawned(_, score) => *score = None,
            Child::Forked(pipe) => _ = pipe.read_to_end(&mut failure),
        }
        let message = match StartFailure::decode(&failure) {
            Some(StartFailure::Node(fault)) => return Err(fault),
            Some(StartFailure::Job(cause)) => cause,
            None => String::new(),
        };
        let state = if status.success() { JobState::Completed } else { JobState::Failed };
        let (exit_code, signal) = (status.code().unwrap_or(0), status.signal().unwrap_or(0));
        Ok(Outcome { exit_code, signal, ..Outcome::because(state, message) })
    }
}

/// Whether nothing has to be run, created or looked at as the user before the script starts.
fn is_plain(attempt: &Attempt) -> bool {
    let launch = &attempt.job().spec.launch;
    let has_room = attempt.share.memory == Bytes(0) || attempt.share.memory >= LEAST_MEMORY_TO_SPAWN;
    has_room
        && launch.dialect == Dialect::Slurm
        && launch.container.is_none()
        && !launch.login_environment
        && !launch.keeps_tmp_dir
        && launch.stdout_in_directory.is_empty()
        && launch.stderr_in_directory.is_empty()
        && !task_hooks::site_has_any(&attempt.setup.hooks)
}

fn become_user(attempt: &Attempt) -> Result<()> {
    unistd::setsid()?;
    attempt.confinement.enter()?;
    user::assume(&attempt.job().user)?;
    // So that a job which hangs on opening a file can be cancelled.
    Ok(process::unblock_signals()?)
}

/// Enters the working directory, and gives its path.
fn open_stderr(attempt: &Attempt) -> Result<PathBuf> {
    let launch = &attempt.job().spec.launch;
    let work_dir = user::settle_in(&attempt.account, launch)?;
    unistd::dup2_stderr(user::open_output(&output_paths(attempt.job()).1, launch.append)?)?;
    Ok(work_dir)
}

fn become_script(
    attempt: &Attempt,
    files: &JobFiles,
    limits: &[AppliedLimit],
    method: StartMethod,
    epilog: Option<&TaskEpilog>,
    work_dir: PathBuf,
) -> Result<Infallible> {
    let (job, path) = (attempt.job(), &attempt.folder.script());
    let launch = &job.spec.launch;
    let (stdout, stderr) = output_paths(job);
    let stdin = file_path(job, &launch.stdin, b"");
    if stdout == stderr {
        unistd::dup2_stdout(std::io::stderr())?;
    } else {
        unistd::dup2_stdout(user::open_output(&stdout, launch.append)?)?;
    }
    unistd::dup2_stdin(user::open_input(&stdin)?)?;

    let submitted = Environment::parse(&files.environment);
    let own_path = submitted.get("PATH").cloned();
    let mut environment = environment(attempt, submitted)?;
    environment.set("PWD", &work_dir);
    match launch.dialect {
        Dialect::GridEngine => {
            environment.set("JOB_SCRIPT", path);
            for (name, file) in [("SGE_STDIN_PATH", stdin), ("SGE_STDOUT_PATH", stdout), ("SGE_STDERR_PATH", stderr)] {
                environment.set(name, work_dir.join(file));
            }
        }
        Dialect::PbsPro => environment.set("PBS_JOBDIR", &work_dir),
        Dialect::Slurm | Dialect::Torque => {}
    }

    task_hooks::run_prologs(attempt, b"", epilog, &mut environment)?;

    let (interpreter, option) = interpreter(attempt, &files.script);
    let arguments = launch.arguments.iter().map(|argument| user::path(argument).as_os_str()).collect();
    let start = Start { interpreter, option, script: path, arguments, work_dir: &work_dir, own_path };
    limits::apply(limits).context("cannot set the process limits")?;
    if method == StartMethod::AfterFailedLogin {
        login::warn_of_ended_shell();
    }
    if let Some(container) = &launch.container {
        crate::container::execute(attempt, container, &start.command(), Some(path), environment)
    } else if method == StartMethod::AfterLogin {
        start.after_login(attempt, environment)
    } else {
        start.directly(&environment)
    }
}

/// What was submitted outranks what a login gives, and the job's own variables outrank both.
fn environment(attempt: &Attempt, submitted: Environment) -> Result<Environment> {
    let launch = &attempt.job().spec.launch;
    let is_slurm = launch.dialect == Dialect::Slurm;
    let mut environment =
        if is_slurm && launch.login_environment { login::variables(attempt)? } else { Environment::default() };
    environment.add_all(submitted);
    if launch.login_environment || !is_slurm {
        environment.add_login(&attempt.account, attempt.setup.settings.local_dir.as_deref());
    }
    environment.describe(&attempt.context());
    environment.describe_parts(&attempt.assignment.het_parts);
    if launch.keeps_tmp_dir {
        environment.create_tmp_dir();
    }
    Ok(environment)
}

/// With its one argument.
fn interpreter<'a>(attempt: &'a Attempt, script: &'a [u8]) -> (&'a Path, Option<&'a OsStr>) {
    let shell = &attempt.job().spec.launch.shell;
    match shebang(script) {
        _ if !shell.is_empty() => (user::path(shell), None),
        Some((program, option)) => (Path::new(program), option),
        None => (user::path(&attempt.account.shell), None),
    }
}

/// The interpreter and its one argument, as the kernel reads them. Running it from here works also
/// where the agent's folder is mounted `noexec`.
fn shebang(script: &[u8]) -> Option<(&OsStr, Option<&OsStr>)> {
    let line = script.lines().next()?.strip_prefix(b"#!")?.trim_ascii();
    let (program, option) = line.split_at(line.find_byteset(b" \t").unwrap_or(line.len()));
    let word = |bytes| Some(user::path(bytes).as_os_str()).filter(|word| !word.is_empty());
    Some((word(program)?, word(option.trim_ascii())))
}

/// For stdout and stderr, relative to the working directory.
fn output_paths(job: &Job) -> (PathBuf, PathBuf) {
    let launch = &job.spec.launch;
    let stdout = file_path(job, &launch.stdout, &launch.stdout_in_directory);
    match launch.stderr.is_empty() {
        true => (stdout.clone(), stdout),
        false => (stdout, file_path(job, &launch.stderr, &launch.stderr_in_directory)),
    }
}

fn file_path(job: &Job, pattern: &[u8], in_directory: &[u8]) -> PathBuf {
    if pattern.is_empty() {
        return "/dev/null".into();
    }
    let path = output::expand(pattern, job, Writer::default());
    match !in_directory.is_empty() && (pattern.ends_with(b"/") || path.is_dir()) {
        true => path.join(output::expand(in_directory, job, Writer::default())),
        false => path,
    }
}

fn last_line(attempt: &Attempt, words: &str) -> String {
    format!("rota: job {}: {}\n", attempt.job().label(), printable(words))
}

/// Ends the script's stderr with `words`. That is done as the user, and left out if it fails.
pub fn write_last_line(attempt: &Attempt, words: &str) {
    let job = attempt.job();
    let write = || -> Result<()> {
        process::unblock_signals()?;
        unistd::alarm::set(LAST_LINE_SECONDS);
        user::assume(&job.user)?;
        user::settle_in(&attempt.account, &job.spec.launch)?;
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let mut file = OpenOptions::new().read(true).append(true).custom_flags(flags).open(output_paths(job).1)?;
        let mut last = *b"\n";
        if let Some(offset) = file.metadata()?.len().checked_sub(1) {
            file.read_at(&mut last, offset)?;
        }
        let gap = if last == *b"\n" { "" } else { "\n" };
        Ok(file.write_all(format!("{gap}{}", last_line(attempt, words)).as_bytes())?)
    };
    if let Ok(pid) = process::fork(&[], || Ok(write().is_err().into())) {
        let _ = nix::sys::wait::waitpid(pid, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_is_read_as_the_kernel_reads_it() {
        let read = |script: &'static str| shebang(script.as_bytes()).map(|it| format!("{it:?}"));
        assert_eq!(read("#! /bin/bash \r\necho").unwrap(), r#"("/bin/bash", None)"#);
        assert_eq!(read("#!/usr/bin/env\t-S python3 -u").unwrap(), r#"("/usr/bin/env", Some("-S python3 -u"))"#);
        assert_eq!([read("#!\n"), read("echo"), read("")], [None, None, None]);
    }
}
