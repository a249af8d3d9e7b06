//! `rota users`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use rota_dialects::accounting::settings::write_qos_list;
use rota_dialects::accounting::tree;
use rota_dialects::config::ADMIN_LEVELS;
use rota_dialects::spelling::{choose, items, word_for};
use rota_model::policy::{AdminLevel, Directory, Membership, RecordName, UserRecord};
use serde::Serialize;

use super::{EntitlementJson, EntitlementOptions, change, entitlement_json, joined, limits_in_words};
use crate::cluster::{Cluster, Excerpt, spellings};
use crate::json;
use crate::output::{Column, Output};

#[derive(Args)]
#[command(disable_help_subcommand = true, args_conflicts_with_subcommands = true)]
pub struct Users {
    #[command(subcommand)]
    change: Option<Change>,
    /// Only these users and @groups
    #[arg(value_name = "USER")]
    names: Vec<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Change {
    /// Say what holds for a user, or for each user of a @group
    Set(Box<Settings>),
    /// Remove all that is said of a user, with their memberships
    Remove { user: String },
}

#[derive(Args)]
struct Settings {
    user: String,
    /// The shares, priority, QOS and limits hold only in this account, of which they are a member
    #[arg(short = 'A', long)]
    account: Option<String>,
    /// For jobs that name no account
    #[arg(long, value_name = "ACCOUNT")]
    default_account: Option<String>,
    /// user, operator or administrator
    #[arg(long, value_parser = |word: &str| choose(word, ADMIN_LEVELS))]
    role: Option<AdminLevel>,
    /// All the accounts that they manage
    #[arg(long, value_name = "ACCOUNTS")]
    coordinates: Option<String>,
    #[command(flatten)]
    entitlement: EntitlementOptions,
}

const COLUMNS: &[Column<UserRecord>] = &[
    ("USER", |it| it.name.clone()),
    ("ROLE", |it| word_for(it.admin_level, ADMIN_LEVELS).into()),
    ("DEFAULT", |it| tree::default_account(it).into()),
    ("ACCOUNTS", |it| it.memberships.iter().map(membership).collect::<Vec<_>>().join(" ")),
    ("COORDINATES", |it| joined(&it.coordinates)),
    ("QOS", |it| write_qos_list(&it.entitlement.qos)),
    ("LIMITS", |it| limits_in_words(&it.entitlement.limits)),
];

/// As in `physics(partition=gpu running.jobs=4)`.
fn membership(it: &Membership) -> String {
    let (qos, limits) = (write_qos_list(&it.entitlement.qos), limits_in_words(&it.entitlement.limits));
    let own = [
        it.partition.as_ref().map(|name| format!("partition={name}")),
        (!qos.is_empty()).then(|| format!("qos={qos}")),
    ];
    let own: Vec<_> = own.into_iter().flatten().chain((!limits.is_empty()).then_some(limits)).collect();
    if own.is_empty() { it.account.to_string() } else { format!("{}({})", it.account, own.join(" ")) }
}

#[derive(Serialize)]
struct UserJson<'a> {
    name: &'a str,
    role: &'static str,
    default_account: Option<&'a str>,
    coordinates: Vec<&'a str>,
    #[serde(flatten)]
    entitlement: EntitlementJson,
    memberships: Vec<MembershipJson<'a>>,
}

#[derive(Serialize)]
struct MembershipJson<'a> {
    account: &'a str,
    partition: Option<&'a str>,
    #[serde(flatten)]
    entitlement: EntitlementJson,
}

fn as_json(user: &UserRecord) -> UserJson<'_> {
    let memberships = user.memberships.iter().map(|it| MembershipJson {
        account: &it.account,
        partition: it.partition.as_deref(),
        entitlement: entitlement_json(&it.entitlement),
    });
    UserJson {
        name: &user.name,
        role: word_for(user.admin_level, ADMIN_LEVELS),
        default_account: Some(tree::default_account(user)).filter(|name| !name.is_empty()),
        coordinates: json::names(&user.coordinates),
        entitlement: entitlement_json(&user.entitlement),
        memberships: memberships.collect(),
    }
}

pub fn print<'a>(users: impl Iterator<Item = &'a UserRecord>, output: Output) -> Result<()> {
    output.list(&users.cloned().collect::<Vec<_>>(), COLUMNS, as_json)
}

impl Users {
    pub fn run(self) -> Result<()> {
        match self.change {
            None => {
                let excerpt = Excerpt { all_users: self.names.is_empty(), users: self.names, ..Excerpt::default() };
                let directory = Cluster::connect()?.directory(&excerpt)?;
                print(directory.users().filter(|it| excerpt.all_users || excerpt.users.contains(&it.name)), self.output)
            }
            Some(Change::Set(settings)) => {
                change(self.output, settings.excerpt(), |directory, _| settings.put(directory))
            }
            Some(Change::Remove { user }) => {
                change(self.output, Excerpt { users: vec![user.clone()], ..Excerpt::default() }, |directory, _| {
                    ensure!(directory.user(&user).is_some(), "the cluster has no record of a user {user:?}");
                    directory.remove(RecordName::User(&user));
                    Ok(())
                })
            }
        }
    }
}

impl Settings {
    fn excerpt(&self) -> Excerpt {
        let lists = [&self.account, &self.default_account, &self.coordinates].into_iter().flatten();
        Excerpt {
            users: vec![self.user.clone()],
            accounts: spellings(lists.flat_map(|it| items(it))),
            ..Excerpt::default()
        }
    }

    fn put(&self, directory: &mut Directory) -> Result<()> {
        let mut user = directory.user(&self.user).cloned().unwrap_or_else(|| UserRecord::named(&self.user));
        user.admin_level = self.role.unwrap_or(user.admin_level);
        if let Some(name) = &self.default_account {
            user.default_account = (!name.is_empty()).then(|| name.as_str().into());
        }
        if let Some(list) = &self.coordinates {
            user.coordinates = items(list).map(|name| tree::account_to_join(directory, name)).collect::<Result<_>>()?;
        }
        match self.account.as_deref().map(|name| tree::account(directory, name)).transpose()? {
            None => self.entitlement.apply_to(&mut user.entitlement)?,
            Some(account) => {
                let (name, account) = (&self.user, account.name);
                let is_member = !user.memberships_of(&account).is_empty();
                ensure!(
                    is_member,
                    "{name} is no member of {account}; use `rota accounts members {account} --add {name}`"
                );
                let mut memberships = user.memberships.iter_mut().filter(|it| it.account == account);
                memberships.try_for_each(|it| self.entitlement.apply_to(&mut it.entitlement))?;
            }
        }
        tree::put_user(directory, user)
    }
}
