//! `qmod`: changes the states of jobs, queues and hosts.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag, Style};
use rota_dialects::spelling::items;
use rota_model::{Job, JobChange, JobFilter, JobState, Node, NodeChange, PartitionState, RequeueJob, hostlist};

use crate::cluster::{Ended, reference, report};
use crate::qsub::{Server, probe, syntax};
use crate::{caller, console, users};

pub(in crate::qsub) const SYNTAX: CommandSyntax<Options> = syntax(
    "qmod",
    Style::GridEngine,
    "JOB...|QUEUE[@HOST]...",
    "Changes the states of jobs, queues and hosts.",
    &[OPTIONS],
);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-c, -cj", "clears the error state of jobs that exited with 100" => { o.set(Action::Jobs(JobAction::Clear))? };
    "-r, -rj", "stops running jobs, and queues them again" => { o.set(Action::Jobs(JobAction::Requeue))? };
    "-s, -sj", "for operators: suspends jobs" => { o.set(Action::Jobs(JobAction::Suspend))? };
    "-us, -usj", "lets them go on" => { o.set(Action::Jobs(JobAction::Resume))? };
    "-d", "a QUEUE starts no more jobs; for QUEUE@HOST, the host is drained, in all of its queues"
        => { o.set(Action::Disable)? };
    "-e, -cq", "takes that back; it also resumes a host that a fault has drained" => { o.set(Action::Enable)? };
    "-f", "a change takes effect even while the host is silent" => (Moot);
    "-sq, -usq, -rq", "name the jobs; qstat -q QUEUE -u '*' lists them" => (Refused);
};

#[derive(Clone, Copy)]
enum Action {
    Jobs(JobAction),
    Disable,
    Enable,
}

#[derive(Clone, Copy)]
enum JobAction {
    Clear,
    Requeue,
    Suspend,
    Resume,
}

#[derive(Default)]
pub(in crate::qsub) struct Options {
    action: Option<Action>,
}

impl Options {
    fn set(&mut self, action: Action) -> Result<()> {
        ensure!(self.action.replace(action).is_none(), "one call makes one kind of change");
        Ok(())
    }
}

pub fn qmod(arguments: Vec<OsString>) -> Result<ExitCode> {
    let server = Server::connect(|_| probe(&SYNTAX, &arguments))?;
    let (options, operands) = caller::parse(&SYNTAX, arguments)?;
    let action = options.action.filter(|_| !operands.is_empty());
    let disables = match action.context("name a change and what it is for, as in: qmod -cj 7")? {
        Action::Jobs(action) => return change_jobs(&server, action, &operands),
        Action::Disable => true,
        Action::Enable => false,
    };
    ensure!(operands.iter().all(|list| items(list).next().is_some()), "a queue's name is empty");
    for name in operands.iter().flat_map(|list| items(list)) {
        let changed = match name.split_once('@') {
            Some((queue, host)) => change_hosts(&server, queue, host, disables)?,
            None => change_queues(&server, name, disables)?,
        };
        let (user, state) = (users::own_name(), if disables { "disabled" } else { "enabled" });
        changed
            .iter()
            .try_for_each(|name| console::say(format_args!("{user} changed state of \"{name}\" ({state})")))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn change_jobs(server: &Server, action: JobAction, operands: &[String]) -> Result<ExitCode> {
    let filter = JobFilter { jobs: server.jobs_called(operands, &[])?, ..JobFilter::default() };
    let mut jobs = if filter.jobs.is_empty() { Vec::new() } else { server.cluster.jobs(filter, Ended::None)? };
    ensure!(!jobs.is_empty(), "there is no unfinished job {}", operands.join(", "));
    let (change, done) = match action {
        JobAction::Clear => (JobChange::Release, "cleared error state of"),
        JobAction::Requeue => (JobChange::Requeue(RequeueJob::default()), "rescheduled"),
        JobAction::Suspend => (JobChange::Suspend, "suspended"),
        JobAction::Resume => (JobChange::Resume, "unsuspended"),
    };
    if let JobAction::Clear = action {
        // Any other hold stays.
        jobs.retain(Job::is_held_by_exit_code);
    } else if jobs.iter().any(|job| job.state != JobState::Pending) {
        // An array's waiting tasks are not meant.
        jobs.retain(|job| job.state != JobState::Pending || job.array.is_none());
    }
    if jobs.is_empty() {
        console::say("none of these jobs is in the error state")?;
        return Ok(ExitCode::SUCCESS);
    }
    let references: Vec<_> = jobs.iter().map(reference).collect();
    let refusals = server.cluster.change(&references, change)?;
    for (position, job) in jobs.iter().enumerate() {
        if refusals.binary_search_by_key(&position, |(refused, _)| *refused).is_err() {
            console::say(format_args!("{} {done} job {}", users::own_name(), job.label().replace('_', ".")))?;
        }
    }
    Ok(u8::from(!report(&refusals)).into())
}

/// Gives the queues that match.
fn change_queues(server: &Server, pattern: &str, disables: bool) -> Result<Vec<String>> {
    use PartitionState::*;
    let mut names = Vec::new();
    server.cluster.edit_config(|config| {
        for partition in config.partitions.iter_mut().filter(|it| hostlist::matches(pattern, &it.name)) {
            // Whether it accepts jobs stays as it is.
            partition.state = match (partition.state, disables) {
                (Up | Down, true) => Down,
                (Up | Down, false) => Up,
                (Drain | Inactive, true) => Inactive,
                (Drain | Inactive, false) => Drain,
            };
            names.push(partition.name.to_string());
        }
        ensure!(!names.is_empty(), "there is no queue {pattern:?}");
        Ok(())
    })?;
    Ok(names)
}

/// Gives every queue of the hosts that match, since a host is drained in all of them.
fn change_hosts(server: &Server, queue: &str, host: &str, disables: bool) -> Result<Vec<String>> {
    let mut nodes = server.cluster.nodes()?.nodes;
    nodes.retain(|it| {
        hostlist::matches(host, &it.name) && it.partitions.iter().any(|name| hostlist::matches(queue, name))
    });
    ensure!(!nodes.is_empty(), "no host matches {queue}@{host}");
    let change = if disables { NodeChange::Drain("disabled with qmod".into()) } else { NodeChange::Resume };
    server.cluster.change_nodes(nodes.iter().map(|node| node.name.clone()).collect(), change)?;
    let instances =
        |node: &Node| node.partitions.iter().map(|queue| format!("{queue}@{}", node.name)).collect::<Vec<_>>();
    Ok(nodes.iter().flat_map(instances).collect())
}
