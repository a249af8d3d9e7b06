//! `rota submit --bulk`: all the jobs of a file, or none.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use bstr::{BString, ByteSlice};
use rota_dialects::Caller;
use rota_dialects::bulk::Bulk;
use rota_dialects::slurm::{Options, Tool};
use rota_model::text::printable;
use rota_model::units::counted;
use rota_model::{JobId, JobRef};
use rota_submit::bundle::JobBundle;
use rota_submit::script::read_job;
use serde::Serialize;

use super::lookup::LazyConfig;
use super::send;
use crate::cluster::{Cluster, worst_status};
use crate::{console, output, progress};

#[derive(Serialize)]
struct JobJson<'a> {
    id: u64,
    name: &'a str,
}

#[derive(Serialize)]
struct SubmittedJson<'a> {
    jobs: Vec<JobJson<'a>>,
    warnings: &'a [String],
}

/// The options of the command line hold for each job, over the file's.
pub(super) fn submit(caller: &Caller, options: &Options, arguments: &[BString]) -> Result<ExitCode> {
    ensure!(options.command.is_empty() && options.batch.wrap.is_none(), "--bulk takes no script; its file names them");
    let path = options.batch.bulk.clone().unwrap_or_default();
    let file = caller.read(path.as_bstr())?;
    let (bundle, names) = pack(caller, &file, arguments).with_context(|| path.to_string())?;

    let cluster = Cluster::connect()?;
    cluster.require_named(&options.clusters)?;
    let reply = send(&cluster, bundle, options.batch.key.as_deref(), options.test_only)?;
    let submitted = if options.test_only { &[][..] } else { &names };
    let jobs = || submitted.iter().zip(reply.first_id..);
    if options.test_only {
        console::note(format_args!("the cluster would accept {}", counted(names.len(), "job")));
    }
    if options.batch.json {
        let jobs: Vec<_> = jobs().map(|(name, id)| JobJson { id, name }).collect();
        output::print_json(&SubmittedJson { jobs, warnings: &reply.warnings })?;
    } else if options.batch.parsable || !options.quiet {
        let mut out = console::stdout();
        for (name, id) in jobs() {
            if options.batch.parsable { writeln!(out, "{id}") } else { writeln!(out, "{id} {}", printable(name)) }?;
        }
        out.flush()?;
    }
    if options.batch.wait && !options.test_only {
        return Ok(worst_status(&cluster.wait(&jobs().map(|(_, id)| JobRef::whole(JobId(id))).collect::<Vec<_>>())?));
    }
    Ok(ExitCode::SUCCESS)
}

fn pack(caller: &Caller, file: &[u8], arguments: &[BString]) -> Result<(JobBundle, Vec<String>)> {
    let reading = progress::spinner("reading".into());
    let bulk = Bulk::parse(file)?;
    drop(reading);
    let (mut bundle, config) = (JobBundle::default(), LazyConfig::default());
    let (mut names, mut dependencies) = (Vec::new(), Vec::new());
    for entry in progress::bar("checking", bulk.jobs.len()).wrap_iter(bulk.jobs.iter()) {
        let words = [&entry.options[..], arguments, &["--".into()], &entry.script].concat();
        let read = || {
            let mut options = Options::parse_among(Tool::Submit, caller, &words, bulk.positions.clone())?;
            let job = read_job(caller, &mut options, &config)?;
            anyhow::ensure!(
                options.later_specs().is_empty(),
                "a heterogeneous job is submitted by itself, not in bulk"
            );
            Ok(job)
        };
        let mut job = read().with_context(|| entry.title.clone())?;
        for warning in &mut job.warnings {
            *warning = format!("{}: {warning}", entry.title);
        }
        names.push(job.spec.name.clone());
        dependencies.push(job.spec.dependencies.clone().unwrap_or_default());
        bundle.add(job);
    }
    bulk.refuse_cycles(&dependencies.iter().collect::<Vec<_>>())?;
    Ok((bundle, names))
}
