//! `sshare`: where each account and user stands in fair-share.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rota_dialects::accounting::settings::write_shares;
use rota_dialects::accounting::tres;
use rota_dialects::flags;
use rota_dialects::flags::{Answer, CommandSyntax, Flag};
use rota_listings::slurm::json::{Share, Site};
use rota_listings::slurm::shares::{Totals, account, budget, is_root, level};
use rota_model::policy::{Resource, Resources, Standing};
use rota_model::{Config, JobFilter, JobState};

use super::table::{Column, Look, choose, columns};
use super::{json, parse, syntax};
use crate::cluster::{Cluster, Ended, everything};
use crate::users;

pub(super) const SYNTAX: CommandSyntax<Options> =
    syntax(("sshare", ""), "", "Lists the shares and the use of accounts and users.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-A, --account, --accounts=LIST", "only these accounts" => { o.accounts.extend(v.list()) };
    "-u, --user, --users=LIST", "these users; by default, you" => { o.users.extend(v.list()) };
    "-a, --all", "every user" => { o.all_users = true };
    "-U, --Users", "no lines for the accounts themselves" => { o.only_users = true };
    "-l, --long", "more fields" => { o.long = true };
    "-m, --partition", "adds the field Partition" => { o.with_partition = true };
    "-o, --format=FIELDS", "fields, as NAME[%[-]WIDTH],..." => { o.formats.push(v.string()) };
    "-e, --helpformat", "lists the fields" => { Err(Answer(field_names().join("\n")))? };
    "-n, -h, --noheader", "no lines of headings" => { o.look.no_header = true };
    "-p, --parsable", "ends each field with a |" => { o.look.delimits_the_last = Some(true) };
    "-P, --parsable2", "puts a | between fields" => { o.look.delimits_the_last = Some(false) };
    "-M, --cluster, --clusters=NAME", "must name this cluster" => { o.clusters = v.list() };
    "-v, --verbose", "there is nothing more to print" => (Ignored);
    "--json[=v0.0.42]", "prints JSON" => { o.json = json::asked(v)? };
    "--yaml", "use --json" => (Refused);
};

#[derive(Default)]
pub(super) struct Options {
    accounts: Vec<String>,
    users: Vec<String>,
    all_users: bool,
    only_users: bool,
    long: bool,
    with_partition: bool,
    formats: Vec<String>,
    look: Look,
    json: bool,
    clusters: Vec<String>,
}

fn fields<'a>(totals: &'a Totals, config: &'a Config) -> Vec<Column<'a, Standing>> {
    columns! { |it: Standing|
        "Account", "Account", -20 => " ".repeat(it.depth as usize + usize::from(it.user.is_some())) + account(it);
        "User", "User", 10 => it.user.as_deref().unwrap_or_default();
        "Partition", "Partition", 12 => "";
        "Cluster", "Cluster", 10 => config.name;
        "RawShares", "RawShares", 10 => if is_root(it) { String::new() } else { write_shares(it.shares) };
        "NormShares", "NormShares", 11 => decimal(Some(if is_root(it) { 0.0 } else { it.part_of_shares }));
        "RawUsage", "RawUsage", 11 => it.usage;
        "NormUsage", "NormUsage", 11 => decimal(totals.part_of_all_usage(it));
        "EffectvUsage", "EffectvUsage", 13 => decimal(Some(it.part_of_usage));
        "FairShare", "FairShare", 10 => decimal(it.fair_share);
        "LevelFS", "LevelFS", 10 => decimal(level(it));
        "GrpTRESMins", "GrpTRESMins", 30 => list(budget(it, &config.directory), config);
        "GrpTRESRaw", "GrpTRESRaw", 30 => each_tres(&it.spent, config);
        "TRESRunMins", "TRESRunMins", 30 => each_tres(&totals.running_minutes_of(it), config);
        "ID", "ID", 6 => "";
    }
}

pub(super) fn field_names() -> Vec<&'static str> {
    fields(&Totals::default(), &Config::default()).iter().map(|column| column.names).collect()
}

fn decimal(number: Option<f64>) -> String {
    number.map(|number| format!("{number:.6}")).unwrap_or_default()
}

pub fn sshare(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (mut options, operands) = parse(&SYNTAX, arguments)?;
    ensure!(operands.is_empty(), "{:?} is not an option; name accounts with -A, and users with -u", operands[0]);
    if options.users.is_empty() {
        options.users.push(users::own_name());
    }
    let (format, cluster) = (options.format(), Cluster::connect()?);
    cluster.require_named(&options.clusters)?;
    let standings = cluster.standings()?;
    let (mut totals, mut config) = (Totals::of(&standings), cluster.config()?);
    let shown: Vec<_> = choose(&format, || fields(&totals, &config))?.iter().map(|column| column.names).collect();
    let shows = |name| options.json || shown.contains(&name);
    if shows("GrpTRESMins") || shows("TRESRunMins") {
        config.directory = cluster.directory(&everything())?;
    }
    if shows("TRESRunMins") {
        let running =
            cluster.jobs(JobFilter { states: vec![JobState::Running], ..JobFilter::default() }, Ended::None)?;
        running.iter().for_each(|job| totals.add_running(job, &config.directory));
    }
    let rows = standings.into_iter().filter(|it| options.admits(it));
    match options.json {
        true => json::print(&Site::here(config), rows.map(|standing| Share { standing, totals: &totals }))?,
        false => options.look.print(&choose(&format, || fields(&totals, &config))?, rows)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Options {
    fn format(&self) -> String {
        let names = if self.with_partition { "Account,User,Partition" } else { "Account,User" };
        match (&self.formats[..], self.long) {
            ([], false) => format!("{names},RawShares,NormShares,RawUsage,EffectvUsage,FairShare"),
            ([], true) => format!(
                "{names},RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS,GrpTRESMins,TRESRunMins"
            ),
            (formats, _) => formats.join(","),
        }
    }

    fn admits(&self, standing: &Standing) -> bool {
        let is_wanted = |user| self.all_users || self.users.contains(user);
        (self.accounts.is_empty() || self.accounts.iter().any(|name| name.eq_ignore_ascii_case(account(standing))))
            && standing.user.as_ref().map_or(!self.only_users, is_wanted)
    }
}

fn each_tres(amounts: &Resources, config: &Config) -> String {
    list(tres::known(config).into_iter().map(|it| (it.clone(), amounts.get(&it) / it.parts())), config)
}

/// Memory has no unit here.
fn list(amounts: impl Iterator<Item = (Resource, u64)>, config: &Config) -> String {
    let name = |resource| tres::name(&resource, |name| config.licences.contains_key(name));
    amounts.map(|(resource, amount)| format!("{}={amount}", name(resource))).collect::<Vec<_>>().join(",")
}
