//! `sstat`: what the tasks of running steps have used so far.

mod fields;

use std::ffi::OsString;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use rota_dialects::flags;
use rota_dialects::flags::{Answer, CommandSyntax, Flag};
use rota_model::live::JobSample;
use rota_model::{Job, JobState, hostlist};

use self::fields::Row;
use super::steps::Target;
use super::table::{self, Look};
use super::{parse, syntax};
use crate::cluster::Cluster;
use crate::console;

pub(super) const SYNTAX: CommandSyntax<Options> =
    syntax(("sstat", "SSTAT"), "[JOB[.STEP]...]", "Shows what running steps have used so far.", &[OPTIONS]);

const PIDS: &str = "JobID,Nodelist,Pids";

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-j, --jobs=LIST", "jobs or steps; of a job, its first step that runs, or else its script" => { o.ids.push(v.string()) };
    "-a, --allsteps", "every step of a job that runs, and its script" => { o.all_steps = true };
    "-o, --fields, --format=FIELDS", "fields, as NAME[%[-]WIDTH],..." => { o.formats.push(v.string()) };
    "-i, --pidformat", "a line for each node, with the ids of the processes" => { o.by_node = true };
    "-e, --helpformat", "lists the fields" => { list_fields()? };
    "-n, --noheader", "no lines of headings" => { o.look.no_header = true };
    "-p, --parsable", "ends each field with a |" => { o.look.delimits_the_last = Some(true) };
    "-P, --parsable2", "puts a | between fields" => { o.look.delimits_the_last = Some(false) };
    "--noconvert", "sizes in bytes" => { o.in_bytes = true };
    "-v, --verbose", "there is nothing more to print" => (Ignored);
};

#[derive(Default)]
pub(super) struct Options {
    ids: Vec<String>,
    all_steps: bool,
    formats: Vec<String>,
    by_node: bool,
    look: Look,
    in_bytes: bool,
}

pub(super) fn field_names() -> Vec<&'static str> {
    let mut names: Vec<_> = fields::all().iter().map(|column| column.names).collect();
    names.sort_by_key(|name| name.to_lowercase());
    names
}

fn list_fields() -> Result<()> {
    let names: Vec<_> = field_names().iter().map(|name| format!("{name:20}")).collect();
    bail!(Answer(names.chunks(4).map(|line| line.concat()).collect::<Vec<_>>().join("\n")))
}

/// As in Slurm, a job or a step that does not run is told of, and is no failure.
pub fn sstat(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (options, operands) = parse(&SYNTAX, arguments)?;
    let targets = Target::list(&[&options.ids[..], &operands].concat())?;
    ensure!(!targets.is_empty(), "name a job or a step, as in: sstat -j 7");
    let format = match &options.formats[..] {
        [] if options.by_node => PIDS.into(),
        [] => fields::DEFAULT.into(),
        formats => formats.join(","),
    };
    let (columns, cluster) = (table::choose(&format, fields::all)?, Cluster::connect()?);
    let mut rows = Vec::new();
    for target in &targets {
        let filter = rota_model::JobFilter { jobs: vec![target.job.clone()], ..Default::default() };
        let mut jobs = cluster.jobs(filter, crate::cluster::Ended::None)?;
        jobs.retain(|job| job.state != JobState::Pending);
        let mut found = Vec::new();
        for job in &jobs {
            let sample = cluster.sample_tasks(job.id)?;
            warn_of_silent_nodes(job, &sample);
            found.extend(options.rows(job, &sample, target.step.as_deref()));
        }
        if found.is_empty() {
            let (job, step) = (rota_dialects::array::label(&target.job), target.step.as_ref());
            console::error(
                step.map_or(format!("job {job} has no running step"), |it| format!("step {job}.{it} does not run")),
            );
        }
        rows.append(&mut found);
    }
    options.look.print(&columns, rows)?;
    Ok(ExitCode::SUCCESS)
}

fn warn_of_silent_nodes(job: &Job, sample: &JobSample) {
    let answered: std::collections::HashSet<_> = sample.shares.iter().map(|share| &share.node).collect();
    let silent = hostlist::fold(job.nodes().filter(|node| !answered.contains(node)));
    if !silent.is_empty() && job.state != JobState::Completing {
        console::warn(format_args!("job {}: no sample has come from {silent}", job.label()));
    }
}

impl Options {
    fn rows(&self, job: &Job, sample: &JobSample, named: Option<&str>) -> Vec<Row> {
        let each = sample.shares.iter().flat_map(|share| share.steps.iter().map(move |step| (share, step)));
        let mut parts: Vec<_> = each.filter(|(_, step)| named.is_none_or(|named| named == step.step)).collect();
        let number = |step: &str| step.parse::<u32>().ok();
        if named.is_none() && !self.all_steps {
            let first = parts.iter().map(|(_, it)| &it.step).min_by_key(|it| (number(it).unwrap_or(u32::MAX), *it));
            parts.retain(|(_, step)| Some(&step.step) == first);
        }
        parts.sort_by(|(a, of_a), (b, of_b)| {
            let by_step = (number(&of_a.step), &of_a.step).cmp(&(number(&of_b.step), &of_b.step));
            by_step.then_with(|| hostlist::natural_order(&a.node, &b.node))
        });
        let rows = parts.chunk_by(|(_, a), (_, b)| a.step == b.step && !self.by_node).map(|parts| Row {
            label: format!("{}.{}", job.id, parts[0].1.step),
            parts: parts.iter().map(|(share, step)| (Rc::from(share.node.as_str()), (*step).clone())).collect(),
            in_bytes: self.in_bytes,
        });
        rows.collect()
    }
}
