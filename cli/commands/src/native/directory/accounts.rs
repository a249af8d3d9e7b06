//! `rota accounts`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use rota_dialects::accounting::settings::write_qos_list;
use rota_dialects::accounting::tree;
use rota_model::policy::{Account, Directory, Extent, Membership, ROOT_ACCOUNT, Record, Standing, UsageReset};
use rota_model::policy::{GROUP_MARK, UserRecord, parent_of};
use serde::Serialize;

use super::{EntitlementJson, EntitlementOptions, change, entitlement_json, in_bytes, joined};
use super::{limits_in_words, shares_in_words, users};
use crate::cluster::{Cluster, Excerpt, spellings};
use crate::consent;
use crate::output::{Column, Output};

#[derive(Args)]
#[command(disable_help_subcommand = true, args_conflicts_with_subcommands = true)]
pub struct Accounts {
    #[command(subcommand)]
    change: Option<Change>,
    /// Only this one, and those below it
    #[arg(value_name = "ACCOUNT")]
    top: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Change {
    /// Add an account
    Add(Settings),
    /// Change an account
    Set {
        #[command(flatten)]
        settings: Settings,
        /// Forget what it and its members have used, for fair-share and for budgets
        #[arg(long)]
        reset_use: bool,
    },
    /// Remove an account, with those below it and all their memberships
    Remove {
        account: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
    /// List an account's members, or change who they are
    Members(Members),
}

#[derive(Args)]
struct Settings {
    account: String,
    /// The account above it
    #[arg(long, value_name = "ACCOUNT")]
    parent: Option<String>,
    /// One line of text
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Whether everyone may charge it
    #[arg(long, value_name = "true|false", hide_possible_values = true)]
    open: Option<bool>,
    #[command(flatten)]
    entitlement: EntitlementOptions,
}

#[derive(Args)]
struct Members {
    account: String,
    /// Users and @groups who may charge it from now on
    #[arg(long, value_name = "USERS", value_delimiter = ',')]
    add: Vec<String>,
    /// And those who no longer may
    #[arg(long, value_name = "USERS", value_delimiter = ',')]
    remove: Vec<String>,
}

struct Row {
    account: Account,
    depth: usize,
    standing: Option<Standing>,
}

const COLUMNS: &[Column<Row>] = &[
    ("ACCOUNT", |it| "  ".repeat(it.depth) + &it.account.name),
    ("SHARES", |it| it.standing.as_ref().map(|it| shares_in_words(it.shares)).unwrap_or_default()),
    ("OF SHARES", |it| it.percent(|it| it.part_of_shares)),
    ("OF USE", |it| it.percent(|it| it.part_of_usage)),
    ("RUNNING", |it| it.standing.as_ref().map_or(0, |it| it.running.jobs).to_string()),
    ("QUEUED", |it| it.standing.as_ref().map_or(0, |it| it.queued).to_string()),
    ("SPENT", |it| joined(it.budgets().map(|(resource, spent, all)| format!("{resource}={spent}/{all}")))),
    ("QOS", |it| write_qos_list(&it.account.entitlement.qos)),
    ("LIMITS", |it| limits_in_words(&it.account.entitlement.limits)),
];

#[derive(Serialize)]
struct AccountJson<'a> {
    name: &'a str,
    parent: Option<&'a str>,
    description: &'a str,
    open: bool,
    #[serde(flatten)]
    entitlement: EntitlementJson,
    part_of_shares: Option<f64>,
    part_of_use: Option<f64>,
    use_billing_seconds: Option<u64>,
    running_jobs: Option<u64>,
    queued_jobs: Option<u64>,
    spent_minutes: BTreeMap<String, u64>,
}

impl Row {
    fn percent(&self, part: fn(&Standing) -> f64) -> String {
        self.standing.as_ref().map(|it| format!("{:.0}%", part(it) * 100.0)).unwrap_or_default()
    }

    /// Each resource, with the minutes that are spent, and those that it has in all.
    fn budgets(&self) -> impl Iterator<Item = (String, u64, u64)> {
        self.account.entitlement.limits.of(Extent::Budget).map(|(resource, all)| {
            let spent = self.standing.as_ref().map_or(0, |it| it.spent.get(resource) / resource.parts());
            (resource.to_string(), spent, all)
        })
    }

    fn as_json(&self) -> AccountJson<'_> {
        let (account, standing) = (&self.account, self.standing.as_ref());
        let spent = standing.into_iter().flat_map(|it| it.spent.iter());
        AccountJson {
            name: &account.name,
            parent: parent_of(account),
            description: &account.description,
            open: account.is_open,
            entitlement: entitlement_json(&account.entitlement),
            part_of_shares: standing.map(|it| it.part_of_shares),
            part_of_use: standing.map(|it| it.part_of_usage),
            use_billing_seconds: standing.map(|it| it.usage),
            running_jobs: standing.map(|it| it.running.jobs),
            queued_jobs: standing.map(|it| it.queued),
            spent_minutes: spent.map(|(it, amount)| (it.to_string(), in_bytes(&it, amount / it.parts()))).collect(),
        }
    }
}

