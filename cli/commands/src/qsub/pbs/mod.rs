//! `qstat` as Torque and PBS Pro print it, and the commands that only they have.

mod job_attributes;
mod listed_job;
mod nodes;
pub(super) mod pbsdsh;
pub(super) mod qselect;
mod queues;
mod tables;
pub(super) mod tracejob;

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use listed_job::ListedJob;

#[cfg(test)]
pub(super) use nodes::SYNTAX as PBSNODES;
pub use nodes::pbsnodes;
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag, Style};
use rota_dialects::qsub::ids;
use rota_dialects::spelling::{choose, items};
use rota_model::text::printable;
use rota_model::{Bytes, Dialect, JobFilter, JobRef, Moment, PartitionName, Uid};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;

use super::{Server, syntax, xml};
use crate::cluster::Ended;
use crate::{caller, clock, console, users};

/// The exit codes that scripts test for.
pub const UNKNOWN_JOB: u8 = 153;
pub const FINISHED: u8 = 35;

pub(super) fn qstat_syntax(dialect: Dialect) -> CommandSyntax<Options> {
    let tables: &[_] = if dialect == Dialect::PbsPro { &[PBS_PRO, OPTIONS] } else { &[TORQUE, OPTIONS] };
    syntax("qstat", Style::Pbs, "[JOB|QUEUE|@SERVER...]", "Lists jobs, queues or the server.", tables)
}

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-f", "every attribute" => { o.full = true };
    "-a", "the table of what jobs asked for" => { o.is_detailed = true };
    "-u USERS", "that table, for these users" => { (o.uids, o.is_detailed) = (uids(v)?, true) };
    "-r", "that table, for running jobs" => { (o.states, o.is_detailed) = ("RBE", true) };
    "-i", "that table, for jobs that wait" => { (o.states, o.is_detailed) = ("QHW", true) };
    "-n", "that table, with each job's nodes" => { (o.with_nodes, o.is_detailed) = (true, true) };
    "-s", "that table, with why each job waits" => { (o.with_comment, o.is_detailed) = (true, true) };
    "-1", "one line for each job or attribute" => { o.one_line = true };
    "-t", "each task of an array" => { o.unfold = true };
    "-Q", "lists queues" => { o.subject = Subject::Queues };
    "-q", "lists queues with their limits" => { o.subject = Subject::Limits };
    "-B", "shows the server" => { o.subject = Subject::Server };
    "-w", "whole names in tables; ids are never cut, nor attributes wrapped" => { o.is_wide = true };
    "-e", "every queue runs jobs" => (Moot);
};

const TORQUE: &[Flag<Options>] = flags! { |o, v|
    "-x", "every attribute, as XML" => { (o.full, o.form) = (true, Form::Xml) };
    "-c", "leaves out jobs that have ended" => { o.states = "QHWRE" };
    "-l", "whole names in tables" => { o.is_wide = true };
};

const PBS_PRO: &[Flag<Options>] = flags! { |o, v|
    "-x", "also jobs that have ended" => { o.history = true };
    "-H", "only those, in the table of -a" => { (o.history, o.states, o.is_detailed) = (true, "FX", true) };
    "-J", "only arrays" => { o.only_arrays = true };
    "-F json", "with -f, prints JSON" => { o.form = choose(v, &[("json", Form::Json)])? };
};

/// `ada,bob@host`.
fn uids(list: &str) -> Result<Vec<Uid>> {
    items(list).map(|user| users::uid(user.split('@').next().unwrap_or(user))).collect()
}

