//! The values of `rota.toml` that are written as text: sizes, times, host lists and words.

use anyhow::{Result, bail, ensure};
use rota_model::config::MAX_CPUS_PER_NODE;
use rota_model::policy::{AdminLevel, BillingWeights, Oversubscription, Period, PreemptBy, PreemptMode, Private};
use rota_model::policy::{QosFlag, Shares};
use rota_model::request::MEMORY;
use rota_model::{BitSet, Bytes, Demand, Dialect, Indices, Mpi, PartitionState, Scope, Seconds, SlotRule, hostlist};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::quantity::{self, SCOPES, Units};
use crate::spelling::{choose, items, word_for};
use crate::{array, time};

pub const PARTITION_STATES: &[(&str, PartitionState)] = &[
    ("up", PartitionState::Up),
    ("down", PartitionState::Down),
    ("drain", PartitionState::Drain),
    ("inactive", PartitionState::Inactive),
];
pub const DIALECTS: &[(&str, Dialect)] = &[
    ("slurm", Dialect::Slurm),
    ("torque", Dialect::Torque),
    ("pbspro", Dialect::PbsPro),
    ("sge", Dialect::GridEngine),
];
const SLOT_RULES: &[(&str, SlotRule)] = &[
    ("fill_up", SlotRule::FillUp),
    ("one_host", SlotRule::OneHost),
    ("round_robin", SlotRule::RoundRobin),
    ("fixed", SlotRule::Fixed),
];
pub const ADMIN_LEVELS: &[(&str, AdminLevel)] =
    &[("user", AdminLevel::None), ("operator", AdminLevel::Operator), ("administrator", AdminLevel::Administrator)];
pub const QOS_FLAGS: &[(&str, QosFlag)] = &[
    ("deny_on_limit", QosFlag::DenyOnLimit),
    ("over_partition_qos", QosFlag::OverPartitionQos),
    ("over_partition_time", QosFlag::OverPartitionTime),
    ("over_partition_min_nodes", QosFlag::OverPartitionMinNodes),
    ("over_partition_max_nodes", QosFlag::OverPartitionMaxNodes),
    ("no_decay", QosFlag::NoDecay),
    ("requires_reservation", QosFlag::RequiresReservation),
    ("no_reserve", QosFlag::NoReserve),
];
pub const PRIVATE: &[(&str, Private)] = &[
    ("jobs", Private::Jobs),
    ("usage", Private::Usage),
    ("accounts", Private::Accounts),
    ("users", Private::Users),
    ("nodes", Private::Nodes),
    ("partitions", Private::Partitions),
    ("reservations", Private::Reservations),
    ("events", Private::Events),
];
pub const PERIODS: &[(&str, Period)] = &[
    ("day", Period::Day),
    ("week", Period::Week),
    ("month", Period::Month),
    ("quarter", Period::Quarter),
    ("year", Period::Year),
];
/// As `slurm.conf` has them.
pub const USAGE_PERIODS: &[(&str, Option<Period>)] = &[
    ("NONE", None),
    ("NOW", None),
    ("DAILY", Some(Period::Day)),
    ("WEEKLY", Some(Period::Week)),
    ("MONTHLY", Some(Period::Month)),
    ("QUARTERLY", Some(Period::Quarter)),
    ("YEARLY", Some(Period::Year)),
];
pub const PREEMPT_MODES: &[(&str, PreemptMode)] = &[
    ("off", PreemptMode::Off),
    ("requeue", PreemptMode::Requeue),
    ("cancel", PreemptMode::Cancel),
    ("suspend", PreemptMode::Suspend),
];
const PREEMPT_BY: &[(&str, PreemptBy)] =
    &[("nothing", PreemptBy::Nothing), ("tier", PreemptBy::Tier), ("qos", PreemptBy::Qos)];
const MPI: &[(&str, Mpi)] = &[("auto", Mpi::Auto), ("none", Mpi::None), ("pmi2", Mpi::Pmi), ("pmix", Mpi::Pmix)];
const SHARES: &[(&str, Shares)] = &[("parent", Shares::Parent), ("last", Shares::Last)];
const OVERSUBSCRIPTIONS: &[(&str, bool)] = &[("yes", false), ("force", true)];

/// One row for each kind of value: how it is read, and how it is written.
macro_rules! written {
    ($($name:ident($inner:ty) = $read:expr, $write:expr;)+) => {$(
        pub struct $name(pub $inner);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let read: fn(&str) -> Result<$inner> = $read;
                let text = as_text(toml::Value::deserialize(deserializer)?);
                read(&text).map(Self).map_err(|error| de::Error::custom(format!("{error:#}")))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let write: fn(&$inner) -> String = $write;
                serializer.serialize_str(&write(&self.0))
            }
        }
    )+};
}