fn named<'a>(accounts: impl IntoIterator<Item = &'a String>) -> Excerpt {
    Excerpt { accounts: spellings(accounts.into_iter().map(String::as_str)), ..Excerpt::default() }
}

impl Accounts {
    pub fn run(self) -> Result<()> {
        let output = self.output;
        match self.change {
            None => list(self.top.as_deref().unwrap_or(ROOT_ACCOUNT), output),
            Some(Change::Add(settings)) => change(output, settings.excerpt(), |directory, _| {
                let name = &settings.account;
                ensure!(tree::account(directory, name).is_err(), "there is already an account {name}");
                settings.put(Account::named(name.as_str()), directory)
            }),
            Some(Change::Set { settings, reset_use }) => change(output, settings.excerpt(), |directory, resets| {
                let account = tree::account(directory, &settings.account)?;
                resets.extend(reset_use.then(|| UsageReset::Account { account: account.name.clone() }));
                settings.put(account, directory)
            }),
            Some(Change::Remove { account, yes }) => {
                let excerpt = Excerpt { with_subaccounts: true, with_members: true, ..named([&account]) };
                change(output, excerpt, |directory, _| remove(&account, yes, directory))
            }
            Some(Change::Members(members)) => members.run(output),
        }
    }
}

fn list(top: &str, output: Output) -> Result<()> {
    let cluster = Cluster::connect()?;
    let directory = cluster.directory(&Excerpt { all_accounts: true, ..Excerpt::default() })?;
    let of_accounts = cluster.standings()?.into_iter().filter(|it| it.user.is_none());
    let mut standings: BTreeMap<_, _> = of_accounts.filter_map(|it| Some((it.account.clone()?, it))).collect();
    let accounts = tree::subtree(&directory, tree::account(&directory, top)?).into_iter();
    let row = |(account, depth): (Account, usize)| Row { standing: standings.remove(&account.name), account, depth };
    let rows: Vec<_> = accounts.filter(|_| directory.has_accounts()).map(row).collect();
    output.list(&rows, COLUMNS, Row::as_json)
}

fn remove(name: &str, is_agreed: bool, directory: &mut Directory) -> Result<()> {
    let account = tree::account(directory, name)?;
    let memberships = directory.size(&account.name);
    let names = tree::remove_accounts(directory, vec![account])?;
    if !is_agreed && (memberships > 0 || names.len() > 1) {
        let loss =
            format!("{} would go, with {}", joined(names), rota_model::units::counted(memberships, "membership"));
        consent::require(&format!("{loss}. Go on?"), &loss)?;
    }
    Ok(())
}

impl Settings {
    fn excerpt(&self) -> Excerpt {
        named(self.parent.iter().chain([&self.account]))
    }

    fn put(&self, mut account: Account, directory: &mut Directory) -> Result<()> {
        account.parent = self.parent.as_deref().map(Into::into).or(account.parent);
        account.description = self.description.clone().unwrap_or(account.description);
        account.is_open = self.open.unwrap_or(account.is_open);
        self.entitlement.apply_to(&mut account.entitlement)?;
        tree::put_account(directory, account)
    }
}

impl Members {
    fn run(self, output: Output) -> Result<()> {
        let excerpt = Excerpt { users: [&self.add[..], &self.remove].concat(), ..named([&self.account]) };
        if excerpt.users.is_empty() {
            let directory = Cluster::connect()?.directory(&Excerpt { with_members: true, ..excerpt })?;
            return users::print(directory.members(&tree::account(&directory, &self.account)?.name), output);
        }
        change(output, excerpt, |directory, _| {
            let account = tree::account_to_join(directory, &self.account)?;
            for name in &self.add {
                let mut user = directory.user(name).cloned().unwrap_or_else(|| UserRecord::named(name));
                if user.membership(&account, "").is_none() {
                    // Or an account that is earlier in the alphabet would take the place of the default.
                    let first = user.memberships.first().filter(|_| !name.starts_with(GROUP_MARK));
                    user.default_account = user.default_account.or(first.map(|it| it.account.clone()));
                    user.memberships.push(Membership::of(account.clone()));
                    directory.put(Record::User(user));
                }
            }
            for user in self.remove.iter().filter_map(|name| directory.user(name).cloned()).collect::<Vec<_>>() {
                tree::remove_memberships(directory, user, |it| it.account == account)?;
            }
            Ok(())
        })
    }
}
