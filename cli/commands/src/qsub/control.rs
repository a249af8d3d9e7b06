//! `qdel`, `qhold`, `qrls`, `qsig`, `qrerun` and `qalter`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rota_dialects::flags::{CommandSyntax, Flag, Style};
use rota_dialects::qsub::{self, Site, ids};
use rota_dialects::spelling::items;
use rota_dialects::{array, flags, signal};
use rota_model::{
    Dialect, Indices, JobChange, JobFilter, JobRef, JobState, RefusalKind, RequeueJob, Signal, SignalTarget,
};

use super::pbs::{FINISHED, UNKNOWN_JOB};
use super::{Server, probe, syntax};
use crate::cluster::{Ended, reference};
use crate::{caller, console, users};

const JOBS: &str = "JOB...";
pub(super) const QDEL: CommandSyntax<Options> = syntax("qdel", Style::Pbs, JOBS, "Cancels jobs.", &[WHICH, DELETING]);
pub(super) const QHOLD: CommandSyntax<Options> =
    syntax("qhold", Style::Pbs, JOBS, "Keeps jobs from starting.", &[WHICH, HOLDING]);
const QRLS: CommandSyntax<Options> = syntax("qrls", Style::Pbs, JOBS, "Lets held jobs start.", &[WHICH, HOLDING]);

pub(super) const QSIG: CommandSyntax<Options> =
    syntax("qsig", Style::Pbs, JOBS, "Sends a signal to running jobs.", &[WHICH, SIGNALLING]);
pub(super) const QRERUN: CommandSyntax<Options> =
    syntax("qrerun", Style::Pbs, JOBS, "Stops running jobs, and queues them again.", &[WHICH, RERUNNING]);

const WHICH: &[Flag<Options>] = flags! { |o, v|
    "-t INDICES", "only these tasks of the arrays" => { o.tasks = array::indices(v)? };
    "-u USERS", "all jobs of these users; * is everyone" => { o.users.extend(v.list()) };
};

const DELETING: &[Flag<Options>] = flags! { |o, v|
    "-f", "a job on a silent node is cancelled, and stays listed until that node is given up" => (Ignored);
    "-p", "a job on a silent node is cancelled, and stays listed until that node is given up" => (Ignored);
    "-a", "qdel never waits for the job to end" => (Moot);
    "-W DELAY|force", "SIGKILL follows SIGTERM after the cluster's kill_wait" => (Ignored);
    "-x", "the history keeps every job for the time that the cluster sets" => (Ignored);
    "-m MESSAGE", "the job's record says who cancelled it" => (Ignored);
};

const HOLDING: &[Flag<Options>] = flags! { |o, v|
    "-h TYPES", "u; with any other type it warns, since a job has only one hold" => { o.hold_types = v.string() };
};

const SIGNALLING: &[Flag<Options>] = flags! { |o, v|
    "-s SIGNAL", "sent to every process, and TERM by default; for operators, also suspend and resume"
        => { o.action = Some(signalling(v)?) };
    "-a", "qsig never waits for the job" => (Moot);
};

const RERUNNING: &[Flag<Options>] = flags! { |o, v|
    "-f", "a job on a silent node runs again once that node is given up" => (Ignored);
    "-W force", "a job on a silent node runs again once that node is given up" => (Ignored);
};

fn signalling(word: &str) -> Result<JobChange> {
    let number = match &*word.to_ascii_lowercase() {
        "suspend" | "admin-suspend" => return Ok(JobChange::Suspend),
        "resume" | "admin-resume" => return Ok(JobChange::Resume),
        "0" | "null" | "signull" => 0,
        _ => signal::parse(word)?,
    };
    Ok(JobChange::Signal(Signal { number, target: SignalTarget::All, step: None }))
}

#[derive(Default)]
pub(super) struct Options {
    /// In place of the command's usual one.
    action: Option<JobChange>,
    tasks: Indices,
    users: Vec<String>,
    hold_types: String,
}

pub fn qdel(arguments: Vec<OsString>) -> Result<ExitCode> {
    change(&QDEL, arguments, JobChange::Cancel)
}

pub fn qhold(arguments: Vec<OsString>) -> Result<ExitCode> {
    change(&QHOLD, arguments, JobChange::Hold)
}

pub fn qrls(arguments: Vec<OsString>) -> Result<ExitCode> {
    change(&QRLS, arguments, JobChange::Release)
}

pub fn qsig(arguments: Vec<OsString>) -> Result<ExitCode> {
    change(&QSIG, arguments, signalling("TERM")?)
}

pub fn qrerun(arguments: Vec<OsString>) -> Result<ExitCode> {
    change(&QRERUN, arguments, JobChange::Requeue(RequeueJob::default()))
}

