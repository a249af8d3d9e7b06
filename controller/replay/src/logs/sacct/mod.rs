//! The output of `sacct -P` or `-p`, from Slurm or from rota: a line of headings, and one for each job and step.

mod rows;
mod values;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rota_model::policy::GROUP_MARK;
use rota_model::request::{GPU, MEMORY};
use rota_model::{AccountName, Demand, JobTerms, Moment, Request, Scope, Seconds, TaskGroup, TimeLimit};

pub use self::rows::Header;
use self::rows::{Column, Row};
use self::values::Tres;
use super::{Log, LoggedJob};
use crate::left_out::Why;

pub const ADVICE: &str = "run SLURM_TIME_FORMAT=%s sacct -aXDP -S YYYY-MM-DD \
    -o JobID,User,Group,Account,QOS,Partition,Submit,Eligible,Start,End,State,Timelimit,ReqTRES,AllocTRES";

const CPU_COUNTS: [Column; 3] = [Column::AllocCpus, Column::NCpus, Column::ReqCpus];
const NODE_COUNTS: [Column; 3] = [Column::AllocNodes, Column::NNodes, Column::ReqNodes];

/// A column, and those that can stand in for it.
const NEEDED: [(&str, &[Column]); 5] = [
    ("JobID", &[Column::JobId, Column::JobIdRaw]),
    ("Submit", &[Column::Submit, Column::Eligible]),
    ("Start", &[Column::Start]),
    ("End", &[Column::End, Column::Elapsed, Column::ElapsedRaw]),
    ("AllocTRES", &[Column::AllocTres, Column::ReqTres, Column::AllocCpus, Column::NCpus, Column::ReqCpus]),
];

/// Why a row gives no job, and what more can be said.
struct Unusable(Why, Option<String>);

impl From<Why> for Unusable {
    fn from(why: Why) -> Self {
        Self(why, None)
    }
}

pub fn read(header: &Header, text: &str) -> Result<Log> {
    ensure!(!header.is_padded(), "sacct cuts its columns short without -P; {ADVICE}");
    let missing = NEEDED.iter().filter(|(_, columns)| !columns.iter().any(|&column| header.has(column)));
    let missing: Vec<_> = missing.map(|(name, _)| *name).collect();
    ensure!(missing.is_empty(), "it lacks sacct's {}; {ADVICE}", missing.join(", "));

    let mut log = Log::default();
    // Listings of two months both have a job that ran across their border, and the later knows more.
    let mut runs = BTreeMap::new();
    for (line, row) in header.rows(text) {
        let Some(row) = row else {
            let cause = "it has not as many fields as there are headings".into();
            log.left_out.add(Why::Unreadable, format_args!("line {line}"), Some(cause));
            continue;
        };
        let id = row.first(&[Column::JobId, Column::JobIdRaw]);
        let is_step = id.contains('.');
        if is_step {
            continue;
        }
        let run = [row.get(Column::Cluster), id, row.get(Column::Start)];
        if let Some((earlier, _)) = runs.insert(run, (line, job(&mut log, header, &row, line))) {
            log.left_out.add(Why::Repeated, format_args!("line {earlier}"), None);
        }
    }
    let mut runs: Vec<_> = runs.into_values().collect();
    runs.sort_by_key(|(line, _)| *line);
    for (line, job) in runs {
        match job {
            Ok(job) => log.jobs.push(job),
            Err(Unusable(why, cause)) => log.left_out.add(why, format_args!("line {line}"), cause),
        }
    }
    log.submit_attempts_in_turn();
    Ok(log)
}

fn job(log: &mut Log, header: &Header, row: &Row, line: usize) -> Result<LoggedJob, Unusable> {
    let (started, ran) = run(header, row)?;
    // A job that waits for another, or for its begin time, does not wait for the scheduler.
    let eligible = value(row, Column::Eligible, values::moment)?;
    let submitted = value(row, Column::Submit, values::moment)?.max(eligible).ok_or(Why::NoSubmitTime)?;
    let request = request(row)?;
    Ok(LoggedJob {
        id: row.first(&[Column::JobId, Column::JobIdRaw]).into(),
        name: row.get(Column::JobName).into(),
        user: row.first(&[Column::User, Column::Uid]).into(),
        account: AccountName::new(row.get(Column::Account)),
        cpus: request.least().cpus,
        request: log.shared(request),
        submitted: submitted.min(started),
        started: Some(started),
        ran,
        line,
    })
}

