//! `qselect`: the ids of the jobs that pass some tests.

use std::cmp::Ordering;
use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use rota_dialects::flags::{CommandSyntax, Flag, Style};
use rota_dialects::quantity::{self, Units, number};
use rota_dialects::spelling::{choose, items, yes_or_no};
use rota_dialects::{flags, time};
use rota_model::{AccountName, Dialect, Hold, Job, JobFilter, Moment};

use super::listed_job::ListedJob;
use super::uids;
use crate::cluster::Ended;
use crate::facts::JobFacts;
use crate::qsub::{Server, probe, syntax};
use crate::{caller, console};

pub(in crate::qsub) const SYNTAX: CommandSyntax<Options> =
    syntax("qselect", Style::Pbs, "", "Prints the ids of the jobs that pass all of these tests.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-u USERS", "of these users" => { o.filter.uids = uids(stated(v)?)? };
    "-N NAME", "with this name" => { o.filter.names = vec![stated(v)?.into()] };
    "-q QUEUE[@SERVER]", "in this partition" => { o.set_queue(stated(v)?) };
    "-A, -P ACCOUNT", "of this account" => { o.filter.accounts = vec![AccountName::new(stated(v)?)] };
    "-s STATES", "in one of these states, as qstat's letters" => { o.set_states(stated(v)?)? };
    "-h u|s|n", "with a user's hold, an administrator's, or none"
        => { o.hold = Some(choose(v, &[("u", Hold::User), ("s", Hold::Administrator), ("o", Hold::Administrator), ("n", Hold::None)])?) };
    "-r y|n", "that run again if a node fails, or that do not" => { o.is_rerunnable = Some(yes_or_no(v)?) };
    "-p PRIORITY", "with this priority, or as in .gt.-5; an OP is eq, ne, lt, le, gt or ge" => { o.add_priority(v)? };
    "-l RESOURCE.OP.VALUE,...", "by what they ask of ncpus, ngpus, nodect, mem or walltime" => { o.add_resources(stated(v)?)? };
    "-x", "also jobs that have ended" => { o.history = true };
    "-H", "only those" => { (o.history, o.states) = (true, "CFX".into()) };
    "-J", "only arrays" => { o.only_arrays = true };
    "-T", "each task of an array" => { o.unfold = true };
    "-a, -t TIME", "for jobs of some period, use rota history or sacct" => (Refused);
};

const RELATIONS: &[(&str, &[Ordering])] = &[
    ("eq", &[Ordering::Equal]),
    ("ne", &[Ordering::Less, Ordering::Greater]),
    ("lt", &[Ordering::Less]),
    ("le", &[Ordering::Less, Ordering::Equal]),
    ("gt", &[Ordering::Greater]),
    ("ge", &[Ordering::Greater, Ordering::Equal]),
];

/// `None` where the job states none.
type Amount = fn(&Job) -> Option<i128>;

#[derive(Default)]
pub(in crate::qsub) struct Options {
    filter: JobFilter,
    /// Letters. None means all.
    states: String,
    hold: Option<Hold>,
    is_rerunnable: Option<bool>,
    comparisons: Vec<(Amount, &'static [Ordering], i128)>,
    history: bool,
    only_arrays: bool,
    unfold: bool,
}

/// The ids often go on to `qdel`, so an unset shell variable must not choose every job.
fn stated(value: &str) -> Result<&str> {
    ensure!(items(value).next().is_some(), "is empty");
    Ok(value)
}

pub fn qselect(arguments: Vec<OsString>) -> Result<ExitCode> {
    let server = Server::connect(|_| probe(&SYNTAX, &arguments))?;
    let (options, operands) = caller::parse(&SYNTAX, arguments)?;
    ensure!(operands.is_empty(), "{:?} is not an option", operands[0]);
    if let Some(queue) = options.filter.partitions.first() {
        ensure!(server.config.partition(queue).is_some(), "Unknown queue {queue}");
    }
    let ended = match () {
        _ if options.history => Ended::Since(Moment::EPOCH),
        _ if options.states.contains('C') && server.dialect != Dialect::PbsPro => Ended::Recently,
        _ => Ended::None,
    };
    let entries =
        ListedJob::all(server.cluster.jobs(options.filter.clone(), ended)?, server.dialect, options.unfold, &[]);
    let mut out = console::stdout();
    for entry in entries.iter().filter(|entry| options.admits(entry)).flat_map(ListedJob::each_task) {
        writeln!(out, "{}", entry.id(&server))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    fn set_queue(&mut self, destination: &str) {
        let queue = destination.split('@').next().filter(|queue| !queue.is_empty());
        self.filter.partitions = Vec::from_iter(queue.map(Into::into));
    }

    fn set_states(&mut self, letters: &str) -> Result<()> {
        self.states = letters.to_ascii_uppercase();
        ensure!(
            self.states.chars().all(|it| "BCEFHMQRSTUWX,".contains(it)),
            "{letters:?} has a letter that is no state"
        );
        Ok(())
    }

    fn add_priority(&mut self, test: &str) -> Result<()> {
        let (relation, value) = test.strip_prefix('.').and_then(|it| it.split_once('.')).unwrap_or(("eq", test));
        let priority: Amount = |job| Some(-i128::from(job.spec.nice));
        self.comparisons.push((priority, choose(relation, RELATIONS)?, number::<i32>(value)?.into()));
        Ok(())
    }

    fn add_resources(&mut self, list: &str) -> Result<()> {
        for test in items(list) {
            let parts = test.split_once('.').and_then(|(name, rest)| Some((name, rest.split_once('.')?)));
            let (name, (relation, value)) = parts.with_context(|| format!("{test:?} is not like ncpus.gt.4"))?;
            let (amount, value): (Amount, u64) = match &*name.to_ascii_lowercase() {
                "ncpus" | "procs" => (|job| Some(job.asked().cpus.into()), number(value)?),
                "ngpus" | "gpus" => (|job| Some(job.asked().gpus.into()), number(value)?),
                "nodect" | "nodes" => (|job| Some(job.asked().nodes.into()), number(value)?),
                "mem" => (|job| Some(job.asked().memory?.0.into()), quantity::size(value, Units::Pbs)?),
                "walltime" => (|job| Some(job.time_limit()?.0.into()), time::pbs(value)?.0),
                _ => bail!("{name:?} is not one of ncpus, ngpus, nodect, mem, walltime"),
            };
            self.comparisons.push((amount, choose(relation, RELATIONS)?, value.into()));
        }
        Ok(())
    }

    fn admits(&self, ListedJob { job, state, .. }: &ListedJob) -> bool {
        let holds = |(amount, relation, value): &(Amount, &[Ordering], i128)| {
            amount(job).is_some_and(|amount| relation.contains(&amount.cmp(value)))
        };
        (self.states.is_empty() || self.states.contains(*state))
            && self.hold.is_none_or(|hold| hold == job.hold)
            && self.is_rerunnable.is_none_or(|wanted| wanted == job.spec.requeue.covers_node_failure())
            && (!self.only_arrays || job.array.is_some())
            && self.comparisons.iter().all(holds)
    }
}
