//! `sacct`: the queue and the history together, with steps and use.

pub(super) mod fields;
mod files;
mod layout;

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use fields::{Row, Units};
use files::File;
use rota_dialects::flags::{Answer, CommandSyntax, Flag};
use rota_dialects::quantity::number;
use rota_dialects::spelling::{choose, items};
use rota_dialects::{flags, time};
use rota_listings::slurm::history::{Selection, past};
use rota_listings::slurm::json::{Accounted, Site};
use rota_model::{AccountName, Job, JobFilter, Moment, Seconds, Uid, hostlist};

use super::steps::{JobStep, Target};
use super::table::Look;
use super::{json, parse, syntax};

use crate::cluster::{Cluster, Ended, Extras};
use crate::facts::JobFacts;
use crate::users;

pub(super) const SYNTAX: CommandSyntax<Options> =
    syntax(("sacct", "SACCT"), "", "Lists jobs and steps, also those that have ended.", &[OPTIONS]);

const DEFAULT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF: &str = "JobID,State,ExitCode";
const LONG: &str = "JobID,JobIDRaw,JobName,Partition,MaxRSS,AveRSS,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,\
                    ReqMem,ReqTRES,AllocTRES,TRESUsageInMax,TRESUsageInTot";

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-j, --job, --jobs=LIST", "only these jobs or steps, however old" => { o.ids.push(v.string()) };
    "-S, --starttime=TIME", "jobs since then; by default, since midnight" => { o.selection.since = Some(past(v)?) };
    "-E, --endtime=TIME", "jobs until then" => { o.selection.until = Some(past(v)?) };
    "-s, --state=LIST", "jobs that are in these states; with -S, that were at some time since then"
        => { o.selection.states.add(v)? };
    "-u, --uid, --user=LIST", "these users' jobs; by default your own, and for root all" => { o.add_users(v.list())? };
    "-a, --allusers", "every user's jobs" => { o.all_users = true };
    "-g, --gid, --group=LIST", "only these groups" => { for it in v.list() { o.gids.push(users::gid(&it)?) } };
    "--name=LIST", "only these names" => { o.filter.names.extend(v.list()) };
    "-r, --partition=LIST", "only these partitions" => { o.filter.partitions.extend(items(v).map(Into::into)) };
    "-A, --account, --accounts=LIST", "only these accounts" =>
        { o.filter.accounts.extend(items(v).map(AccountName::new)) };
    "-q, --qos=LIST", "only these QOS" => { o.filter.qos.extend(v.list()) };
    "-W, --wckeys=LIST", "only these wckeys" => { o.selection.wckeys.extend(v.list()) };
    "-C, --constraints=LIST", "only jobs that asked for these features" => { o.selection.features.extend(v.list()) };
    "-N, --nodelist=HOSTS", "only jobs on these nodes" => { o.filter.nodes.extend(hostlist::expand(v)?) };
    "-i, --nnodes=MIN[-MAX]", "only jobs of so many nodes" => { o.nodes = Some(range(v)?) };
    "-I, --ncpus=MIN[-MAX]", "only jobs of so many CPUs" => { o.cpus = Some(range(v)?) };
    "-k, --timelimit-min=TIME", "only jobs with this limit; with -K, at least"
        => { o.least_time = Some(time::slurm(v)?) };
    "-K, --timelimit-max=TIME", "only jobs with at most this limit" => { o.most_time = Some(time::slurm(v)?) };
    "-X, --allocations", "no steps" => { o.no_steps = true };
    "-D, --duplicates", "a line for each attempt of a job that ran again; the earlier are REQUEUED, PREEMPTED or NODE_FAIL" =>
        { o.duplicates = true };
    "--array", "a line for each task of an array" => { o.unfold = true };
    "-T, --truncate", "cuts starts and ends to the times of -S and -E" => { o.truncate = true };
    "-o, --fields, --format=FIELDS", "fields, as NAME[%[-]WIDTH],..." => { o.formats.push(v.string()) };
    "-b, --brief", "id, state and exit code" => { o.formats.push(BRIEF.into()) };
    "-l, --long", "sizes and use too" => { o.formats.push(LONG.into()) };
    "-e, --helpformat", "lists the fields" => { list_fields()? };
    "-n, --noheader", "no lines of headings" => { o.look.no_header = true };
    "-p, --parsable", "ends each field with a |" => { o.look.delimits_the_last = Some(true) };
    "-P, --parsable2", "puts a | between fields" => { o.look.delimits_the_last = Some(false) };
    "--delimiter=TEXT", "in place of the |" => { o.look.delimiter = Some(v.string()) };
    "--units=K|M|G|T|P", "the unit of memory"
        => { o.units = Units::Fixed(choose(v, &[("K", 'K'), ("M", 'M'), ("G", 'G'), ("T", 'T'), ("P", 'P')])?) };
    "--noconvert", "memory in K and M" => { o.units = Units::Recorded };
    "-M, --cluster, --clusters=NAME" in "SLURM_CLUSTERS", "must name this cluster" => { o.clusters = v.list() };
    "--stale", "reads one controller's copy, which works without a quorum" => { o.stale = true };
    "-L, --allclusters", "there is one cluster" => (Moot);
    "--local", "there is one cluster" => (Moot);
    "--federation", "there is one cluster" => (Moot);
    "-c, --completion", "there is one history" => (Moot);
    "--use-local-uid", "names are those at submission" => (Moot);
    "-v, --verbose", "there is nothing more to print" => (Ignored);
    "-B, --batch-script", "prints the scripts of the jobs of -j, which must be yours" => { o.file = Some(File::Script) };
    "--env-vars", "the same for their environments" => { o.file = Some(File::Environment) };
    "--json[=v0.0.42]", "prints JSON" => { o.json = json::asked(v)? };
    "--yaml", "use --json" => (Refused);
};

