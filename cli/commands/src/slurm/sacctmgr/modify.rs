//! `sacctmgr modify`.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use rota_dialects::accounting::settings::{set_in_account, set_in_qos, set_in_user};
use rota_dialects::accounting::tree;
use rota_model::policy::{Account, Directory, NORMAL_QOS, Qos, ROOT_ACCOUNT, Record, RecordName, UsageReset};

use super::add::spare_user;
use super::associations::{label, with_implicit_records};
use super::query::{Entity, Query, Verb, admits};
use super::{Plan, Session};
use crate::cluster::Excerpt;

const NOTHING: &str = "Nothing modified";
pub const OF_ACCOUNTS: &str = "Accounts Clusters Parents QOS DefaultQOS Descriptions Organizations";

struct Change {
    query: Query,
    cluster: String,
    resets_usage: bool,
}

pub fn modify(session: &Session, words: &[String]) -> Result<ExitCode> {
    let (entity, mut query) = Query::parse(Verb::Change, words)?;
    ensure!(!query.settings.is_empty(), "say what to change, as in: modify user ada set MaxJobs=10");
    let usage = query.take_setting("RawUsage");
    ensure!(usage.as_deref().is_none_or(|it| it.parse() == Ok(0.0)), "RawUsage can only be set to 0");
    let mut change = Change { cluster: session.cluster_name(&query)?, query, resets_usage: usage.is_some() };
    match entity {
        Entity::Account | Entity::Cluster => {
            change.query.require_only(if entity == Entity::Account { OF_ACCOUNTS } else { "Clusters" })?;
            if entity == Entity::Cluster {
                change.query.accounts = Some(vec![ROOT_ACCOUNT.into()]);
            }
            change.query.check_settings(|setting| set_in_account(&mut Account::named(""), setting))?;
            session.change(&change.query.excerpt(false), NOTHING, |directory, plan| change.accounts(directory, plan))
        }
        Entity::User => {
            let new_name = change.query.take_setting("NewName");
            change.query.check_settings(|setting| set_in_user(&mut spare_user(), &[0], setting))?;
            let mut excerpt = change.query.excerpt(true);
            excerpt.users.extend(new_name.clone());
            session.change(&excerpt, NOTHING, |directory, plan| change.users(new_name.as_deref(), directory, plan))
        }
        Entity::Qos => {
            change.query.require_only("QOS Clusters Descriptions")?;
            change.query.check_settings(|setting| set_in_qos(&mut Qos::named(""), setting))?;
            session.change(&Excerpt::default(), NOTHING, |directory, plan| change.qos(directory, plan))
        }
        _ => bail!(
            "modify takes an account, a user, a QOS or the cluster, as in: modify user ada where Account=physics set MaxJobs=10"
        ),
    }
}

impl Change {
    fn accounts(&self, directory: &mut Directory, plan: &mut Plan) -> Result<()> {
        for before in self.query.selected_accounts(&with_implicit_records(directory.clone())?) {
            let mut account = before.clone();
            self.query.settings.iter().try_for_each(|setting| set_in_account(&mut account, setting))?;
            plan.note("Modified account associations...", label(&self.cluster, &account.name, "", ""));
            plan.resets.extend(self.resets_usage.then(|| UsageReset::Account { account: account.name.clone() }));
            if account != before {
                tree::put_account(directory, account)?;
            }
        }
        Ok(())
    }

    fn users(&self, new_name: Option<&str>, directory: &mut Directory, plan: &mut Plan) -> Result<()> {
        // Only root's own name selects it, since its record is not read otherwise.
        let names_root = self.query.users.iter().flatten().any(|name| name == "root");
        let listed = if names_root { with_implicit_records(directory.clone())? } else { directory.clone() };
        for (before, positions) in self.query.selected_users(&listed) {
            let mut user = before.clone();
            self.query.settings.iter().try_for_each(|setting| set_in_user(&mut user, &positions, setting))?;
            if positions.is_empty() && user != before {
                plan.note("Modified users...", &user.name);
            }
            for membership in positions.iter().map(|&position| &user.memberships[position]) {
                let (account, partition) = (&membership.account, membership.partition.as_deref().unwrap_or_default());
                plan.note("Modified user associations...", label(&self.cluster, account, &user.name, partition));
                let reset = || UsageReset::Member { account: account.clone(), user: user.name.clone() };
                plan.resets.extend(self.resets_usage.then(reset));
            }
            if let Some(name) = new_name {
                ensure!(directory.user(name).is_none(), "there is already a user {name}");
                plan.note("Renamed users...", format_args!("{} to {name}", user.name));
                directory.remove(RecordName::User(&std::mem::replace(&mut user.name, name.into())));
            }
            if user != before {
                tree::put_user(directory, user)?;
            }
        }
        Ok(())
    }

    fn qos(&self, directory: &mut Directory, plan: &mut Plan) -> Result<()> {
        for before in selected_qos(&self.query, directory)? {
            let mut qos = before.clone();
            self.query.settings.iter().try_for_each(|setting| set_in_qos(&mut qos, setting))?;
            plan.note("Modified qos...", &qos.name);
            plan.resets.extend(self.resets_usage.then(|| UsageReset::Qos { qos: qos.name.clone() }));
            if qos != before {
                directory.put(Record::Qos(qos));
            }
        }
        Ok(())
    }
}

/// `normal` comes first.
pub fn selected_qos(query: &Query, directory: &Directory) -> Result<Vec<Qos>> {
    let others = directory.all_qos().filter(|qos| qos.name != NORMAL_QOS).cloned();
    let all = [tree::qos(directory, NORMAL_QOS)?].into_iter().chain(others);
    Ok(all.filter(|qos| admits(&query.qos, &qos.name) && admits(&query.descriptions, &qos.description)).collect())
}
