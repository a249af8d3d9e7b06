//! `sbatch` and `rota submit`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use rota_dialects::slurm::{Options, Tool};
use rota_model::units::counted;
use rota_model::{JobId, JobRef, Turn};
use rota_proto::convert::read;
use rota_submit::bundle::JobBundle;
use rota_submit::script::read_job;
use rota_submit::{receipt, shortcut};
use serde::Serialize;

use super::lookup::LazyConfig;
use super::{bulk, go_on, outlook, send};
use crate::cluster::{Cluster, worst_status};
use crate::{caller, console, json, output};

pub fn sbatch(arguments: Vec<OsString>) -> Result<ExitCode> {
    run(Tool::Sbatch, arguments)
}

#[derive(Serialize)]
struct SubmittedJson<'a> {
    id: u64,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct TestedJson<'a> {
    id: (),
    warnings: &'a [String],
    expected_start: Option<String>,
    place_in_line: Option<u64>,
}

pub fn run(tool: Tool, arguments: Vec<OsString>) -> Result<ExitCode> {
    go_on(shortcut::batch(tool, &arguments)?, || run_in_full(tool, arguments))
}

fn run_in_full(tool: Tool, arguments: Vec<OsString>) -> Result<ExitCode> {
    let (caller, arguments) = (caller::current()?, caller::words(arguments));
    let mut options = Options::parse(tool, &caller, &arguments)?;
    if options.batch.bulk.is_some() {
        return bulk::submit(&caller, &options, &arguments);
    }
    let job = read_job(&caller, &mut options, &LazyConfig::default())?;
    let cluster = Cluster::connect()?;
    let named = cluster.require_named(&options.clusters)?;
    let later_parts = options.later_specs();
    let cpus: u64 = later_parts.iter().chain([&job.spec]).map(|spec| spec.request.least().cpus).sum();
    let reply = send(&cluster, JobBundle::of_one(job, later_parts), options.batch.key.as_deref(), options.test_only)?;

    if options.test_only {
        let turn: Option<Turn> = read(reply.turn)?;
        let cpus = counted(cpus, "CPU");
        console::note(format_args!("the cluster would accept this job of {cpus}{}", outlook(turn)));
        if options.batch.json {
            let (expected_start, place_in_line) = (json::time(turn.and_then(|it| it.start)), turn.map(|it| it.place));
            output::print_json(&TestedJson { id: (), warnings: &reply.warnings, expected_start, place_in_line })?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let id = JobId(reply.first_id);
    if options.batch.json {
        output::print_json(&SubmittedJson { id: id.0, warnings: &reply.warnings })?;
    } else {
        receipt::print(receipt::of_batch(&options, named.as_deref()), id)?;
    }
    if options.batch.wait { Ok(worst_status(&cluster.wait(&[JobRef::whole(id)])?)) } else { Ok(ExitCode::SUCCESS) }
}