#[derive(Default)]
pub(super) struct Options {
    ids: Vec<String>,
    filter: JobFilter,
    selection: Selection,
    all_users: bool,
    gids: Vec<u32>,
    nodes: Option<RangeInclusive<u64>>,
    cpus: Option<RangeInclusive<u64>>,
    least_time: Option<Seconds>,
    most_time: Option<Seconds>,
    no_steps: bool,
    duplicates: bool,
    unfold: bool,
    truncate: bool,
    file: Option<File>,
    formats: Vec<String>,
    look: Look,
    json: bool,
    units: Units,
    clusters: Vec<String>,
    stale: bool,
}

fn range(text: &str) -> Result<RangeInclusive<u64>> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    Ok(number(least)?..=number(most)?)
}

fn list_fields() -> Result<()> {
    let mut names: Vec<_> = layout::all_columns().map(|column| format!("{:20}", column.names)).collect();
    names.sort_by_key(|name| name.to_lowercase());
    bail!(Answer(names.chunks(4).map(|line| line.concat()).collect::<Vec<_>>().join("\n")))
}

pub fn sacct(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (options, operands) = parse(&SYNTAX, arguments)?;
    ensure!(operands.is_empty(), "{:?} is not an option; name jobs with -j", operands[0]);
    let (columns, targets) = (layout::columns(&options.format())?, Target::list(&options.ids)?);
    let window = options.selection.window(!options.ids.is_empty())?;
    let cluster = Cluster::connect_to_read(options.stale)?;
    cluster.require_named(&options.clusters)?;
    if let Some(file) = options.file {
        return file.print(&cluster, &Target::jobs(&targets)).map(|()| ExitCode::SUCCESS);
    }
    let needs_name = columns.iter().any(|column| column.names == "Cluster");
    let name: Rc<str> = if needs_name { cluster.config()?.name.into() } else { "".into() };
    let jobs = options.jobs(&cluster, &targets, &window)?;
    let each =
        jobs.into_iter().flat_map(|it| if options.unfold { it.into_tasks() } else { Box::new(std::iter::once(it)) });
    let each = each.map(Rc::new);
    if options.json {
        let accounted = each.map(|job| Accounted::new(job, |step| !options.no_steps && step.is_among(&targets)));
        return json::print(&Site::here(cluster.config()?), accounted).map(|()| ExitCode::SUCCESS);
    }

    let only_steps = !targets.is_empty() && targets.iter().all(|it| it.step.is_some()) && !options.no_steps;
    let rows_of = |job: Rc<Job>| {
        let steps = JobStep::all_of(&job).filter(|step| !options.no_steps && step.is_among(&targets));
        let lines = (!only_steps).then_some(None).into_iter().chain(steps.map(Some));
        lines
            .map(|step| Row { job: job.clone(), step, cluster: name.clone(), units: options.units })
            .collect::<Vec<_>>()
    };
    options.look.print(&columns, each.flat_map(rows_of))?;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    fn add_users(&mut self, names: Vec<String>) -> Result<()> {
        match &names[..] {
            [every] if every == "-1" => self.all_users = true,
            names => self.filter.uids.extend(users::uids(names)?),
        }
        Ok(())
    }

    fn format(&self) -> String {
        match &self.formats[..] {
            [] => std::env::var("SACCT_FORMAT").ok().filter(|it| !it.is_empty()).unwrap_or(DEFAULT.into()),
            formats => formats.join(","),
        }
    }

    fn jobs(&self, cluster: &Cluster, targets: &[Target], window: &RangeInclusive<Moment>) -> Result<Vec<Job>> {
        let mut filter = JobFilter { jobs: Target::jobs(targets), ..self.filter.clone() };
        if self.all_users {
            filter.uids.clear();
        } else if filter.uids.is_empty() && targets.is_empty() && users::own_uid() != Uid::ROOT {
            filter.uids.push(users::own_uid());
        }
        let ended = Ended::Since(*window.start());
        let mut jobs = cluster.jobs_with(
            filter,
            ended,
            Extras { steps: !self.no_steps, earlier_attempts: self.duplicates, ..Extras::default() },
        )?;
        jobs.retain(|job| self.selection.admits(job, window) && self.admits(job));
        jobs.sort_by_cached_key(|job| (job.submission_id(), job.indices().first(), job.restarts));
        if self.truncate {
            for job in jobs.iter_mut() {
                truncate(job, window);
            }
        }
        Ok(jobs)
    }

    fn admits(&self, job: &Job) -> bool {
        const ENDLESS: Seconds = Seconds(u64::MAX);
        let limit = job.time_limit().unwrap_or(ENDLESS);
        (self.gids.is_empty() || self.gids.contains(&job.user.gid))
            && self.nodes.as_ref().is_none_or(|range| range.contains(&job.size().nodes))
            && self.cpus.as_ref().is_none_or(|range| range.contains(&job.size().cpus))
            && (self.least_time.unwrap_or_default()..=self.most_time.or(self.least_time).unwrap_or(ENDLESS))
                .contains(&limit)
    }
}

fn truncate(job: &mut Job, window: &RangeInclusive<Moment>) {
    let of_steps = job.steps.iter_mut().flat_map(|step| step.ended.iter_mut().chain([&mut step.started]));
    let of_job = job.allocation.iter_mut().map(|it| &mut it.started).chain(&mut job.ended);
    for moment in of_job.chain(of_steps) {
        *moment = (*moment).clamp(*window.start(), *window.end());
    }
}
