//! The program `rota`. The name under which it is called, or its first argument, picks the command.

mod cluster;
mod config_file;
mod consent;
mod errands;
mod interactive;
mod json;
mod native;
mod operate;
mod output;
mod progress;
mod qsub;
#[cfg(test)]
mod reference;
mod slurm;
mod submit;
mod visibility;

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::Parser;
use rota_dialects::slurm::Tool;
use rota_listings::{clock, facts, users};
use rota_submit::{caller, console, handover};

/// A command of another scheduler. It is given its arguments, and starts its own runtime.
struct Link {
    name: &'static str,
    run: fn(Vec<OsString>) -> Result<ExitCode>,
}

/// The names under which a link to the binary is that command.
const LINKS: &[Link] = &[
    Link { name: "sbatch", run: submit::batch::sbatch },
    Link { name: "srun", run: interactive::srun },
    Link { name: "salloc", run: interactive::salloc },
    Link { name: "squeue", run: slurm::squeue },
    Link { name: "scancel", run: slurm::scancel },
    Link { name: "sinfo", run: slurm::sinfo },
    Link { name: "scontrol", run: slurm::scontrol },
    Link { name: "sacct", run: slurm::sacct },
    Link { name: "sacctmgr", run: slurm::sacctmgr },
    Link { name: "sshare", run: slurm::sshare },
    Link { name: "sprio", run: slurm::sprio },
    Link { name: "sreport", run: slurm::sreport },
    Link { name: "sstat", run: slurm::sstat },
    Link { name: "seff", run: slurm::seff },
    Link { name: "scrontab", run: slurm::scrontab },
    Link { name: "sdiag", run: slurm::sdiag },
    Link { name: "sbcast", run: errands::sbcast },
    Link { name: "sattach", run: errands::sattach },
    Link { name: "qsub", run: qsub::qsub },
    Link { name: "qstat", run: qsub::qstat },
    Link { name: "qdel", run: qsub::qdel },
    Link { name: "qhold", run: qsub::qhold },
    Link { name: "qrls", run: qsub::qrls },
    Link { name: "qalter", run: qsub::qalter },
    Link { name: "qmod", run: qsub::qmod },
    Link { name: "qhost", run: qsub::qhost },
    Link { name: "qacct", run: qsub::qacct },
    Link { name: "qconf", run: qsub::qconf },
    Link { name: "qrsh", run: qsub::qrsh },
    Link { name: "qlogin", run: qsub::qlogin },
    Link { name: "pbsnodes", run: qsub::pbsnodes },
    Link { name: "qselect", run: qsub::qselect },
    Link { name: "qsig", run: qsub::qsig },
    Link { name: "qrerun", run: qsub::qrerun },
    Link { name: "tracejob", run: qsub::tracejob },
    Link { name: "pbsdsh", run: qsub::pbsdsh },
];

/// A replicated batch scheduler for compute clusters
#[derive(Parser)]
#[command(name = "rota", version, after_help = links_help())]
enum Command {
    #[command(flatten)]
    Native(native::Command),
    /// Run tasks and wait for them, in the present job or in a new one
    #[command(disable_help_flag = true)]
    Run(native::Passed),
    #[command(flatten)]
    Operate(operate::Command),
}

fn links_help() -> String {
    let names: Vec<_> = LINKS.iter().map(|link| link.name).collect();
    format!("Other schedulers' commands, as `rota NAME` or through a link:\n  {}", names.join(" "))
}

pub fn main() -> ExitCode {
    run(std::env::args_os().collect()).unwrap_or_else(fail)
}

/// Of a bare status, only the message is for the user.
fn fail(failure: anyhow::Error) -> ExitCode {
    match failure.downcast_ref::<tonic::Status>() {
        Some(status) if failure.chain().count() == 1 => console::fail(anyhow!("{}", status.message())),
        _ => console::fail(failure),
    }
}

fn run(mut arguments: Vec<OsString>) -> Result<ExitCode> {
    let prepared = handover::receive(&mut arguments)?;
    let link = |name: &OsStr| LINKS.iter().find(|link| name == link.name);
    let by_name = arguments.first().and_then(|path| link(Path::new(path).file_name()?)).map(|link| (link, 1));
    let called = by_name.or_else(|| Some((link(arguments.get(1)?)?, 2)));
    console::set_program(called.map_or("rota", |(link, _)| link.name));
    if let Some(submission) = prepared {
        return submit::finish(submission);
    }
    if let Some((link, words)) = called {
        return (link.run)(arguments.split_off(words));
    }
    // It has a table of its own, and building all the other commands for clap takes longer than a submission.
    if arguments.get(1).is_some_and(|word| word == "submit") {
        return submit::batch::run(Tool::Submit, arguments.split_off(2));
    }
    match Command::parse_from(arguments) {
        Command::Native(command) => command.run(),
        Command::Run(passed) => interactive::run(Tool::Run, passed.arguments),
        Command::Operate(command) => command.run(),
    }
}

#[test]
fn every_link_that_is_installed_has_its_command() {
    assert_eq!(LINKS.iter().map(|link| link.name).collect::<Vec<_>>(), rota_host::links::NAMES);
}
