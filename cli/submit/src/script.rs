//! Reads a batch script, and makes a job of it in whichever dialect it has.

use std::io::IsTerminal;

use anyhow::{Context, Result};
use bstr::{BStr, ByteSlice};
use rota_dialects::qsub::{self, Site};
use rota_dialects::script::{self, Script};
use rota_dialects::slurm::{Options, Tool};
use rota_dialects::{Caller, Submission};
use rota_model::{Config, JobId};

use crate::{caller, console};

/// What the dialects of `qsub` ask of the cluster. A script of Slurm's needs neither.
pub trait Lookup {
    /// Without the accounts, users and QOS.
    fn config(&self) -> Result<&Config>;

    /// The ids of the caller's unfinished jobs and arrays whose names match.
    fn own_jobs_named(&self, pattern: &str) -> Result<Vec<JobId>>;
}

/// The job of `--wrap`, of the script that the options name, or of the one on stdin.
pub fn read_job(caller: &Caller, options: &mut Options, cluster: &dyn Lookup) -> Result<Submission> {
    if let Some(job) = options.wrapped()? {
        return Ok(job);
    }
    let path = options.script_path().map(BStr::to_owned);
    let path = path.as_ref().map(|path| path.as_bstr());
    let script = read_script(caller, path)?;
    let mut read = || {
        let foreign = foreign(caller, options, path, &script, cluster)?;
        let is_unread = foreign.is_none() && !options.batch.ignore_others && is_foreign(&script);
        let mut job = options.with_script(&script, foreign)?;
        job.warnings.extend(is_unread.then(|| "sbatch ignores #$ lines; submit the script with qsub".into()));
        Ok::<_, anyhow::Error>(job)
    };
    read().with_context(|| script_name(path))
}

/// Whether it has only another dialect's directives.
pub fn is_foreign(script: &Script) -> bool {
    !script.mentions(script::SLURM) && (script.mentions(script::PBS) || script.mentions(script::GRID_ENGINE))
}

/// What another dialect makes of the script. Like Slurm's, this `sbatch` reads `#PBS` but not `#$`.
fn foreign(
    caller: &Caller,
    options: &Options,
    path: Option<&BStr>,
    script: &Script,
    cluster: &dyn Lookup,
) -> Result<Option<Submission>> {
    let is_sbatch = options.tool() == Tool::Sbatch;
    if options.batch.ignore_others || !is_foreign(script) || (is_sbatch && !script.mentions(script::PBS)) {
        return Ok(None);
    }
    let config = cluster.config()?;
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
    if path.is_none() && !caller::has_read("-".into()) && std::io::stdin().is_terminal() {
        console::note("reading the script from the terminal; end it with Ctrl-D");
    }
    Script::new(&caller.read(path.unwrap_or("-".into()))?).with_context(|| script_name(path))
}

pub fn script_name(path: Option<&BStr>) -> String {
    path.map_or("stdin".into(), BStr::to_string)
}
