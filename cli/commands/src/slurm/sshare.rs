//! `sshare`: where each account and user stands in fair-share.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rota_dialects::accounting::settings::write_shares;
use rota_dialects::accounting::tres;
use rota_dialects::flags;
use rota_dialects::flags::{Answer, CommandSyntax, Flag};
use rota_model::policy::{Directory, Entitlement, Extent, ROOT_ACCOUNT, Resource, Resources, Standing};
use rota_model::{Config, JobFilter, JobState};

use super::table::{Column, Look, choose, columns};
use super::{parse, syntax};
use crate::cluster::{Cluster, Ended, everything};
use crate::facts::JobFacts;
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
    "--json", "use rota accounts --json" => (Refused);
    "--yaml", "use rota accounts --json" => (Refused);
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
    clusters: Vec<String>,
}

/// What the fields need beyond a row's own standing.
#[derive(Default)]
struct Context {
    config: Config,
    all_usage: u64,
    /// What running jobs hold, times the minutes that they have left: by account, and by member.
    running_minutes: BTreeMap<(String, Option<String>), Resources>,
}

fn fields(context: &Context) -> Vec<Column<'_, Standing>> {
    columns! { |it: Standing|
        "Account", "Account", -20 => " ".repeat(it.depth as usize + usize::from(it.user.is_some())) + account(it);
        "User", "User", 10 => it.user.as_deref().unwrap_or_default();
        "Partition", "Partition", 12 => "";
        "Cluster", "Cluster", 10 => context.config.name;
        "RawShares", "RawShares", 10 => if is_root(it) { String::new() } else { write_shares(it.shares) };
        "NormShares", "NormShares", 11 => decimal(Some(if is_root(it) { 0.0 } else { it.part_of_shares }));
        "RawUsage", "RawUsage", 11 => it.usage;
        "NormUsage", "NormUsage", 11 => decimal((!is_root(it)).then(|| it.usage as f64 / context.all_usage.max(1) as f64));
        "EffectvUsage", "EffectvUsage", 13 => decimal(Some(it.part_of_usage));
        "FairShare", "FairShare", 10 => decimal(it.fair_share);
        "LevelFS", "LevelFS", 10 => decimal((!is_root(it)).then(|| level(it)));
        "GrpTRESMins", "GrpTRESMins", 30 => context.budget(it);
        "GrpTRESRaw", "GrpTRESRaw", 30 => context.each_tres(&it.spent);
        "TRESRunMins", "TRESRunMins", 30 => context.each_tres(&context.running_minutes_of(it));
        "ID", "ID", 6 => "";
    }
}

pub(super) fn field_names() -> Vec<&'static str> {
    fields(&Context::default()).iter().map(|column| column.names).collect()
}

fn account(standing: &Standing) -> &str {
    standing.account.as_deref().unwrap_or(ROOT_ACCOUNT)
}

fn is_root(standing: &Standing) -> bool {
    standing.depth == 0 && standing.user.is_none()
}

fn decimal(number: Option<f64>) -> String {
    number.map(|number| format!("{number:.6}")).unwrap_or_default()
}

/// Above 1, it has had less than its share. It is infinite for one that has had nothing.
fn level(standing: &Standing) -> f64 {
    if standing.part_of_shares == 0.0 { 0.0 } else { standing.part_of_shares / standing.part_of_usage }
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
    let at_the_top = standings.iter().filter(|it| is_root(it) || it.account.is_none());
    let mut context = Context { config: cluster.config()?, ..Context::default() };
    context.all_usage =
        standings.iter().find(|it| is_root(it)).map_or(at_the_top.map(|it| it.usage).sum(), |it| it.usage);
    let shown: Vec<_> = choose(&format, || fields(&context))?.iter().map(|column| column.names).collect();
    if shown.contains(&"GrpTRESMins") || shown.contains(&"TRESRunMins") {
        context.config.directory = cluster.directory(&everything())?;
    }
    if shown.contains(&"TRESRunMins") {
        context.count_running_minutes(&cluster)?;
    }
    let rows = standings.into_iter().filter(|it| options.admits(it));
    options.look.print(&choose(&format, || fields(&context))?, rows).map(|()| ExitCode::SUCCESS)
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

impl Context {
    fn count_running_minutes(&mut self, cluster: &Cluster) -> Result<()> {
        for job in cluster.jobs(JobFilter { states: vec![JobState::Running], ..JobFilter::default() }, Ended::None)? {
            let minutes = job.time_limit().map_or(0, |limit| limit.0.saturating_sub(job.elapsed().0) / 60);
            let held = job.resources().map(|amount| amount.saturating_mul(minutes));
            let own = job.spec.account_name();
            let accounts = self.config.directory.lineage(own).map(|it| (it.name.to_string(), None));
            for payer in accounts.chain([(own.into(), Some(job.user.name.clone()))]) {
                self.running_minutes.entry(payer).or_default().add(&held);
            }
        }
        Ok(())
    }

    fn running_minutes_of(&self, standing: &Standing) -> Resources {
        let payer = (standing.account.as_deref().unwrap_or_default().into(), standing.user.clone());
        self.running_minutes.get(&payer).cloned().unwrap_or_default()
    }

    fn budget(&self, standing: &Standing) -> String {
        let limits =
            own_entitlement(&self.config.directory, standing).into_iter().flat_map(|it| it.limits.of(Extent::Budget));
        self.list(limits.filter(|it| *it.0 != Resource::Jobs).map(|(resource, amount)| (resource.clone(), amount)))
    }

    fn each_tres(&self, amounts: &Resources) -> String {
        self.list(tres::known(&self.config).into_iter().map(|it| (it.clone(), amounts.get(&it) / it.parts())))
    }

    /// Memory has no unit here.
    fn list(&self, amounts: impl Iterator<Item = (Resource, u64)>) -> String {
        let name = |resource| tres::name(&resource, |name| self.config.licences.contains_key(name));
        amounts.map(|(resource, amount)| format!("{}={amount}", name(resource))).collect::<Vec<_>>().join(",")
    }
}

fn own_entitlement<'a>(directory: &'a Directory, standing: &Standing) -> Option<&'a Entitlement> {
    match &standing.user {
        Some(user) => Some(&directory.user(user)?.memberships_of(account(standing)).first()?.entitlement),
        None => Some(&directory.account(account(standing))?.entitlement),
    }
}
