//! `qstat` as Grid Engine prints it, and the commands that only Grid Engine has.

mod details;
mod elements;
mod hosts;
pub(super) mod qacct;
pub(super) mod qconf;
pub(super) mod qmod;
mod sessions;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::iter::once;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use elements::JobElement;

#[cfg(test)]
pub(super) use hosts::SYNTAX as QHOST;
pub use hosts::qhost;
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag, Style};
use rota_model::text::printable;
use rota_model::{ArrayTasks, Job, JobFilter, JobState, Moment, Node, hostlist};
use rota_submit::receipt::stepped_ranges;
pub use sessions::{qlogin, qrsh};

use super::{Server, syntax, xml};
use crate::cluster::Ended;
use crate::facts::{JobFacts, NodeFacts};
use crate::{caller, clock, console, users};

pub(super) const QSTAT: CommandSyntax<Options> = syntax("qstat", Style::GridEngine, "", "Lists your jobs.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-u USERS", "these users' jobs; * is everyone's" => { o.users.extend(v.list()) };
    "-s p|r|s|h|z|a", "only pending, running, suspended, held or recently ended jobs, or all unfinished" => { o.set_states(v)? };
    "-q QUEUES", "only these partitions; * and ? are wildcards" => { o.queues.extend(v.list()) };
    "-j [JOBS]", "everything about these jobs, and why they wait" => { o.details = true };
    "-f", "by partition and node" => { o.full = true };
    "-g c|d|t", "c sums up each partition; d gives each task of an array a line" => { o.set_grouping(v)? };
    "-r", "also each job's full name and request" => { o.with_request = true };
    "-xml", "prints XML" => { o.xml = true };
    "-ne", "with -f, leaves out idle nodes" => { o.only_busy = true };
    "-ext", "also each job's account, as its project; rota has no tickets" => { o.is_extended = true };
    "-urg, -pri", "a priority has no such parts, so they add no column; sprio shows its own" => (Moot);
    "-t", "a job has one line, with its first node" => (Ignored);
};

const HEADING: &str = "job-ID  prior   name       user         state submit/start at     \
    queue                          slots ja-task-ID ";

#[derive(Default)]
pub(super) struct Options {
    users: Vec<String>,
    /// Letters of `-s`. None means every unfinished job.
    states: String,
    queues: Vec<String>,
    details: bool,
    full: bool,
    by_queue: bool,
    unfold: bool,
    with_request: bool,
    is_extended: bool,
    xml: bool,
    only_busy: bool,
}

