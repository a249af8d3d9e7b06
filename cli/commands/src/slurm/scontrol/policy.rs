//! The site's policy, as `scontrol show partition` and `show config` print it.

use rota_dialects::accounting::tres::{known, name};
use rota_dialects::config::partition_keys::{denies_root, is_root_only};
use rota_dialects::config::{PRIVATE, USAGE_PERIODS};
use rota_dialects::spelling::word_for;
use rota_dialects::time::slurm_clock;
use rota_model::policy::{Access, PreemptBy, Resource};
use rota_model::{Bytes, Config, Demand, Node, Partition, Scope, hostlist};

use super::records::{Record, record};
use crate::slurm::nodes::{self, mebibytes};
use crate::slurm::terms::{nullable, or, time_limit};
use crate::slurm::tres;

fn yes_or_no(holds: bool) -> &'static str {
    if holds { "YES" } else { "NO" }
}

/// The key, which begins with `stem`, and the value.
pub fn memory(stem: &str, demand: Option<&Demand>) -> (String, String) {
    let scope = if demand.is_none_or(|it| it.scope == Scope::Node) { "Node" } else { "CPU" };
    (format!("{stem}Per{scope}"), demand.map_or("UNLIMITED".into(), |it| mebibytes(Bytes(it.amount)).to_string()))
}

fn allowed(access: &Access) -> String {
    if access.is_restricted { nullable(&access.allowed.join(",")) } else { "ALL".into() }
}

pub fn partition(it: &Partition, all: &[Node], config: &Config) -> Record {
    let policy = &it.policy;
    let size = nodes::capacity(nodes::named(&it.nodes, all), Some(it), &config.policy);
    let (accounts, qos) = (&policy.accounts, &policy.qos);
    let mut record = record! {
        "PartitionName" => it.name;
        "AllowGroups" => nodes::groups(it).unwrap_or("ALL".into()),
            "AllowAccounts" if accounts.is_restricted || accounts.denied.is_empty() => allowed(accounts),
            "DenyAccounts" if !accounts.denied.is_empty() => accounts.denied.join(","),
            "AllowQos" if qos.is_restricted || qos.denied.is_empty() => allowed(qos),
            "DenyQos" if !qos.denied.is_empty() => qos.denied.join(",");
        "AllocNodes" => "ALL", "Default" => yes_or_no(it.is_default), "QoS" => policy.limits_from.as_deref().unwrap_or("N/A");
        "DefaultTime" => it.default_time.map_or("NONE".into(), slurm_clock),
            "DisableRootJobs" => yes_or_no(denies_root(&policy.users)), "ExclusiveUser" => yes_or_no(policy.exclusive_user),
            "GraceTime" => policy.preemption.or(config.policy.preemption).grace.unwrap_or_default().0,
            "Hidden" => yes_or_no(policy.is_hidden);
        "MaxNodes" => nodes::max_nodes(it).map_or("UNLIMITED".into(), |it| it.to_string()),
            "MaxTime" => time_limit(it.max_time), "MinNodes" => policy.min_nodes,
            "MaxCPUsPerNode" => nodes::max_cpus_per_node(it);
        "Nodes" => nullable(&hostlist::fold(&it.nodes));
        "PriorityJobFactor" => policy.priority(), "PriorityTier" => policy.tier(),
            "RootOnly" => yes_or_no(is_root_only(&policy.users)), "ReqResv" => "NO", "OverSubscribe" => nodes::sharing(it);
        "OverTimeLimit" => "NONE", "PreemptMode" => nodes::preempt_mode(policy.preemption.or(config.policy.preemption));
        "State" => nodes::partition_state(it).to_uppercase(), "TotalCPUs" => size.cpus, "TotalNodes" => it.nodes.len();
        "JobDefaults" => nullable(&nodes::job_defaults(it));
    };
    let memories = [memory("DefMem", it.default_memory.as_ref()), memory("MaxMem", policy.max_memory.as_ref())];
    record.push(memories.map(|(key, value)| format!("{key}={value}")).join(" "));
    record.extend(record! {
        "TRES" => nullable(&tres::list(&size));
        "TRESBillingWeights" if policy.billing.is_some() => policy.billing.as_ref().map(ToString::to_string).unwrap_or_default();
    });
    record
}

/// The keys of `slurm.conf` that make the policy, with what holds here.
pub fn settings(config: &Config) -> Vec<(String, String)> {
    let (policy, weights) = (&config.policy, config.policy.weights.clone().unwrap_or_default());
    let name = |resource: &Resource| name(resource, |name| config.licences.contains_key(name));
    let of_resources: Vec<_> = weights.resources.iter().map(|(it, weight)| format!("{}={weight}", name(it))).collect();
    let private: Vec<_> = policy.private.iter().map(|&what| word_for(what, PRIVATE)).collect();
    let preempt_type = match policy.preempt_by {
        PreemptBy::Nothing => "preempt/none",
        PreemptBy::Tier => "preempt/partition_prio",
        PreemptBy::Qos => "preempt/qos",
    };
    let settings: [(&str, String); _] = [
        ("AccountingStorageEnforce", if policy.requires_account { "associations,limits,qos" } else { "none" }.into()),
        ("AccountingStorageTRES", known(config).iter().map(name).collect::<Vec<_>>().join(",")),
        ("PreemptExemptTime", slurm_clock(policy.preemption.min_run.unwrap_or_default())),
        // Slurm names the two together.
        ("PreemptMode", nodes::preempt_mode(policy.preemption).replace("SUSPEND", "GANG,SUSPEND")),
        ("PreemptType", preempt_type.into()),
        ("PriorityFavorSmall", yes_or_no(weights.favours_small).to_lowercase()),
        ("PriorityFlags", if policy.bills_largest { "MAX_TRES" } else { "" }.into()),
        ("PriorityMaxAge", slurm_clock(weights.max_age())),
        ("PriorityType", "priority/multifactor".into()),
        ("PriorityUsageResetPeriod", word_for(policy.usage_period, USAGE_PERIODS).into()),
        ("PriorityWeightAge", weights.age.to_string()),
        ("PriorityWeightAssoc", weights.association.to_string()),
        ("PriorityWeightFairShare", weights.fair_share.to_string()),
        ("PriorityWeightJobSize", weights.job_size.to_string()),
        ("PriorityWeightPartition", weights.partition.to_string()),
        ("PriorityWeightQOS", weights.qos.to_string()),
        ("PriorityWeightTRES", nullable(&of_resources.join(","))),
        ("PrivateData", or(&private.join(","), "none").into()),
    ];
    let memories = [memory("DefMem", config.default_memory.as_ref()), memory("MaxMem", policy.max_memory.as_ref())];
    settings.into_iter().map(|(key, value)| (key.into(), value)).chain(memories).collect()
}
