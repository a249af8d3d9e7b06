//! `rota show` and `rota why`.

use std::collections::BTreeSet;

use anyhow::Result;
use bstr::ByteSlice;
use clap::Args;
use rota_dialects::array::{job_ref, label};
use rota_dialects::{dependency, summary};
use rota_model::live::JobSample;
use rota_model::policy::{Factors, Resource};
use rota_model::text::printable;
use rota_model::units::counted;
use rota_model::{AppliedLimit, ArrayPart, ArrayTasks, Bytes, Job, JobKind, JobRef, JobState, LimitOrigin, Moment};
use rota_model::{Outcome, Seconds, Share, hostlist};
use serde::Serialize;

use super::aftermath::{Enough, OutputEnd};
use super::jobs::{reason, state};
use super::period::past_point;
use super::task_summary::{TaskSummary, has_failed};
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
    /// Each task of an array, in place of a summary
    #[arg(short, long)]
    tasks: bool,
    /// Also the limits of the job's processes, such as that on open files
    #[arg(short, long)]
    limits: bool,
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
        let (cluster, references) = (Cluster::connect_to_read(self.reading.stale)?, job_refs(&self.jobs)?);
        let mut found = references.iter().map(|job| cluster.job(job)).collect::<Result<Vec<_>>>()?;
        let samples = cluster.add_live_usage(found.iter_mut().flatten());
        if self.reading.output.json {
            let shown = |job| ShownJson { job: json::job(job), now: samples.get(&job.id).map(live::as_json) };
            return print_json(&found.iter().flatten().map(shown).collect::<Vec<_>>());
        }
        let mut blocks = Vec::new();
        for (reference, records) in references.iter().zip(&found) {
            if records.iter().any(|job| reference.names_several_tasks(job)) && !self.tasks {
                blocks.push(array_details(reference, records));
                continue;
            }
            for job in records {
                let limits = job.limits.iter().filter(|_| self.limits).map(|it| ("limit", limit(it)));
                blocks.push(details(job, samples.get(&job.id)).into_iter().chain(limits).collect());
            }
        }
        for (position, block) in blocks.iter().enumerate() {
            if position > 0 {
                console::say("")?;
            }
            print_details(block)?;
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
    /// For an array.
    tasks: Option<TaskSummary>,
    /// For a job that has failed.
    output: Vec<OutputEnd>,
    enough: Option<Enough>,
}

impl Why {
    pub fn run(self) -> Result<()> {
        let (cluster, reference) = (Cluster::connect()?, job_ref(&self.job)?);
        let why = self.at.map_or_else(|| cluster.explain(&reference), |at| cluster.explain_at(&reference, at))?;
        let job = &why.job;
        let state = if self.at.is_some_and(|at| job.submitted > at) { "NOT_SUBMITTED" } else { job.state.name() };
        let when = self.at.map(|at| format!(" at {}", local_time(at))).unwrap_or_default();
        let heading = format!("job {} ({}{when}): {}", job.label(), words(state), printable(&why.cause));

        // The records and the output tell of the present.
        let is_present = self.at.is_none();
        let is_array = is_present && reference.names_several_tasks(job);
        let records =
            if is_array { cluster.records(&reference)? } else { Vec::from_iter(is_present.then(|| job.clone())) };
        let tasks = is_array.then(|| TaskSummary::of(&records));
        let output = if is_present && has_failed(job) { OutputEnd::all_of(job) } else { Vec::new() };
        let enough = Enough::for_all(&records);
        let mut lines = Vec::from_iter(tasks.iter().map(|tasks| format!("tasks: {tasks}")));
        lines.extend(why.details.iter().chain(&why.remedies).cloned());
        lines.extend(output.iter().flat_map(OutputEnd::in_words));
        lines.extend(enough.iter().map(|enough| enough.in_words(job.spec.launch.dialect)));
        if is_array && records.iter().any(has_failed) {
            lines.push(format!("`rota retry {}` runs the tasks again that did not succeed", label(&reference)));
        }
        let lines = lines.iter().map(|line| format!("\n  {}", printable(line)));
        let as_json = ExplanationJson {
            id: job.id.0,
            state,
            cause: &why.cause,
            details: &why.details,
            remedies: &why.remedies,
            expected_start: json::time(job.expected_start),
            place_in_line: job.place_in_line,
            tasks,
            output,
            enough,
        };
        self.output.done(heading + &lines.collect::<String>(), as_json)
    }
}

