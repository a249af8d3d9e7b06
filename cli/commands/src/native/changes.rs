//! The commands that act on jobs: `wait`, `cancel`, `hold`, `release`, `requeue` and `update`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use rota_dialects::array::label;
use rota_dialects::signal;
use rota_dialects::slurm::{Options, Tool};
use rota_model::text::printable;
use rota_model::{JobChange, JobFilter, JobRef, JobState, Refusal, RequeueJob, Signal, SignalTarget};
use serde::Serialize;

use super::job_refs;
use super::jobs::Selection;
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
}

impl Targets {
    pub fn wait(self) -> Result<ExitCode> {
        let jobs = job_refs(&self.jobs)?;
        let outcomes = Cluster::connect()?.wait(&jobs)?;
        let ends = || jobs.iter().map(label).zip(&outcomes);
        let lines = ends().map(|(job, outcome)| {
            let state = words(outcome.state.name());
            match outcome.state {
                JobState::Completed => format!("{job} {state}"),
                _ if outcome.message().is_empty() => format!("{job} {state}: exit code {}", outcome.exit_status()),
                _ if outcome.message().starts_with(&state) => format!("{job} {}", printable(&outcome.message())),
                _ => format!("{job} {state}: {}", printable(&outcome.message())),
            }
        });
        let as_json = ends().map(|(job, outcome)| EndJson { label: job, outcome: json::outcome(outcome) });
        self.output.done(lines.collect::<Vec<_>>().join("\n"), as_json.collect::<Vec<_>>())?;
        Ok(worst_status(&outcomes))
    }

    pub fn change(self, action: JobChange) -> Result<ExitCode> {
        let jobs = job_refs(&self.jobs)?;
        conclude(self.output, &jobs, &Cluster::connect()?.change(&jobs, action)?)
    }
}

impl Requeue {
    pub fn run(self) -> Result<ExitCode> {
        self.targets.change(JobChange::Requeue(RequeueJob { hold: self.hold }))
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