pub(super) fn qstat(server: &Server, arguments: Vec<OsString>) -> Result<ExitCode> {
    let (options, operands) = caller::parse(&QSTAT, arguments)?;
    if options.details {
        return details::print(server, &operands, options.xml);
    }
    ensure!(operands.is_empty(), "{:?} is not an option; name jobs with -j", operands[0]);
    let mut out = console::stdout();
    if options.by_queue {
        hosts::write_queues(&mut out, &server.cluster.nodes()?)?;
    } else if options.xml {
        options.write_xml(&mut out, &options.jobs(server)?)?;
    } else if options.full {
        options.write_by_node(&mut out, &options.jobs(server)?, &server.cluster.nodes()?.nodes)?;
    } else if let jobs @ [_, ..] = &options.jobs(server)?[..] {
        let heading = HEADING.replace("state", if options.is_extended { "project          state" } else { "state" });
        writeln!(out, "{heading}\n{}", "-".repeat(heading.len() - 1))?;
        options
            .lines(jobs)
            .try_for_each(|job| options.write_job(&mut out, &job, &format!("{:30.30} ", queue(&job))))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    fn set_states(&mut self, letters: &str) -> Result<()> {
        ensure!(
            letters.chars().all(|it| "prszhuodja".contains(it)),
            "{letters:?} has letters other than p, r, s, h, z and a"
        );
        self.states = if letters == "a" { String::new() } else { letters.into() };
        Ok(())
    }

    fn set_grouping(&mut self, letters: &str) -> Result<()> {
        ensure!(letters.chars().all(|it| "cdt".contains(it)), "{letters:?} is not one of c, d, t");
        (self.by_queue, self.unfold) = (letters.contains('c'), letters.contains('d'));
        Ok(())
    }

    /// Those that run come first.
    fn jobs(&self, server: &Server) -> Result<Vec<Job>> {
        let uids = match &self.users[..] {
            [] => vec![users::own_uid()],
            names if names.iter().any(|name| name == "*") => Vec::new(),
            names => users::uids(names)?,
        };
        let ended = if self.states.contains('z') { Ended::Recently } else { Ended::None };
        let mut jobs = server.cluster.jobs(JobFilter { uids, ..JobFilter::default() }, ended)?;
        let letters = |job: &Job| match job.state {
            JobState::Pending if job.eligible().is_none() => &['p', 'h'][..],
            JobState::Pending => &['p'],
            state if state.has_ended() => &['z'],
            JobState::Suspended => &['s'],
            _ => &['r'],
        };
        jobs.retain(|job| self.states.is_empty() || self.states.contains(letters(job)));
        jobs.retain(|job| job.partitions().iter().any(|name| self.has_queue(name)));
        jobs.sort_by_cached_key(|job| (job.state == JobState::Pending, job.submission_id(), job.indices().first()));
        Ok(jobs)
    }

    /// One job for each line. They are made one at a time, since an array may have millions of tasks.
    fn lines<'a>(&self, jobs: impl IntoIterator<Item = &'a Job>) -> impl Iterator<Item = Job> {
        jobs.into_iter().cloned().flat_map(|job| if self.unfold { job.into_tasks() } else { Box::new(once(job)) })
    }

    fn write_xml(&self, out: &mut impl Write, jobs: &[Job]) -> io::Result<()> {
        write!(out, "{}\n<job_info>", xml::DECLARATION)?;
        for (name, has_started) in [("queue_info", true), ("job_info", false)] {
            let lines = self.lines(jobs.iter().filter(|job| job.allocation.is_some() == has_started));
            write!(out, "\n  <{name}>")?;
            xml::write_each(out, "job_list", lines.map(|job| JobElement::new(&job, self)), Some(2))?;
            write!(out, "\n  </{name}>")?;
        }
        writeln!(out, "\n</job_info>")
    }

    fn has_queue(&self, name: &str) -> bool {
        let matches = |pattern: &String| hostlist::matches(pattern.split('@').next().unwrap_or_default(), name);
        self.queues.is_empty() || self.queues.iter().any(matches)
    }

    fn write_job(&self, out: &mut impl Write, job: &Job, queue: &str) -> io::Result<()> {
        write_job(
            out,
            job,
            self.is_extended,
            &format!("{queue}{:5} {:7}", slots(job), tasks(job).unwrap_or_default()),
        )?;
        if self.with_request {
            writeln!(out, "       Full jobname:     {}", printable(&job.spec.name))?;
            details::environment(job)
                .iter()
                .try_for_each(|(name, slots)| writeln!(out, "       Requested PE:     {name} {slots}"))?;
            writeln!(out, "       Hard Resources:   {}", details::resources(job).join("\n                         "))?;
        }
        Ok(())
    }

    fn write_by_node(&self, out: &mut impl Write, jobs: &[Job], nodes: &[Node]) -> io::Result<()> {
        let mut running = BTreeMap::<_, Vec<_>>::new();
        for job in jobs {
            for node in job.nodes() {
                running.entry((&job.partitions()[0], node)).or_default().push(job);
            }
        }
        writeln!(out, "queuename                      qtype resv/used/tot. load_avg arch          states")?;
        for node in nodes.iter().filter(|node| !self.only_busy || !node.is_empty()) {
            for partition in node.partitions.iter().filter(|name| self.has_queue(name)) {
                let (name, used) =
                    (format!("{partition}@{}", node.name), format!("0/{}/{}", node.used_cpus, node.cpus));
                writeln!(
                    out,
                    "{}\n{name:30} BIP   {used:14} -NA-     -NA-          {}",
                    "-".repeat(81),
                    node_state(node)
                )?;
                let here = running.get(&(partition, &node.name)).into_iter().flatten();
                here.into_iter().try_for_each(|job| self.write_job(out, job, ""))?;
            }
        }
        let mut pending = self.lines(jobs.iter().filter(|job| job.allocation.is_none())).peekable();
        if pending.peek().is_some() {
            writeln!(out, "\n{0}\n{1}\n{0}", "#".repeat(76), " - PENDING JOBS".repeat(5))?;
        }
        pending.try_for_each(|job| self.write_job(out, &job, ""))
    }
}

/// The columns that every table of jobs begins with, and then `rest`.
fn write_job(out: &mut impl Write, job: &Job, with_project: bool, rest: &str) -> io::Result<()> {
    let name = printable(&job.spec.name).replace(char::is_whitespace, "_");
    let since = clock::written(since(job), "%m/%d/%Y %T").unwrap_or_default();
    let (id, user) = (job.submission_id(), &job.user.name);
    let project = job.spec.account.as_deref().unwrap_or("NA").replace(char::is_whitespace, "_");
    let project = if with_project { format!("{project:16} ") } else { String::new() };
    writeln!(out, "{id:7} {:.5} {name:10.10} {user:12} {project}{:5} {since} {rest}", priority(job), state(job))
}

fn state(job: &Job) -> &'static str {
    match (job.state, job.restarts > 0) {
        _ if job.is_held_by_exit_code() => "Eqw",
        (JobState::Pending, false) if job.eligible().is_none() => "hqw",
        (JobState::Pending, true) if job.eligible().is_none() => "hRq",
        (JobState::Pending, false) => "qw",
        (JobState::Pending, true) => "Rq",
        (JobState::Running, false) => "r",
        (JobState::Running, true) => "Rr",
        (JobState::Suspended, _) => "s",
        (JobState::Completing, _) if job.outcome.as_ref().is_some_and(|it| it.state == JobState::Cancelled) => "dr",
        (JobState::Completing, _) => "r",
        _ => "z",
    }
}

fn node_state(node: &Node) -> String {
    [("d", node.drain.is_some()), ("u", !node.is_up())].iter().filter(|it| it.1).map(|it| it.0).collect()
}

fn priority(job: &Job) -> f64 {
    f64::from(job.priority) / f64::from(u32::MAX)
}

fn since(job: &Job) -> Moment {
    job.started().unwrap_or(job.submitted)
}

fn queue(job: &Job) -> String {
    job.nodes().next().map(|node| format!("{}@{node}", job.partitions()[0])).unwrap_or_default()
}

fn slots(job: &Job) -> u64 {
    job.size().cpus
}

fn tasks(job: &Job) -> Option<String> {
    Some(match &job.array.as_ref()?.tasks {
        ArrayTasks::One(index) => index.to_string(),
        ArrayTasks::Group(indices) => stepped_ranges(indices.ranges()),
    })
}
