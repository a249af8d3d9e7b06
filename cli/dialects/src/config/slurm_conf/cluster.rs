//! The keys that are for the whole cluster: its settings and its policy.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use rota_model::policy::{Policy, PreemptBy, Private, Weights};
use rota_model::{Config, Demand, Scope, Seconds, Settings};

use super::omissions::has_other_than;
use super::syntax::Keys;
use crate::accounting::settings::preempt_mode;
use crate::accounting::tres;
use crate::config::partition_keys::set_memory;
use crate::config::{DEFAULT_NAME, PRIVATE, USAGE_PERIODS};
use crate::quantity::number;
use crate::slurm::mpi_named;
use crate::spelling::{choose, items, yes_or_no};
use crate::time;

/// It stands for Slurm's half-life of 0, with which nothing fades.
const LONGEST_HALF_LIFE: Seconds = Seconds::days(3650);

const PREEMPT_TYPES: &[(&str, PreemptBy)] =
    &[("none", PreemptBy::Nothing), ("partition_prio", PreemptBy::Tier), ("qos", PreemptBy::Qos)];

/// A key of which only a part is read stays among the keys.
pub fn read(config: &mut Config, keys: &mut Keys) -> Result<()> {
    config.name = keys.remove("clustername").map_or(DEFAULT_NAME.into(), |pair| pair.value);
    config.default_memory = memory(keys, "defmempercpu", "defmempernode")?;
    config.licences = keys.take("licenses", licences)?.unwrap_or_default();
    let half_life = keys.take("prioritydecayhalflife", time::slurm_to_the_second)?;
    let timeout = |text: &str| if time::is_unlimited(text) { Ok(0) } else { number(text) };
    config.settings = Settings {
        kill_wait: keys.take("killwait", number)?.map(Seconds),
        node_timeout: keys.take("slurmdtimeout", timeout)?.filter(|&seconds| seconds > 0).map(Seconds),
        mail_program: keys.remove("mailprog").map(|pair| pair.value).filter(|program| !program.is_empty()),
        max_jobs: keys.take("maxjobcount", number)?,
        max_array_tasks: keys.take("maxarraysize", number::<u64>)?.map(|tasks| tasks.max(1)),
        fair_share_half_life: half_life
            .map(|time| if time == Seconds(0) { LONGEST_HALF_LIFE } else { time.min(LONGEST_HALF_LIFE) }),
        // Slurm requeues unless it is told not to, and rota only if it is told to.
        requeue: keys.take("jobrequeue", yes_or_no)?.unwrap_or(true).then_some(true),
        ..Settings::default()
    };
    // A plugin that rota lacks stays among the keys.
    if let Some(mpi) = keys.get("mpidefault").and_then(mpi_named) {
        config.settings.mpi = mpi;
        keys.remove("mpidefault");
    }
    // The nodes' own lines say as much.
    keys.remove("grestypes");
    read_policy(&mut config.policy, keys)?;
    config.policy.budgets_fade = half_life != Some(Seconds(0));
    Ok(())
}

fn read_policy(policy: &mut Policy, keys: &mut Keys) -> Result<()> {
    let enforced = keys.get("accountingstorageenforce").unwrap_or_default();
    policy.requires_account = has_other_than(enforced, "0 none nojobs nosteps");
    policy.private = keys.take("privatedata", private)?.unwrap_or_default();
    policy.max_memory = memory(keys, "maxmempercpu", "maxmempernode")?;
    policy.usage_period = keys.take("priorityusageresetperiod", |word| choose(word, USAGE_PERIODS))?.flatten();
    policy.weights = weights(keys)?;
    let has_max_tres = |flags: &str| Ok(items(flags).any(|flag| flag.eq_ignore_ascii_case("max_tres")));
    policy.bills_largest = take_part(keys, "priorityflags", "max_tres fair_tree", has_max_tres)?.unwrap_or(false);

    let preempt_type = |plugin: &str| choose(plugin.rsplit('/').next().unwrap_or(plugin), PREEMPT_TYPES);
    policy.preempt_by = keys.take("preempttype", preempt_type)?.unwrap_or_default();
    policy.preemption.mode = take_part(keys, "preemptmode", "off requeue cancel suspend", preempt_mode)?.flatten();
    policy.preemption.mode.take_if(|_| policy.preempt_by == PreemptBy::Nothing);
    policy.preemption.min_run = keys.take("preemptexempttime", time::slurm_to_the_second)?.filter(|it| it.0 > 0);
    Ok(())
}

/// Reads a list, which stays among the keys if it has other words than those `known`.
fn take_part<T>(keys: &mut Keys, name: &str, known: &str, read: fn(&str) -> Result<T>) -> Result<Option<T>> {
    let is_whole = keys.get(name).is_some_and(|list| !has_other_than(list, known));
    if is_whole { keys.take(name, read) } else { keys.peek(name, read) }
}

/// `None` for a site that sets none.
fn weights(keys: &mut Keys) -> Result<Option<Weights>> {
    if keys.get("prioritytype").is_some_and(|plugin| has_other_than(plugin, "multifactor")) {
        return Ok(None);
    }
    keys.remove("prioritytype");
    let mut weight = |factor| anyhow::Ok(keys.take(&format!("priorityweight{factor}"), number)?.unwrap_or(0));
    let mut weights = Weights {
        age: weight("age")?,
        fair_share: weight("fairshare")?,
        job_size: weight("jobsize")?,
        partition: weight("partition")?,
        qos: weight("qos")?,
        association: weight("assoc")?,
        ..Weights::default()
    };
    let of_resource = |item: &str| {
        let (name, weight) =
            item.split_once('=').with_context(|| format!("{item:?} is not a weight, as in CPU=100"))?;
        Ok((tres::resource(name)?, number(weight)?))
    };
    weights.resources =
        keys.take("priorityweighttres", |list| items(list).map(of_resource).collect())?.unwrap_or_default();
    if weights == Weights::default() {
        return Ok(None);
    }
    weights.max_age = keys.take("prioritymaxage", time::slurm)?.filter(|&age| age > Seconds(0));
    weights.favours_small = keys.take("priorityfavorsmall", yes_or_no)?.unwrap_or(false);
    Ok(Some(weights))
}

/// Slurm takes each word in the singular too.
fn private(list: &str) -> Result<BTreeSet<Private>> {
    let mut private = BTreeSet::new();
    for word in items(list).map(str::to_lowercase) {
        match &*word {
            "none" | "cloud" => {}
            "all" => private.extend(PRIVATE.iter().map(|(_, what)| what)),
            _ => _ = private.insert(choose(&format!("{word}s"), PRIVATE).or_else(|_| choose(&word, PRIVATE))?),
        }
    }
    Ok(private)
}

fn licences(list: &str) -> Result<BTreeMap<String, u64>> {
    let mut licences = BTreeMap::<String, u64>::new();
    for item in items(list) {
        let (name, count) = item.split_once([':', '*']).unwrap_or((item, "1"));
        let total = licences.entry(name.into()).or_default();
        *total = total.saturating_add(number(count)?);
    }
    Ok(licences)
}

fn memory(keys: &mut Keys, per_cpu: &str, per_node: &str) -> Result<Option<Demand>> {
    let mut demand = None;
    keys.take(per_cpu, |text| set_memory(&mut demand, text, Scope::Cpu))?;
    keys.take(per_node, |text| set_memory(&mut demand, text, Scope::Node))?;
    Ok(demand)
}
