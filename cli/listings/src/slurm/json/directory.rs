//! The accounts, users, associations and QOS of `sacctmgr`. They go by their names, so every `id` is 0.

use std::collections::BTreeMap;

use rota_dialects::accounting::settings::{ADMIN_LEVELS, PARENT_SHARES};
use rota_dialects::accounting::tree;
use rota_dialects::config::PREEMPT_MODES;
use rota_dialects::spelling::word_for;
use rota_model::hostlist;
use rota_model::policy::Extent::{self, *};
use rota_model::policy::{Account, Directory, FULL_USAGE, Limits, Qos, QosFlag, ROOT_ACCOUNT, Resource};
use rota_model::policy::{Shares, UserRecord};

use super::Tres;
use super::accounting::amounts;
use super::number::{INFINITE, Number, fraction, or_infinite, set};
use super::replies::listed;
use super::shape::{NO_WORDS, shape};
use crate::slurm::associations::Association;
use crate::slurm::nodes;

pub(super) struct ShortAssociation<'a> {
    pub account: &'a str,
    pub user: &'a str,
    pub partition: &'a str,
}

shape! { "assoc_short" for ShortAssociation<'_>: |it, site|
    "account" => it.account;
    "cluster" => &site.config.name;
    "partition" => it.partition;
    "user" => it.user;
    "id" => 0;
}

fn short<'a>(associations: &[Association<'a>]) -> Vec<ShortAssociation<'a>> {
    let shorten = |it: &Association<'a>| ShortAssociation {
        account: &it.account.name,
        user: user(it),
        partition: it.partition(),
    };
    associations.iter().map(shorten).collect()
}

fn user<'a>(association: &Association<'a>) -> &'a str {
    association.member.map_or("", |(user, _)| &user.name)
}

/// A user who coordinates an account, or the reverse. It is not direct if that is through an account above.
struct Coordination {
    name: String,
    is_direct: bool,
}

shape! { "coord" for Coordination: |it, site|
    "name" => &it.name;
    "direct" => it.is_direct;
}

fn coordinations(all: impl Iterator<Item = (String, bool)>) -> Vec<Coordination> {
    let mut by_name = BTreeMap::<_, bool>::new();
    all.for_each(|(name, is_direct)| *by_name.entry(name).or_default() |= is_direct);
    by_name.into_iter().map(|(name, is_direct)| Coordination { name, is_direct }).collect()
}

pub struct ListedAccount<'a> {
    pub account: &'a Account,
    pub associations: Vec<Association<'a>>,
    pub with_coordinators: bool,
}

listed!(ListedAccount<'_>: "openapi_accounts_resp", "accounts");
shape! { "account" for ListedAccount<'_>: |it, site|
    "name" => it.account.name.as_str();
    "description" => &it.account.description;
    "organization" => &it.account.organization;
    "associations" => short(&it.associations);
    "coordinators" => if it.with_coordinators { coordinators(it.account, &site.config.directory) } else { Vec::new() };
    "flags" => NO_WORDS;
}

fn coordinators(own: &Account, directory: &Directory) -> Vec<Coordination> {
    coordinations(directory.lineage(&own.name).flat_map(|account| {
        directory.coordinators(&account.name).map(|user| (user.name.clone(), account.name == own.name))
    }))
}

pub struct ListedUser<'a> {
    pub user: &'a UserRecord,
    pub associations: Vec<Association<'a>>,
    pub with_coordinators: bool,
}

