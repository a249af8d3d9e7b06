//! The site's own programs: `prolog` before each job, `epilog` after it, `health` now and then, `reboot`, and
//! `lend-NAME` for loans.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::Uid;
use rota_launch::environment::Environment;
use rota_model::Seconds;
use rota_model::text::printable;
use rota_system::process;

/// What the names of those for loans begin with.
pub const LENDING_HOOKS: &str = "lend-";
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A failure is told with the last line within this much of the program's output.
const TAIL_BYTES: u64 = 400;

#[derive(Clone)]
pub struct Hooks {
    /// A program that is not in it is not run.
    pub folder: PathBuf,
    pub timeout: Duration,
}

impl Hooks {
    pub fn has(&self, name: &str) -> bool {
        self.folder.join(name).symlink_metadata().is_ok()
    }

    /// Whether the node is set up to be lent, and so also has another scheduler's commands.
    pub fn lend(&self) -> bool {
        let mut entries = self.folder.read_dir().into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name().as_encoded_bytes().starts_with(LENDING_HOOKS.as_bytes()))
    }

    /// Runs it as the agent's user, and waits for it. The error is the reason for a drain.
    pub fn run(&self, name: &str, environment: impl FnOnce() -> Environment) -> Result<(), String> {
        if !self.has(name) {
            return Ok(());
        }
        let mut command = Command::new(self.folder.join(name));
        command.env_clear().envs(environment().iter()).stdin(Stdio::null());
        self.try_run(command).map(drop).map_err(|error| format!("{name}: {error:#}"))
    }

    /// Gives the last line of its output.
    pub fn ask(&self, name: &str, arguments: &[&str], stdin: File) -> Result<String> {
        let mut command = Command::new(self.folder.join(name));
        command.env_clear().args(arguments).stdin(stdin);
        self.try_run(command)
    }

    /// Fails unless only root and this process's user can change the program, and the folder.
    pub(crate) fn check_safe(&self, program: &Path) -> Result<()> {
        for path in [&self.folder, program] {
            let found = path.metadata().with_context(|| path.display().to_string())?;
            let is_safe = [0, Uid::effective().as_raw()].contains(&found.uid()) && found.mode() & 0o022 == 0;
            ensure!(is_safe, "{} is not run while other users can change it", path.display());
        }
        Ok(())
    }

    fn try_run(&self, mut command: Command) -> Result<String> {
        let program = PathBuf::from(command.get_program());
        self.check_safe(&program)?;
        // A file and not a pipe, which a daemon that the program starts would hold open.
        let mut output = File::from(memfd_create("hook", MFdFlags::MFD_CLOEXEC)?);
        command.env("PATH", PATH).current_dir("/").process_group(0);
        command.stdout(output.try_clone()?).stderr(output.try_clone()?);
        let mut child = process::spawn_afresh(&mut command).with_context(|| program.display().to_string())?;
        let status = process::wait_at_most(&mut child, self.timeout)?;
        let status = status.with_context(|| format!("did not finish within {}", Seconds(self.timeout.as_secs())))?;
        let said = last_line(&mut output)?;
        ensure!(status.success(), "{}", said.unwrap_or_else(|| status.to_string()));
        Ok(said.unwrap_or_default())
    }
}

fn last_line(output: &mut File) -> io::Result<Option<String>> {
    output.seek(SeekFrom::Start(output.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut tail = Vec::new();
    output.take(TAIL_BYTES).read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).trim().lines().last().map(|line| printable(line).into()))
}
