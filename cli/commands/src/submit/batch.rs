//! `sbatch` and `rota submit`.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, Result};
use bstr::{BStr, ByteSlice};
use rota_dialects::qsub::{self, Site};
use rota_dialects::script::{self, Script};
use rota_dialects::slurm::{Options, Tool};
use rota_dialects::{Caller, Submission};
use rota_proto::units::counted;
use rota_proto::{Config, JobRef, Outcome};
use serde_json::json;

use super::{bulk, key, send};
use crate::cluster::Cluster;
use crate::{caller, console, native};

pub fn sbatch(arguments: Vec<OsString>) -> Result<ExitCode> {
    run(Tool::Sbatch, arguments)
}

pub fn run(tool: Tool, arguments: Vec<OsString>) -> Result<ExitCode> {
    let (caller, arguments) = (caller::current()?, caller::words(arguments));
    let mut options = Options::parse(tool, &caller, &arguments)?;
    if options.batch.bulk.is_some() {
        return bulk::submit(&caller, &options, &arguments);
    }
    let job = read_job(&caller, &mut options, &LazySite::default())?;
    let cluster = Cluster::connect()?;
    let named = cluster.require_named(&options.clusters)?;
    let least = job.spec.request().least();
    let key = key(options.batch.key.as_deref())?;
    let reply = cluster.block_on(send(cluster.client(), [job], key, options.test_only))?;

    let id = reply.first_id;
    match (&options.batch, named) {
        (batch, _) if options.test_only => {
            console::note(format_args!("the cluster would accept this job of {}", counted(least.cpus, "CPU")));
            if batch.json {
                native::print_json(&json!({ "id": null, "warnings": reply.warnings }))?;
            }
            return Ok(ExitCode::SUCCESS);
        }
        (batch, _) if batch.json => native::print_json(&json!({ "id": id, "warnings": reply.warnings }))?,
        (batch, Some(name)) if batch.parsable => console::say(format_args!("{id};{name}"))?,
        (batch, None) if batch.parsable => console::say(id)?,
        _ if options.quiet => {}
        _ if tool == Tool::Submit => console::say(id)?,
        (_, Some(name)) => console::say(format_args!("Submitted batch job {id} on cluster {name}"))?,
        (_, None) => console::say(format_args!("Submitted batch job {id}"))?,
    }
    if options.batch.wait { Ok(worst_status(&cluster.wait(&[JobRef::whole(id)])?)) } else { Ok(ExitCode::SUCCESS) }
}

pub fn worst_status(outcomes: &[Outcome]) -> ExitCode {
    outcomes.iter().map(Outcome::exit_status).max().unwrap_or(0).into()
}

/// The cluster's configuration, fetched when a script first turns out to need it.
#[derive(Default)]
pub(super) struct LazySite(OnceCell<(Cluster, Config)>);

impl LazySite {
    fn get(&self) -> Result<&(Cluster, Config)> {
        if let Some(site) = self.0.get() {
            return Ok(site);
        }
        let cluster = Cluster::connect()?;
        let config = cluster.config()?;
        Ok(self.0.get_or_init(|| (cluster, config)))
    }
}

/// The job of `--wrap`, of the script that the options name, or of the one on stdin.
pub(super) fn read_job(caller: &Caller, options: &mut Options, site: &LazySite) -> Result<Submission> {
    if let Some(job) = options.wrapped()? {
        return Ok(job);
    }
    let path = options.script_path().map(BStr::to_owned);
    let path = path.as_ref().map(|path| path.as_bstr());
    let script = read_script(caller, path)?;
    let mut read = || {
        let foreign = foreign(caller, options, path, &script, site)?;
        let is_unread = foreign.is_none() && !options.batch.ignore_others && is_foreign(&script);
        let mut job = options.with_script(&script, foreign)?;
        job.warnings.extend(is_unread.then(|| "sbatch ignores #$ lines; submit the script with qsub".into()));
        Ok::<_, anyhow::Error>(job)
    };
    read().with_context(|| script_name(path))
}

/// Whether it has only another dialect's directives.
pub(super) fn is_foreign(script: &Script) -> bool {
    !script.mentions(script::SLURM) && (script.mentions(script::PBS) || script.mentions(script::GRID_ENGINE))
}

/// What another dialect makes of the script. Like Slurm's, this `sbatch` reads `#PBS` but not `#$`.
fn foreign(
    caller: &Caller,
    options: &Options,
    path: Option<&BStr>,
    script: &Script,
    site: &LazySite,
) -> Result<Option<Submission>> {
    let is_sbatch = options.tool() == Tool::Sbatch;
    if options.batch.ignore_others || !is_foreign(script) || (is_sbatch && !script.mentions(script::PBS)) {
        return Ok(None);
    }
    let (cluster, config) = site.get()?;
    let site = Site { config: Some(config), jobs_named: &|pattern| cluster.own_jobs_named(pattern) };
    if is_sbatch {
        let dialect = qsub::script_dialects(script)[0];
        return qsub::Options::foreign(dialect, caller, path, script)?.without_defaults(script, site).map(Some);
    }
    let dialect = qsub::dialect_of(caller, &[], Some(script), Some(config))?;
    qsub::Options::foreign(dialect, caller, path, script)?.submission(Some(script), site).map(Some)
}

/// Without a path, it is read from stdin.
pub fn read_script(caller: &Caller, path: Option<&BStr>) -> Result<Script> {
    if path.is_none() && std::io::stdin().is_terminal() {
        console::note("reading the script from the terminal; end it with Ctrl-D");
    }
    Script::new(&caller.read(path.unwrap_or("-".into()))?).with_context(|| script_name(path))
}

pub fn script_name(path: Option<&BStr>) -> String {
    path.map_or("stdin".into(), BStr::to_string)
}
