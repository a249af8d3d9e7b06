//! `qsub`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use bstr::BString;
use rota_model::{Dialect, JobId, JobRef};
use rota_submit::bundle::JobBundle;
use rota_submit::qsub::read_job;
use rota_submit::{receipt, shortcut};

use crate::cluster::worst_status;
use crate::interactive::Shell;
use crate::submit::lookup::LazyConfig;
use crate::submit::{go_on, send};
use crate::{caller, console, interactive};

pub fn qsub(arguments: Vec<OsString>) -> Result<ExitCode> {
    go_on(shortcut::qsub(&arguments)?, || run_in_full(arguments))
}

/// As `rsh` does, it joins the words into one line.
pub(super) fn through_shell(words: &[BString]) -> Vec<BString> {
    vec!["/bin/sh".into(), "-c".into(), bstr::join(" ", words).into()]
}

fn run_in_full(arguments: Vec<OsString>) -> Result<ExitCode> {
    let lookup = LazyConfig::default();
    let (options, job) = read_job(&caller::current()?, &caller::words(arguments), &lookup)?;
    if options.interactive {
        job.warnings.iter().for_each(console::warn);
        let command = if options.runs_script { through_shell(&options.operands) } else { Vec::new() };
        let shell = Shell { command, wants_terminal: true, reads_stdin: true, is_immediate: false };
        return interactive::shell(job.spec, job.environment, shell);
    }

    let (cluster, config) = lookup.get()?;
    let receipt = receipt::of_qsub(&options, &job.spec, &config.name);
    let reply = send(cluster, JobBundle::of_one(job, Vec::new()), options.key.as_deref(), options.verify)?;
    let id = JobId(reply.first_id);
    if options.verify {
        console::say("verification: the cluster would accept this job")?;
        return Ok(ExitCode::SUCCESS);
    }
    receipt::print(receipt, id)?;
    if !options.wait {
        return Ok(ExitCode::SUCCESS);
    }
    let outcomes = cluster.wait(&[JobRef::whole(id)])?;
    if options.dialect == Dialect::GridEngine {
        for outcome in &outcomes {
            match outcome.signal {
                0 => console::say(format_args!("Job {id} exited with exit code {}.", outcome.exit_status()))?,
                signal => console::say(format_args!("Job {id} exited because of signal {signal}."))?,
            }
        }
    }
    Ok(worst_status(&outcomes))
}