written! {
    Size(Bytes) = |text| size(text).map(Bytes), |bytes| quantity::exact_size(bytes.0);
    Time(Seconds) = time::with_units, Seconds::to_string;
    TimeLimit(Seconds) = |text| if time::is_unlimited(text) { Ok(Seconds(0)) } else { time::with_units(text) },
        Seconds::to_string;
    Hosts(Vec<String>) = |text| Ok(hostlist::expand(text)?), |names| hostlist::fold(names);
    Numbers(BitSet) = cpu_numbers, |numbers| numbers.iter().collect::<Indices>().to_string();
    Gpus(Vec<String>) = gpus, |gpus| write_gpus(gpus);
    DefaultMemory(Demand) = default_memory,
        |demand| format!("{}/{}", quantity::exact_size(demand.amount), quantity::scope_name(demand.scope));
    ScopeWord(Scope) = |text| choose(text, SCOPES), |&it| word_for(it, SCOPES).into();
    StateWord(PartitionState) = |text| choose(text, PARTITION_STATES), |&it| word_for(it, PARTITION_STATES).into();
    RuleWord(SlotRule) = |text| choose(text, SLOT_RULES), |&it| word_for(it, SLOT_RULES).into();
    DialectWord(Dialect) = |text| choose(text, &DIALECTS[1..]), |&it| word_for(it, DIALECTS).into();
    RoleWord(AdminLevel) = |text| choose(text, ADMIN_LEVELS), |&it| word_for(it, ADMIN_LEVELS).into();
    FlagWord(QosFlag) = |text| choose(text, QOS_FLAGS), |&it| word_for(it, QOS_FLAGS).into();
    PrivateWord(Private) = |text| choose(text, PRIVATE), |&it| word_for(it, PRIVATE).into();
    PeriodWord(Period) = |text| choose(text, PERIODS), |&it| word_for(it, PERIODS).into();
    MpiWord(Mpi) = |text| choose(text, MPI), |&it| word_for(it, MPI).into();
    PreemptByWord(PreemptBy) = |text| choose(text, PREEMPT_BY), |&it| word_for(it, PREEMPT_BY).into();
    PreemptModeWord(PreemptMode) = |text| choose(text, PREEMPT_MODES), |&it| word_for(it, PREEMPT_MODES).into();
    BillingText(BillingWeights) = |text| text.parse().map_err(anyhow::Error::msg), BillingWeights::to_string;
    OversubscribeWord(Oversubscription) = oversubscription,
        |it| format!("{}:{}", word_for(it.is_forced, OVERSUBSCRIPTIONS), it.jobs);
}

/// A number, or a word.
pub struct SharesValue(pub Shares);

impl<'de> Deserialize<'de> for SharesValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = as_text(toml::Value::deserialize(deserializer)?);
        let shares = choose(&text, SHARES).or_else(|_| quantity::number(&text).map(Shares::Weight));
        shares.map(Self).map_err(de::Error::custom)
    }
}

impl Serialize for SharesValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Shares::Weight(weight) => serializer.serialize_u32(weight),
            word => serializer.serialize_str(word_for(word, SHARES)),
        }
    }
}

pub fn cpu_numbers(list: &str) -> Result<BitSet> {
    let numbers = array::indices(list)?;
    let within = |number: u32| {
        ensure!(number < MAX_CPUS_PER_NODE, "there is no CPU {number}: a node has at most {MAX_CPUS_PER_NODE}");
        Ok(number)
    };
    numbers.iter().map(within).collect()
}

fn oversubscription(text: &str) -> Result<Oversubscription> {
    let Some((word, jobs)) = text.split_once(':') else { bail!("{text:?} needs a count, as in \"yes:2\"") };
    Ok(Oversubscription { is_forced: choose(word, OVERSUBSCRIPTIONS)?, jobs: quantity::positive(jobs)? })
}

/// `gpus = 2` is as good as `gpus = "2"`, and a list as good as its items with commas.
pub fn as_text(value: toml::Value) -> String {
    match value {
        toml::Value::String(text) => text,
        toml::Value::Array(items) => items.into_iter().map(as_text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

pub fn size(text: &str) -> Result<u64> {
    ensure!(text.trim().parse::<f64>().is_err(), "{text} needs a unit, as in \"{text}M\" or \"{text}G\"");
    quantity::size(text, Units::Slurm)
}

fn default_memory(text: &str) -> Result<Demand> {
    match quantity::scoped(text)? {
        (amount, Some(scope)) => Ok(Demand::new(MEMORY, size(amount)?, scope)),
        (_, None) => bail!("{text:?} needs a scope, as in \"2G/cpu\" or \"8G/node\""),
    }
}

/// `2`, `a100` or `a100:2,t4:1`.
fn gpus(text: &str) -> Result<Vec<String>> {
    let mut gpus = Vec::new();
    for item in items(text) {
        match item.rsplit_once(':') {
            Some((kind, count)) => add_gpus(&mut gpus, kind, quantity::number(count)?)?,
            None if item.parse::<f64>().is_ok() => add_gpus(&mut gpus, "", quantity::number(item)?)?,
            None => add_gpus(&mut gpus, item, 1)?,
        }
    }
    Ok(gpus)
}

pub fn add_gpus(gpus: &mut Vec<String>, kind: &str, count: u64) -> Result<()> {
    const MOST: u64 = 1024;
    ensure!(count <= MOST - gpus.len() as u64, "a node may have up to {MOST} GPUs");
    gpus.extend((0..count).map(|_| kind.to_owned()));
    Ok(())
}

fn write_gpus(gpus: &[String]) -> String {
    let runs = gpus.chunk_by(|a, b| a == b).map(|run| match &*run[0] {
        "" => run.len().to_string(),
        kind => format!("{kind}:{}", run.len()),
    });
    runs.collect::<Vec<_>>().join(",")
}
