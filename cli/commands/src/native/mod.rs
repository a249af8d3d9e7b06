//! rota's own commands for jobs, nodes and the configuration. Each has `--json`.

mod aftermath;
mod changes;
mod config;
mod directory;
mod events;
mod jobs;
mod live;
mod loans;
mod logs;
mod nodes;
mod partitions;
mod period;
mod power;
mod replay;
pub mod reservations;
mod show;
mod task_summary;
mod usage;
mod web;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
pub use jobs::reason;
use rota_dialects::array::{job_ref, split_ids};
use rota_dialects::slurm::Tool;
use rota_model::{JobChange, JobRef};

use crate::output::Output;
use crate::submit::{batch, check};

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
    /// Put jobs back in the queue that run, or that ended in the last five minutes
    Requeue(changes::Requeue),
    /// Run jobs again that did not succeed, under the same ids; of an array, only those tasks
    Retry(changes::Requeue),
    /// Stop the processes of running jobs, and lend out their CPUs
    Suspend(changes::Targets),
    /// Let suspended jobs go on, as soon as their CPUs are free
    #[command(alias = "continue")]
    Unsuspend(changes::Targets),
    /// Change jobs, with the options of `rota submit`
    #[command(disable_help_flag = true)]
    Update(Passed),
    /// List who did what and when
    Events(events::Events),
    /// Sum up CPU, GPU and memory hours, and how much of them was used
    Usage(usage::Usage),
    /// Run a log of jobs through the scheduler, without a cluster, and compare the waits
    Replay(replay::Replay),
    /// Print a link that signs you in to the cluster's web page
    Web(web::Web),
    /// List nodes, or lend them to another scheduler
    Nodes(nodes::Nodes),
    /// List partitions, with what is free in each
    Partitions(partitions::Partitions),
    /// List licences
    #[command(alias = "licenses")]
    Licences(Reading),
    /// Keep new jobs off nodes
    Drain(nodes::Drain),
    /// Let drained nodes take jobs again
    Resume(nodes::Named),
    /// Give your word that nothing runs on silent nodes, which frees what their jobs held
    DeclareDead(nodes::Named),
    /// Switch nodes off or on, or reboot them
    #[command(subcommand)]
    Power(power::Command),
    /// List, create or delete reservations
    #[command(alias = "reservation")]
    Reservations(reservations::Reservations),
    /// List the tree of accounts, with their shares, use and limits, or change it
    Accounts(directory::Accounts),
    /// List or change users' accounts, roles and limits
    Users(directory::Users),
    /// List or change the QOS
    Qos(directory::AllQos),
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
            Self::Hold(targets) => targets.change(JobChange::Hold),
            Self::Release(targets) => targets.change(JobChange::Release),
            Self::Requeue(requeue) => requeue.run(),
            Self::Retry(retry) => retry.retry(),
            Self::Suspend(targets) => targets.change(JobChange::Suspend),
            Self::Unsuspend(targets) => targets.change(JobChange::Resume),
            Self::Update(passed) => changes::update(passed.arguments),
            Self::Events(events) => succeeded(events.run()),
            Self::Usage(usage) => succeeded(usage.run()),
            Self::Replay(replay) => succeeded(replay.run()),
            Self::Web(web) => succeeded(web.run()),
            Self::Nodes(nodes) => succeeded(nodes.run()),
            Self::Partitions(partitions) => succeeded(partitions.run()),
            Self::Licences(reading) => succeeded(nodes::licences(reading)),
            Self::Drain(drain) => succeeded(drain.run()),
            Self::Resume(named) => succeeded(named.resume()),
            Self::DeclareDead(named) => succeeded(named.declare_dead()),
            Self::Power(command) => succeeded(command.run()),
            Self::Reservations(reservations) => succeeded(reservations.run()),
            Self::Accounts(accounts) => succeeded(accounts.run()),
            Self::Users(users) => succeeded(users.run()),
            Self::Qos(qos) => succeeded(qos.run()),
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
pub struct Reading {
    #[command(flatten)]
    output: Output,
    /// Read one controller's copy, which works without a quorum
    #[arg(long)]
    stale: bool,
}

fn job_refs(lists: &[String]) -> Result<Vec<JobRef>> {
    // As from an unset shell variable. Left out, it would widen the choice to every job.
    ensure!(lists.iter().all(|list| split_ids(list).next().is_some()), "a job id is empty");
    lists.iter().flat_map(|list| split_ids(list)).map(job_ref).collect()
}
