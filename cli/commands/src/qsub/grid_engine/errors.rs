//! `qmod -cj`: lets jobs run again that are in the error state, having exited with 100.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag, Style};
use rota_model::{Job, JobChange, JobFilter};

use crate::cluster::{Ended, reference, report};
use crate::qsub::{Server, probe, syntax};
use crate::{caller, console, users};

const SYNTAX: CommandSyntax<Options> =
    syntax("qmod", Style::GridEngine, "JOB...", "Clears jobs' error state.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-cj", "clears the error state of these jobs" => { o.clears = true };
    "-c", "the same" => { o.clears = true };
    "-d", "use rota drain" => (Refused);
    "-e", "use rota resume" => (Refused);
    "-cq", "use rota resume" => (Refused);
    "-rj", "use rota requeue" => (Refused);
};

#[derive(Default)]
struct Options {
    clears: bool,
}

pub fn qmod(arguments: Vec<OsString>) -> Result<ExitCode> {
    let server = Server::connect(|_| probe(&SYNTAX, &arguments))?;
    let (options, operands) = caller::parse(&SYNTAX, arguments)?;
    ensure!(options.clears && !operands.is_empty(), "name a change and a job, as in: qmod -cj 7");
    let filter = JobFilter { jobs: server.jobs_called(&operands, &[])?, ..JobFilter::default() };
    let mut jobs = if filter.jobs.is_empty() { Vec::new() } else { server.cluster.jobs(filter, Ended::None)? };
    ensure!(!jobs.is_empty(), "there is no unfinished job {}", operands.join(", "));
    // Any other hold stays.
    jobs.retain(Job::is_held_by_exit_code);
    if jobs.is_empty() {
        console::say("none of these jobs is in the error state")?;
        return Ok(ExitCode::SUCCESS);
    }
    let references: Vec<_> = jobs.iter().map(reference).collect();
    let refusals = server.cluster.change(&references, JobChange::Release)?;
    for (position, job) in jobs.iter().enumerate() {
        if refusals.binary_search_by_key(&position, |(refused, _)| *refused).is_err() {
            let label = job.label().replace('_', ".");
            console::say(format_args!("{} cleared error state of job {label}", users::own_name()))?;
        }
    }
    Ok(u8::from(!report(&refusals)).into())
}