/// `None` if the column is missing, or says that it does not know.
fn value<T>(row: &Row, column: Column, parse: fn(&str) -> Option<T>) -> Result<Option<T>, Unusable> {
    let text = row.get(column);
    if values::is_unknown(text) {
        return Ok(None);
    }
    let unreadable = || Unusable(Why::Unreadable, Some(format!("{column:?} is {text:?}")));
    parse(text).map(Some).ok_or_else(unreadable)
}

/// When it started, and for how long it ran.
fn run(header: &Header, row: &Row) -> Result<(Moment, Seconds), Unusable> {
    let state = row.get(Column::State).to_ascii_uppercase();
    let started = value(row, Column::Start, values::moment)?.filter(|_| state != "PENDING").ok_or(Why::NeverRan)?;
    let ended = value(row, Column::End, values::moment)?;
    if ["RUNNING", "SUSPENDED"].contains(&&*state) || (ended.is_none() && header.has(Column::End)) {
        return Err(Why::StillRunning.into());
    }
    let elapsed = value(row, Column::Elapsed, values::length)?.or(value(row, Column::ElapsedRaw, values::seconds)?);
    let ran = elapsed.or(ended.map(|ended| Seconds::from(ended - started))).ok_or(Why::NeverRan)?;
    // For a job that was cancelled in the queue, the start is the time of that.
    let held_nothing = match header.has(Column::AllocTres) {
        true => row.get(Column::AllocTres).is_empty(),
        false => state.starts_with("CANCELLED") || row.get(Column::NodeList).eq_ignore_ascii_case("None assigned"),
    };
    if held_nothing && ran == Seconds(0) {
        return Err(Why::NeverRan.into());
    }
    Ok((started, ran))
}

/// The job asks for what it held, since no column shows options such as `--exclusive`.
fn request(row: &Row) -> Result<Request, Unusable> {
    let held = value(row, Column::AllocTres, Tres::parse)?.unwrap_or_default();
    let asked = value(row, Column::ReqTres, Tres::parse)?.unwrap_or_default();
    let count = |of: fn(&Tres) -> Option<u32>, columns: [Column; 3]| -> Result<_, Unusable> {
        let mut counts = vec![of(&held)];
        for column in columns {
            counts.push(value(row, column, values::count)?);
        }
        Ok(counts.into_iter().chain([of(&asked)]).flatten().find(|&count| count > 0))
    };
    let cpus = count(|tres| tres.cpus, CPU_COUNTS)?.ok_or(Why::NoCpus)?;
    let nodes = count(|tres| tres.nodes, NODE_COUNTS)?.unwrap_or(0).min(cpus);

    let total_memory = held.memory.or(asked.memory).map(|bytes| Demand::new(MEMORY, bytes.0, Scope::Job));
    let memory = total_memory.or(value(row, Column::ReqMem, values::memory)?).filter(|demand| demand.amount > 0);
    let mut demands = Vec::from_iter(memory);
    if let Some(gpus) = held.gpus.or(asked.gpus).filter(|&gpus| gpus > 0) {
        // The type that it happened to get is no demand.
        let resource = asked.gpu_type.as_ref().map_or(GPU.into(), |kind| format!("{GPU}:{kind}"));
        demands.push(match nodes > 0 && gpus.is_multiple_of(nodes) {
            true => Demand::new(&resource, (gpus / nodes).into(), Scope::Node),
            false => Demand::new(&resource, gpus.into(), Scope::Job),
        });
    }
    let licences = if held.licences.is_empty() { &asked.licences } else { &held.licences };
    demands.extend(licences.iter().map(|(name, count)| Demand::new(name, (*count).into(), Scope::Job)));

    let limit = value(row, Column::Timelimit, values::length)?.or(value(row, Column::TimelimitRaw, values::minutes)?);
    Ok(Request {
        groups: vec![TaskGroup { tasks: cpus, min_nodes: nodes, ..TaskGroup::default() }],
        demands,
        partitions: rota_dialects::spelling::items(row.get(Column::Partition)).map(Into::into).collect(),
        time_limit: limit.filter(|&limit| values::is_a_limit(limit)).map_or(TimeLimit::Unstated, TimeLimit::Of),
        terms: terms(row),
        ..Request::default()
    })
}

/// The log knows only the job's own group, of all that its user is in.
fn terms(row: &Row) -> JobTerms {
    let stated = |column| Some(row.get(column)).filter(|text| !text.is_empty());
    let groups = Vec::from_iter(stated(Column::Group).map(|group| format!("{GROUP_MARK}{group}")));
    JobTerms { qos: stated(Column::Qos).map(Into::into), groups, ..JobTerms::default() }
}
