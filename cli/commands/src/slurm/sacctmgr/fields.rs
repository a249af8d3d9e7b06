//! The fields of `sacctmgr show`. One that does not apply to a row is empty.

use std::collections::BTreeSet;

use rota_dialects::accounting::limits::{LIMIT_KEYS, LimitKey};
use rota_dialects::accounting::settings::{ADMIN_LEVELS, write_flags, write_qos_list, write_shares};
use rota_dialects::accounting::tree;
use rota_dialects::config::PREEMPT_MODES;
use rota_dialects::spelling::word_for;
use rota_dialects::time::slurm_clock;
use rota_model::Config;
use rota_model::policy::{Account, Directory, FULL_USAGE, Limits, Qos, UserRecord};

use super::associations::Association;
use super::query::Query;
use crate::slurm::table::{Column, columns};

#[derive(Default)]
pub struct Row<'a> {
    /// The one of these two that a row is about, if it lists accounts or users.
    pub account: Option<&'a Account>,
    pub user: Option<&'a UserRecord>,
    pub association: Option<Association<'a>>,
    pub qos: Option<&'a Qos>,
    pub limits: Limits,
}

impl<'a> Row<'a> {
    pub fn of(association: Association<'a>, query: &Query) -> Self {
        let limits =
            if query.without_inherited { association.own().limits.clone() } else { association.limits_in_force() };
        Self { association: Some(association), limits, ..Self::default() }
    }

    fn any_account(&self) -> Option<&'a Account> {
        self.account.or(self.association.map(|it| it.account))
    }

    fn any_user(&self) -> Option<&'a UserRecord> {
        self.user.or(self.association.and_then(|it| Some(it.member?.0)))
    }

    fn name(&self) -> String {
        let name = self.qos.map(|it| &*it.name).or(self.user.map(|it| &*it.name));
        text(name.or(self.account.map(|it| &*it.name)))
    }

    fn account_name(&self, as_tree: bool) -> String {
        let indent = self.association.filter(|_| as_tree).map_or(0, Association::depth);
        " ".repeat(indent) + &text(self.any_account().map(|it| &it.name))
    }

    fn priority(&self) -> Option<u32> {
        let of_association = self.association.and_then(|it| it.entitlements().0.iter().find_map(|it| it.priority));
        self.qos.map(|it| it.priority).or(of_association)
    }

    fn qos_list(&self, is_raw: bool) -> Option<String> {
        let association = self.association?;
        let is_raw = is_raw && association.own().qos != Default::default();
        Some(if is_raw {
            write_qos_list(&association.own().qos)
        } else {
            joined(association.entitlements().allowed_qos())
        })
    }

    /// Of an account, those who coordinate it or one above it. Of a user, all the accounts that they do.
    fn coordination(&self, directory: &Directory) -> String {
        if let Some(user) = self.user {
            let tops = user.coordinates.iter().filter_map(|name| directory.account(name).cloned());
            let all: BTreeSet<_> = tops.flat_map(|top| tree::subtree(directory, top)).map(|it| it.0.name).collect();
            return joined(all.iter().map(|name| name.as_str()));
        }
        let lineage = self.any_account().into_iter().flat_map(|account| directory.lineage(&account.name));
        joined(lineage.flat_map(|it| directory.coordinators(&it.name)).map(|it| &*it.name).collect::<BTreeSet<_>>())
    }
}

fn text(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

fn joined<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().collect::<Vec<_>>().join(",")
}

/// Fields of Slurm's for what rota does not have, with their widths.
pub const EMPTY: &[(&str, i32)] = &[
    ("ID", 6),
    ("QOSRaw", 10),
    ("LFT", 6),
    ("RGT", 6),
    ("Lineage", 20),
    ("ParentID", 7),
    ("Comment", 20),
    ("ControlHost", 15),
    ("ControlPort", 12),
    ("RPC", 5),
    ("DefaultWCKey", 9),
    ("UsageThres", 10),
    ("LimitFactor", 11),
    ("GrpJobsAccrue", 13),
    ("MaxJobsAccrue", 13),
    ("MaxJobsAccruePU", 15),
    ("MaxJobsAccruePA", 15),
    ("MinPrioThreshold", 13),
    ("MaxTRESRunMinsPA", 22),
    ("MaxTRESRunMinsPU", 22),
];

pub fn all<'a>(config: &'a Config, query: &'a Query) -> Vec<Column<'a, Row<'a>>> {
    let mut all = columns! { |row: Row|
        "Account Acct", "Account", 10 => row.account_name(query.as_tree);
        "User", "User", 10 => text(row.any_user().map(|it| &it.name));
        "Cluster", "Cluster", 10 => if row.association.is_some() { config.name.as_str() } else { "" };
        "Partition", "Partition", 10 => text(row.association.map(Association::partition));
        "ParentName", "ParentName", 10 => text(row.association.map(Association::parent));
        "Name", "Name", 10 => row.name();
        "Description", "Descr", 20
            => text(row.qos.map(|it| &it.description).or(row.any_account().map(|it| &it.description)));
        "Organization", "Org", 20 => text(row.any_account().map(|it| &it.organization));
        "DefaultAccount DefAccount", "Def Acct", 10 => text(row.any_user().map(tree::default_account));
        "AdminLevel", "Admin", 9 => text(row.any_user().map(|it| word_for(it.admin_level, ADMIN_LEVELS)));
        "Coordinators", "Coord Accounts", 20 => row.coordination(&config.directory);
        "Shares Fairshare", "Share", 9 => text(row.association.map(|it| write_shares(it.shares())));
        "Priority", "Priority", 10 => text(row.priority());
        "QOS QosLevel", "QOS", 20 => text(row.qos_list(query.with_raw_qos));
        "DefaultQOS DefQOS", "Def QOS", 9 => text(row.association.and_then(|it| it.entitlements().default_qos()));
        "Flags", "Flags", 40 => text(row.qos.map(write_flags));
        "GraceTime", "GraceTime", 10 => text(row.qos.map(|it| slurm_clock(it.preemption.grace.unwrap_or_default())));
        "Preempt", "Preempt", 10 => text(row.qos.map(|it| joined(it.preempts.iter().map(String::as_str))));
        "PreemptMode", "PreemptMode", 11
            => text(row.qos.map(|it| it.preemption.mode.map_or("cluster", |mode| word_for(mode, PREEMPT_MODES))));
        "PreemptExemptTime", "PreemptExemptTime", 19 => text(row.qos.and_then(|it| it.preemption.min_run).map(slurm_clock));
        "UsageFactor", "UsageFactor", 11
            => text(row.qos.map(|it| format!("{:.6}", f64::from(it.usage_factor) / f64::from(FULL_USAGE))));
        "NodeCount", "NodeCount", 9 => config.node_names().count();
    };
    if query.as_tree {
        all[0].width = -20;
    }
    let limit = |key: &'static LimitKey| Column {
        names: key.names,
        heading: key.heading.into(),
        width: key.width,
        value: Box::new(move |row: &Row| key.show(&row.limits, config)),
    };
    all.extend(LIMIT_KEYS.iter().map(limit));
    let empty = |&(names, width): &(&'static str, i32)| Column {
        names,
        heading: names.into(),
        width,
        value: Box::new(|_: &Row| String::new()),
    };
    all.into_iter().chain(EMPTY.iter().map(empty)).collect()
}
