//! `squeue`.

pub(super) mod fields;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag};
use rota_dialects::quantity::positive;
use rota_dialects::spelling::items;
use rota_dialects::states::StateList;
use rota_listings::slurm::json::Site;
use rota_model::{AccountName, Job, JobFilter, JobRef, JobState, PartitionName, hostlist};

use super::format::{Format, Layout, sort};
use super::steps::{JobStep, Target};
use super::{announce, json, parse, repeat, syntax};
use crate::cluster::{Cluster, Ended, Extras};
use crate::facts::JobFacts;
use crate::users;
use crate::visibility::Shown;

pub(super) const SYNTAX: CommandSyntax<Options> =
    syntax(("squeue", "SQUEUE"), "", "Lists pending and running jobs.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-j, --job, --jobs[=LIST]", "only these jobs" => { o.ids.push(v.string()) };
    "-u, --user, --users=LIST" in "*_USERS", "only these users' jobs" => { o.filter.uids = users::uids(&v.list())? };
    "--me", "only your own" => { o.filter.uids = vec![users::own_uid()] };
    "-t, --state, --states=LIST" in "*_STATES", "only these states; all adds jobs that ended in the last five minutes"
        => { o.states = StateList::parse(v)? };
    "-n, --name=LIST" in "*_NAMES", "only these names" => { o.filter.names = v.list() };
    "-p, --partition=LIST" in "*_PARTITION", "only these partitions" =>
        { o.filter.partitions = items(v).map(Into::into).collect() };
    "-A, --account=LIST" in "*_ACCOUNT", "only these accounts" =>
        { o.filter.accounts = items(v).map(AccountName::new).collect() };
    "-q, --qos=LIST" in "*_QOS", "only these QOS" => { o.filter.qos = v.list() };
    "-R, --reservation=NAME", "only this reservation" => { o.filter.reservations = v.list() };
    "-w, --nodes, --nodelist=HOSTS", "only jobs on these nodes" => { o.filter.nodes = hostlist::expand(v)? };
    "-L, --licenses=LIST" in "*_LICENSES", "only jobs that ask for these licences" => { o.licences = v.list() };
    "-s, --step, --steps[=LIST]", "lists steps" => { o.steps = true; o.ids.push(v.string()) };
    "-r, --array" in "*_ARRAY", "a line for each task of an array" => { o.unfold = true };
    "-O, --Format=FIELDS" in "*_FORMAT2", "fields by name, as NAME[:[.][WIDTH][SUFFIX]],..."
        => { o.format = Some(Format::Names(v.string())) };
    "-o, --format=FORMAT" in "*_FORMAT", "fields by letter, as %[.][WIDTH]LETTER"
        => { o.format = Some(Format::Letters(v.string())) };
    "-l, --long", "more fields" => { o.long = true };
    "--start", "pending jobs, by their expected start" => { o.start = true };
    "-S, --sort=KEYS" in "*_SORT", "sorts by these fields; - before one reverses it" => { o.sort = Some(v.string()) };
    "-h, --noheader", "no line of headings" => { o.no_header = true };
    "-i, --iterate=SECONDS", "prints the list again at this interval" => { o.every_seconds = Some(positive(v)?) };
    "--json[=v0.0.42]", "prints JSON" => { o.json = json::asked(v)? };
    "-M, --cluster, --clusters=NAME" in "SLURM_CLUSTERS", "must name this cluster" => { o.clusters = v.list() };
    "--stale", "reads one controller's copy, which works without a quorum" => { o.stale = true };
    "-a, --all", "also others' jobs in partitions that are hidden, or closed to you" => { o.shown = Shown::All };
    "--hide", "leaves those out, also for root" => { o.shown = Shown::Open };
    "-P, --priority", "a line for each partition of a pending job" => { o.by_partition = true };
    "--only-job-state", "every listing is cheap" => (Moot);
    "--array-unique", "pending tasks of an array share a line" => (Moot);
    "--noconvert", "shows %m in mebibytes" => { o.in_mebibytes = true };
    "--local", "there is one cluster" => (Moot);
    "--federation", "there is one cluster" => (Moot);
    "--sibling", "there is one cluster" => (Moot);
    "-v, --verbose", "there is nothing more to print" => (Ignored);
    "--yaml", "use --json" => (Refused);
};

#[derive(Default)]
pub(super) struct Options {
    ids: Vec<String>,
    filter: JobFilter,
    states: StateList,
    licences: Vec<String>,
    steps: bool,
    unfold: bool,
    by_partition: bool,
    in_mebibytes: bool,
    format: Option<Format>,
    long: bool,
    start: bool,
    sort: Option<String>,
    no_header: bool,
    every_seconds: Option<u32>,
    json: bool,
    clusters: Vec<String>,
    stale: bool,
    shown: Shown,
}

