//! The Standard Workload Format of the Parallel Workloads Archive: comments after `;`, and 18 numbers for each job.

mod writing;

use std::collections::HashSet;

use rota_model::request::MEMORY;
use rota_model::units::KIB;
use rota_model::{Demand, Moment, Request, Scope, Seconds, TaskGroup, TimeLimit};

pub use self::writing::{write_swf, write_swf_gzipped};
use super::{LONGEST, Log, LoggedJob};
use crate::left_out::Why;

const FIELDS: usize = 18;
const NUMBER: usize = 0;
const SUBMIT: usize = 1;
const WAIT: usize = 2;
const RUN: usize = 3;
const ALLOCATED_PROCESSORS: usize = 4;
const PROCESSORS: usize = 7;
const LIMIT: usize = 8;
const KIB_PER_PROCESSOR: usize = 9;
const STATUS: usize = 10;
const USER: usize = 11;
const GROUP: usize = 12;
const EXECUTABLE: usize = 13;
const QUEUE: usize = 14;
const PARTITION: usize = 15;

/// Where the times of a log without `UnixStartTime` count from. The state gives the epoch itself other meanings.
const UNDATED: Moment = Moment::from_millis(Seconds::days(10_957).as_millis());

/// Some logs write no limit as a very large one.
const LONGEST_LIMIT: Seconds = Seconds::days(10 * 365);

#[derive(Debug)]
pub struct Source {
    pub max_nodes: Option<u64>,
    pub is_dated: bool,
    text: String,
}

/// Negative numbers are unknown.
type Record = [Option<u64>; FIELDS];

pub fn is_swf(text: &str) -> bool {
    text.lines().any(|line| record(line).is_some()) || header(text, "MaxProcs").is_some()
}

pub fn read(text: String) -> Log {
    let mut log = Log { cpus: header(&text, "MaxProcs"), ..Log::default() };
    let start = header(&text, "UnixStartTime").map(Seconds).filter(|&start| start <= LONGEST);
    let origin = start.map_or(UNDATED, |start| Moment::EPOCH + start);
    let mut whole_jobs = HashSet::new();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !is_comment(line)) {
        let job = match record(line) {
            None => Err(Why::Unreadable),
            // A job that was swapped out has a line for the whole, and then one for each part.
            Some(record) if is_part(&record) && whole_jobs.contains(&record[NUMBER]) => Err(Why::Repeated),
            Some(record) => {
                if !is_part(&record) {
                    whole_jobs.insert(record[NUMBER]);
                }
                job(&mut log, &record, origin, number)
            }
        };
        match job {
            Ok(job) => log.jobs.push(job),
            Err(why) => log.left_out.add(why, format_args!("line {number}"), None),
        }
    }
    log.swf = Some(Source { max_nodes: header(&text, "MaxNodes"), is_dated: start.is_some(), text });
    log
}

fn is_part(record: &Record) -> bool {
    matches!(record[STATUS], Some(2..=4))
}

fn is_comment(line: &str) -> bool {
    line.trim_start().chars().next().is_none_or(|first| first == ';' || first == '#')
}

/// The number in a comment such as `; MaxProcs: 1024 (512, 512)`, if it is above 0.
fn header(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let (name, value) = line.trim_start().strip_prefix(';')?.split_once(':')?;
        let number = value.split_whitespace().next()?.parse().ok()?;
        (name.trim().eq_ignore_ascii_case(key) && number > 0).then_some(number)
    })
}

fn record(line: &str) -> Option<Record> {
    let (mut record, mut words) = ([None; FIELDS], line.split_whitespace());
    for field in &mut record {
        let number: f64 = words.next()?.parse().ok().filter(|number: &f64| number.is_finite())?;
        *field = (number >= 0.0).then_some(number as u64);
    }
    [SUBMIT, WAIT, RUN].iter().all(|&field| record[field] <= Some(LONGEST.0)).then_some(record)
}

fn job(log: &mut Log, record: &Record, origin: Moment, line: usize) -> Result<LoggedJob, Why> {
    let positive = |field: usize| record[field].filter(|&number| number > 0);
    let name = |field: usize| record[field].map(|number| number.to_string());
    let submitted = origin + Seconds(record[SUBMIT].ok_or(Why::NoSubmitTime)?);
    let ran = Seconds(record[RUN].ok_or(Why::NeverRan)?);
    let processors = positive(PROCESSORS).or(positive(ALLOCATED_PROCESSORS)).ok_or(Why::NoCpus)?;
    let tasks = u32::try_from(processors).map_err(|_| Why::Unreadable)?;
    let limit = positive(LIMIT).map(Seconds).filter(|&limit| limit <= LONGEST_LIMIT);
    let memory = positive(KIB_PER_PROCESSOR).map(|kib| Demand::new(MEMORY, kib.saturating_mul(KIB), Scope::Cpu));
    let request = Request {
        groups: vec![TaskGroup { tasks, ..TaskGroup::default() }],
        demands: memory.into_iter().collect(),
        partitions: name(PARTITION).or(name(QUEUE)).into_iter().map(Into::into).collect(),
        time_limit: limit.map_or(TimeLimit::Unstated, TimeLimit::Of),
        ..Request::default()
    };
    Ok(LoggedJob {
        id: name(NUMBER).unwrap_or_default(),
        name: name(EXECUTABLE).unwrap_or_default(),
        user: name(USER).unwrap_or_default(),
        account: name(GROUP).map(Into::into),
        request: log.shared(request),
        submitted,
        started: record[WAIT].map(|wait| submitted + Seconds(wait)),
        ran,
        cpus: processors,
        line,
    })
}
