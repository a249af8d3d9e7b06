//! A partition's keys in Slurm's words, which `slurm.conf` and `scontrol` share.

use std::collections::BTreeSet;

use anyhow::{Error, Result, bail, ensure};
use rota_model::policy::{Access, Extent, GROUP_MARK, Oversubscription, Resource};
use rota_model::request::MEMORY;
use rota_model::{Bytes, Demand, Partition, Scope, Seconds};

use super::values::PARTITION_STATES;
use crate::accounting::settings::preempt_mode;
use crate::quantity::{self, Units, number, positive};
use crate::spelling::{choose, items, yes_or_no};
use crate::time;

pub type SetInPartition = fn(&mut Partition, &str) -> Result<()>;

const ROOT: &str = "root";

macro_rules! keys {
    (|$partition:ident, $value:ident| $($key:literal => $effect:expr;)+) => {
        &[$(($key, |$partition, $value| {
            $effect;
            Ok(())
        })),+]
    };
}

/// In the order in which they are applied. So of two keys for one thing, the later counts, as it does in Slurm.
pub const PARTITION_KEYS: &[(&str, SetInPartition)] = keys! { |it, value|
    "State" => it.state = choose(value, PARTITION_STATES)?;
    "Default" => it.is_default = yes_or_no(value)?;
    "Hidden" => it.policy.is_hidden = yes_or_no(value)?;
    "DefaultTime" => it.default_time = default_time(value)?;
    "MaxTime" => it.max_time = maximum(value, time::slurm)?;
    "MaxNodes" => it.max_nodes = maximum(value, number)?.unwrap_or(0);
    "MinNodes" => it.policy.min_nodes = Some(number(value)?).filter(|&nodes| nodes > 1).unwrap_or(0);
    "MaxCPUsPerNode" => it.policy.limits.set(Extent::PerNode, Resource::Cpus, maximum(value, number)?);
    "DefMemPerCPU" => set_memory(&mut it.default_memory, value, Scope::Cpu)?;
    "DefMemPerNode" => set_memory(&mut it.default_memory, value, Scope::Node)?;
    "MaxMemPerCPU" => set_memory(&mut it.policy.max_memory, value, Scope::Cpu)?;
    "MaxMemPerNode" => set_memory(&mut it.policy.max_memory, value, Scope::Node)?;
    "JobDefaults" => set_job_defaults(it, value)?;
    "DefCpuPerGPU" => it.policy.cpus_per_gpu = number(value)?;
    "DefMemPerGPU" => it.policy.memory_per_gpu = Bytes(quantity::size(value, Units::Slurm)?);
    "AllowGroups" => allow(&mut it.policy.users, value, |group| format!("{GROUP_MARK}{group}"));
    "RootOnly" => set_root_only(&mut it.policy.users, yes_or_no(value)?);
    "DisableRootJobs" => set_root_denied(&mut it.policy.users, yes_or_no(value)?);
    "AllowAccounts" => allow(&mut it.policy.accounts, value, str::to_lowercase);
    "DenyAccounts" => it.policy.accounts.denied = items(value).map(str::to_lowercase).collect();
    "AllowQos" => allow(&mut it.policy.qos, value, str::to_lowercase);
    "DenyQos" => it.policy.qos.denied = items(value).map(str::to_lowercase).collect();
    "QOS" => it.policy.limits_from = Some(value.to_lowercase()).filter(|name| !["", "n/a"].contains(&&**name));
    "Priority" => (it.policy.tier, it.policy.priority) = (unless_one(value)?, unless_one(value)?);
    "PriorityTier" => it.policy.tier = unless_one(value)?;
    "PriorityJobFactor" => it.policy.priority = unless_one(value)?;
    "TRESBillingWeights" => it.policy.billing = (!value.is_empty()).then(|| value.parse()).transpose().map_err(Error::msg)?;
    "PreemptMode" => it.policy.preemption.mode = preempt_mode(value)?;
    "GraceTime" => it.policy.preemption.grace = Some(Seconds(number(value)?)).filter(|&time| time > Seconds(0));
    "ExclusiveUser" => it.policy.exclusive_user = yes_or_no(value)?;
    "Shared" => set_sharing(it, value)?;
    "OverSubscribe" => set_sharing(it, value)?;
};

