//! `sreport`: use within a period, by account, by user and by the size of jobs.

mod sizes;
mod sums;
mod utilization;

use std::ffi::OsString;
use std::ops::Range;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use rota_dialects::accounting::{Setting, find, tres};
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag};
use rota_dialects::moment::{self, Tense};
use rota_dialects::quantity::{number, positive};
use rota_dialects::spelling::choose;
use rota_model::policy::{ROOT_ACCOUNT, Resource};
use rota_model::{Config, Moment, Seconds};

use super::table::Look;
use super::{abbreviated, parse, syntax};
use crate::cluster::{Cluster, Excerpt};
use crate::{clock, console};

pub(super) const SYNTAX: CommandSyntax<Options> =
    syntax(("sreport", "SREPORT"), "KIND REPORT [KEY=VALUE...]", "Sums up use within a period.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-t, --time=UNIT", "Seconds, Minutes, Hours, Percent, or SecPer, MinPer or HourPer for both"
        => { o.unit = abbreviated(v, UNITS.iter().copied())? };
    "-T, --tres=LIST" in "*_TRES", "these resources, or ALL; by default, cpu" => { o.resources = v.list() };
    "-n, --noheader", "no title and no lines of headings" => { o.look.no_header = true };
    "-p, --parsable", "ends each field with a |" => { o.look.delimits_the_last = Some(true) };
    "-P, --parsable2", "puts a | between fields" => { o.look.delimits_the_last = Some(false) };
    "-M, --cluster=NAME", "must name this cluster" => { o.clusters = v.list() };
    "-a, --all-clusters", "there is one cluster" => (Moot);
    "--local", "there is one cluster" => (Moot);
    "--federation", "there is one cluster" => (Moot);
    "-Q, --quiet", "it prints only the report" => (Moot);
    "-v, --verbose", "there is nothing more to print" => (Ignored);
};

type Print = fn(&Report) -> Result<()>;

/// Each with its kind, its name and what it lists.
pub(super) const REPORTS: &[(&str, &str, &str, Print)] = &[
    ("cluster", "AccountUtilizationByUser", "the tree of accounts, each with its users", utilization::by_account),
    ("cluster", "UserUtilizationByAccount", "each user in each account, the largest first", utilization::by_user),
    ("cluster", "Utilization", "what was allocated of all that the cluster has now", utilization::of_cluster),
    ("user", "TopUsage", "the users who have had most", utilization::of_top_users),
    ("job", "SizesByAccount", "each account's time, by the CPUs of its jobs", sizes::print),
];