/// What the tasks have in common is taken from the first.
fn array_details(reference: &JobRef, records: &[Job]) -> Vec<(&'static str, String)> {
    let (first, id) = (&records[0], reference.id);
    let has_ended = records.iter().all(|job| job.state.has_ended());
    let longest = records.iter().filter(|job| job.allocation.is_some()).map(Job::elapsed).max();
    let peak = records.iter().map(|job| job.used().peak_memory).max().filter(|&peak| peak > Bytes(0));
    let reasons: BTreeSet<_> = records.iter().map(reason).filter(|reason| !reason.is_empty()).collect();
    let throttle = first.spec.array.as_ref().map(|array| array.throttle).filter(|&most| most > 0);
    // Its paths keep their `%a`.
    let any_task =
        Job { array: Some(ArrayPart { array_id: id, tasks: ArrayTasks::Group(first.indices()) }), ..first.clone() };
    let mut details = vec![("array", label(reference))];
    details.extend(labels(first));
    details.extend([
        ("tasks", TaskSummary::of(records).to_string()),
        ("at once", throttle.map(|most| format!("at most {most}")).unwrap_or_default()),
        ("waits for", Vec::from_iter(reasons).join(", ")),
        ("submitted", local_time(records.iter().map(|job| job.submitted).min())),
        ("started", local_time(records.iter().filter_map(Job::started).min())),
        ("ended", local_time(records.iter().filter_map(|job| job.ended).max().filter(|_| has_ended))),
        ("longest task", longest.map(|time| time.to_string()).unwrap_or_default()),
        ("peak memory", peak.map(|bytes| bytes.to_string()).unwrap_or_default()),
    ]);
    details.extend(
        summary::of_request(&first.spec.request)
            .into_iter()
            .map(|(what, it)| (if what == "tasks" { "each has" } else { what }, it)),
    );
    details.extend(command_and_files(&any_task));
    details.push(("one task", format!("rota show {id}_{}", first.indices().first().unwrap_or(0))));
    details
}

fn labels(Job { spec, user, .. }: &Job) -> [(&'static str, String); 5] {
    [
        ("name", spec.name.clone()),
        ("user", user.name.clone()),
        ("account", spec.account_name().into()),
        ("QOS", spec.qos.clone()),
        ("comment", spec.comment.clone()),
    ]
}

fn command_and_files(job: &Job) -> [(&'static str, String); 5] {
    let launch = &job.spec.launch;
    let path =
        |stream| if job.spec.kind == JobKind::Batch { job.path(stream).display().to_string() } else { String::new() };
    let command = [&launch.command].into_iter().chain(&launch.arguments).map(|word| word.to_str_lossy());
    [
        ("submitted as", launch.submit_line.to_str_lossy().into()),
        ("command", command.collect::<Vec<_>>().join(" ")),
        ("directory", job.work_dir().display().to_string()),
        ("stdout", path(Stream::Out)),
        ("stderr", path(Stream::Err)),
    ]
}

fn details(job: &Job, sample: Option<&JobSample>) -> Vec<(&'static str, String)> {
    let (spec, usage) = (&job.spec, job.used());
    let when = |condition: bool, text: String| if condition { text } else { String::new() };
    let mut details = vec![("job", job.label())];
    details.extend(labels(job));
    details.extend([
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
        ("recurs", spec.timetable.as_ref().map(|it| it.times.clone()).unwrap_or_default()),
        ("not before", local_time(spec.begin)),
        ("deadline", local_time(spec.request.deadline)),
        ("priority", job.factors.as_ref().map(|it| priority(job.priority, it)).unwrap_or_default()),
        ("place in line", job.place_in_line.map(|place| place.to_string()).unwrap_or_default()),
        ("expected start", local_time(job.expected_start)),
        ("started", local_time(job.started())),
        ("ended", local_time(job.ended)),
        ("ran for", when(job.allocation.is_some(), job.elapsed().to_string())),
        ("suspended for", when(job.time_spent_suspended() > Seconds(0), job.time_spent_suspended().to_string())),
    ]);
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
    ]);
    details.extend(command_and_files(job));
    details.push(("trace", format!("{:032x}", job.trace().trace)));
    details.extend(job.steps.iter().map(|step| {
        let tasks = counted(step.shares.iter().map(|share| share.ranks.len()).sum::<usize>(), "task");
        let nodes = hostlist::fold(step.shares.iter().map(|share| &share.node));
        ("step", format!("{} {}: {tasks} on {nodes}, {}", step.id, step.name, words(step.state.name())))
    }));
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
