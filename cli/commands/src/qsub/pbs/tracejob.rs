//! `tracejob`: what has happened to a job, from the cluster's events.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use rota_dialects::flags::{CommandSyntax, Flag, Style};
use rota_dialects::qsub::ids;
use rota_dialects::time::hours_clock;
use rota_dialects::{array, flags};
use rota_model::text::printable;
use rota_model::{Event, Indices, Job, Moment};

use super::job_attributes::exit_status;
use super::kibibytes;
use crate::facts::JobFacts;
use crate::output::words;
use crate::qsub::{Server, probe, syntax};
use crate::{caller, clock, console};

pub(in crate::qsub) const SYNTAX: CommandSyntax<Options> =
    syntax("tracejob", Style::Pbs, "JOB...", "Prints what has happened to jobs.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-a", "leaves out the lines with the exit status and the use" => { o.omits_accounting = true };
    "-s", "leaves out the events" => { o.omits_events = true };
    "-n DAYS", "the whole history is searched" => (Moot);
    "-l, -m", "the scheduler and the nodes have no lines of their own" => (Moot);
    "-v, -q, -z", "there are no log files to report on" => (Moot);
    "-c COUNT", "no line is left out" => (Moot);
    "-w WIDTH", "no line is wrapped" => (Moot);
    "-f TYPE", "events have other kinds; rota events chooses by them" => (Ignored);
    "-p PATH", "the controllers keep the events" => (Ignored);
};

#[derive(Default)]
pub(in crate::qsub) struct Options {
    omits_accounting: bool,
    omits_events: bool,
}

pub fn tracejob(arguments: Vec<OsString>) -> Result<ExitCode> {
    let server = Server::connect(|_| probe(&SYNTAX, &arguments))?;
    let (options, operands) = caller::parse(&SYNTAX, arguments)?;
    ensure!(!operands.is_empty(), "name a job");
    let mut out = console::stdout();
    for operand in &operands {
        let job = ids::job_ref(operand)?;
        let runs = server.cluster.attempts(&job)?;
        ensure!(!runs.is_empty(), "Couldn't find Job Id {operand} in the queue or the history");
        let since = runs.iter().map(|run| run.submitted).min().unwrap_or(Moment::EPOCH);
        let until = runs.iter().try_fold(since, |last, run| Some(last.max(run.ended? + Duration::from_millis(1))));

        let mut lines = Vec::new();
        if !options.omits_events {
            let events = server.cluster.events_of(runs[0].submission_id(), since, until)?;
            let events = events.iter().filter(|event| is_about(event, &job.indices));
            lines.extend(events.map(|event| (event.time, 'S', happening(event))));
        }
        if !options.omits_accounting {
            lines.extend(runs.iter().filter_map(|run| Some((run.ended?, 'A', accounting(run)?))));
        }
        lines.sort_by_key(|(time, ..)| *time);
        writeln!(out, "\nJob: {}.{}\n", job.id, server.config.name)?;
        for (time, source, text) in lines {
            writeln!(
                out,
                "{}  {source}    {}",
                clock::written(time, "%m/%d/%Y %T").unwrap_or_default(),
                printable(&text)
            )?;
        }
        out.flush()?;
    }
    Ok(ExitCode::SUCCESS)
}

/// An abridged list of tasks may have any.
fn is_about(event: &Event, tasks: &Indices) -> bool {
    let named = array::indices(&event.tasks).ok().filter(|named| !named.is_empty() && !tasks.is_empty());
    named.is_none_or(|named| !named.split(tasks).0.is_empty())
}

fn happening(event: &Event) -> String {
    let with = |before: &str, text: &str| if text.is_empty() { String::new() } else { format!("{before}{text}") };
    let what = words(event.kind.name()).replacen("job", &format!("Job{}", with(" task ", &event.tasks)), 1);
    format!("{what}{}{}", with(" at request of ", &event.by), with(": ", &event.remarks()))
}

fn accounting(run: &Job) -> Option<String> {
    let (status, usage) = (exit_status(run.outcome.as_ref()?), run.used());
    let task = run.index().map(|index| format!(" array_index={index}")).unwrap_or_default();
    Some(format!(
        "user={}{task} queue={} exec_host={} Exit_status={status} resources_used.cput={} resources_used.mem={} \
         resources_used.walltime={}",
        run.user.name,
        run.allocation.as_ref()?.partition,
        run.nodes().map(String::as_str).collect::<Vec<_>>().join("+"),
        hours_clock(usage.cpu().into()),
        kibibytes(usage.peak_memory),
        hours_clock(run.elapsed()),
    ))
}
