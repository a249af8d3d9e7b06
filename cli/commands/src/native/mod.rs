//! rota's own commands for jobs, nodes and the configuration. Each has `--json`.

mod changes;
pub mod config;
mod events;
mod jobs;
pub mod json;
mod loans;
mod logs;
pub mod nodes;
mod period;
pub mod reservations;
mod show;
mod usage;
mod web;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use comfy_table::Table;
pub use jobs::reason;
use rota_dialects::array::{job_ref, split_ids};
use rota_dialects::slurm::Tool;
use rota_proto::JobRef;
use rota_proto::job_change::Action;
use rota_proto::text::printable;
use serde_json::Value;

use crate::submit::{batch, check};
use crate::{clock, console};

#[derive(Subcommand)]
pub enum Command {
    /// Submit a script of any dialect, a command, or a file of jobs
    #[command(disable_help_flag = true)]
    Submit(Passed),
    /// Spell out what a script asks for, without a cluster
    Check(check::Check),
    /// List pending and running jobs
    Jobs(jobs::Jobs),
    /// List jobs that have ended
    History(jobs::History),
    /// Show everything about jobs
    Show(show::Show),
    /// Say why a job waits, or why it ended
    Why(show::Why),
    /// Print a job's output
    Logs(logs::Logs),
    /// Wait until jobs have ended, and exit with the worst of their codes
    Wait(changes::Targets),
    /// Cancel jobs, or send them a signal
    Cancel(changes::Cancel),
    /// Keep jobs from starting
    Hold(changes::Targets),
    /// Let held jobs start
    Release(changes::Targets),
    /// Stop running jobs, and put them back in the queue
    Requeue(changes::Requeue),
    /// Change jobs, with the options of `rota submit`
    #[command(disable_help_flag = true)]
    Update(Passed),
    /// List who did what and when
    Events(events::Events),
    /// Sum up CPU, GPU and memory hours, and how much of them was used
    Usage(usage::Usage),
    /// Print a link that signs you in to the cluster's web page
    Web(web::Web),
    /// List nodes, or lend them to another scheduler
    Nodes(nodes::Nodes),
    /// List partitions
    Partitions(Reading),
    /// List licences
    #[command(alias = "licenses")]
    Licences(Reading),
    /// Keep new jobs off nodes
    Drain(nodes::Drain),
    /// Let drained nodes take jobs again
    Resume(nodes::Named),
    /// Give your word that nothing runs on silent nodes, which frees what their jobs held
    DeclareDead(nodes::Named),
    /// List, create or delete reservations
    #[command(alias = "reservation")]
    Reservations(reservations::Reservations),
    /// Show, check or replace the cluster's configuration
    #[command(subcommand)]
    Config(config::Command),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        let succeeded = |result: Result<()>| result.map(|()| ExitCode::SUCCESS);
        match self {
            Self::Submit(passed) => batch::run(Tool::Submit, passed.arguments),
            Self::Check(check) => succeeded(check.run()),
            Self::Jobs(jobs) => succeeded(jobs.run()),
            Self::History(history) => succeeded(history.run()),
            Self::Show(show) => succeeded(show.run()),
            Self::Why(why) => succeeded(why.run()),
            Self::Logs(logs) => succeeded(logs.run()),
            Self::Wait(targets) => targets.wait(),
            Self::Cancel(cancel) => cancel.run(),
            Self::Hold(targets) => targets.change(Action::Hold(Default::default())),
            Self::Release(targets) => targets.change(Action::Release(Default::default())),
            Self::Requeue(requeue) => requeue.run(),
            Self::Update(passed) => changes::update(passed.arguments),
            Self::Events(events) => succeeded(events.run()),
            Self::Usage(usage) => succeeded(usage.run()),
            Self::Web(web) => succeeded(web.run()),
            Self::Nodes(nodes) => succeeded(nodes.run()),
            Self::Partitions(reading) => succeeded(nodes::partitions(reading)),
            Self::Licences(reading) => succeeded(nodes::licences(reading)),
            Self::Drain(drain) => succeeded(drain.run()),
            Self::Resume(named) => succeeded(named.resume()),
            Self::DeclareDead(named) => succeeded(named.declare_dead()),
            Self::Reservations(reservations) => succeeded(reservations.run()),
            Self::Config(command) => succeeded(command.run()),
        }
    }
}

/// The arguments of a command that has a table of options of its own.
#[derive(Args)]
pub struct Passed {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub arguments: Vec<OsString>,
}

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Args, Clone, Copy)]
pub struct Reading {
    #[command(flatten)]
    output: Output,
    /// Read one controller's copy, which works without a quorum
    #[arg(long)]
    stale: bool,
}

/// A heading, and how to fill the cells under it.
pub type Column<T> = (&'static str, fn(&T) -> String);

impl Output {
    /// Prints a table, or a JSON array.
    pub fn list<T>(self, rows: &[T], columns: &[Column<T>], as_json: impl Fn(&T) -> Value) -> Result<()> {
        let mut out = console::stdout();
        if self.json {
            serde::Serializer::collect_seq(&mut serde_json::Serializer::pretty(&mut out), rows.iter().map(as_json))
                .map_err(std::io::Error::from)?;
            writeln!(out)?;
        } else {
            let mut table = Table::new();
            table.load_style(comfy_table::presets::NOTHING).set_header(columns.iter().map(|(heading, _)| heading));
            for row in rows {
                table.add_row(columns.iter().map(|(_, cell)| printable(&cell(row)).into_owned()));
            }
            for column in table.column_iter_mut() {
                column.set_padding((0, 2));
            }
            table.lines().try_for_each(|line| writeln!(out, "{}", line.trim_end()))?;
        }
        Ok(out.flush()?)
    }

    /// Says what a command did: in words on stdout, or as JSON.
    pub fn done(self, words: impl std::fmt::Display, as_json: Value) -> Result<()> {
        if self.json { print_json(&as_json) } else { Ok(console::say(words)?) }
    }
}

pub fn print_json(value: &Value) -> Result<()> {
    Ok(console::say(format_args!("{value:#}"))?)
}

/// Prints aligned lines of a label and a value, without those whose value is empty.
pub fn print_details(details: &[(&str, String)]) -> Result<()> {
    let mut out = console::stdout();
    let stated = || details.iter().filter(|(_, value)| !value.is_empty());
    let width = stated().map(|(label, _)| label.len()).max().unwrap_or(0);
    stated().try_for_each(|(label, value)| writeln!(out, "{label:width$}  {}", printable(value)))?;
    Ok(out.flush()?)
}

fn job_refs(lists: &[String]) -> Result<Vec<JobRef>> {
    // As from an unset shell variable. Left out, it would widen the choice to every job.
    ensure!(lists.iter().all(|list| split_ids(list).next().is_some()), "a job id is empty");
    lists.iter().flat_map(|list| split_ids(list)).map(job_ref).collect()
}

/// Empty if it is unset.
pub fn local_time(ms: u64) -> String {
    clock::written(ms, "%F %T").unwrap_or_default()
}

/// A variant of a generated enum in plain words: `REASON_HELD_BY_USER` is `held by user`.
fn words(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).replace('_', " ").to_lowercase()
}