#[derive(Default)]
pub(super) struct Options {
    subject: Subject,
    form: Form,
    full: bool,
    is_detailed: bool,
    with_nodes: bool,
    with_comment: bool,
    one_line: bool,
    is_wide: bool,
    unfold: bool,
    history: bool,
    only_arrays: bool,
    uids: Vec<Uid>,
    /// Letters. None means all.
    states: &'static str,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Subject {
    #[default]
    Jobs,
    Queues,
    Limits,
    Server,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Form {
    #[default]
    Text,
    Json,
    Xml,
}

pub(super) fn qstat(server: &Server, arguments: Vec<OsString>) -> Result<ExitCode> {
    let (options, operands) = caller::parse(&qstat_syntax(server.dialect), arguments)?;
    let (mut jobs, mut queues) = (Vec::new(), Vec::new());
    if options.subject != Subject::Server {
        for operand in &operands {
            match operand.split('@').next().unwrap_or_default() {
                "" => {}
                queue if server.config.partition(queue).is_some() => queues.push(queue.into()),
                word => {
                    ensure!(word.starts_with(|c: char| c.is_ascii_digit()), "Unknown queue {word}");
                    jobs.push(ids::job_ref(operand)?);
                }
            }
        }
    }
    if options.subject != Subject::Jobs {
        return queues::print(server, &options, &queues).map(|()| ExitCode::SUCCESS);
    }
    let (mut entries, status) = options.entries(server, &jobs, queues)?;
    entries.retain(|entry| options.states.is_empty() || options.states.contains(entry.state));
    entries.retain(|entry| !options.only_arrays || entry.job.array.is_some());
    let is_full = options.full || options.form == Form::Json;
    for array in entries.iter_mut().filter(|entry| is_full && entry.counts.is_some()) {
        server.cluster.fill_in_ranges(std::slice::from_mut(&mut array.job))?;
    }
    if is_full || !jobs.is_empty() {
        server.cluster.add_live_usage(entries.iter_mut().filter(|it| it.counts.is_none()).map(|it| &mut it.job));
    }
    let each = entries.iter().flat_map(ListedJob::each_task);
    match (is_full, options.is_detailed) {
        (true, _) => {
            let records = each.map(|entry| (entry.id(server), entry.attributes(server)));
            print_records(server, options.form, ["Job Id: ", "Jobs", "Job", "Job_Id"], records)?;
        }
        _ if entries.is_empty() => {}
        (_, true) => tables::detailed(server, &options, each)?,
        (_, false) => tables::brief(server, &options, each)?,
    }
    Ok(status.into())
}

impl Options {
    /// Also reports the named jobs that it cannot list, and gives the exit status for that.
    fn entries(
        &self,
        server: &Server,
        named: &[JobRef],
        partitions: Vec<PartitionName>,
    ) -> Result<(Vec<ListedJob>, u8)> {
        let is_torque = server.dialect != Dialect::PbsPro;
        let ended = match () {
            _ if self.history => Ended::Since(Moment::EPOCH),
            _ if is_torque && (self.full || !named.is_empty()) => Ended::Recently,
            _ => Ended::None,
        };
        let filter = JobFilter { jobs: named.into(), uids: self.uids.clone(), partitions, ..JobFilter::default() };
        let entries = ListedJob::all(server.cluster.jobs(filter, ended)?, server.dialect, self.unfold, named);
        let mut status = 0;
        for job in named.iter().filter(|job| !entries.iter().any(|entry| entry.is_of(job.id))) {
            let id = format!("{}.{}", job.id, server.config.name);
            status = match server.cluster.job(job) {
                Ok(records) if records.iter().any(|it| !it.state.has_ended()) => continue,
                Ok(_) if !is_torque => {
                    console::note(format_args!(
                        "{id} Job has finished, use -x or -H to obtain historical job information"
                    ));
                    FINISHED
                }
                Err(error) if error.is::<rota_rpc::CallError>() => return Err(error),
                _ => {
                    console::note(format_args!("Unknown Job Id {id}"));
                    UNKNOWN_JOB
                }
            };
        }
        Ok((entries, status))
    }
}

/// Prints named sets of attributes. `words` are what comes before a name in text, the key of them
/// all in JSON, and in XML the element of one and that of its name.
fn print_records(
    server: &Server,
    form: Form,
    [before_name, json_key, element, name_element]: [&str; 4],
    records: impl Iterator<Item = (String, impl Serialize)>,
) -> Result<()> {
    let records = records.map(|(name, attributes)| {
        (name, serde_json::to_value(attributes).expect("attributes have only strings as keys"))
    });
    let mut out = console::stdout();
    match form {
        Form::Text => {
            for (name, attributes) in records {
                writeln!(out, "{before_name}{name}")?;
                write_attributes(&mut out, if before_name.is_empty() { "     " } else { "    " }, &attributes)?;
                writeln!(out)?;
            }
        }
        Form::Json => {
            let mut serializer = serde_json::Serializer::pretty(&mut out);
            let mut all = serializer.serialize_map(None)?;
            all.serialize_entry("timestamp", &clock::now().as_secs())?;
            all.serialize_entry("pbs_version", rota_proto::VERSION)?;
            all.serialize_entry("pbs_server", &server.config.name)?;
            let records = records.map(|(name, attributes)| (name, without_nulls(attributes)));
            all.serialize_entry(json_key, &Streamed(RefCell::new(records))).map_err(io::Error::from)?;
            all.end()?;
            writeln!(out)?;
        }
        Form::Xml => {
            let each = records.map(|(name, attributes)| {
                let name = [(name_element.to_owned(), name.into())];
                name.into_iter().chain(attributes.as_object().cloned().unwrap_or_default()).collect::<Value>()
            });
            write!(out, "{}<Data>", xml::DECLARATION)?;
            xml::write_each(&mut out, element, each, None)?;
            writeln!(out, "</Data>")?;
        }
    }
    Ok(out.flush()?)
}

/// A JSON object that is written while its members are made.
struct Streamed<I>(RefCell<I>);

impl<I: Iterator<Item = (String, Value)>> Serialize for Streamed<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(&mut *self.0.borrow_mut())
    }
}

fn write_attributes(out: &mut impl Write, prefix: &str, attributes: &Value) -> io::Result<()> {
    attributes.as_object().into_iter().flatten().try_for_each(|(name, value)| match value {
        Value::Null => Ok(()),
        Value::Object(_) => write_attributes(out, &format!("{prefix}{name}."), value),
        _ => writeln!(out, "{prefix}{name} = {}", printable(&xml::plain(value))),
    })
}

fn without_nulls(value: Value) -> Value {
    let Value::Object(members) = value else { return value };
    members.into_iter().filter(|(_, it)| !it.is_null()).map(|(key, it)| (key, without_nulls(it))).collect()
}

/// `954mb`: in the largest unit that is exact.
fn size(Bytes(bytes): Bytes) -> String {
    let exact = rota_dialects::quantity::exact_size(bytes).to_lowercase();
    if exact.ends_with('b') { exact } else { exact + "b" }
}

fn kibibytes(Bytes(bytes): Bytes) -> String {
    format!("{}kb", bytes / rota_model::units::KIB)
}
