//! What limits count and bills weigh, and amounts of it.

use std::collections::BTreeMap;
use std::fmt;

use crate::request::{GPU, MEMORY};
use crate::units::{MIB, counted};
use crate::{Amounts, Bytes, Seconds};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Jobs,
    /// A job's time limit, in seconds.
    Time,
    Cpus,
    /// In MiB.
    Memory,
    /// Each job counts its own, also where two share one.
    Nodes,
    Billing,
    /// `gpu`, `gpu:TYPE`, a counter of the nodes, or a licence.
    Named(String),
}

/// Billing is counted in thousandths of a unit, since a job's share of a node is seldom whole.
pub const BILLING_PARTS: u64 = 1000;

impl Resource {
    pub fn gpus() -> Self {
        Self::Named(GPU.into())
    }

    /// Takes rota's names and Slurm's, such as `gres/gpu` and `license/matlab`.
    pub fn named(name: &str) -> Self {
        if let Some((prefix, rest)) = name.split_once('/')
            && ["gres", "license"].iter().any(|known| prefix.eq_ignore_ascii_case(known))
        {
            return Self::Named(rest.into());
        }
        match &*name.to_ascii_lowercase() {
            "jobs" => Self::Jobs,
            "time" => Self::Time,
            "cpu" | "cpus" => Self::Cpus,
            "mem" | MEMORY => Self::Memory,
            "node" | "nodes" => Self::Nodes,
            "billing" => Self::Billing,
            GPU | "gpus" => Self::gpus(),
            _ => Self::Named(name.into()),
        }
    }

    /// How many of what [`Resources`] counts make one of what a limit states.
    pub fn parts(&self) -> u64 {
        if *self == Self::Billing { BILLING_PARTS } else { 1 }
    }

    /// As in `4 CPUs` or `40G of memory`. The amount is counted as in [`Resources`].
    pub fn in_words(&self, amount: u64) -> String {
        match self {
            Self::Jobs => counted(amount, "job"),
            Self::Time => Seconds(amount).to_string(),
            Self::Cpus => counted(amount, "CPU"),
            Self::Memory => format!("{} of memory", self.as_number(amount)),
            Self::Nodes => counted(amount, "node"),
            Self::Billing => format!("{} billing units", self.as_number(amount)),
            Self::Named(name) if name == GPU => counted(amount, "GPU"),
            Self::Named(name) if let Some(kind) = name.strip_prefix("gpu:") => counted(amount, &format!("{kind} GPU")),
            Self::Named(name) => format!("{amount} {name}"),
        }
    }

    /// The same without the noun.
    pub fn as_number(&self, amount: u64) -> String {
        match self {
            Self::Time => Seconds(amount).to_string(),
            Self::Memory => Bytes(amount.saturating_mul(MIB)).to_string(),
            Self::Billing => (amount as f64 / BILLING_PARTS as f64).to_string(),
            _ => amount.to_string(),
        }
    }
}

/// The name that [`Resource::named`] reads back.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Jobs => f.write_str("jobs"),
            Self::Time => f.write_str("time"),
            Self::Cpus => f.write_str("cpus"),
            Self::Memory => f.write_str(MEMORY),
            Self::Nodes => f.write_str("nodes"),
            Self::Billing => f.write_str("billing"),
            Self::Named(name) if name == GPU => f.write_str("gpus"),
            Self::Named(name) if Self::named(name) == *self => f.write_str(name),
            Self::Named(name) => write!(f, "gres/{name}"),
        }
    }
}

/// What jobs hold, or that times a length of time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub jobs: u64,
    pub cpus: u64,
    pub memory_mib: u64,
    pub nodes: u64,
    /// In [`BILLING_PARTS`].
    pub billing: u64,
    /// Without amounts of 0.
    pub named: BTreeMap<String, u64>,
}

impl Resources {
    /// What a job takes of one node.
    pub fn of_node(Amounts { cpus, memory, counters }: Amounts) -> Self {
        Self { cpus, memory_mib: memory.0.div_ceil(MIB), nodes: 1, named: counters, ..Self::default() }
    }

    pub fn get(&self, resource: &Resource) -> u64 {
        match resource {
            Resource::Jobs => self.jobs,
            Resource::Time => 0,
            Resource::Cpus => self.cpus,
            Resource::Memory => self.memory_mib,
            Resource::Nodes => self.nodes,
            Resource::Billing => self.billing,
            Resource::Named(name) => self.named.get(name).copied().unwrap_or(0),
        }
    }

    pub fn set(&mut self, resource: Resource, amount: u64) {
        match resource {
            Resource::Jobs => self.jobs = amount,
            Resource::Time => {}
            Resource::Cpus => self.cpus = amount,
            Resource::Memory => self.memory_mib = amount,
            Resource::Nodes => self.nodes = amount,
            Resource::Billing => self.billing = amount,
            Resource::Named(name) if amount == 0 => _ = self.named.remove(&name),
            Resource::Named(name) => _ = self.named.insert(name, amount),
        }
    }

    /// Those of which there is any.
    pub fn iter(&self) -> impl Iterator<Item = (Resource, u64)> {
        let own = [Resource::Jobs, Resource::Cpus, Resource::Memory, Resource::Nodes, Resource::Billing];
        let named = self.named.iter().map(|(name, &amount)| (Resource::Named(name.clone()), amount));
        own.into_iter().map(|it| (it.clone(), self.get(&it))).filter(|&(_, amount)| amount > 0).chain(named)
    }

    pub fn add_named(&mut self, amounts: &BTreeMap<String, u64>) {
        for (name, &amount) in amounts.iter().filter(|(_, amount)| **amount > 0) {
            let sum = self.named.entry(name.clone()).or_default();
            *sum = sum.saturating_add(amount);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, u64::saturating_sub);
    }

    /// Keeps the larger of each amount.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, u64::max);
    }

    pub fn map(mut self, change: impl Fn(u64) -> u64) -> Self {
        self.combine(&Self::default(), |amount, _| change(amount));
        self
    }

    fn combine(&mut self, other: &Self, operation: impl Fn(u64, u64) -> u64) {
        self.jobs = operation(self.jobs, other.jobs);
        self.cpus = operation(self.cpus, other.cpus);
        self.memory_mib = operation(self.memory_mib, other.memory_mib);
        self.nodes = operation(self.nodes, other.nodes);
        self.billing = operation(self.billing, other.billing);
        for name in other.named.keys() {
            if !self.named.contains_key(name) {
                self.named.insert(name.clone(), 0);
            }
        }
        self.named.retain(|name, amount| {
            *amount = operation(*amount, other.named.get(name).copied().unwrap_or(0));
            *amount > 0
        });
    }
}

impl FromIterator<(Resource, u64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Resource, u64)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        amounts.into_iter().for_each(|(resource, amount)| resources.set(resource, amount));
        resources
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn every_name_reads_back(name in "(gres/)?(jobs|Nodes|cpu|gpus?|gpu:a100|time|[a-z]{1,6})") {
            for resource in [Resource::named(&name), Resource::Named(name)] {
                prop_assert_eq!(Resource::named(&resource.to_string()), resource);
            }
        }
    }
}
