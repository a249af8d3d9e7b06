//! Task prologs and epilogs: programs that run as the job's user, before and after its script and each of its tasks.
//!
//! The site's are among its hooks. A step may name one of each too, which the site's enclose.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{self, Pid};
use rota_launch::environment::Environment;
use rota_model::Seconds;
use rota_system::process::{self, user};

use crate::attempt::Attempt;
use crate::hooks::Hooks;

const PROLOG: &str = "task-prolog";
const EPILOG: &str = "task-epilog";
const MAX_PROLOG_OUTPUT_BYTES: u64 = 1 << 20;
/// More than a program can be started with.
const MAX_ENVIRONMENT_BYTES: u64 = 128 << 20;

pub fn site_has_any(hooks: &Hooks) -> bool {
    hooks.has(PROLOG) || hooks.has(EPILOG)
}

/// For a task that has become its user, and has its streams. `own` is the step's program, or empty.
pub fn run_prologs(
    attempt: &Attempt,
    own: &[u8],
    epilog: Option<&TaskEpilog>,
    environment: &mut Environment,
) -> Result<()> {
    epilog.map(|epilog| (&epilog.environment).write_all(&environment.encode())).transpose()?;
    let hooks = &attempt.setup.hooks;
    if hooks.has(PROLOG) {
        let program = hooks.folder.join(PROLOG);
        hooks.check_safe(&program)?;
        run_prolog(hooks, &program, environment)?;
    }
    if own.is_empty() { Ok(()) } else { run_prolog(hooks, user::path(own), environment) }
}

fn run_prolog(hooks: &Hooks, program: &Path, environment: &mut Environment) -> Result<()> {
    // A file and not a pipe, which a daemon that the program starts would hold open. The job's cgroup pays for it.
    let mut output = File::from(memfd_create(PROLOG, MFdFlags::MFD_CLOEXEC)?);
    let verdict = run(hooks, program, "prolog_task", environment, output.try_clone()?.into());
    let mut orders = Vec::new();
    output.rewind().and_then(|()| output.take(MAX_PROLOG_OUTPUT_BYTES + 1).read_to_end(&mut orders))?;
    let is_whole = orders.len() as u64 <= MAX_PROLOG_OUTPUT_BYTES;
    ensure!(is_whole, "the task prolog {} has written over {MAX_PROLOG_OUTPUT_BYTES} bytes", program.display());
    let mut stdout = io::stdout();
    stdout.write_all(&obey(&orders, environment)).and_then(|()| stdout.flush())?;
    verdict.with_context(|| format!("the task prolog {} has failed", program.display()))
}

/// Carries out the lines `export NAME=VALUE` and `unset NAME`, and gives the text of the lines `print TEXT`.
fn obey(orders: &[u8], environment: &mut Environment) -> Vec<u8> {
    fn name(bytes: &[u8]) -> Option<&str> {
        bytes.trim_ascii().to_str().ok().filter(|name| !name.is_empty())
    }
    let mut printed = Vec::new();
    for line in orders.lines().map(<[u8]>::trim_ascii_start) {
        match line.split_once_str(" ") {
            Some((b"print", text)) => printed.extend([text.trim_ascii_start(), b"\n"].concat()),
            Some((b"unset", rest)) => name(rest).into_iter().for_each(|name| environment.remove(name)),
            // No variable can hold a NUL.
            Some((b"export", rest)) if !rest.contains(&0) => {
                if let Some((Some(name), value)) = rest.split_once_str("=").map(|(left, value)| (name(left), value)) {
                    environment.set(name, OsStr::from_bytes(value));
                }
            }
            _ => {}
        }
    }
    printed
}

fn run(hooks: &Hooks, program: &Path, context: &str, environment: &Environment, stdout: Stdio) -> Result<()> {
    let mut command = Command::new(program);
    command.env_clear().envs(environment.iter()).env("SLURM_SCRIPT_CONTEXT", context);
    let mut child = command.stdin(Stdio::null()).stdout(stdout).process_group(0).spawn()?;
    let status = process::wait_at_most(&mut child, hooks.timeout)?;
    let status = status.with_context(|| format!("it did not finish within {}", Seconds(hooks.timeout.as_secs())))?;
    ensure!(status.success(), "{status}");
    Ok(())
}

