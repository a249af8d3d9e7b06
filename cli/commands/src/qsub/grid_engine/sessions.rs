//! `qrsh` and `qlogin`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use bstr::ByteSlice;
use rota_dialects::qsub::{Options, Site};

use crate::cluster::Cluster;
use crate::interactive::{self, Shell};
use crate::qsub::submit::through_shell;
use crate::{caller, console};

pub fn qrsh(arguments: Vec<OsString>) -> Result<ExitCode> {
    run("qrsh", arguments)
}

pub fn qlogin(arguments: Vec<OsString>) -> Result<ExitCode> {
    run("qlogin", arguments)
}

fn run(name: &'static str, arguments: Vec<OsString>) -> Result<ExitCode> {
    let mut options = Options::parse_session(name, &caller::current()?, &caller::words(arguments))?;
    let (session, operands) = (options.session.clone().unwrap_or_default(), options.operands.clone());
    ensure!(!options.verify, "a request is checked without running by qsub -verify");
    let command =
        |words: &[_]| if session.is_literal || words.is_empty() { words.into() } else { through_shell(words) };
    if session.inherits {
        let [host, words @ ..] = &operands[..] else { bail!("-inherit needs a host and a command") };
        ensure!(!words.is_empty(), "-inherit needs a command after its host");
        return interactive::run_on_hosts(&[&host.to_str_lossy()], !session.ignores_stdin, command(words));
    }
    let cluster = Cluster::connect()?;
    let config = cluster.config()?;
    let site = Site { config: Some(&config), jobs_named: &|pattern| cluster.own_jobs_named(pattern) };
    let job = options.submission(None, site)?;
    job.warnings.iter().for_each(console::warn);
    let shell = Shell {
        command: command(&operands),
        wants_terminal: session.has_terminal.unwrap_or(operands.is_empty()),
        reads_stdin: !session.ignores_stdin,
        is_immediate: session.is_immediate,
    };
    interactive::shell(job.spec, job.environment, shell)
}
