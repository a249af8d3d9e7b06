//! `qacct`: the records of runs that have ended, or their sums.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rota_dialects::flags::{CommandSyntax, Flag, Style};
use rota_dialects::qsub::ids;
use rota_dialects::quantity::number;
use rota_dialects::{array, flags, moment};
use rota_model::text::printable;
use rota_model::units::{GIB, KIB};
use rota_model::{Indices, Job, JobFilter, JobState, Moment, Outcome, Seconds, hostlist};

use super::hosts::size;
use super::slots;
use crate::cluster::{Cluster, Ended, Extras};
use crate::facts::JobFacts;
use crate::qsub::syntax;
use crate::{caller, clock, console, users};

pub(in crate::qsub) const SYNTAX: CommandSyntax<Options> =
    syntax("qacct", Style::GridEngine, "", "Shows the records of jobs that have ended, or sums them up.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-j [JOB]", "a record for each run of this job, of those whose names match, or of all" => { o.job = Some(v.string()) };
    "-t TASKS", "only these tasks of the array" => { o.tasks = array::parse_grid_engine(v)?.indices()? };
    "-o [OWNER]", "only this user's; without -j, a sum for each" => { o.key("OWNER", |job| job.user.name.clone(), v) };
    "-g [GROUP]", "the same by group" => { o.key("GROUP", |job| users::group_name(job.user.gid), v) };
    "-q [QUEUE]", "the same by queue" => { o.key("QUEUE", |job| job.partitions().join(","), v) };
    "-h [HOST]", "the same by each job's first host" => { o.key("HOST", first_host, v) };
    "-A, -P [ACCOUNT]", "the same by account" => { o.key("PROJECT", |job| or_none(job.spec.account_name()), v) };
    "-pe [NAME]", "the same by parallel environment" => { o.key("PE", environment, v) };
    "-b TIME", "only runs that began since [[CC]YY]MMDDhhmm[.SS]" => { o.since = Some(past(v)?) };
    "-e TIME", "only runs that began before then" => { o.until = Some(past(v)?) };
    "-d DAYS", "only those of the last days, or of so many after -b or before -e"
        => { o.length = Some(Seconds::days(number::<u16>(v)?.into())) };
    "-f FILE", "there is no accounting file; the controllers keep the history" => (Refused);
};

/// These take the next word only if that is no option.
const WITH_OPTIONAL_VALUE: [&str; 8] = ["-j", "-o", "-g", "-q", "-h", "-A", "-P", "-pe"];

#[derive(Default)]
pub(in crate::qsub) struct Options {
    job: Option<String>,
    tasks: Indices,
    keys: Vec<Key>,
    since: Option<Moment>,
    until: Option<Moment>,
    length: Option<Seconds>,
}

/// What runs are chosen and summed by.
struct Key {
    heading: &'static str,
    value: fn(&Job) -> String,
    /// Empty is any.
    pattern: String,
}

/// Without its year, a time is in this one. For `qsub` it would be the next that fits.
fn past(text: &str) -> Result<Moment> {
    let now = clock::local(clock::now());
    let digits = text.split('.').next().unwrap_or_default().len();
    ensure!(digits >= 8, "{text:?} is not a time; write [[CC]YY]MMDDhhmm[.SS]");
    moment::qsub(&if digits == 8 { format!("{}{text}", now.year()) } else { text.into() }, &now)
}

