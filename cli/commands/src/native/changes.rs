//! The commands that act on jobs: `wait`, `cancel`, `hold`, `release`, `requeue`, `retry` and `update`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use rota_dialects::array::label;
use rota_dialects::signal;
use rota_dialects::slurm::{Options, Tool};
use rota_model::text::printable;
use rota_model::{JobChange, JobFilter, JobRef, JobState, Outcome, Refusal, Signal, SignalTarget};
use serde::Serialize;

use super::job_refs;
use super::jobs::Selection;
use super::task_summary::{TaskSummary, has_failed};
use crate::cluster::worst_status;
use crate::cluster::{Cluster, Ended, reference, report};
use crate::json;
use crate::output::{Output, print_json, words};
use crate::{caller, console};

#[derive(Args)]
pub struct Targets {
    /// Ids, such as 7, 7_3 or 7_[1-4]
    #[arg(value_name = "JOB", required = true)]
    jobs: Vec<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Cancel {
    #[command(flatten)]
    selection: Selection,
    /// Send this signal to every process of the jobs, and leave them running
    #[arg(short, long)]
    signal: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Requeue {
    #[command(flatten)]
    targets: Targets,
    /// Hold them there
    #[arg(long)]
    hold: bool,
}

#[derive(Serialize)]
struct EndJson<'a> {
    label: String,
    outcome: json::OutcomeJson<'a>,
    /// For an array.
    tasks: Option<&'a TaskSummary>,
}

impl Targets {
    pub fn wait(self) -> Result<ExitCode> {
        let jobs = job_refs(&self.jobs)?;
        let cluster = Cluster::connect()?;
        let (outcomes, sizes) = cluster.wait_with_sizes(&jobs)?;
        let mut summaries = Vec::new();
        for ((job, outcome), size) in jobs.iter().zip(&outcomes).zip(sizes) {
            summaries.push(match size {
                0 if job.indices.len() <= 1 => None,
                // A million tasks need not be read to say so.
                1.. if outcome.state == JobState::Completed => Some(TaskSummary::all_completed(size)),
                _ => Some(TaskSummary::of(&cluster.records(job)?)),
            });
        }
        let ends = || jobs.iter().map(label).zip(&outcomes).zip(&summaries);
        let lines = ends().map(|((job, outcome), tasks)| {
            let tasks = tasks.as_ref().map(|tasks| format!("\n  tasks: {tasks}")).unwrap_or_default();
            format!("{job} {}{tasks}", ending(outcome))
        });
        let as_json = ends().map(|((label, outcome), tasks)| EndJson {
            label,
            outcome: json::outcome(outcome),
            tasks: tasks.as_ref(),
        });
        self.output.done(lines.collect::<Vec<_>>().join("\n"), as_json.collect::<Vec<_>>())?;
        Ok(worst_status(&outcomes))
    }

    pub fn change(self, action: JobChange) -> Result<ExitCode> {
        let jobs = job_refs(&self.jobs)?;
        conclude(self.output, &jobs, &Cluster::connect()?.change(&jobs, action)?)
    }
}

fn ending(outcome: &Outcome) -> String {
    let (state, message) = (words(outcome.state.name()), outcome.message());
    match outcome.state {
        JobState::Completed => state,
        _ if message.is_empty() => format!("{state}: exit code {}", outcome.exit_status()),
        _ if message.starts_with(&state) => printable(&message).into(),
        _ => format!("{state}: {}", printable(&message)),
    }
}

impl Requeue {
    pub fn run(self) -> Result<ExitCode> {
        let jobs = job_refs(&self.targets.jobs)?;
        conclude(self.targets.output, &jobs, &Cluster::connect()?.requeue(&jobs, self.hold)?)
    }

