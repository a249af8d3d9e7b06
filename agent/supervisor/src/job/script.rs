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

use anyhow::{Context, Result};
use bstr::ByteSlice;
use nix::fcntl::OFlag;
use nix::unistd::{self, Pid};
use rota_launch::environment::Environment;
use rota_model::output::{self, Writer};
use rota_model::text::printable;
use rota_model::{AppliedLimit, Dialect, Job, JobFiles, JobState, Outcome};
use rota_system::process::{self, limits, user};

use super::login::{self, Start};
use crate::attempt::Attempt;
use crate::task_hooks::{self, TaskEpilog};

/// How long a file system may take over the last line.
const LAST_LINE_SECONDS: u32 = 30;

pub struct Script {
    pub pid: Pid,
    /// Holds the reason if the child did not get as far as the script.
    failure: File,
    /// Kept while a login shell stands between this process and the script.
    files: Option<JobFiles>,
    epilog: Option<TaskEpilog>,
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
        attempt.give_file(&script_path(attempt), &files.script, 0o700)?;
        let launch = &attempt.job().spec.launch;
        if launch.dialect == Dialect::Slurm || launch.container.is_some() {
            return Self::fork(attempt, &files, limits, StartMethod::Direct);
        }
        login::prepare(attempt)?;
        let script = Self::fork(attempt, &files, limits, StartMethod::AfterLogin)?;
        Ok(Self { files: Some(files), ..script })
    }

    /// For a process that has exited: starts the script without a login, if the login never came to it.
    pub fn start_if_skipped(&self, attempt: &Attempt, limits: &[AppliedLimit]) -> Option<Result<Self>> {
        let files = self.files.as_ref()?;
        login::never_came_to_script(attempt).then(|| Self::fork(attempt, files, limits, StartMethod::AfterFailedLogin))
    }

    fn fork(attempt: &Attempt, files: &JobFiles, limits: &[AppliedLimit], method: StartMethod) -> Result<Self> {
        let (failure, report) = unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        let epilog = TaskEpilog::prepare(attempt, b"")?;
        let keep: Vec<_> = epilog.iter().map(AsRawFd::as_raw_fd).chain([report.as_raw_fd()]).collect();
        let pid = process::fork(&keep, || {
            let failure = match become_user(attempt) {
                Ok(()) => {
                    let Err(error) = become_script(attempt, files, limits, method, epilog.as_ref());
                    StartFailure::Job(format!("{error:#}"))
                }
                Err(error) => StartFailure::Node(format!("{error:#}")),
            };
            File::from(report).write_all(&failure.encode())?;
            Ok(1)
        });
        Ok(Self { pid: pid.context("cannot fork")?, failure: failure.into(), files: None, epilog })
    }

    /// For a script that has exited. Gives the process that runs its task epilog, if it has one.
    pub fn start_epilog(self, attempt: &Attempt) -> Option<Pid> {
        self.epilog?.start(attempt, &[], || Ok(user::open_output(&output_paths(attempt.job()).1, true)?.into()))
    }

    /// The error is the node's fault, which kept the script from starting.
    pub fn outcome(&mut self, status: ExitStatus) -> Result<Outcome, String> {
        let mut failure = Vec::new();
        let _ = self.failure.read_to_end(&mut failure);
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

fn script_path(attempt: &Attempt) -> PathBuf {
    attempt.folder.path().join("script")
}

fn become_user(attempt: &Attempt) -> Result<()> {
    unistd::setsid()?;
    attempt.confinement.enter()?;
    user::assume(&attempt.job().user)?;
    // So that a job which hangs on opening a file can be cancelled.
    Ok(process::reset_signals()?)
}

fn become_script(
    attempt: &Attempt,
    files: &JobFiles,
    limits: &[AppliedLimit],
    method: StartMethod,
    epilog: Option<&TaskEpilog>,
) -> Result<Infallible> {
    let (job, path) = (attempt.job(), &script_path(attempt));
    let launch = &job.spec.launch;
    let work_dir = user::settle_in(&attempt.account, launch)?;

    let (stdout, stderr) = output_paths(job);
    let stdin = file_path(job, &launch.stdin, b"");
    let errors = user::open_output(&stderr, launch.append)?;
    unistd::dup2_stderr(&errors)?;
    unistd::dup2_stdout(if stdout == stderr { errors } else { user::open_output(&stdout, launch.append)? })?;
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

    let (interpreter, option) = match shebang(&files.script) {
        _ if !launch.shell.is_empty() => (user::path(&launch.shell), None),
        Some((program, option)) => (Path::new(program), option),
        None => (user::path(&attempt.account.shell), None),
    };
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

/// Ends the script's stderr with `words`. That is done as the user, and left out if it fails.
pub fn write_last_line(attempt: &Attempt, words: &str) {
    let job = attempt.job();
    let write = || -> Result<()> {
        process::reset_signals()?;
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
        Ok(file.write_all(format!("{gap}rota: job {}: {}\n", job.label(), printable(words)).as_bytes())?)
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
