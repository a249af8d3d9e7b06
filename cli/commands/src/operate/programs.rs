//! Hands work to rota's other programs, whose code the commands do not carry.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use rota_host::store::{self, Operation, Request};
use rota_proto::Controller;
use rota_system::Program;

/// Replaces this process, and passes on the options that follow `rota controller` or `rota agent`.
pub fn become_daemon(daemon: Program) -> Result<()> {
    let path = daemon.find()?;
    let error = Command::new(&path).args(std::env::args_os().skip(2)).exec();
    Err(error).with_context(|| format!("cannot run {}", path.display()))
}

/// Does to the jobs of the stopped agents in `dirs` what a reboot would.
pub fn power_off(dirs: impl Iterator<Item = PathBuf>) -> Result<()> {
    run(Command::new(Program::Supervisor.find()?).arg("power-off").args(dirs), b"").map(drop)
}

/// The folder of a controller that is not running.
pub struct Store<'a> {
    pub dir: &'a Path,
    pub cluster_id: &'a str,
    /// The first members, for founding and restoring.
    pub controllers: &'a [Controller],
}

impl Store<'_> {
    /// Returns the operation's output.
    pub fn perform(&self, operation: Operation) -> Result<Vec<u8>> {
        self.perform_into(operation, Stdio::piped())
    }

    pub fn perform_into(&self, operation: Operation, stdout: Stdio) -> Result<Vec<u8>> {
        let controllers = self.controllers.iter().map(|it| (it.name.clone(), it.address.clone())).collect();
        let request = Request { dir: self.dir.into(), cluster_id: self.cluster_id.into(), controllers, operation };
        let mut command = Command::new(Program::Controller.find()?);
        run(command.arg(store::SUBCOMMAND).stdout(stdout), &serde_json::to_vec(&request)?)
    }
}

/// What the program says on stderr as it fails becomes the error.
fn run(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let shown = command.get_program().display().to_string();
    let spawned = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.with_context(|| format!("cannot run {shown}"))?;
    if let Some(mut stdin) = child.stdin.take() {
        // This fails only if the program has exited, and its status then tells more.
        let _ = stdin.write_all(input);
    }
    let output = child.wait_with_output()?;
    match String::from_utf8_lossy(&output.stderr).trim_end() {
        _ if output.status.success() => Ok(output.stdout),
        "" => bail!("{shown} has failed ({})", output.status),
        cause => bail!("{cause}"),
    }
}