pub fn squeue(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (mut options, operands) = parse(&SYNTAX, arguments)?;
    ensure!(operands.is_empty() || !options.ids.is_empty(), "{:?} is not an option; name jobs with -j", operands[0]);
    if options.start && options.states.is_empty() {
        options.states.states.push(JobState::Pending);
    }
    let targets = Target::list(&[&options.ids[..], &operands].concat())?;
    let cluster = Cluster::connect_to_read(options.stale)?;
    let named = cluster.require_named(&options.clusters)?;
    repeat(options.every_seconds, || {
        let jobs = options.jobs(&cluster, Target::jobs(&targets))?;
        if options.json {
            return options.print_json(&Site::here(cluster.config()?), jobs, &targets);
        }
        if !options.no_header {
            announce(options.long || options.every_seconds.is_some(), named.as_deref())?;
        }
        if options.steps { options.print_steps(jobs, &targets) } else { options.print_jobs(jobs) }
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    fn jobs(&self, cluster: &Cluster, named: Vec<JobRef>) -> Result<Vec<Job>> {
        let ended =
            if self.states.states.iter().any(|state| state.has_ended()) { Ended::Recently } else { Ended::None };
        let only = if let [only] = &named[..] { Some(JobRef::whole(only.id)) } else { None };
        let lists_any = named.is_empty() && self.filter.partitions.is_empty();
        let filter = JobFilter { jobs: named, states: self.states.states.clone(), ..self.filter.clone() };
        let mut jobs = if self.states.excludes_every_job() {
            Vec::new()
        } else if self.steps {
            cluster.jobs_with_steps(filter, ended)?
        } else {
            cluster.jobs_with(filter, ended, Extras { whole_forecast: self.start, ..Extras::default() })?
        };
        // Tools learn from this error that a job has long left the queue.
        if let Some(only) = only
            && jobs.is_empty()
        {
            let known = cluster.jobs(JobFilter { jobs: vec![only], ..JobFilter::default() }, Ended::Recently)?;
            ensure!(!known.is_empty(), "Invalid job id specified");
        }
        let has_licence = |job: &Job| job.spec.request.all_demands().any(|it| self.licences.contains(&it.resource));
        jobs.retain(|job| self.licences.is_empty() || has_licence(job));
        if lists_any {
            self.leave_out_hidden(cluster, &mut jobs)?;
        }
        jobs.sort_by_cached_key(|job| (job.submission_id(), job.indices().first()));
        Ok(jobs)
    }

    /// A script that waits for its own job must find it, so those always stay.
    fn leave_out_hidden(&self, cluster: &Cluster, jobs: &mut Vec<Job>) -> Result<()> {
        let own_uid = users::own_uid();
        if !self.shown.is_all() && jobs.iter().any(|job| job.user.uid != own_uid) {
            let partitions = cluster.config()?.partitions.into_iter();
            let hidden: Vec<_> = partitions.filter(|it| !self.shown.includes(it)).map(|it| it.name).collect();
            jobs.retain(|job| job.user.uid == own_uid || job.partitions().iter().any(|name| !hidden.contains(name)));
        }
        Ok(())
    }

    fn print_json(&self, site: &Site, jobs: Vec<Job>, targets: &[Target]) -> Result<()> {
        match (self.steps, self.unfold) {
            (true, _) => json::print(site, JobStep::running(jobs, targets)),
            (_, true) => json::print(site, jobs.iter().cloned().flat_map(Job::into_tasks)),
            _ => json::print(site, jobs),
        }
    }

    fn print_jobs(&self, jobs: Vec<Job>) -> Result<()> {
        let (format, keys) = match (self.start, self.long) {
            (true, _) => ("%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R", "S"),
            (_, true) => ("%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R", "P,t,-p"),
            _ => ("%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R", "P,t,-p"),
        };
        let layout = Layout::new(fields::JOBS, self.format.as_ref().unwrap_or(&Format::Letters(format.into())))?;
        let layout = if self.in_mebibytes { layout.with_field(&fields::MEMORY_IN_MEBIBYTES[0]) } else { layout };
        let jobs = if self.by_partition { jobs.into_iter().flat_map(in_each_partition).collect() } else { jobs };
        let jobs = sort(fields::JOBS, self.sort.as_deref().unwrap_or(keys), jobs)?;
        let layout = layout.fit(&jobs);
        match self.unfold {
            true => Ok(layout.print(!self.no_header, jobs.iter().cloned().flat_map(Job::into_tasks))?),
            false => Ok(layout.print(!self.no_header, jobs)?),
        }
    }

    fn print_steps(&self, jobs: Vec<Job>, targets: &[Target]) -> Result<()> {
        let default = Format::Letters("%.15i %.8j %.9P %.8u %.9M %N".into());
        let layout = Layout::new(fields::STEPS, self.format.as_ref().unwrap_or(&default))?;
        let steps = JobStep::running(jobs, targets);
        let steps = sort(fields::STEPS, self.sort.as_deref().unwrap_or("P,i"), steps)?;
        Ok(layout.fit(&steps).print(!self.no_header, steps)?)
    }
}

fn in_each_partition(job: Job) -> Vec<Job> {
    let only_in = |partition: &PartitionName| {
        let mut copy = job.clone();
        copy.spec.request.partitions = vec![partition.clone()];
        copy
    };
    if job.partitions().len() > 1 { job.partitions().iter().map(only_in).collect() } else { vec![job] }
}
