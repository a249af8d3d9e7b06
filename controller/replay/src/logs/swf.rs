//! The Standard Workload Format of the Parallel Workloads Archive: comments after `;`, and 18 numbers for each job.

use std::collections::HashMap;
use std::io::{self, Write};

use rota_model::request::MEMORY;
use rota_model::units::KIB;
use rota_model::{Demand, Moment, Request, Scope, Seconds, TaskGroup, TimeLimit};

use super::{Log, LoggedJob};
use crate::Schedule;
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
const USER: usize = 11;
const GROUP: usize = 12;
const EXECUTABLE: usize = 13;
const QUEUE: usize = 14;
const PARTITION: usize = 15;

/// Where the times of a log without `UnixStartTime` count from. The state gives the epoch itself other meanings.
const UNDATED: Moment = Moment::from_millis(Seconds::days(10_957).as_millis());

#[derive(Debug)]
pub struct Source {
    pub max_procs: Option<u64>,
    pub max_nodes: Option<u64>,
    text: String,
}

/// Negative numbers are unknown.
type Record = [Option<u64>; FIELDS];

pub fn read(text: String) -> Log {
    let mut log = Log::default();
    let origin = header(&text, "UnixStartTime").map_or(UNDATED, |seconds| Moment::EPOCH + Seconds(seconds));
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !is_comment(line)) {
        match record(line).ok_or(Why::Unreadable).and_then(|record| job(&mut log, &record, origin, number)) {
            Ok(job) => log.jobs.push(job),
            Err(why) => log.left_out.add(why, format_args!("line {number}"), None),
        }
    }
    log.swf = Some(Source { max_procs: header(&text, "MaxProcs"), max_nodes: header(&text, "MaxNodes"), text });
    log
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
    Some(record)
}

fn job(log: &mut Log, record: &Record, origin: Moment, line: usize) -> Result<LoggedJob, Why> {
    let positive = |field: usize| record[field].filter(|&number| number > 0);
    let name = |field: usize| record[field].map(|number| number.to_string());
    let submitted = origin + Seconds(record[SUBMIT].ok_or(Why::NoSubmitTime)?);
    let ran = Seconds(record[RUN].ok_or(Why::NeverRan)?);
    let processors = positive(PROCESSORS).or(positive(ALLOCATED_PROCESSORS)).ok_or(Why::NoCpus)?;
    let memory = positive(KIB_PER_PROCESSOR).map(|kib| Demand::new(MEMORY, kib.saturating_mul(KIB), Scope::Cpu));
    let request = Request {
        groups: vec![TaskGroup { tasks: processors.try_into().unwrap_or(u32::MAX), ..TaskGroup::default() }],
        demands: memory.into_iter().collect(),
        partitions: name(PARTITION).or(name(QUEUE)).into_iter().map(Into::into).collect(),
        time_limit: positive(LIMIT).map_or(TimeLimit::Unstated, |limit| TimeLimit::Of(Seconds(limit))),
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
        line,
    })
}

/// The log with the waits of `schedule`. A job that was left out has a wait of -1.
pub fn write_swf(log: &Log, schedule: &Schedule, out: &mut impl Write) -> io::Result<()> {
    let Some(source) = &log.swf else { return Ok(()) };
    let starts = log.jobs.iter().zip(&schedule.starts);
    let waits: HashMap<_, _> =
        starts.filter_map(|(job, start)| Some((job.line, (start.as_ref()?.at - job.submitted).as_secs()))).collect();
    for (number, line) in (1..).zip(source.text.lines()) {
        if is_comment(line) || record(line).is_none() {
            writeln!(out, "{line}")?;
            continue;
        }
        let wait = waits.get(&number).map_or("-1".into(), u64::to_string);
        let mut words: Vec<_> = line.split_whitespace().collect();
        words[WAIT] = &wait;
        writeln!(out, "{}", words.join(" "))?;
    }
    Ok(())
}