fn change(syntax: &CommandSyntax<Options>, arguments: Vec<OsString>, action: JobChange) -> Result<ExitCode> {
    let server = Server::connect(|_| probe(syntax, &arguments))?;
    let (options, operands) = caller::parse(syntax, arguments)?;
    ensure!(!operands.is_empty() || !options.users.is_empty(), "name a job");
    if !["", "u"].contains(&&*options.hold_types) {
        let rule = "a hold is the user's, or on another's job the administrator's";
        console::warn(format_args!("-h {} is ignored: {rule}", options.hold_types));
    }
    let mut jobs = server.jobs_called(&operands, &options.users)?;
    if !options.tasks.is_empty() {
        for job in &mut jobs {
            job.indices.clone_from(&options.tasks);
        }
    }

    let action = options.action.unwrap_or(action);
    let exists_in_grid_engine = matches!(action, JobChange::Cancel | JobChange::Hold | JobChange::Release);
    let is_grid_engine = server.dialect == Dialect::GridEngine && exists_in_grid_engine;
    let filter =
        JobFilter { jobs: jobs.clone(), states: vec![JobState::Running, JobState::Suspended], ..JobFilter::default() };
    let running =
        if is_grid_engine && !jobs.is_empty() { server.cluster.jobs(filter, Ended::None)? } else { Vec::new() };
    let refusals = server.cluster.change(&jobs, action.clone())?;
    let done = jobs.iter().enumerate().filter(|(position, _)| refusals.iter().all(|(refused, _)| refused != position));
    if is_grid_engine {
        for (_, job) in done {
            let (user, label) = (users::own_name(), array::label(job).replace('_', ".").replace(['[', ']'], ""));
            console::say(match action {
                JobChange::Cancel if running.iter().any(|it| reference(it).id == job.id) => {
                    format!("{user} has registered the job {label} for deletion")
                }
                JobChange::Cancel => format!("{user} has deleted job {label}"),
                _ => format!("modified hold of job {label}"),
            })?;
        }
    }
    let mut status = 0;
    for (position, refusal) in refusals {
        let id = jobs[position].id;
        let (code, message) = match refusal.kind {
            RefusalKind::NotFound | RefusalKind::AlreadyEnded if is_grid_engine => {
                (1, format!("denied: job \"{id}\" does not exist"))
            }
            RefusalKind::NotFound => (UNKNOWN_JOB, format!("Unknown Job Id {id}.{}", server.config.name)),
            RefusalKind::AlreadyEnded => (FINISHED, format!("Job has finished {id}.{}", server.config.name)),
            _ => (1, refusal.message),
        };
        console::note(message);
        status = code;
    }
    Ok(status.into())
}

pub fn qalter(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (caller, mut arguments) = (caller::current()?, caller::words(arguments));
    // Here `-h` has a value, unlike in `qsub`: Grid Engine's capitals and PBS's `n` release.
    let at = arguments.windows(2).position(|pair| pair[0] == "-h" && pair[1].iter().all(|it| b"usonUSO".contains(it)));
    let holds =
        at.and_then(|at| arguments.drain(at..at + 2).next_back()).map(|it| it.iter().all(|it| b"uso".contains(it)));
    let syntax_of =
        |dialect| CommandSyntax { name: "qalter", operands: JOBS, about: "Changes jobs.", ..qsub::syntax(dialect) };
    if arguments.iter().any(|word| word == "--help" || word == "-help") {
        return Ok(console::say(syntax_of(qsub::default_dialect(&caller.environment, None)?).help())
            .map(|()| ExitCode::SUCCESS)?);
    }
    let mut server = Server::connect(|dialect| qsub::Options::parse(dialect, &caller, &arguments).map(drop))?;
    server.dialect = qsub::dialect_of(&caller, &arguments, None, Some(&server.config))?;
    let options = qsub::Options::parse(server.dialect, &caller, &arguments)?;
    let states_a_change = arguments.len() > options.operands.len();
    ensure!(
        !options.operands.is_empty() && (states_a_change || holds.is_some()),
        "name a change and a job, as in: qalter -N name 7"
    );
    options.warnings.iter().for_each(console::warn);

    let site = Site { config: Some(&server.config), jobs_named: &|pattern| server.cluster.own_jobs_named(pattern) };
    let jobs = server.jobs_called(&options.operands.iter().map(ToString::to_string).collect::<Vec<_>>(), &[])?;
    let mut has_failed = false;
    if states_a_change {
        for job in &jobs {
            match server.cluster.amend(job, |job| options.amend(&job.spec, site)) {
                Ok(()) if server.dialect == Dialect::GridEngine => {
                    console::say(format_args!("modified job {}", job.id))?
                }
                Ok(()) => {}
                Err(error) => {
                    console::error(error);
                    has_failed = true;
                }
            }
        }
    }
    if let Some(holds) = holds {
        let action = if holds { JobChange::Hold } else { JobChange::Release };
        has_failed |= !crate::cluster::report(&server.cluster.change(&jobs, action)?);
    }
    Ok(u8::from(has_failed).into())
}

impl Server {
    /// Ids, `all` for the caller's jobs, or as in Grid Engine the names of these.
    pub(super) fn jobs_called(&self, operands: &[String], users: &[String]) -> Result<Vec<JobRef>> {
        ensure!(operands.iter().all(|list| items(list).next().is_some()), "a job id is empty");
        let mut jobs = Vec::new();
        if operands.is_empty() {
            let uids = if users.iter().any(|user| user == "*") { Vec::new() } else { users::uids(users)? };
            jobs.extend(
                self.cluster.jobs(JobFilter { uids, ..JobFilter::default() }, Ended::None)?.iter().map(reference),
            );
        }
        for word in
            operands.iter().flat_map(|list| if list.contains('[') { vec![&**list] } else { items(list).collect() })
        {
            match ids::job_ref(word) {
                Ok(job) => jobs.push(job),
                Err(_) if word.eq_ignore_ascii_case("all") => jobs.extend(self.named("*")?),
                Err(error) => {
                    let named = self.named(word)?;
                    ensure!(!named.is_empty(), "{error}, nor the name of one of your jobs");
                    jobs.extend(named);
                }
            }
        }
        Ok(jobs)
    }

    fn named(&self, pattern: &str) -> Result<Vec<JobRef>> {
        Ok(self.cluster.own_jobs_named(pattern)?.into_iter().map(JobRef::whole).collect())
    }
}