fn default_time(text: &str) -> Result<Option<Seconds>> {
    let time = if text.eq_ignore_ascii_case("none") { Seconds(0) } else { time::slurm(text)? };
    Ok((time > Seconds(0)).then_some(time))
}

/// `None` is no limit. To Slurm, 0 is a limit that no job meets, which rota cannot store.
fn maximum<T: Default + PartialEq>(text: &str, read: fn(&str) -> Result<T>) -> Result<Option<T>> {
    if time::is_unlimited(text) {
        return Ok(None);
    }
    let limit = read(text)?;
    ensure!(limit != T::default(), "a limit of 0 would let no job run; write State=DOWN for that, or UNLIMITED");
    Ok(Some(limit))
}

fn unless_one(text: &str) -> Result<Option<u32>> {
    Ok(Some(number(text)?).filter(|&number| number != 1))
}

/// 0 lifts only an amount of the same scope, since a file may state one of the two keys as 0.
pub(super) fn set_memory(demand: &mut Option<Demand>, text: &str, scope: Scope) -> Result<()> {
    match if time::is_unlimited(text) { 0 } else { quantity::size(text, Units::Slurm)? } {
        0 => _ = demand.take_if(|it| it.scope == scope),
        bytes => *demand = Some(Demand::new(MEMORY, bytes, scope)),
    }
    Ok(())
}

fn set_job_defaults(partition: &mut Partition, list: &str) -> Result<()> {
    (partition.policy.cpus_per_gpu, partition.policy.memory_per_gpu) = Default::default();
    let keys: Vec<_> = PARTITION_KEYS.iter().copied().filter(|(key, _)| key.ends_with("PerGPU")).collect();
    for item in items(list) {
        let Some((key, value)) = item.split_once('=') else { bail!("write {item:?} as in DefCpuPerGPU=4") };
        choose(key, &keys)?(partition, value)?;
    }
    Ok(())
}

fn allow(access: &mut Access, list: &str, name: fn(&str) -> String) {
    access.is_restricted = !list.is_empty() && !list.eq_ignore_ascii_case("all");
    let mut seen = BTreeSet::new();
    access.allowed = items(list).map(name).filter(|it| access.is_restricted && seen.insert(it.clone())).collect();
}

pub fn is_root_only(users: &Access) -> bool {
    users.is_restricted && users.allowed == [ROOT]
}

pub fn denies_root(users: &Access) -> bool {
    users.denied.iter().any(|name| name == ROOT)
}

fn set_root_only(users: &mut Access, is_wanted: bool) {
    if is_wanted {
        (users.is_restricted, users.allowed) = (true, vec![ROOT.into()]);
    } else if is_root_only(users) {
        (users.is_restricted, users.allowed) = (false, Vec::new());
    }
}

fn set_root_denied(users: &mut Access, is_wanted: bool) {
    users.denied.retain(|name| name != ROOT);
    users.denied.extend(is_wanted.then(|| ROOT.into()));
}

fn set_sharing(partition: &mut Partition, text: &str) -> Result<()> {
    const USUAL_JOBS: &str = "4";
    let (word, jobs) = text.split_once(':').unwrap_or((text, USUAL_JOBS));
    let is_forced = choose(word, &[("NO", None), ("EXCLUSIVE", None), ("YES", Some(false)), ("FORCE", Some(true))])?;
    let jobs = positive(jobs)?;
    partition.exclusive = word.eq_ignore_ascii_case("exclusive");
    partition.policy.oversubscription = is_forced.map(|is_forced| Oversubscription { jobs, is_forced });
    Ok(())
}
