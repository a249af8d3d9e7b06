//! `sacctmgr delete`.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use rota_dialects::accounting::tree;
use rota_model::policy::{Directory, RecordName};

use super::associations::label;
use super::modify::{OF_ACCOUNTS, selected_qos};
use super::query::{Entity, Query, Verb, admits};
use super::{Plan, Session};
use crate::cluster::{Excerpt, everything};

const NOTHING: &str = "Nothing deleted";

pub fn delete(session: &Session, words: &[String]) -> Result<ExitCode> {
    let (entity, mut query) = Query::parse(Verb::Change, words)?;
    ensure!(query.settings.is_empty(), "delete takes conditions, and no `set`");
    let cluster = session.cluster_name(&query)?;
    match entity {
        Entity::Account => {
            query.require_only(OF_ACCOUNTS)?;
            session.change(&Excerpt { with_subaccounts: true, ..query.excerpt(true) }, NOTHING, |directory, plan| {
                let names = tree::remove_accounts(directory, query.selected_accounts(directory))?;
                names.iter().for_each(|name| plan.note("Deleting accounts...", name));
                Ok(())
            })
        }
        Entity::User => {
            session.change(&query.excerpt(true), NOTHING, |directory, plan| users(&query, &cluster, directory, plan))
        }
        Entity::Coordinator => {
            query.require_only("Users Accounts Clusters")?;
            session.change(&query.excerpt(true), NOTHING, |directory, plan| coordinators(&query, directory, plan))
        }
        Entity::Qos => {
            query.require_only("QOS Clusters Descriptions")?;
            session.change(&everything(), NOTHING, |directory, plan| {
                selected_qos(&query, directory)?.into_iter().try_for_each(|qos| {
                    plan.note("Deleting QOS(s)...", &qos.name);
                    tree::remove_qos(directory, &qos.name)
                })
            })
        }
        _ => bail!("delete takes an account, a user, a coordinator or a QOS, as in: delete user ada Account=physics"),
    }
}

fn users(query: &Query, cluster: &str, directory: &mut Directory, plan: &mut Plan) -> Result<()> {
    for (user, positions) in query.selected_users(directory) {
        let name = user.name.clone();
        if !query.narrows_memberships() {
            plan.note("Deleting users...", &name);
            directory.remove(RecordName::User(&name));
            continue;
        }
        let meant: Vec<_> = positions.iter().map(|&position| user.memberships[position].clone()).collect();
        for gone in tree::remove_memberships(directory, user, |it| meant.contains(it))? {
            let partition = gone.partition.as_deref().unwrap_or_default();
            plan.note("Deleting user associations...", label(cluster, &gone.account, &name, partition));
        }
    }
    Ok(())
}

fn coordinators(query: &Query, directory: &mut Directory, plan: &mut Plan) -> Result<()> {
    for mut user in directory.users().filter(|user| query.selects_user(user)).cloned().collect::<Vec<_>>() {
        let gone: Vec<_> = user.coordinates.extract_if(.., |account| admits(&query.accounts, account)).collect();
        gone.iter()
            .for_each(|account| plan.note("Removing Coordinators...", format_args!("{} of {account}", user.name)));
        if !gone.is_empty() {
            tree::remove_memberships(directory, user, |_| false)?;
        }
    }
    Ok(())
}
