//! Writes a log in SWF, with the waits of a replay.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use rota_model::Moment;

use super::{ALLOCATED_PROCESSORS, FIELDS, GROUP, LIMIT, NUMBER, PARTITION, PROCESSORS, RUN, SUBMIT, USER, WAIT};
use super::{Record, is_comment, record};
use crate::Schedule;
use crate::logs::Log;

/// A job that was left out has a wait of -1.
pub fn write_swf(log: &Log, schedule: &Schedule, out: impl Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    let starts = log.jobs.iter().zip(&schedule.starts);
    let waits = starts.map(|(job, start)| start.map(|start| (start.at - job.submitted).as_secs()));
    match &log.swf {
        Some(source) => replace_waits(&source.text, log, waits, &mut out)?,
        None => convert(log, schedule.cpus, waits, &mut out)?,
    }
    out.flush()
}

pub fn write_swf_gzipped(log: &Log, schedule: &Schedule, out: impl Write) -> io::Result<()> {
    let mut packed = GzEncoder::new(out, Compression::default());
    write_swf(log, schedule, &mut packed)?;
    packed.try_finish()
}

/// Keeps the comments, the order of the lines, and the fields that a replay does not read.
fn replace_waits(
    text: &str,
    log: &Log,
    waits: impl Iterator<Item = Option<u64>>,
    out: &mut impl Write,
) -> io::Result<()> {
    let by_line: HashMap<_, _> = log.jobs.iter().map(|job| job.line).zip(waits).collect();
    for (number, line) in (1..).zip(text.lines()) {
        if is_comment(line) || record(line).is_none() {
            writeln!(out, "{line}")?;
            continue;
        }
        let wait = field(by_line.get(&number).copied().flatten());
        let mut words: Vec<_> = line.split_whitespace().collect();
        words[WAIT] = &wait;
        writeln!(out, "{}", words.join(" "))?;
    }
    Ok(())
}

fn convert(log: &Log, cpus: u64, waits: impl Iterator<Item = Option<u64>>, out: &mut impl Write) -> io::Result<()> {
    let origin = log.jobs.first().map_or(Moment::EPOCH, |job| job.submitted);
    writeln!(out, "; Version: 2.2\n; Conversion: rota replay")?;
    writeln!(out, "; UnixStartTime: {}\n; MaxProcs: {cpus}", origin.as_secs())?;
    let [mut users, mut accounts, mut partitions] = <[Numbering; 3]>::default();
    for (number, (job, wait)) in (1..).zip(log.jobs.iter().zip(waits)) {
        let mut record: Record = [None; FIELDS];
        record[NUMBER] = Some(number);
        record[SUBMIT] = Some((job.submitted - origin).as_secs());
        record[WAIT] = wait;
        record[RUN] = Some(job.ran.0);
        record[ALLOCATED_PROCESSORS] = Some(job.cpus);
        record[PROCESSORS] = Some(job.cpus);
        record[LIMIT] = job.request.time_limit.length().map(|limit| limit.0);
        record[USER] = Some(users.number(&job.user));
        record[GROUP] = job.account.as_ref().map(|account| accounts.number(account));
        record[PARTITION] = job.request.partitions.first().map(|partition| partitions.number(partition));
        writeln!(out, "{}", record.map(field).join(" "))?;
    }
    Ok(())
}

fn field(number: Option<u64>) -> String {
    number.map_or("-1".into(), |number| number.to_string())
}

/// SWF has no names. It numbers them from 1, in the order in which they first appear.
#[derive(Default)]
struct Numbering<'a>(HashMap<&'a str, u64>);

impl<'a> Numbering<'a> {
    fn number(&mut self, name: &'a str) -> u64 {
        let next = self.0.len() as u64 + 1;
        *self.0.entry(name).or_insert(next)
    }
}
