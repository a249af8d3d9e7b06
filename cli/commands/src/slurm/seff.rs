//! `seff`: how much of what a job holds it has used.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rota_dialects::array::job_ref;
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag};
use rota_dialects::time::slurm_clock;
use rota_model::text::printable;
use rota_model::units::counted;
use rota_model::{Bytes, Job, JobState, Seconds};

use super::{parse, syntax};
use crate::cluster::Cluster;
use crate::facts::JobFacts;
use crate::{console, users};

pub(super) const SYNTAX: CommandSyntax<()> =
    syntax(("seff", "SEFF"), "JOB...", "Shows how much of its CPUs, memory and GPUs a job has used.", &[OPTIONS]);

const OPTIONS: &[Flag<()>] = flags! { |o, v|
    "-d", "there is nothing more to print" => (Ignored);
};

type Lines = Vec<(&'static str, String)>;

pub fn seff(arguments: Vec<OsString>) -> Result<ExitCode> {
    let ((), ids) = parse(&SYNTAX, arguments)?;
    ensure!(!ids.is_empty(), "name a job, as in: seff 7");
    let cluster = Cluster::connect()?;
    let mut jobs = ids.iter().map(|id| cluster.job(&job_ref(id)?)).collect::<Result<Vec<_>>>()?.concat();
    cluster.add_live_usage(&mut jobs);
    let name = cluster.config()?.name;
    let report = |job: &Job| {
        let lines = identity(job, &name).into_iter().chain(efficiency(job));
        lines.map(|(label, value)| format!("{label}: {}", printable(&value))).collect::<Vec<_>>().join("\n")
    };
    console::say(jobs.iter().map(report).collect::<Vec<_>>().join("\n\n"))?;
    Ok(ExitCode::SUCCESS)
}

fn identity(job: &Job, cluster: &str) -> Lines {
    let mut lines = vec![("Job ID", job.id.to_string())];
    lines.extend(job.array.as_ref().map(|_| ("Array Job ID", job.label())));
    let exit =
        job.outcome.as_ref().filter(|_| job.state.has_ended()).map(|it| format!(" (exit code {})", it.exit_code));
    lines.extend([
        ("Cluster", cluster.into()),
        ("User/Group", format!("{}/{}", job.user.name, users::group_name(job.user.gid))),
        ("State", format!("{}{}", job.state.name(), exit.unwrap_or_default())),
    ]);
    match job.size() {
        size if size.cpus <= 1 => lines.push(("Cores", size.cpus.to_string())),
        size => lines.extend([
            ("Nodes", size.nodes.to_string()),
            ("Cores per node", (size.cpus / size.nodes.max(1)).to_string()),
        ]),
    }
    lines
}

fn efficiency(job: &Job) -> Lines {
    let Some(usage) = job.usage.filter(|_| job.allocation.is_some() && job.state != JobState::Pending) else {
        let why = if job.allocation.is_none() { "the job has not run" } else { "its nodes have told nothing" };
        return vec![("Efficiency", format!("not available, since {why}"))];
    };
    let (size, memory) = (job.size(), job.size().memory.unwrap_or_default());
    // Whole seconds would give a short job far more, or less, than all of its CPUs.
    let (start, end) = (job.started().unwrap_or(job.submitted), job.ended.unwrap_or_else(rota_model::Moment::now));
    let held = (end - start).saturating_sub(job.time_suspended(end)).as_secs_f64() * size.cpus as f64;
    let held_in_words = slurm_clock(Seconds(job.elapsed().0.saturating_mul(size.cpus)));
    // Only the peak of the fullest node is kept.
    let used = Bytes(usage.peak_memory.0.saturating_mul(size.nodes));
    let estimate = if size.nodes > 1 { " (estimated maximum)" } else { "" };
    let each = amount(Bytes(memory.0 / size.nodes.max(1)));
    let mut lines = vec![
        ("CPU Utilized", slurm_clock(usage.cpu().into())),
        ("CPU Efficiency", format!("{} of {held_in_words} core-walltime", percent(usage.cpu().as_secs_f64(), held))),
        ("Job Wall-clock time", slurm_clock(job.elapsed())),
        ("Memory Utilized", format!("{}{estimate}", amount(used))),
        (
            "Memory Efficiency",
            format!("{} of {} ({each}/node)", percent(used.0 as f64, memory.0 as f64), amount(memory)),
        ),
    ];
    lines.extend(
        usage.gpu_percent().map(|mean| ("GPU Efficiency", format!("{mean:.1}% of {}", counted(size.gpus, "GPU")))),
    );
    if usage.peak_gpu_memory > Bytes(0) {
        lines.push(("GPU Memory Utilized", format!("{} (on the fullest GPU)", amount(usage.peak_gpu_memory))));
    }
    lines
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.2}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

fn amount(Bytes(bytes): Bytes) -> String {
    const UNITS: [&str; 4] = ["MB", "GB", "TB", "PB"];
    let power = (bytes.max(1).ilog2() as usize / 10).clamp(2, UNITS.len() + 1);
    format!("{:.2} {}", bytes as f64 / 1024f64.powi(power as i32), UNITS[power - 2])
}