    pub fn retry(self) -> Result<ExitCode> {
        let (cluster, jobs, output) = (Cluster::connect()?, job_refs(&self.targets.jobs)?, self.targets.output);
        let mut refusals = Vec::new();
        for (position, job) in jobs.iter().enumerate() {
            let (records, label) = (cluster.records(job)?, label(job));
            let failed: Vec<_> = records.iter().filter(|record| has_failed(record)).cloned().collect();
            let is_array = records.iter().any(|record| job.names_several_tasks(record));
            let refusal = match (records.first(), failed.is_empty()) {
                (None, _) => Some(Refusal::invalid(format!("there is no job {label}"))),
                (Some(_), false) => cluster.rerun(&failed, self.hold)?,
                (Some(_), true) if is_array => Some(Refusal::wrong_state(format!(
                    "no task of job {label} has failed: {}",
                    TaskSummary::of(&records)
                ))),
                (Some(record), true) => Some(Refusal::wrong_state(format!(
                    "job {label} has not failed: it is {}",
                    words(record.state.name())
                ))),
            };
            match refusal {
                Some(refusal) => refusals.push((position, refusal)),
                None if output.json => {}
                None if is_array => console::say(format_args!("{label} runs again for {}", TaskSummary::of(&failed)))?,
                None => console::say(format_args!("{label} runs again"))?,
            }
        }
        conclude(output, &jobs, &refusals)
    }
}

impl Cancel {
    pub fn run(self) -> Result<ExitCode> {
        let Some(mut filter) = self.selection.filter()? else { return conclude(self.output, &[], &[]) };
        ensure!(filter != JobFilter::default(), "name the jobs, or choose them with --me, --name or another filter");
        let cluster = Cluster::connect()?;
        let action = match self.signal.as_deref().map(signal::parse).transpose()? {
            Some(number) => JobChange::Signal(Signal { number, target: SignalTarget::All, step: None }),
            None if filter.jobs.is_empty() && !self.output.json => {
                return cluster.cancel_matching(filter).map(|()| ExitCode::SUCCESS);
            }
            None => JobChange::Cancel,
        };
        let jobs = if filter == (JobFilter { jobs: filter.jobs.clone(), ..JobFilter::default() }) {
            filter.jobs
        } else {
            if self.signal.is_some() && filter.states.is_empty() {
                filter.states.push(JobState::Running);
            }
            cluster.jobs(filter, Ended::None)?.iter().map(reference).collect()
        };
        conclude(self.output, &jobs, &cluster.change(&jobs, action)?)
    }
}

pub fn update(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (caller, arguments) = (caller::current()?, caller::words(arguments));
    let call = Options::parse(Tool::Update, &caller, &arguments)?;
    let jobs = job_refs(&call.command.iter().map(ToString::to_string).collect::<Vec<_>>())?;
    let states_a_change = arguments.len() > call.command.len() + usize::from(call.batch.json);
    ensure!(!jobs.is_empty() && states_a_change, "name a job and a change, as in: rota update 7 --time=2h");
    call.warnings.iter().for_each(console::warn);
    let cluster = Cluster::connect()?;
    let refusals = jobs.iter().enumerate().filter_map(|(position, job)| {
        let error = cluster.amend(job, |job| Options::amend(&caller, &job.spec, &arguments)).err()?;
        Some((position, Refusal::invalid(format!("{error:#}"))))
    });
    conclude(Output { json: call.batch.json }, &jobs, &refusals.collect::<Vec<_>>())
}

#[derive(Serialize)]
struct ResultJson<'a> {
    label: String,
    error: Option<&'a str>,
}

fn conclude(output: Output, jobs: &[JobRef], refusals: &[(usize, Refusal)]) -> Result<ExitCode> {
    if output.json {
        let mut results: Vec<_> = jobs.iter().map(|job| ResultJson { label: label(job), error: None }).collect();
        for (position, refusal) in refusals {
            results[*position].error = Some(&refusal.message);
        }
        print_json(&results)?;
    }
    Ok(u8::from(!report(refusals)).into())
}
