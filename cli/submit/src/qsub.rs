//! Reads the options and the script of `qsub`.

use anyhow::{Context, Result};
use bstr::{BStr, BString, ByteSlice};
use rota_dialects::qsub::{Options, Site, dialect_of};
use rota_dialects::{Caller, Submission};

use crate::script::{Lookup, read_script, script_name};

pub fn read_job(caller: &Caller, arguments: &[BString], cluster: &dyn Lookup) -> Result<(Options, Submission)> {
    let call = Options::parse(dialect_of(caller, arguments, None, None)?, caller, arguments)?;
    let path = call.script_path().map(BStr::to_owned);
    let path = path.as_ref().map(|path| path.as_bstr());
    let script = call.needs_script().then(|| read_script(caller, path)).transpose()?;

    let config = Some(cluster.config()?);
    let site = Site { config, jobs_named: &|pattern| cluster.own_jobs_named(pattern) };
    let mut options = Options::parse(dialect_of(caller, arguments, script.as_ref(), config)?, caller, arguments)?;
    let read = options.read_in_full(script.as_ref());
    if script.is_some() { read.with_context(|| script_name(path)) } else { read }?;
    let job = options.submission(script.as_ref(), site)?;
    Ok((options, job))
}
