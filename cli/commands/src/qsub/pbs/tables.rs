//! The two tables of jobs that `qstat` prints in Torque and PBS Pro.

use std::io::{self, Write};

use rota_dialects::time::hours_clock;
use rota_model::text::printable;
use rota_model::{Dialect, Job, Seconds};

use super::listed_job::ListedJob;
use super::{Options, size};
use crate::console;
use crate::facts::JobFacts;
use crate::qsub::Server;

/// Writes cells with a space between. A width below 0 aligns left. Nothing is cut, since tools
/// read ids and numbers from these lines.
pub fn line(out: &mut impl Write, widths: &[i32], cells: &[&str]) -> io::Result<()> {
    let padded = widths.iter().zip(cells).map(|(&width, cell)| match width.unsigned_abs() as usize {
        length if width < 0 => format!("{cell:length$}"),
        length => format!("{cell:>length$}"),
    });
    writeln!(out, "{}", padded.collect::<Vec<_>>().join(" ").trim_end())
}

pub fn heading(out: &mut impl Write, widths: &[i32], titles: &[&str]) -> io::Result<()> {
    line(out, widths, titles)?;
    let rules: Vec<_> = widths.iter().map(|width| "-".repeat(width.unsigned_abs() as usize)).collect();
    writeln!(out, "{}", rules.join(" "))
}

/// One word of at most so many characters, so that the columns can be counted.
pub fn word(text: &str, width: i32) -> String {
    let text = printable(text).replace(char::is_whitespace, "_");
    text.chars().take(width.unsigned_abs() as usize).collect()
}

fn name(job: &Job, options: &Options, width: i32) -> String {
    word(&job.spec.name, if options.is_wide { i32::MAX } else { width })
}

pub fn brief(server: &Server, options: &Options, entries: impl Iterator<Item = ListedJob>) -> io::Result<()> {
    let (id_title, widths) = match server.dialect {
        Dialect::PbsPro => ("Job id", [-17, -16, -17, 8, 1, -5]),
        _ => ("Job ID", [-25, -16, -15, 8, 1, -5]),
    };
    let mut out = console::stdout();
    heading(&mut out, &widths, &[id_title, "Name", "User", "Time Use", "S", "Queue"])?;
    for entry in entries {
        let ListedJob { job, state, .. } = &entry;
        let used = if entry.has_started() { entry.cpu_time() } else { "0".into() };
        let (name, queue) = (name(job, options, widths[1]), job.partitions().first().map_or("", |name| name.as_str()));
        line(&mut out, &widths, &[&entry.id(server), &name, &job.user.name, &used, &state.to_string(), queue])?;
    }
    out.flush()
}

pub fn detailed(server: &Server, options: &Options, entries: impl Iterator<Item = ListedJob>) -> io::Result<()> {
    let is_pro = server.dialect == Dialect::PbsPro;
    let widths =
        if is_pro { [-15, -8, -8, -10, 6, 3, 3, 6, 5, 1, 5] } else { [-23, -11, -8, -16, 6, 5, 6, 9, 9, 1, 9] };
    let time = |seconds: Option<Seconds>| match seconds.map(hours_clock) {
        Some(clock) if is_pro => clock[..clock.len() - 3].to_owned(),
        clock => clock.unwrap_or("--".into()),
    };
    let mut out = console::stdout();
    writeln!(out, "\n{}:", server.config.name)?;
    line(&mut out, &widths, &["", "", "", "", "", "", "", "Req'd", "Req'd", "", "Elap"])?;
    let titles = ["Job ID", "Username", "Queue", "Jobname", "SessID", "NDS", "TSK", "Memory", "Time", "S", "Time"];
    heading(&mut out, &widths, &titles)?;
    for entry in entries {
        let ListedJob { job, state, .. } = &entry;
        let asked = job.asked();
        let mut cells = vec![
            entry.id(server),
            job.user.name.clone(),
            job.partitions().first().map(ToString::to_string).unwrap_or_default(),
            name(job, options, widths[3]),
            "--".into(),
            asked.nodes.to_string(),
            asked.cpus.to_string(),
            asked.memory.map_or("--".into(), size),
            time(job.time_limit()),
            state.to_string(),
            time(entry.has_started().then(|| job.elapsed())),
        ];
        let hosts = options.with_nodes.then(|| entry.has_started().then(|| entry.hosts(server.dialect)));
        for extra in hosts.into_iter().chain(options.with_comment.then(|| entry.comment())) {
            let (before, extra) = (if options.one_line { " " } else { "\n   " }, extra.unwrap_or("--".into()));
            cells[10] = format!("{:>1$}{before}{2}", cells[10], widths[10] as usize, printable(&extra));
        }
        line(&mut out, &widths, &cells.iter().map(String::as_str).collect::<Vec<_>>())?;
    }
    out.flush()
}
