//! Reads a batch script, and makes a job of it in whichever dialect it has.

use std::cell::OnceCell;
use std::io::IsTerminal;

use anyhow::{Context, Result};
use bstr::{BStr, ByteSlice};
use rota_dialects::qsub::{self, Site};
use rota_dialects::script::{self, Script};
use rota_dialects::slurm::{Options, Tool};
use rota_dialects::{Caller, Submission};
use rota_model::Config;

use crate::cluster::Cluster;
use crate::console;

/// The cluster's configuration, fetched when a script first turns out to need it.
#[derive(Default)]
pub(super) struct LazyConfig(OnceCell<(Cluster, Config)>);

impl LazyConfig {
    fn get(&self) -> Result<&(Cluster, Config)> {
        if let Some(fetched) = self.0.get() {
            return Ok(fetched);
        }
        let cluster = Cluster::connect()?;
        let config = cluster.config()?;
        Ok(self.0.get_or_init(|| (cluster, config)))
    }
}

/// The job of `--wrap`, of the script that the options name, or of the one on stdin.
pub(super) fn read_job(caller: &Caller, options: &mut Options, config: &LazyConfig) -> Result<Submission> {
    if let Some(job) = options.wrapped()? {
        return Ok(job);
    }
    let path = options.script_path().map(BStr::to_owned);
    let path = path.as_ref().map(|path| path.as_bstr());
    let script = read_script(caller, path)?;
    let mut read = || {
        let foreign = foreign(caller, options, path, &script, config)?;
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
    config: &LazyConfig,
) -> Result<Option<Submission>> {
    let is_sbatch = options.tool() == Tool::Sbatch;
    if options.batch.ignore_others || !is_foreign(script) || (is_sbatch && !script.mentions(script::PBS)) {
        return Ok(None);
    }
    let (cluster, config) = config.get()?;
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
