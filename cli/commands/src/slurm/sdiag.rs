//! `sdiag`: the counts of jobs, and how long the scheduler's passes take.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag};
use rota_model::Moment;
use rota_proto::{Passes, Statistics};

use super::{parse, syntax};
use crate::cluster::Cluster;
use crate::{clock, console};

pub(super) const SYNTAX: CommandSyntax<Options> =
    syntax(("sdiag", "SDIAG"), "", "Shows the counts of jobs, and how long the scheduler's passes take.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-M, --cluster, --clusters=NAME" in "SLURM_CLUSTERS", "must name this cluster" => { o.clusters = v.list() };
    "-a, --all", "it prints all that it has" => (Moot);
    "-i, --sort-by-id", "calls are not counted by kind or by user" => (Ignored);
    "-t, --sort-by-time", "calls are not counted by kind or by user" => (Ignored);
    "-T, --sort-by-time2", "calls are not counted by kind or by user" => (Ignored);
    "-r, --reset", "the counts of jobs only ever rise, like the metrics" => (Refused);
    "--json", "every controller serves the counts of jobs at /metrics" => (Refused);
};

#[derive(Default)]
pub(super) struct Options {
    clusters: Vec<String>,
}

pub fn sdiag(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (options, operands) = parse(&SYNTAX, arguments)?;
    ensure!(operands.is_empty(), "{:?} is not an option", operands[0]);
    let cluster = Cluster::connect()?;
    cluster.require_named(&options.clusters)?;
    let Statistics { submitted, started, completed, cancelled, failed, pending, running, passes } =
        cluster.statistics()?;

    let (mut out, stars, now) = (console::stdout(), "*".repeat(55), stamp(clock::now()));
    writeln!(out, "{stars}\nsdiag output at {now}\n{stars}")?;
    let counts = [
        ("submitted", submitted),
        ("started", started),
        ("completed", completed),
        ("canceled", cancelled),
        ("failed", failed),
    ];
    for (what, count) in counts {
        writeln!(out, "{:15} {count}", format!("Jobs {what}:"))?;
    }
    writeln!(out, "\nJob states ts:  {now}\nJobs pending:   {pending}\nJobs running:   {running}")?;
    if let Some(passes) = passes {
        write_passes(&mut out, passes)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn write_passes(out: &mut impl Write, passes: Passes) -> io::Result<()> {
    let since = Moment::from_millis(passes.since_ms);
    let minutes = ((clock::now() - since).as_secs() / 60).max(1);
    writeln!(out, "\nMain schedule statistics (microseconds):")?;
    writeln!(out, "\tData since:   {}", stamp(since))?;
    writeln!(out, "\tLast cycle:   {}", passes.last_microseconds)?;
    writeln!(out, "\tMax cycle:    {}", passes.longest_microseconds)?;
    writeln!(out, "\tTotal cycles: {}", passes.count)?;
    writeln!(out, "\tMean cycle:   {}", passes.total_microseconds / passes.count.max(1))?;
    writeln!(out, "\tCycles per minute: {}", passes.count / minutes)
}

fn stamp(moment: Moment) -> String {
    format!("{} ({})", clock::written(moment, "%a %b %d %T %Y").unwrap_or_default(), moment.as_secs())
}
