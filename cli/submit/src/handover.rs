//! How `rota-submit` replaces itself with `rota`, and tells it what it has read and sent.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use prost::Message;
use rota_proto::{Handover, PreparedSubmission};
use rota_system::Program;

use crate::caller;

/// The first argument of `rota`, with the descriptor of a [`Handover`].
const OPTION: &str = "--take-over=";

/// A limit on the size of files also holds for one in memory.
pub(crate) fn is_possible() -> bool {
    getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(soft, _)| soft == RLIM_INFINITY)
}

pub(crate) fn become_rota(
    command: &str,
    arguments: &[OsString],
    submission: Option<PreparedSubmission>,
) -> Result<Infallible> {
    let sent = submission.as_ref().filter(|it| it.unanswered_ms.is_some());
    let doubt = sent.map(|it| format!("the job may exist; repeat the command with --idempotency-key={}", it.key));
    let files = if submission.is_some() { Vec::new() } else { caller::take_read_files() };
    let replaced = execute(command, arguments, &Handover { files, submission });
    match doubt {
        Some(doubt) => replaced.context(doubt),
        None => replaced,
    }
}

fn execute(command: &str, arguments: &[OsString], handover: &Handover) -> Result<Infallible> {
    let (path, message) = (Program::Commands.find()?, handover.encode_to_vec());
    let file = (!message.is_empty()).then(|| in_memory(&message)).transpose()?;
    let option = file.as_ref().map(|file| format!("{OPTION}{}", file.as_raw_fd()));
    let error = Command::new(&path).args(option).arg(command).args(arguments).exec();
    Err(error).with_context(|| format!("cannot run {}", path.display()))
}

fn in_memory(content: &[u8]) -> Result<File> {
    let mut file = File::from(memfd_create("handover", MFdFlags::empty()).context("cannot make a file in memory")?);
    file.write_all(content)?;
    Ok(file)
}

/// Takes the handover, if there is one, out of the `arguments` of `rota`. Its files count as read.
pub fn receive(arguments: &mut Vec<OsString>) -> Result<Option<PreparedSubmission>> {
    let descriptor = arguments.get(1).and_then(|word| word.to_str()?.strip_prefix(OPTION)?.parse::<RawFd>().ok());
    let Some(descriptor) = descriptor else { return Ok(None) };
    arguments.remove(1);
    let read = || {
        let message = fs::read(format!("/proc/self/fd/{descriptor}"))?;
        nix::unistd::close(descriptor)?;
        anyhow::Ok(Handover::decode(&message[..])?)
    };
    let Handover { files, submission } = read().context("cannot take over from rota-submit")?;
    caller::count_as_read(files);
    Ok(submission)
}