/// What is to run once a task has exited.
pub struct TaskEpilog {
    /// The step's program, or empty.
    own: Vec<u8>,
    /// The task leaves its variables here, since only it knows them all. They are read again only as its user.
    environment: File,
}

impl TaskEpilog {
    /// `None` if neither the site nor the step has one.
    pub fn prepare(attempt: &Attempt, own: &[u8]) -> Result<Option<Self>> {
        if own.is_empty() && !attempt.setup.hooks.has(EPILOG) {
            return Ok(None);
        }
        Ok(Some(Self { own: own.into(), environment: memfd_create(EPILOG, MFdFlags::MFD_CLOEXEC)?.into() }))
    }

    /// Forks the process that runs the programs, unless the task failed before it came to its prologs. That process
    /// has `keep` open, and calls `stderr` as the user. A failure is told there, and changes nothing else.
    pub fn start(self, attempt: &Attempt, keep: &[RawFd], stderr: impl FnOnce() -> Result<OwnedFd>) -> Option<Pid> {
        self.environment.metadata().ok().filter(|written| written.len() > 0)?;
        let child = || {
            unistd::setsid()?;
            attempt.confinement.enter()?;
            user::assume(&attempt.job().user)?;
            process::unblock_signals()?;
            let (mut file, mut entries) = (&self.environment, Vec::new());
            file.rewind().and_then(|()| file.take(MAX_ENVIRONMENT_BYTES).read_to_end(&mut entries))?;
            let environment = Environment::parse(&entries);
            // The task may have removed its directory.
            let _ = user::settle_in(&attempt.account, &attempt.job().spec.launch);
            let _ = environment.get("PWD").map(std::env::set_current_dir);
            unistd::dup2_stderr(stderr().or_else(|_| File::create("/dev/null").map(Into::into))?)?;
            self.run_programs(&attempt.setup.hooks, &environment);
            Ok(0)
        };
        process::fork(&[keep, &[self.as_raw_fd()]].concat(), child).ok()
    }

    fn run_programs(&self, hooks: &Hooks, environment: &Environment) {
        let run_one = |program: &Path, is_safe: Result<()>| {
            if let Err(error) = is_safe.and_then(|()| run(hooks, program, "epilog_task", environment, Stdio::null())) {
                let _ = writeln!(io::stderr(), "rota: the task epilog {} has failed: {error:#}", program.display());
            }
        };
        if !self.own.is_empty() {
            run_one(user::path(&self.own), Ok(()));
        }
        if hooks.has(EPILOG) {
            let program = hooks.folder.join(EPILOG);
            run_one(&program, hooks.check_safe(&program));
        }
    }
}

impl AsRawFd for TaskEpilog {
    fn as_raw_fd(&self) -> RawFd {
        self.environment.as_raw_fd()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_prolog_exports_unsets_and_prints() {
        let mut environment = Environment::parse(b"GONE=1\0KEPT=2\0");
        let orders =
            b"export A=1 = 2\r\n  export  B =\nunset GONE\nprint  hello, you\nKEPT=3\nexport =4\nexport C\nprint last";
        assert_eq!(obey(orders, &mut environment), b"hello, you\nlast\n");
        let all: Vec<_> =
            environment.iter().map(|(name, value)| format!("{}={}", name.display(), value.display())).collect();
        assert_eq!(all, ["A=1 = 2", "B=", "KEPT=2"]);
    }

    proptest! {
        #![proptest_config(rota_model::seeded!())]

        #[test]
        fn whatever_it_says_a_program_can_be_started(orders in "((export |unset |print )?[ab= \\x00\\r]{0,6}\\n){0,8}") {
            let mut environment = Environment::default();
            obey(orders.as_bytes(), &mut environment);
            for (name, value) in environment.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())) {
                prop_assert!(!name.is_empty() && name.find_byteset(b"=\0").is_none() && !value.contains(&0));
            }
        }
    }
}
