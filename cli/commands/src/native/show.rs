//! `rota show` and `rota why`.

use anyhow::Result;
use bstr::ByteSlice;
use clap::Args;
use rota_dialects::array::job_ref;
use rota_dialects::{dependency, summary};
use rota_model::live::JobSample;
use rota_model::policy::{Factors, Resource};
use rota_model::text::printable;
use rota_model::units::counted;
use rota_model::{AppliedLimit, Bytes, Job, JobKind, JobState, LimitOrigin, Moment, Outcome, Seconds, Share, hostlist};
use serde::Serialize;

use super::jobs::{reason, state};
use super::period::past_point;
use super::{Reading, job_refs, live};
use crate::cluster::Cluster;
use crate::console;
use crate::facts::{JobFacts, Stream};
use crate::json;
use crate::output::{Output, local_time, print_details, print_json, words};

#[derive(Args)]
pub struct Show {
    /// Ids, such as 7 or 7_3
    #[arg(value_name = "JOB", required = true)]
    jobs: Vec<String>,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub struct Why {
    /// An id, such as 7 or 7_3
    job: String,
    /// What it did at a past time, such as 03:10 or 2030-01-20T03:10, or a length ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = past_point)]
    at: Option<Moment>,
    #[command(flatten)]
    output: Output,
}

impl Show {
    pub fn run(self) -> Result<()> {
        let cluster = Cluster::connect_to_read(self.reading.stale)?;
        let mut jobs = job_refs(&self.jobs)?.iter().map(|job| cluster.job(job)).collect::<Result<Vec<_>>>()?.concat();
        let samples = cluster.add_live_usage(&mut jobs);
        if self.reading.output.json {
            let shown = |job| ShownJson { job: json::job(job), now: samples.get(&job.id).map(live::as_json) };
            return print_json(&jobs.iter().map(shown).collect::<Vec<_>>());
        }
        for (position, job) in jobs.iter().enumerate() {
            if position > 0 {
                console::say("")?;
            }
            print_details(&details(job, samples.get(&job.id)))?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
struct ShownJson<'a, J> {
    #[serde(flatten)]
    job: J,
    now: Option<Vec<live::ShareJson<'a>>>,
}

#[derive(Serialize)]
struct ExplanationJson<'a> {
    id: u64,
    state: &'static str,
    cause: &'a str,
    details: &'a [String],
    remedies: &'a [String],
    expected_start: Option<String>,
    place_in_line: Option<u64>,
}

impl Why {
    pub fn run(self) -> Result<()> {
        let (cluster, reference) = (Cluster::connect()?, job_ref(&self.job)?);
        let why = self.at.map_or_else(|| cluster.explain(&reference), |at| cluster.explain_at(&reference, at))?;
        let job = &why.job;
        let state = if self.at.is_some_and(|at| job.submitted > at) { "NOT_SUBMITTED" } else { job.state.name() };
        let when = self.at.map(|at| format!(" at {}", local_time(at))).unwrap_or_default();
        let heading = format!("job {} ({}{when}): {}", job.label(), words(state), printable(&why.cause));
        let lines = why.details.iter().chain(&why.remedies).map(|line| format!("\n  {}", printable(line)));
        let as_json = ExplanationJson {
            id: job.id.0,
            state,
            cause: &why.cause,
            details: &why.details,
            remedies: &why.remedies,
            expected_start: json::time(job.expected_start),
            place_in_line: job.place_in_line,
        };
        self.output.done(heading + &lines.collect::<String>(), as_json)
    }
}

fn details(job: &Job, sample: Option<&JobSample>) -> Vec<(&'static str, String)> {
    let (spec, launch, usage) = (&job.spec, &job.spec.launch, job.used());
    let when = |condition: bool, text: String| if condition { text } else { String::new() };
    let path = |stream| when(spec.kind == JobKind::Batch, job.path(stream).display().to_string());
    let command = [&launch.command].into_iter().chain(&launch.arguments).map(|word| word.to_str_lossy());
    let mut details = vec![
        ("job", job.label()),
        ("name", spec.name.clone()),
        ("user", job.user.name.clone()),
        ("account", spec.account_name().into()),
        ("QOS", spec.qos.clone()),
        ("comment", spec.comment.clone()),
        ("state", state(job)),
        ("waits for", reason(job)),
        ("outcome", when(job.state.has_ended(), job.outcome.as_ref().map(outcome).unwrap_or_default())),
        (
            "dependencies",
            when(
                job.state == JobState::Pending,
                spec.dependencies.as_ref().map(dependency::describe).unwrap_or_default(),
            ),
        ),
        ("restarts", when(job.restarts > 0, job.restarts.to_string())),
        ("submitted", local_time(job.submitted)),
        ("not before", local_time(spec.begin)),
        ("deadline", local_time(spec.request.deadline)),
        ("priority", job.factors.as_ref().map(|it| priority(job.priority, it)).unwrap_or_default()),
        ("place in line", job.place_in_line.map(|place| place.to_string()).unwrap_or_default()),
        ("expected start", local_time(job.expected_start)),
        ("started", local_time(job.started())),
        ("ended", local_time(job.ended)),
        ("ran for", when(job.allocation.is_some(), job.elapsed().to_string())),
        ("suspended for", when(job.time_spent_suspended() > Seconds(0), job.time_spent_suspended().to_string())),
    ];
    details.extend(summary::of_request(&spec.request));
    details.extend(job.shares().iter().map(|it| ("has", share(it))));
    details.extend(sample.iter().flat_map(|sample| &sample.shares).flat_map(live::in_words).map(|it| ("uses", it)));
    details.extend([
        (
            "billed",
            job.allocation.as_ref().map(|it| Resource::Billing.in_words(it.billing().units)).unwrap_or_default(),
        ),
        ("peak memory", when(usage.peak_memory > Bytes(0), usage.peak_memory.to_string())),
        ("CPU time", when(job.usage.is_some(), Seconds::from(usage.cpu()).to_string())),
        ("GPUs busy", usage.gpu_percent().map(|percent| format!("{percent:.0}% of the time")).unwrap_or_default()),
        ("peak GPU memory", when(usage.peak_gpu_memory > Bytes(0), usage.peak_gpu_memory.to_string())),
        ("command", command.collect::<Vec<_>>().join(" ")),
        ("directory", job.work_dir().display().to_string()),
        ("stdout", path(Stream::Out)),
        ("stderr", path(Stream::Err)),
        ("trace", format!("{:032x}", job.trace().trace)),
    ]);
    details.extend(job.steps.iter().map(|step| {
        let tasks = counted(step.shares.iter().map(|share| share.ranks.len()).sum::<usize>(), "task");
        let nodes = hostlist::fold(step.shares.iter().map(|share| &share.node));
        ("step", format!("{} {}: {tasks} on {nodes}, {}", step.id, step.name, words(step.state.name())))
    }));
    details.extend(job.limits.iter().map(|it| ("limit", limit(it))));
    details
}

fn priority(priority: u32, factors: &Factors) -> String {
    let each = json::factors(factors).into_iter().filter(|it| it.1 > 0.0).map(|(name, it)| format!("; {name} {it:.2}"));
    format!("{priority}{}", each.collect::<String>())
}

fn outcome(outcome: &Outcome) -> String {
    match outcome {
        outcome if !outcome.message().is_empty() => outcome.message(),
        outcome if outcome.signal != 0 => format!("killed by signal {}", outcome.signal),
        outcome => format!("exit code {}", outcome.exit_code),
    }
}

fn share(share: &Share) -> String {
    let mut parts = vec![counted(share.cpus.len(), "CPU"), share.memory.to_string()];
    parts.extend((!share.gpus.is_empty()).then(|| counted(share.gpus.len(), "GPU")));
    let counters = share.counters.iter().filter(|(name, _)| !name.starts_with(rota_model::request::GPU));
    parts.extend(counters.map(|(name, amount)| format!("{amount} {name}")));
    format!("{}: {} for {}", share.node, parts.join(", "), counted(share.task_count(), "task"))
}

fn limit(limit: &AppliedLimit) -> String {
    let origin = match limit.origin {
        LimitOrigin::Node => "the node's",
        LimitOrigin::NodeHard => "the node's hard limit",
        LimitOrigin::Submission => "higher at submission",
        LimitOrigin::Propagated => "by --propagate",
    };
    let soft = if limit.soft == u64::MAX { "unlimited".into() } else { limit.soft.to_string() };
    format!("{} {soft} ({origin})", limit.name)
}
