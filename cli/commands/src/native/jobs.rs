//! `rota jobs` and `rota history`.

use anyhow::{Result, ensure};
use clap::Args;
use rota_dialects::spelling::items;
use rota_dialects::states::{self, StateList};
use rota_model::{AccountName, Job, JobFilter, JobState, Moment, Reason, Seconds, hostlist};

use super::period::{past_moment, past_point};
use super::{Reading, job_refs};
use crate::cluster::{Cluster, Ended};
use crate::facts::JobFacts;
use crate::output::{Column, local_time, words};
use crate::users;
use crate::{clock, json};

/// Which jobs a command is about.
#[derive(Args)]
pub struct Selection {
    /// Ids, such as 7, 7_3 or 7_[1-4]
    #[arg(value_name = "JOB")]
    pub jobs: Vec<String>,
    /// Only those of these users
    #[arg(short, long, value_delimiter = ',')]
    user: Vec<String>,
    /// Only your own
    #[arg(long)]
    me: bool,
    /// Only those with these names
    #[arg(short, long, value_delimiter = ',')]
    name: Vec<String>,
    /// Only those in these states, such as pending or failed
    #[arg(short = 't', long, value_delimiter = ',')]
    state: Vec<String>,
    /// Only those in these partitions
    #[arg(short, long, value_delimiter = ',')]
    partition: Vec<String>,
    /// Only those of these accounts
    #[arg(short = 'A', long, value_delimiter = ',')]
    account: Vec<String>,
    /// Only those on these nodes, such as n[1-4]
    #[arg(short = 'w', long, value_name = "HOSTS")]
    node: Option<String>,
}

impl Selection {
    /// `None` if it names only states that no job is in.
    pub fn filter(&self) -> Result<Option<JobFilter>> {
        let mut lists = self.state.iter().chain(&self.node);
        ensure!(lists.all(|list| items(list).next().is_some()), "--state or --node is empty");
        let states = StateList::parse(&self.state.join(","))?;
        let filter = JobFilter {
            jobs: job_refs(&self.jobs)?,
            uids: users::uids(&self.user)?.into_iter().chain(self.me.then(users::own_uid)).collect(),
            names: self.name.clone(),
            partitions: self.partition.iter().map(|name| name.as_str().into()).collect(),
            accounts: self.account.iter().map(|name| AccountName::new(name)).collect(),
            states: states.states.clone(),
            nodes: hostlist::expand(self.node.as_deref().unwrap_or_default())?,
            ..JobFilter::default()
        };
        Ok((!states.excludes_every_job()).then_some(filter))
    }
}

#[derive(Args)]
pub struct Jobs {
    #[command(flatten)]
    selection: Selection,
    /// Also those that ended in the last five minutes
    #[arg(short, long)]
    all: bool,
    /// Those that waited or ran at a past time, such as 03:10 or 2030-01-20T03:10, or a length ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = past_point, conflicts_with = "all")]
    at: Option<Moment>,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub struct History {
    #[command(flatten)]
    selection: Selection,
    /// How far back to go: a length such as 7d, a time such as 2030-01-20, or all [default: 1d; with ids, all]
    #[arg(short = 'S', long, value_name = "TIME")]
    since: Option<String>,
    #[command(flatten)]
    reading: Reading,
}

const QUEUE: &[Column<Job>] = &[
    ("ID", Job::label),
    ("NAME", |job| job.spec.name.clone()),
    ("USER", |job| job.user.name.clone()),
    ("PARTITION", |job| job.partitions().join(",")),
    ("STATE", state),
    ("CPUS", |job| job.size().cpus.to_string()),
    ("GPUS", |job| job.size().gpus.to_string()),
    ("MEMORY", |job| job.size().memory.map_or("-".into(), |bytes| bytes.to_string())),
    ("TIME", elapsed),
    ("LIMIT", |job| job.time_limit().map_or("-".into(), |seconds| seconds.to_string())),
    ("NODES OR REASON", |job| if job.state == JobState::Pending { reason(job) } else { job.node_list() }),
];

const HISTORY: &[Column<Job>] = &[
    ("ID", Job::label),
    ("NAME", |job| job.spec.name.clone()),
    ("USER", |job| job.user.name.clone()),
    ("STATE", state),
    ("EXIT", |job| job.outcome.as_ref().map(|it| it.exit_status().to_string()).unwrap_or_default()),
    ("ENDED", |job| local_time(job.ended)),
    ("TIME", elapsed),
    ("CPU TIME", |job| Seconds::from(job.used().cpu()).to_string()),
    ("PEAK MEMORY", |job| job.used().peak_memory.to_string()),
    ("NODES", Job::node_list),
];

impl Jobs {
    pub fn run(self) -> Result<()> {
        let Some(filter) = self.selection.filter()? else { return self.reading.output.list(&[], QUEUE, json::job) };
        let wants_ended = self.all || !filter.jobs.is_empty() || filter.states.iter().any(|state| state.has_ended());
        let ended = if wants_ended { Ended::Recently } else { Ended::None };
        let cluster = Cluster::connect_to_read(self.reading.stale)?;
        let mut jobs = match self.at {
            Some(at) => {
                clock::set(at);
                cluster.jobs_at(filter, at)?
            }
            None => cluster.jobs(filter, ended)?,
        };
        jobs.sort_by_cached_key(|job| (job.submission_id(), job.indices().first()));
        self.reading.output.list(&jobs, QUEUE, json::job)
    }
}

impl History {
    pub fn run(self) -> Result<()> {
        let Some(mut filter) = self.selection.filter()? else {
            return self.reading.output.list(&[], HISTORY, json::job);
        };
        if filter.states.is_empty() {
            filter.states = states::all().filter(|state| state.has_ended()).collect();
        }
        let since = past_moment(self.since.as_deref().unwrap_or(if filter.jobs.is_empty() { "1d" } else { "all" }))?;
        let mut jobs = Cluster::connect_to_read(self.reading.stale)?.jobs(filter, Ended::Since(since))?;
        jobs.retain(|job| job.state.has_ended());
        self.reading.output.list(&jobs, HISTORY, json::job)
    }
}

pub fn state(job: &Job) -> String {
    words(job.state.name())
}

pub fn reason(job: &Job) -> String {
    if job.reason == Reason::None { String::new() } else { words(job.reason.name()) }
}

fn elapsed(job: &Job) -> String {
    if job.allocation.is_some() { job.elapsed().to_string() } else { "-".into() }
}
