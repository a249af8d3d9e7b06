//! What a job, a step or some nodes have, as Slurm lists it: `cpu=2,mem=1G,node=1,billing=2`.

use rota_dialects::accounting::tres::{known, name};
use rota_model::policy::{BILLING_PARTS, Resource, Resources};
use rota_model::units::MIB;
use rota_model::{Bytes, Config, Job};

use super::terms::{has_licence, memory};

/// As `scontrol` and `squeue` have it.
pub fn list(resources: &Resources) -> String {
    items(resources, |_| false, |bytes| memory(bytes).text).join(",")
}

pub fn list_of_job(job: &Job, resources: &Resources) -> String {
    items(resources, |name| has_licence(job, name), |bytes| memory(bytes).text).join(",")
}

/// As in Slurm, billing is cut to whole units.
pub fn items(resources: &Resources, is_licence: impl Fn(&str) -> bool, size: impl Fn(Bytes) -> String) -> Vec<String> {
    let item = |(resource, amount): (Resource, u64)| {
        let amount = match resource {
            Resource::Memory => size(Bytes(amount.saturating_mul(MIB))),
            Resource::Billing => (amount / BILLING_PARTS).to_string(),
            _ => amount.to_string(),
        };
        format!("{}={amount}", name(&resource, &is_licence))
    };
    resources.iter().filter(|(resource, _)| *resource != Resource::Jobs).map(item).collect()
}

/// All that the cluster counts. The ids are Slurm's for its own four. The others change with the configuration.
pub fn numbered(config: &Config) -> impl Iterator<Item = (Resource, u32)> + use<> {
    known(config).into_iter().zip([1, 2, 4, 5].into_iter().chain(1001..))
}

/// Such as `gres` and `gpu`, or `cpu` and nothing.
pub fn type_and_name(resource: &Resource, config: &Config) -> (String, String) {
    let whole = name(resource, |name| config.licences.contains_key(name));
    let (kind, name) = whole.split_once('/').unwrap_or((&whole, ""));
    (kind.into(), name.into())
}
