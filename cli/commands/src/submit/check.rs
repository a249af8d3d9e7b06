//! `rota check`: what a script asks for, without a cluster.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use clap::Args;
use rota_dialects::config::DIALECTS;
use rota_dialects::qsub::{self, Site};
use rota_dialects::slurm::{Options, Tool};
use rota_dialects::spelling::{choose, word_for};
use rota_dialects::{Submission, dependency, summary};
use rota_model::request::{GPU, MEMORY};
use rota_model::units::counted;
use rota_model::{Dialect, Indices, JobSpec, TimeLimit};
use rota_submit::script::{is_foreign, read_script, script_name};
use serde::Serialize;

use crate::output::{self, Output};
use crate::{caller, config_file, json};

#[derive(Args)]
pub struct Check {
    /// A job script, or - for stdin
    script: OsString,
    /// slurm, torque, pbspro or sge [default: what the directives show]
    #[arg(long, value_parser = |word: &str| choose(word, DIALECTS))]
    dialect: Option<Dialect>,
    /// A rota.toml, for the site's parallel environments and resource names
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let caller = caller::current()?;
        let words = caller::words(vec!["--".into(), self.script]);
        let path = Some(words[1].as_bstr()).filter(|path| *path != "-");
        let script = read_script(&caller, path)?;
        let config = self.config.as_deref().map(config_file::read_toml).transpose()?;
        let read = || {
            let proven = is_foreign(&script).then(|| qsub::dialect_of(&caller, &[], Some(&script), config.as_ref()));
            match self.dialect.or(proven.transpose()?).unwrap_or(Dialect::Slurm) {
                Dialect::Slurm => {
                    let mut options = Options::parse(Tool::Submit, &caller, &words)?;
                    Ok((options.with_script(&script, None)?, options.later_specs()))
                }
                dialect => qsub::Options::foreign(dialect, &caller, path, &script)?
                    .submission(Some(&script), Site::without_jobs(config.as_ref()))
                    .map(|job| (job, Vec::new())),
            }
        };
        let (job, later_parts) = read().with_context(|| script_name(path))?;
        let limit = config.unwrap_or_default().settings.in_force().max_array_tasks;
        let tasks = array(&job.spec).map_or(0, |indices| indices.len());
        ensure!(tasks <= limit, "the array has {tasks} tasks, and the limit is {limit} (setting max_array_tasks)");
        if self.output.json { print_json(&job, &later_parts) } else { print_words(&job, &later_parts) }
    }
}

fn array(spec: &JobSpec) -> Option<Indices> {
    spec.array.as_ref()?.indices().ok()
}

fn print_words(Submission { spec, warnings, .. }: &Submission, later_parts: &[JobSpec]) -> Result<()> {
    let (request, launch) = (&spec.request, &spec.launch);
    let mut lines = vec![("dialect", word_for(launch.dialect, DIALECTS).into()), ("name", spec.name.clone())];
    lines.extend(summary::of_request(request));
    if request.all_demands().all(|demand| demand.resource != MEMORY) {
        lines.push(("memory", "not stated: the cluster's default, or its CPUs' share of the node".into()));
    }
    if request.time_limit == TimeLimit::Unstated {
        lines.push(("time limit", "not stated: the partition's default".into()));
    }
    let conditions: Vec<_> = spec.conditions().iter().map(dependency::write).collect();
    let path = |path: &[u8], inside: &[u8]| {
        let inside = if path.ends_with(b"/") { inside } else { b"" };
        [path, inside].concat().to_str_lossy().into_owned()
    };
    lines.extend([
        ("array", array(spec).map(|it| format!("{it}: {} of that size", counted(it.len(), "job"))).unwrap_or_default()),
        ("account", spec.account_name().into()),
        (
            "waits for",
            conditions.join(if spec.dependencies.as_ref().is_some_and(|it| it.any) { " or " } else { " and " }),
        ),
        ("not before", output::local_time(spec.begin)),
        ("container", launch.container.as_ref().map(|it| path(&it.image, b"")).unwrap_or_default()),
        ("stdout", path(&launch.stdout, &launch.stdout_in_directory)),
        ("stderr", path(&launch.stderr, &launch.stderr_in_directory)),
    ]);
    for (offset, part) in (1..).zip(later_parts) {
        lines.push(("part", offset.to_string()));
        lines.extend(summary::of_request(&part.request));
    }
    lines.extend(warnings.iter().map(|warning| ("warning", warning.clone())));
    output::print_details(&lines)
}

#[derive(Serialize)]
struct CheckJson<'a> {
    dialect: &'static str,
    name: &'a str,
    tasks: u64,
    cpus: u64,
    nodes: u64,
    gpus: Option<u64>,
    memory_bytes: Option<u64>,
    time_limit_seconds: Option<u64>,
    array_tasks: Option<u64>,
    request: json::RequestJson<'a>,
    /// Of a heterogeneous job. The fields above are of its first part.
    later_parts: Vec<json::RequestJson<'a>>,
    warnings: &'a [String],
}

fn print_json(Submission { spec, warnings, .. }: &Submission, later_parts: &[JobSpec]) -> Result<()> {
    let (request, least) = (&spec.request, spec.request.least());
    output::print_json(&CheckJson {
        dialect: word_for(spec.launch.dialect, DIALECTS),
        name: &spec.name,
        tasks: least.tasks,
        cpus: least.cpus,
        nodes: least.nodes,
        gpus: request.least_total(GPU),
        memory_bytes: request.least_total(MEMORY),
        time_limit_seconds: request.time_limit.length().map(|limit| limit.0),
        array_tasks: array(spec).map(|indices| indices.len()),
        request: json::request(request),
        later_parts: later_parts.iter().map(|part| json::request(&part.request)).collect(),
        warnings,
    })
}
