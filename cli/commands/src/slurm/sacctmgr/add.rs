//! `sacctmgr add`. What exists already stays as it is.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use rota_dialects::accounting::settings::{set_in_account, set_in_qos, set_in_user};
use rota_dialects::accounting::tree;
use rota_model::PartitionName;
use rota_model::policy::{Account, Directory, GROUP_MARK, Membership, Qos, ROOT_ACCOUNT, Record, UserRecord};

use super::associations::label;
use super::query::{Entity, Query, Verb, required};
use super::{Plan, Session};
use crate::cluster::Excerpt;

const NOTHING: &str = "Nothing new added.";

pub fn add(session: &Session, words: &[String]) -> Result<ExitCode> {
    let (entity, mut query) = Query::parse(Verb::Add, words)?;
    let cluster = session.cluster_name(&query)?;
    match entity {
        Entity::Account => {
            query.require_only("Accounts Clusters")?;
            query.check_settings(|setting| set_in_account(&mut Account::named(""), setting))?;
            let names = required(&query.accounts, "name the account, as in: add account physics")?;
            let each =
                |directory: &mut _, plan: &mut _| names.iter().try_for_each(|it| account(it, &query, directory, plan));
            session.change(&query.excerpt(false), NOTHING, each)
        }
        Entity::User => {
            let mut spare = spare_user();
            query.check_settings(|setting| set_in_user(&mut spare, &[0], setting))?;
            query.accounts = query.accounts.or(spare.default_account.map(|name| vec![name.to_string()]));
            let names = required(&query.users, "name the user, as in: add user ada Account=physics")?;
            session.change(&query.excerpt(false), NOTHING, |directory, plan| {
                names.iter().try_for_each(|name| user(name, &query, &cluster, directory, plan))
            })
        }
        Entity::Coordinator => {
            query.require_only("Users Accounts Clusters")?;
            ensure!(query.settings.is_empty(), "a coordinator takes only Account= and Names=");
            session.change(&query.excerpt(false), NOTHING, |directory, plan| coordinators(&query, directory, plan))
        }
        Entity::Qos => {
            query.require_only("QOS Clusters")?;
            query.check_settings(|setting| set_in_qos(&mut Qos::named(""), setting))?;
            let names = required(&query.qos, "name the QOS, as in: add qos high Priority=10")?;
            let each =
                |directory: &mut _, plan: &mut _| names.iter().try_for_each(|it| qos(it, &query, directory, plan));
            session.change(&Excerpt::default(), NOTHING, each)
        }
        Entity::Cluster => session.change(&Excerpt::default(), NOTHING, |_, _| Ok(())),
        Entity::Association => {
            bail!("an association comes with its account or user, as in: add user ada Account=physics")
        }
        Entity::Tres => bail!("every resource of the configuration is a TRES already"),
    }
}

/// One to try settings on.
pub fn spare_user() -> UserRecord {
    UserRecord { memberships: vec![Membership::of("")], ..UserRecord::default() }
}

fn account(name: &str, query: &Query, directory: &mut Directory, plan: &mut Plan) -> Result<()> {
    if tree::account(directory, name).is_ok() {
        return Ok(());
    }
    let name = name.to_lowercase();
    let mut account = Account { description: name.clone(), ..Account::named(&*name) };
    query.settings.iter().try_for_each(|setting| set_in_account(&mut account, setting))?;
    if account.organization.is_empty() {
        let parent = account.parent.as_deref().filter(|parent| *parent != ROOT_ACCOUNT);
        account.organization = parent.unwrap_or(&name).to_lowercase();
    }
    plan.note("Adding Account(s)", name);
    tree::put_account(directory, account)
}

fn user(name: &str, query: &Query, cluster: &str, directory: &mut Directory, plan: &mut Plan) -> Result<()> {
    let accounts = required(&query.accounts, "name the user's account, as in: add user ada Account=physics")?;
    let partitions: Vec<Option<PartitionName>> = match query.partitions.as_deref() {
        None | Some([]) => vec![None],
        Some(names) => names.iter().map(|name| Some(name.as_str().into())).collect(),
    };
    if directory.user(name).is_none() {
        plan.note("Adding User(s)", name);
    }
    let mut user = directory.user(name).cloned().unwrap_or_else(|| UserRecord::named(name));
    let earlier = user.memberships.len();
    for account in accounts {
        let account = tree::account_to_join(directory, account)?;
        for partition in &partitions {
            if !user.memberships.iter().any(|it| it.account == account && it.partition == *partition) {
                plan.note("Associations =", label(cluster, &account, name, partition.as_deref().unwrap_or_default()));
                user.memberships.push(Membership { partition: partition.clone(), ..Membership::of(account.clone()) });
            }
        }
    }
    let added: Vec<_> = (earlier..user.memberships.len()).collect();
    if added.is_empty() {
        return Ok(());
    }
    // Or a new account that is earlier in the alphabet would take the place of the default.
    if !name.starts_with(GROUP_MARK) {
        user.default_account.get_or_insert(user.memberships[0].account.clone());
    }
    query.settings.iter().try_for_each(|setting| set_in_user(&mut user, &added, setting))?;
    tree::put_user(directory, user)
}

fn coordinators(query: &Query, directory: &mut Directory, plan: &mut Plan) -> Result<()> {
    const ADVICE: &str = "name both, as in: add coordinator Account=physics Names=ada";
    for name in required(&query.users, ADVICE)? {
        let mut user = directory.user(name).cloned().unwrap_or_else(|| UserRecord::named(name));
        for account in required(&query.accounts, ADVICE)? {
            let account = tree::account_to_join(directory, account)?;
            plan.note("Adding Coordinator User(s)", format_args!("{name} to {account} and all below it"));
            user.coordinates.push(account);
        }
        directory.put(Record::User(user));
    }
    Ok(())
}

fn qos(name: &str, query: &Query, directory: &mut Directory, plan: &mut Plan) -> Result<()> {
    if tree::qos(directory, name).is_ok() {
        return Ok(());
    }
    let name = name.to_lowercase();
    let mut qos = Qos { description: name.clone(), ..Qos::named(&name) };
    query.settings.iter().try_for_each(|setting| set_in_qos(&mut qos, setting))?;
    plan.note("Adding QOS(s)", name);
    directory.put(Record::Qos(qos));
    Ok(())
}
