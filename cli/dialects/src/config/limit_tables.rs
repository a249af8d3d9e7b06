//! `limits` in `rota.toml`: a table for each extent, with an amount for each resource.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use rota_model::Seconds;
use rota_model::policy::{Extent, Limits, Resource};
use rota_model::units::MIB;
use serde::{Deserialize, Serialize};
use toml::Value;

use super::values::{as_text, size};
use crate::spelling::choose;
use crate::{quantity, time};

type Tables = BTreeMap<String, BTreeMap<String, Value>>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Tables", into = "Tables")]
pub struct LimitsTable(pub Limits);

impl TryFrom<Tables> for LimitsTable {
    type Error = String;

    fn try_from(tables: Tables) -> Result<Self, String> {
        read(tables).map(Self).map_err(|error| format!("{error:#}"))
    }
}

fn read(tables: Tables) -> Result<Limits> {
    let mut limits = Limits::default();
    for (key, amounts) in tables {
        let extent = extent(&key)?;
        for (name, value) in amounts {
            let resource = Resource::named(&name);
            let amount = amount(&resource, &as_text(value)).with_context(|| format!("{key}.{name}"))?;
            limits.set(extent, resource, Some(amount));
        }
    }
    Ok(limits)
}

fn extent(key: &str) -> Result<Extent> {
    choose(key, &Extent::ALL.iter().map(|&extent| (extent.key(), extent)).collect::<Vec<_>>())
}

/// From `running.cpus=64`. The amount `none` lifts the limit.
pub fn set_limit(limits: &mut Limits, text: &str) -> Result<()> {
    let parts = text.split_once('=').and_then(|(key, value)| Some((key.split_once('.')?, value)));
    let ((key, name), value) = parts.with_context(|| format!("{text:?} is not a limit, such as running.cpus=64"))?;
    let resource = Resource::named(name);
    let amount = (value != "none").then(|| amount(&resource, value)).transpose().context(text.to_owned())?;
    limits.set(extent(key)?, resource, amount);
    Ok(())
}

/// As [`set_limit`] reads it.
pub fn limit_in_words(extent: Extent, resource: &Resource, amount: u64) -> String {
    format!("{}.{resource}={}", extent.key(), as_text(written(resource, amount)))
}

fn written(resource: &Resource, amount: u64) -> Value {
    match resource {
        Resource::Time => Seconds(amount).to_string().into(),
        Resource::Memory if amount == 0 => "0M".into(),
        Resource::Memory => quantity::exact_size(amount.saturating_mul(MIB)).into(),
        _ => Value::Integer(amount.try_into().unwrap_or(i64::MAX)),
    }
}

fn amount(resource: &Resource, text: &str) -> Result<u64> {
    match resource {
        Resource::Time => Ok(time::with_units(text)?.0),
        Resource::Memory => Ok(size(text)?.div_ceil(MIB)),
        _ => quantity::number(text),
    }
}

impl From<LimitsTable> for Tables {
    fn from(LimitsTable(limits): LimitsTable) -> Self {
        let mut tables = Self::new();
        for (extent, resource, amount) in limits.iter() {
            tables.entry(extent.key().into()).or_default().insert(resource.to_string(), written(resource, amount));
        }
        tables
    }
}
