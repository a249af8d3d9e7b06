//! The line that tells a new job's id, in each dialect. A quiet command has none.

use std::io;

use rota_dialects::qsub;
use rota_dialects::slurm::{Options, Tool};
use rota_model::text::printable;
use rota_model::{Dialect, IndexRange, JobId, JobSpec};
use rota_proto::Receipt;

use crate::console;

pub fn print(receipt: Option<Receipt>, id: JobId) -> io::Result<()> {
    receipt.map_or(Ok(()), |Receipt { before, after }| console::say(format_args!("{before}{id}{after}")))
}

/// It has the name of the `cluster` if the options asked for one.
pub fn of_batch(options: &Options, cluster: Option<&str>) -> Option<Receipt> {
    let (before, after) = match cluster {
        _ if options.batch.parsable => ("", cluster.map(|name| format!(";{name}"))),
        _ if options.quiet => return None,
        _ if options.tool() == Tool::Submit => ("", None),
        _ => ("Submitted batch job ", cluster.map(|name| format!(" on cluster {name}"))),
    };
    Some(Receipt { before: before.into(), after: after.unwrap_or_default() })
}

pub fn of_qsub(options: &qsub::Options, spec: &JobSpec, server: &str) -> Option<Receipt> {
    let name = printable(&spec.name);
    let tasks = spec.array.as_ref().map(|array| stepped_ranges(array.ranges.iter().copied()));
    let (before, after) = match (options.dialect, tasks) {
        _ if options.quiet => return None,
        (Dialect::GridEngine, None) if options.terse => ("", String::new()),
        (Dialect::GridEngine, Some(tasks)) if options.terse => ("", format!(".{tasks}")),
        (Dialect::GridEngine, None) => ("Your job ", format!(" (\"{name}\") has been submitted")),
        (Dialect::GridEngine, Some(tasks)) => ("Your job-array ", format!(".{tasks} (\"{name}\") has been submitted")),
        (_, None) => ("", format!(".{server}")),
        (_, Some(_)) => ("", format!("[].{server}")),
    };
    Some(Receipt { before: before.into(), after })
}

/// As Grid Engine writes them: `1-9:1`.
pub fn stepped_ranges(ranges: impl Iterator<Item = IndexRange>) -> String {
    let ranges = ranges.map(|range| format!("{}-{}:{}", range.first, range.last, range.step.max(1)));
    ranges.collect::<Vec<_>>().join(",")
}