listed!(ListedUser<'_>: "openapi_users_resp", "users");
shape! { "user" for ListedUser<'_>: |it, site|
    "name" => &it.user.name;
    "administrator_level" => vec![word_for(it.user.admin_level, ADMIN_LEVELS)];
    "default.account" => tree::default_account(it.user);
    "associations" => short(&it.associations);
    "coordinators" => if it.with_coordinators { coordinated(it.user, &site.config.directory) } else { Vec::new() };
    "default.wckey old_name" => "";
    "flags" => vec!["NONE"];
    "wckeys" => NO_WORDS;
}

fn coordinated(user: &UserRecord, directory: &Directory) -> Vec<Coordination> {
    let tops = user.coordinates.iter().filter_map(|name| directory.account(name).cloned());
    let all = tops.flat_map(|top| tree::subtree(directory, top)).map(|(account, _)| account.name);
    coordinations(all.map(|name| (name.to_string(), user.coordinates.contains(&name))))
}

fn jobs(limits: &Limits, extent: Extent) -> Number {
    or_infinite(limits.get(extent, Resource::Jobs))
}

fn wall_minutes(limits: &Limits) -> Number {
    or_infinite(limits.get(PerJob, Resource::Time).map(|seconds| seconds.div_ceil(60)))
}

fn tres(limits: &Limits, extent: Extent) -> Vec<Tres> {
    let amounts = limits.of(extent).filter(|(resource, _)| !matches!(resource, Resource::Jobs | Resource::Time));
    amounts.map(|(resource, amount)| Tres(resource.clone(), amount)).collect()
}

pub(super) fn raw_shares(shares: Shares) -> u32 {
    match shares {
        Shares::Weight(weight) => weight,
        Shares::Last => 0,
        Shares::Parent => PARENT_SHARES,
    }
}

listed!(Association<'_>: "openapi_assocs_resp", "associations");
shape! { "assoc" for Association<'_>: |it, site|
    "account" => it.account.name.as_str();
    "user" => user(it);
    "partition" => it.partition();
    "cluster" => &site.config.name;
    "parent_account" => it.parent();
    "lineage" => lineage(it);
    "is_default" => it.member.is_none_or(|(user, _)| tree::default_account(user) == it.account.name.as_str());
    "shares_raw" => raw_shares(it.shares());
    "priority" => or_infinite(it.entitlements().0.iter().find_map(|it| it.priority));
    "qos" => Vec::from_iter(it.entitlements().allowed_qos());
    "default.qos" => it.entitlements().default_qos().unwrap_or_default();
    "max.jobs.per.count" => jobs(&it.limits_in_force(), Running);
    "max.jobs.per.submitted" => jobs(&it.limits_in_force(), Queued);
    "max.jobs.per.wall_clock" => wall_minutes(&it.limits_in_force());
    "max.jobs.active" => jobs(&it.limits_in_force(), RunningPerUser);
    "max.jobs.total" => jobs(&it.limits_in_force(), QueuedPerUser);
    "max.per.account.wall_clock" => jobs(&it.limits_in_force(), Budget);
    "max.tres.total" => tres(&it.limits_in_force(), Running);
    "max.tres.group.minutes" => tres(&it.limits_in_force(), Budget);
    "max.tres.group.active" => tres(&it.limits_in_force(), RunningMinutes);
    "max.tres.minutes.per.job" => tres(&it.limits_in_force(), MinutesPerJob);
    "max.tres.per.job" => tres(&it.limits_in_force(), PerJob);
    "max.tres.per.node" => tres(&it.limits_in_force(), PerNode);

    "max.jobs.accruing max.jobs.per.accruing min.priority_threshold" => INFINITE;
    "max.tres.minutes.total" => Vec::<Tres>::new();
    "accounting flags" => NO_WORDS;
    "comment" => "";
    "id" => 0;
}

/// Such as `/science/physics/0-ada/`.
fn lineage(it: &Association) -> String {
    let above = it.directory.lineage(&it.account.name).filter(|account| account.name.as_str() != ROOT_ACCOUNT);
    let mut names: Vec<_> = above.map(|account| account.name.to_string()).collect();
    names.reverse();
    names.extend(it.member.map(|(user, _)| format!("0-{}", user.name)));
    names.extend(Some(it.partition().to_owned()).filter(|name| !name.is_empty()));
    names.iter().fold("/".into(), |path: String, name| path + name + "/")
}

listed!(Qos: "openapi_slurmdbd_qos_resp", "qos");
shape! { "qos" for Qos: |it, site|
    "name" => &it.name;
    "description" => &it.description;
    "flags" => it.flags.iter().copied().map(flag).collect::<Vec<_>>();
    "priority" => set(it.priority);
    "usage_factor" => fraction(Some(f64::from(it.usage_factor) / f64::from(FULL_USAGE)));
    "preempt.list" => Vec::from_iter(&it.preempts);
    "preempt.mode" => vec![preempt_mode(it)];
    "preempt.exempt_time" => or_infinite(it.preemption.min_run.map(|length| length.0));
    "limits.grace_time" => it.preemption.grace.unwrap_or_default().0;
    "limits.max.active_jobs.count" => jobs(&it.limits, Running);
    "limits.max.jobs.count" => jobs(&it.limits, Queued);
    "limits.max.jobs.active_jobs.per.account" => jobs(&it.limits, RunningPerAccount);
    "limits.max.jobs.active_jobs.per.user" => jobs(&it.limits, RunningPerUser);
    "limits.max.jobs.per.account" => jobs(&it.limits, QueuedPerAccount);
    "limits.max.jobs.per.user" => jobs(&it.limits, QueuedPerUser);
    "limits.max.wall_clock.per.qos" => jobs(&it.limits, Budget);
    "limits.max.wall_clock.per.job" => wall_minutes(&it.limits);
    "limits.max.tres.total" => tres(&it.limits, Running);
    "limits.max.tres.minutes.total" => tres(&it.limits, Budget);
    "limits.max.tres.minutes.per.qos" => tres(&it.limits, RunningMinutes);
    "limits.max.tres.minutes.per.job" => tres(&it.limits, MinutesPerJob);
    "limits.max.tres.per.account" => tres(&it.limits, RunningPerAccount);
    "limits.max.tres.per.user" => tres(&it.limits, RunningPerUser);
    "limits.max.tres.per.job" => tres(&it.limits, PerJob);
    "limits.max.tres.per.node" => tres(&it.limits, PerNode);
    "limits.min.tres.per.job" => tres(&it.limits, LeastPerJob);

    "limits.max.accruing.per.account limits.max.accruing.per.user limits.max.active_jobs.accruing \
     limits.min.priority_threshold" => INFINITE;
    "limits.factor usage_threshold" => Number::<f64>::Infinite;
    "limits.max.tres.minutes.per.account limits.max.tres.minutes.per.user" => Vec::<Tres>::new();
    "id" => 0;
}

fn flag(flag: QosFlag) -> &'static str {
    match flag {
        QosFlag::DenyOnLimit => "DENY_LIMIT",
        QosFlag::OverPartitionQos => "OVERRIDE_PARTITION_QOS",
        QosFlag::OverPartitionTime => "PARTITION_TIME_LIMIT",
        QosFlag::OverPartitionMinNodes => "PARTITION_MINIMUM_NODE",
        QosFlag::OverPartitionMaxNodes => "PARTITION_MAXIMUM_NODE",
        QosFlag::NoDecay => "NO_DECAY",
        QosFlag::RequiresReservation => "REQUIRED_RESERVATION",
        QosFlag::NoReserve => "NO_RESERVE",
    }
}

fn preempt_mode(qos: &Qos) -> String {
    let mode = qos.preemption.mode.filter(|mode| *mode != rota_model::policy::PreemptMode::Off);
    mode.map_or("DISABLED", |mode| word_for(mode, PREEMPT_MODES)).to_uppercase()
}

/// The site's own.
pub struct Cluster;

listed!(Cluster: "openapi_clusters_resp", "clusters");
shape! { "cluster_rec" for Cluster: |_it, site|
    "name" => &site.config.name;
    "nodes" => hostlist::fold(site.nodes.iter().map(|node| &node.name));
    "tres" => amounts(&nodes::capacity(&site.nodes, None, &site.config.policy));
    "associations.root" => ShortAssociation { account: ROOT_ACCOUNT, user: "", partition: "" };
    "controller.host select_plugin" => "";
    "controller.port rpc_version" => 0;
    "flags" => NO_WORDS;
}