pub fn qacct(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (options, operands) = caller::parse(&SYNTAX, attach_optional_values(arguments))?;
    ensure!(operands.is_empty(), "{:?} is not an option; name a job with -j", operands[0]);
    let (runs, mut out) = (options.runs(&Cluster::connect()?)?, console::stdout());
    match &options.job {
        Some(job) if runs.is_empty() && !job.is_empty() => {
            let kind = if ids::job_ref(job).is_ok() { "id" } else { "name" };
            // Tools match this text, so it has no prefix.
            let _ = writeln!(io::stderr(), "error: job {kind} {} not found", printable(job));
            return Ok(ExitCode::FAILURE);
        }
        Some(_) => runs.iter().cloned().flat_map(Job::into_tasks).try_for_each(|run| write_record(&mut out, &run))?,
        None => options.write_sums(&mut out, &runs)?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn attach_optional_values(arguments: Vec<OsString>) -> Vec<OsString> {
    let (mut words, mut attached) = (arguments.into_iter().peekable(), Vec::new());
    while let Some(mut word) = words.next() {
        let takes_one = WITH_OPTIONAL_VALUE.iter().any(|option| word == *option);
        if let Some(value) = words.next_if(|next| takes_one && !next.as_encoded_bytes().starts_with(b"-")) {
            word.extend(["=".into(), value]);
        }
        attached.push(word);
    }
    attached
}

impl Options {
    fn key(&mut self, heading: &'static str, value: fn(&Job) -> String, pattern: &str) {
        self.keys.push(Key { heading, value, pattern: pattern.into() });
    }

    /// In the order in which they ended.
    fn runs(&self, cluster: &Cluster) -> Result<Vec<Job>> {
        let (since, until) = match (self.since, self.until, self.length) {
            (Some(since), None, Some(length)) => (since, since + length),
            (None, until, Some(length)) => (until.unwrap_or(clock::now()) - length, until.unwrap_or(Moment::NEVER)),
            (since, until, _) => (since.unwrap_or(Moment::EPOCH), until.unwrap_or(Moment::NEVER)),
        };
        let (mut filter, mut name) = (JobFilter::default(), self.job.as_deref().unwrap_or_default());
        if let Ok(mut job) = ids::job_ref(name) {
            job.indices = if self.tasks.is_empty() { job.indices } else { self.tasks.clone() };
            (filter.jobs, name) = (vec![job], "");
        } else if !name.is_empty() && !name.contains(['*', '?']) {
            filter.names.push(name.into());
        }
        ensure!(self.tasks.is_empty() || !filter.jobs.is_empty(), "-t needs the id of an array, after -j");
        // With the uid, the history need not be read whole.
        let owner = self.keys.iter().find(|key| key.heading == "OWNER");
        filter.uids.extend(owner.and_then(|key| users::uid(&key.pattern).ok()));

        let mut runs =
            cluster.jobs_with(filter, Ended::Since(since), Extras { earlier_attempts: true, ..Extras::default() })?;
        let matches = |pattern: &str, value: &str| pattern.is_empty() || hostlist::matches(pattern, value);
        runs.retain(|job| {
            job.ended.is_some_and(|ended| (since..until).contains(&job.started().unwrap_or(ended)))
                && matches(name, &job.spec.name)
                && self.keys.iter().all(|key| matches(&key.pattern, &(key.value)(job)))
        });
        Ok(runs)
    }

    fn write_sums(&self, out: &mut impl Write, runs: &[Job]) -> io::Result<()> {
        let mut sums = BTreeMap::<Vec<String>, [f64; 5]>::new();
        if self.keys.is_empty() {
            writeln!(out, "Total System Usage")?;
            sums.insert(Vec::new(), [0.0; 5]);
        }
        for job in runs.iter().filter(|job| job.allocation.is_some()) {
            let times = [job.used().user_cpu, job.used().system_cpu, job.used().cpu()].map(|time| time.as_secs_f64());
            let amounts = [job.elapsed().0 as f64, times[0], times[1], times[2], gibibyte_seconds(job)];
            let sum = sums.entry(self.keys.iter().map(|key| (key.value)(job)).collect()).or_default();
            sum.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount);
        }
        let names = |names: &mut dyn Iterator<Item = &str>| {
            names.map(|it| format!("{:15} ", printable(it))).collect::<String>()
        };
        let amounts = ["WALLCLOCK", "UTIME", "STIME", "CPU", "MEMORY"].map(|heading| format!("{heading:>14}")).concat();
        let heading = names(&mut self.keys.iter().map(|key| key.heading)) + &amounts;
        writeln!(out, "{heading}\n{}", "=".repeat(heading.len()))?;
        for (key, [wall_clock, others @ ..]) in sums {
            let others = others.map(|amount| format!(" {amount:13.3}")).concat();
            writeln!(out, "{}{wall_clock:14.0}{others}", names(&mut key.iter().map(String::as_str)))?;
        }
        Ok(())
    }
}

fn write_record(out: &mut impl Write, job: &Job) -> io::Result<()> {
    let (usage, time) = (job.used(), |moment: Option<Moment>| clock::ctime(moment).unwrap_or("-/-".into()));
    let seconds = |time: std::time::Duration| format!("{:.3}", time.as_secs_f64());
    let lines = [
        ("qname", job.partitions().join(",")),
        ("hostname", first_host(job)),
        ("group", users::group_name(job.user.gid)),
        ("owner", job.user.name.clone()),
        ("project", or_none(job.spec.account_name())),
        ("jobname", job.spec.name.clone()),
        ("jobnumber", job.submission_id().to_string()),
        ("taskid", job.index().map_or("undefined".into(), |index| index.to_string())),
        ("account", job.spec.account.as_deref().unwrap_or("sge").into()),
        ("priority", job.spec.nice.saturating_neg().to_string()),
        ("qsub_time", time(Some(job.submitted))),
        ("start_time", time(job.started())),
        ("end_time", time(job.ended)),
        ("granted_pe", environment(job)),
        ("slots", slots(job).to_string()),
        ("failed", failure(job)),
        ("exit_status", job.outcome.as_ref().map_or(0, Outcome::exit_status).to_string()),
        ("ru_wallclock", job.elapsed().0.to_string()),
        ("ru_utime", seconds(usage.user_cpu)),
        ("ru_stime", seconds(usage.system_cpu)),
        ("ru_maxrss", (usage.peak_memory.0 / KIB).to_string()),
        ("cpu", seconds(usage.cpu())),
        ("mem", format!("{:.3}", gibibyte_seconds(job))),
        ("maxvmem", size(usage.peak_memory)),
    ];
    writeln!(out, "{}", "=".repeat(62))?;
    lines.iter().try_for_each(|(label, value)| writeln!(out, "{label:12} {}", printable(value)))
}

/// Grid Engine's code for why the scheduler, and not the script, has ended a run.
fn failure(job: &Job) -> String {
    let is_killed = job.outcome.as_ref().is_some_and(|outcome| outcome.signal != 0);
    let (code, cause) = match job.state {
        _ if job.was_requeued && job.spec.timetable.is_none() => (25, "rescheduling".into()),
        JobState::Completed | JobState::Failed if !is_killed => return "0".into(),
        JobState::Timeout => (37, "it reached its limit h_rt".into()),
        JobState::OutOfMemory => (37, "it reached its memory limit".into()),
        _ if job.message().is_empty() => (100, "a signal ended it".into()),
        _ => (100, job.message()),
    };
    format!("{code:<3} : {cause}")
}

/// Only the peak is measured, so this is an upper bound.
fn gibibyte_seconds(job: &Job) -> f64 {
    job.used().peak_memory.0 as f64 / GIB as f64 * job.used().cpu().as_secs_f64()
}

fn first_host(job: &Job) -> String {
    or_none(job.nodes().next().map_or("", String::as_str))
}

fn environment(job: &Job) -> String {
    or_none(&job.spec.launch.parallel_environment)
}

fn or_none(name: &str) -> String {
    if name.is_empty() { "NONE" } else { name }.into()
}