type Key = (&'static str, fn(&mut Options, &Setting) -> Result<()>);

macro_rules! keys {
    (|$options:ident, $setting:ident| $($names:literal => $effect:expr;)+) => {
        &[$(($names, |$options, $setting| {
            let _ = $setting;
            $effect;
            Ok(())
        })),+]
    };
}

pub(super) const KEYS: &[Key] = keys! { |o, s|
    "Start" => o.start = Some(past(&s.value)?);
    "End" => o.end = Some(past(&s.value)?);
    "Accounts" => o.accounts.extend(s.list().map(String::from));
    "Users" => o.users.extend(s.list().map(String::from));
    "Clusters" => o.clusters.extend(s.list().map(String::from));
    "Format" => o.formats.push(s.value.clone());
    "Tree" => o.as_tree = true;
    "TopCount" => o.top_count = Some(positive(&s.value)?);
    "Group" => o.groups_accounts = true;
    "Grouping" => o.grouping = Some(grouping(s)?);
    "Partitions" => o.partitions.extend(s.list().map(String::from));
    "FlatView" => o.is_flat = true;
    "AcctAsParent" => o.accounts_are_parents = true;
    "PrintJobCount" => o.counts_jobs = true;
};

#[derive(Clone, Copy, PartialEq)]
struct Unit {
    name: &'static str,
    /// 0 for none but the percentage.
    seconds: u64,
    with_percentage: bool,
}

const UNITS: &[(&str, Unit)] = &[
    ("Seconds", Unit { name: "Seconds", seconds: 1, with_percentage: false }),
    ("Minutes", Unit { name: "Minutes", seconds: 60, with_percentage: false }),
    ("Hours", Unit { name: "Hours", seconds: 3600, with_percentage: false }),
    ("Percent", Unit { name: "Percentage of Total", seconds: 0, with_percentage: true }),
    ("SecPer", Unit { name: "Seconds/Percentage of Total", seconds: 1, with_percentage: true }),
    ("MinPer", Unit { name: "Minutes/Percentage of Total", seconds: 60, with_percentage: true }),
    ("HourPer", Unit { name: "Hours/Percentage of Total", seconds: 3600, with_percentage: true }),
];

impl Default for Unit {
    fn default() -> Self {
        UNITS[1].1
    }
}

impl Unit {
    /// Both are in seconds.
    fn write(self, amount: u64, total: u64) -> String {
        let percentage = format!("{:.2}%", amount as f64 * 100.0 / total.max(1) as f64);
        match (amount.saturating_add(self.seconds / 2).checked_div(self.seconds), self.with_percentage) {
            (Some(rounded), true) => format!("{rounded}({percentage})"),
            (Some(rounded), false) => rounded.to_string(),
            (None, _) => percentage,
        }
    }
}

#[derive(Default)]
pub(super) struct Options {
    unit: Unit,
    resources: Vec<String>,
    look: Look,
    clusters: Vec<String>,
    start: Option<Moment>,
    end: Option<Moment>,
    accounts: Vec<String>,
    users: Vec<String>,
    partitions: Vec<String>,
    formats: Vec<String>,
    as_tree: bool,
    top_count: Option<u32>,
    groups_accounts: bool,
    /// Where each size of job begins. Empty gives each size its own column.
    grouping: Option<Vec<u64>>,
    is_flat: bool,
    accounts_are_parents: bool,
    counts_jobs: bool,
}

fn past(text: &str) -> Result<Moment> {
    moment::slurm(text, &clock::local(clock::now()), Tense::Past)
}

fn grouping(setting: &Setting) -> Result<Vec<u64>> {
    let bounds = setting.list().filter(|item| choose(item, &[("individual", ())]).is_err()).map(number);
    let bounds = bounds.collect::<Result<Vec<u64>>>()?;
    ensure!(bounds.is_sorted_by(|a, b| a < b) && !bounds.contains(&0), "the sizes must rise from 1, as in 50,250,500");
    Ok(bounds)
}

pub(super) struct Report {
    options: Options,
    cluster: Cluster,
    /// With its accounts.
    config: Config,
    period: Range<Moment>,
    resources: Vec<Resource>,
}

pub fn sreport(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (mut options, words) = parse(&SYNTAX, arguments)?;
    let (kind, name, rest) = match &words[..] {
        [help] if help == "help" => {
            return Ok(console::say(super::help_with_commands(&SYNTAX, REPORTS)).map(|()| ExitCode::SUCCESS)?);
        }
        [kind, name, rest @ ..] => (abbreviated(kind, REPORTS.iter().map(|it| (it.0, it.0)))?, name, rest),
        _ => bail!("name a report, as in: sreport cluster AccountUtilizationByUser Start=2030-01-01; see sreport help"),
    };
    let print = abbreviated(name, REPORTS.iter().filter(|it| it.0 == kind).map(|it| (it.1, it.3)))?;
    for word in rest {
        let setting = Setting::parse(word).unwrap_or_else(|| Setting::new(word, ""));
        find(&setting.key, KEYS.iter().copied())?(&mut options, &setting).with_context(|| setting.key.clone())?;
    }
    ensure!(kind == "job" || options.partitions.is_empty(), "only a job report takes Partitions");
    print(&Report::new(options)?).map(|()| ExitCode::SUCCESS)
}

impl Report {
    /// By default it is of yesterday.
    fn new(options: Options) -> Result<Self> {
        let today = past("today")?;
        let yesterday = moment::slurm("today", &clock::local(today - Seconds(1)), Tense::Past)?;
        let period = options.start.unwrap_or(yesterday)..options.end.unwrap_or(today);
        ensure!(!period.is_empty(), "End must be after Start; by default it is the last midnight, so add End=now");
        let cluster = Cluster::connect()?;
        cluster.require_named(&options.clusters)?;
        let directory = cluster.directory(&Excerpt { all_accounts: true, ..Excerpt::default() })?;
        let config = Config { directory, ..cluster.config()? };
        let resources = match &options.resources[..] {
            [] => vec![Resource::Cpus],
            [all] if all.eq_ignore_ascii_case("all") => tres::known(&config),
            names => names.iter().map(|name| tres::resource(name)).collect::<Result<_>>()?,
        };
        let unknown = resources.iter().find(|resource| !tres::known(&config).contains(resource));
        ensure!(unknown.is_none(), "the cluster has no such TRES; `sacctmgr show tres` lists those that it has");
        Ok(Self { options, cluster, config, period, resources })
    }

    fn print_title(&self, title: &str, what: &str) -> Result<()> {
        if self.options.look.no_header {
            return Ok(());
        }
        let Range { start, end } = self.period;
        let [first, last] = [start, end - Seconds(1)].map(|it| clock::written(it, "%FT%T").unwrap_or_default());
        let (rule, seconds) = ("-".repeat(80), (end - start).as_secs());
        Ok(console::say(format_args!("{rule}\n{title} {first} - {last} ({seconds} secs)\n{what}\n{rule}"))?)
    }

    /// The account and those above it. One that is a label, or has been deleted, is directly under the root.
    fn lineage(&self, account: &str) -> Vec<String> {
        let declared = self.config.directory.lineage(account).map(|it| it.name.to_string());
        let mut names: Vec<_> = [account.to_owned()].into_iter().chain(declared).chain([ROOT_ACCOUNT.into()]).collect();
        names.dedup();
        names
    }

    fn is_named(&self, account: &str) -> bool {
        self.options.accounts.iter().any(|name| name.eq_ignore_ascii_case(account))
    }

    fn admits(&self, user: &str, account: &str) -> bool {
        let Options { users, accounts, .. } = &self.options;
        (users.is_empty() || users.iter().any(|name| name == user))
            && (accounts.is_empty() || self.lineage(account).iter().any(|name| self.is_named(name)))
    }
}
