//! `scontrol`.

mod associations;
mod partitions;
mod policy;
mod power;
mod processes;
mod records;
pub(super) mod show;
mod token;
pub(super) mod update;

use std::cell::OnceCell;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::{SigSet, Signal};
use rota_dialects::array::{job_ref, split_ids};
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag};
use rota_listings::slurm::json::{Ping, Site};
use rota_model::{JobChange, JobFilter, JobRef, JobState, JobUpdate, Refusal};
use rota_proto::Role;

use super::{abbreviated, help_with_commands, json, parse, syntax};
use crate::cluster::{Cluster, Ended, reference};
use crate::facts::JobFacts;
use crate::visibility::Shown;
use crate::{console, users};

pub(super) const SYNTAX: CommandSyntax<Options> = syntax(
    ("scontrol", "SCONTROL"),
    "COMMAND",
    "Shows and changes jobs, nodes, partitions and reservations.",
    &[OPTIONS],
);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-o, --oneliner", "each record on one line" => { o.one_line = true };
    "-d, --details", "also a job's CPUs and GPUs on each node" => { o.details = true };
    "-Q, --quiet", "prints only records and errors" => { o.quiet = true };
    "-M, --cluster, --clusters=NAME" in "SLURM_CLUSTERS", "must name this cluster" => { o.clusters = v.list() };
    "--stale", "reads one controller's copy, which works without a quorum" => { o.stale = true };
    "-a, --all", "also partitions that are hidden, or closed to you" => { o.shown = Shown::All };
    "--hide", "leaves those out, also for root" => { o.shown = Shown::Open };
    "--local", "there is one cluster" => (Moot);
    "--federation", "there is one cluster" => (Moot);
    "-v, --verbose", "there is nothing more to print" => (Ignored);
    "-u, --uid=USER", "a command acts as its caller" => (Refused);
    "--json[=v0.0.42]", "prints JSON" => { o.json = json::asked(v)? };
    "--yaml", "use --json" => (Refused);
};

type Run = fn(&Session, &[String]) -> Result<()>;

/// Each with its operands and what it does.
pub(super) const COMMANDS: &[(&str, &str, &str, Run)] = &[
    ("show", "ENTITY [NAME]", "prints records", show::show),
    ("update", "KEY=VALUE...", "changes a job, nodes, a partition or a reservation", update::update),
    ("create", "KEY=VALUE...", "makes a reservation or a partition", update::create),
    ("delete", "KEY=NAME", "removes one", update::delete),
    ("hold", "JOBS", "keeps jobs from starting; JOBS are ids, or JobName=NAME", hold),
    ("uhold", "JOBS", "the same", hold),
    ("release", "JOBS", "lets them start", |it, jobs| it.change(&it.jobs(jobs)?, JobChange::Release)),
    ("requeue", "JOBS", "queues jobs again that run, or that ended in the last five minutes", |it, jobs| {
        requeue(it, jobs, false)
    }),
    ("requeuehold", "JOBS", "the same, and holds them", |it, jobs| requeue(it, jobs, true)),
    ("suspend", "JOBS", "stops their processes and lends out their CPUs", suspend),
    ("resume", "JOBS", "lets them go on", |it, jobs| it.change(&it.jobs(jobs)?, JobChange::Resume)),
    ("top", "JOBS", "puts them before their owner's other jobs", top),
    ("reboot", "[ASAP] [nextstate=S] [reason=R] NODES", "reboots them once they are idle", power::reboot),
    ("cancel_reboot", "NODES", "takes that back, unless it has begun", power::cancel_reboot),
    ("write", "batch_script JOB [FILE]", "saves a job's script; - is stdout", write_script),
    ("wait_job", "JOB", "returns when the job has started", wait_for_start),
    ("listpids", "[JOB[.STEP]]", "lists the processes of your jobs on this node; for root, of all", processes::list),
    ("completing", "", "lists jobs whose processes are being ended", completing),
    ("ping", "", "says which controllers answer", ping),
    ("token", "[username=NAME] [lifespan=SECONDS]", "makes a token for the REST API", token::create),
    ("version", "", "prints the version", |_, _| Ok(console::say(SYNTAX.version())?)),
    ("help", "", "lists the commands", help),
];

const ELSEWHERE: &[(&str, &str)] =
    &[("reconfigure", "the configuration is no file on the controllers; change it with `rota config apply`")];

#[derive(Default)]
pub(super) struct Options {
    one_line: bool,
    details: bool,
    quiet: bool,
    json: bool,
    clusters: Vec<String>,
    stale: bool,
    shown: Shown,
}

pub(super) struct Session {
    options: Options,
    cluster: OnceCell<Cluster>,
}

pub fn scontrol(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (options, words) = parse(&SYNTAX, arguments)?;
    let (command, operands) = words.split_first().context("name a command; see scontrol help")?;
    if let Some((name, advice)) = ELSEWHERE.iter().find(|(name, _)| name.eq_ignore_ascii_case(command)) {
        bail!("{name} is not supported: {advice}");
    }
    let command = if command == "reboot_nodes" { "reboot" } else { command };
    let run = abbreviated(command, COMMANDS.iter().map(|&(name, _, _, run)| (name, run)))?;
    run(&Session { options, cluster: OnceCell::new() }, operands).map(|()| ExitCode::SUCCESS)
}

