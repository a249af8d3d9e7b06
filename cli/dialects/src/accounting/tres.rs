//! Lists of amounts, such as `cpu=8,mem=4G,gres/gpu=1`, which Slurm calls TRES.

use anyhow::{Context, Result, ensure};
use rota_model::Config;
use rota_model::policy::Resource;
use rota_model::request::GPU;
use rota_model::units::MIB;

use crate::quantity::{self, Units};
use crate::spelling::items;
use crate::time::is_unlimited;

/// An amount of -1 is `None`.
pub fn parse(list: &str) -> Result<Vec<(Resource, Option<u64>)>> {
    let item = |item: &str| {
        let (name, text) = item.split_once('=').with_context(|| format!("{item:?} is not NAME=AMOUNT, as in cpu=8"))?;
        let resource = resource(name)?;
        let amount = (!is_unlimited(text)).then(|| amount(&resource, text)).transpose()?;
        Ok((resource, amount))
    };
    items(list).map(item).collect()
}

pub fn resource(name: &str) -> Result<Resource> {
    let resource = Resource::named(name.trim());
    ensure!(!matches!(resource, Resource::Jobs | Resource::Time), "{name} is not a TRES");
    Ok(resource)
}

pub fn amount(resource: &Resource, text: &str) -> Result<u64> {
    match resource {
        Resource::Memory => Ok(quantity::size(text, Units::Slurm)?.div_ceil(MIB)),
        _ => quantity::amount(text.trim(), Units::Pbs),
    }
}

pub fn name(resource: &Resource, is_licence: impl Fn(&str) -> bool) -> String {
    match resource {
        Resource::Cpus => "cpu".into(),
        Resource::Memory => "mem".into(),
        Resource::Nodes => "node".into(),
        Resource::Named(name) if is_licence(name) => format!("license/{name}"),
        Resource::Named(name) => format!("gres/{name}"),
        other => other.to_string(),
    }
}

/// In the alphabet's order, as the accounting commands have it.
pub fn write(amounts: impl IntoIterator<Item = (Resource, u64)>, config: &Config) -> String {
    let item = |(resource, amount): (Resource, u64)| {
        let name = name(&resource, |name| config.licences.contains_key(name));
        match resource {
            Resource::Memory if amount > 0 => format!("{name}={}", quantity::exact_size(amount.saturating_mul(MIB))),
            _ => format!("{name}={amount}"),
        }
    };
    let mut items: Vec<_> = amounts.into_iter().map(item).collect();
    items.sort();
    items.join(",")
}

/// All that a limit or a weight can name in this cluster.
pub fn known(config: &Config) -> Vec<Resource> {
    let types = config.nodes.iter().flat_map(|group| &group.gpus).filter(|kind| !kind.is_empty());
    let counted = config.nodes.iter().flat_map(|group| group.counters.keys()).chain(config.licences.keys());
    let mut named: Vec<_> = types.map(|kind| format!("{GPU}:{kind}")).chain(counted.cloned()).collect();
    named.sort();
    named.dedup();
    let own = [Resource::Cpus, Resource::Memory, Resource::Nodes, Resource::Billing, Resource::gpus()];
    own.into_iter().chain(named.into_iter().map(Resource::Named)).collect()
}
