//! `qsub`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
use bstr::{BStr, ByteSlice};
use rota_dialects::qsub::{Options, Site, dialect_of};
use rota_model::text::printable;
use rota_model::{Dialect, IndexRange, JobId, JobRef, JobSpec};
use rota_submit::script::{read_script, script_name};

use crate::cluster::{Cluster, worst_status};
use crate::submit::{key, send};
use crate::{caller, console, interactive};

pub fn qsub(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (caller, arguments) = (caller::current()?, caller::words(arguments));
    let call = Options::parse(dialect_of(&caller, &arguments, None, None)?, &caller, &arguments)?;
    let path = call.script_path().map(BStr::to_owned);
    let path = path.as_ref().map(|path| path.as_bstr());
    let script = call.needs_script().then(|| read_script(&caller, path)).transpose()?;

    let cluster = Cluster::connect()?;
    let config = cluster.config()?;
    let site = Site { config: Some(&config), jobs_named: &|pattern| cluster.own_jobs_named(pattern) };
    let dialect = dialect_of(&caller, &arguments, script.as_ref(), Some(&config))?;
    let mut options = Options::parse(dialect, &caller, &arguments)?;
    let read = options.read_in_full(script.as_ref());
    if script.is_some() { read.with_context(|| script_name(path)) } else { read }?;
    let job = options.submission(script.as_ref(), site)?;
    if options.interactive {
        job.warnings.iter().for_each(console::warn);
        let command = if options.runs_script {
            vec!["/bin/sh".into(), "-c".into(), bstr::join(" ", &options.operands).into()]
        } else {
            Vec::new()
        };
        return interactive::shell(job.spec, job.environment, command);
    }

    let spec = job.spec.clone();
    let reply = cluster.block_on(send(cluster.client(), [job], key(options.key.as_deref())?, options.verify))?;
    let id = JobId(reply.first_id);
    if options.verify {
        console::say("verification: the cluster would accept this job")?;
        return Ok(ExitCode::SUCCESS);
    }
    if !options.quiet {
        console::say(receipt(&options, id, &spec, &config.name))?;
    }
    if !options.wait {
        return Ok(ExitCode::SUCCESS);
    }
    let outcomes = cluster.wait(&[JobRef::whole(id)])?;
    if dialect == Dialect::GridEngine {
        for outcome in &outcomes {
            match outcome.signal {
                0 => console::say(format_args!("Job {id} exited with exit code {}.", outcome.exit_status()))?,
                signal => console::say(format_args!("Job {id} exited because of signal {signal}."))?,
            }
        }
    }
    Ok(worst_status(&outcomes))
}

fn receipt(options: &Options, id: JobId, spec: &JobSpec, server: &str) -> String {
    let name = printable(&spec.name);
    match (options.dialect, spec.array.as_ref().map(|array| stepped_ranges(array.ranges.iter().copied()))) {
        (Dialect::GridEngine, None) if options.terse => id.to_string(),
        (Dialect::GridEngine, Some(tasks)) if options.terse => format!("{id}.{tasks}"),
        (Dialect::GridEngine, None) => format!("Your job {id} (\"{name}\") has been submitted"),
        (Dialect::GridEngine, Some(tasks)) => format!("Your job-array {id}.{tasks} (\"{name}\") has been submitted"),
        (_, None) => format!("{id}.{server}"),
        (_, Some(_)) => format!("{id}[].{server}"),
    }
}

/// As Grid Engine writes them: `1-9:1`.
pub fn stepped_ranges(ranges: impl Iterator<Item = IndexRange>) -> String {
    let ranges = ranges.map(|range| format!("{}-{}:{}", range.first, range.last, range.step.max(1)));
    ranges.collect::<Vec<_>>().join(",")
}