impl Session {
    /// Connects on first use, since host lists need no cluster.
    fn cluster(&self) -> Result<&Cluster> {
        if let Some(cluster) = self.cluster.get() {
            return Ok(cluster);
        }
        let cluster = Cluster::connect_to_read(self.options.stale)?;
        cluster.require_named(&self.options.clusters)?;
        Ok(self.cluster.get_or_init(|| cluster))
    }

    fn jobs(&self, words: &[String]) -> Result<Vec<JobRef>> {
        let mut jobs = Vec::new();
        for word in words {
            let (key, value) = word.split_once('=').unwrap_or(("JobId", word));
            if abbreviated(key, [("JobId", false), ("JobName", true), ("Name", true)].into_iter())? {
                let filter =
                    JobFilter { names: vec![value.into()], uids: vec![users::own_uid()], ..Default::default() };
                jobs.extend(self.cluster()?.jobs(filter, Ended::None)?.iter().map(reference));
            } else {
                jobs.extend(split_ids(value).map(job_ref).collect::<Result<Vec<_>>>()?);
            }
        }
        ensure!(!jobs.is_empty(), "that names no job");
        Ok(jobs)
    }

    fn change(&self, jobs: &[JobRef], action: JobChange) -> Result<()> {
        fail_with(self.cluster()?.change(jobs, action)?)
    }
}

fn fail_with(mut refusals: Vec<(usize, Refusal)>) -> Result<()> {
    let last = refusals.pop();
    crate::cluster::report(&refusals);
    last.map_or(Ok(()), |(_, refusal)| Err(anyhow!(refusal.message)))
}

fn hold(session: &Session, jobs: &[String]) -> Result<()> {
    session.change(&session.jobs(jobs)?, JobChange::Hold)
}

fn suspend(session: &Session, jobs: &[String]) -> Result<()> {
    session.change(&session.jobs(jobs)?, JobChange::Suspend)
}

fn requeue(session: &Session, jobs: &[String], hold: bool) -> Result<()> {
    // A task that requeues its own job must learn that it worked, not die of the SIGTERM that follows.
    SigSet::from(Signal::SIGTERM).thread_block()?;
    fail_with(session.cluster()?.requeue(&session.jobs(jobs)?, hold)?)
}

/// The last one to be moved ends up first.
fn top(session: &Session, jobs: &[String]) -> Result<()> {
    let change = JobChange::Update(JobUpdate { top: true, ..JobUpdate::default() }.into());
    session.jobs(jobs)?.into_iter().rev().try_for_each(|job| session.change(&[job], change.clone()))
}

fn write_script(session: &Session, words: &[String]) -> Result<()> {
    let (id, path) = match words {
        [what, id] if what == "batch_script" => (id, format!("slurm-{id}.sh")),
        [what, id, path] if what == "batch_script" => (id, path.clone()),
        _ => bail!("write takes batch_script JOB [FILE]; for the configuration, use `rota config show`"),
    };
    let script = session.cluster()?.files(&job_ref(id)?)?.script;
    if path == "-" {
        let mut out = console::stdout();
        out.write_all(&script)?;
        return Ok(out.flush()?);
    }
    let file = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&path);
    file.and_then(|mut file| file.write_all(&script)).with_context(|| format!("cannot write {path}"))?;
    Ok(console::say(format_args!("batch script for job {id} written to {path}"))?)
}

fn wait_for_start(session: &Session, jobs: &[String]) -> Result<()> {
    let cluster = session.cluster()?;
    for job in session.jobs(jobs)? {
        let mut watch = cluster.client().watch(vec![job.clone()]);
        let mut state = JobState::Pending;
        while state == JobState::Pending {
            state = cluster.block_on(watch.next())?.map_or(JobState::Completed, |progress| progress.state);
        }
        ensure!(!state.has_ended(), "job {} has already ended", job.id);
    }
    Ok(())
}

fn completing(session: &Session, _: &[String]) -> Result<()> {
    let filter = JobFilter { states: vec![JobState::Completing], ..JobFilter::default() };
    let jobs = session.cluster()?.jobs(filter, Ended::None)?;
    Ok(jobs
        .iter()
        .try_for_each(|job| console::say(format_args!("JobId={} Nodes(COMPLETING)={}", job.id, job.node_list())))?)
}

fn ping(session: &Session, _: &[String]) -> Result<()> {
    let (cluster, began) = (session.cluster()?, Instant::now());
    let (status, latency) = (cluster.status()?, began.elapsed());
    let pings = status.members.iter().map(|member| Ping {
        controller: member.name.clone(),
        responds: member.role() != Role::Unreachable,
        leads: member.name == status.leader,
        latency,
    });
    if session.options.json {
        // The configuration would need a quorum.
        json::print(&Site::here(rota_model::Config { name: status.name.clone(), ..Default::default() }), pings)?;
    } else {
        for Ping { controller, responds, leads, .. } in pings {
            let (role, state) = (if leads { "primary" } else { "backup" }, if responds { "UP" } else { "DOWN" });
            console::say(format_args!("Slurmctld({role}) at {controller} is {state}"))?;
        }
    }
    ensure!(!status.leader.is_empty(), "no controller has a quorum behind it");
    Ok(())
}

fn help(_: &Session, _: &[String]) -> Result<()> {
    Ok(console::say(help_with_commands(&SYNTAX, COMMANDS))?)
}
