//! `rota accounts`, `rota users` and `rota qos`, in the words of `rota.toml`.

mod accounts;
mod qos;
mod users;

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use rota_dialects::accounting::Setting;
use rota_dialects::accounting::settings::{change_qos_list, shares, write_qos_list};
use rota_dialects::config::{limit_in_words, set_limit};
use rota_dialects::quantity::number;
use rota_model::policy::{Directory, Entitlement, Limits, Resource, Shares, UsageReset};
use rota_model::units::MIB;
use serde::Serialize;

pub use self::accounts::Accounts;
pub use self::qos::AllQos;
pub use self::users::Users;
use crate::cluster::{Cluster, Excerpt};
use crate::output::Output;

#[derive(Args)]
struct LimitOptions {
    /// Such as running.cpus=64, per_job.time=2d or budget.billing=60000; =none lifts one
    #[arg(long = "limit", value_name = "KEY=AMOUNT", value_delimiter = ',')]
    limits: Vec<String>,
}

impl LimitOptions {
    fn apply_to(&self, limits: &mut Limits) -> Result<()> {
        self.limits.iter().try_for_each(|text| set_limit(limits, text))
    }
}

/// What an account, a user and a membership have alike.
#[derive(Args)]
struct EntitlementOptions {
    /// The weight in fair-share, or parent or last
    #[arg(long, value_parser = shares)]
    shares: Option<Shares>,
    /// For the weight `association`; none takes that of the account above
    #[arg(long, value_name = "N")]
    priority: Option<String>,
    /// The QOS that may be used: normal,high, or a change such as +high,-long; '' takes those of the account above
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    qos: Option<String>,
    /// For jobs that name none; '' takes that of the account above
    #[arg(long, value_name = "QOS")]
    default_qos: Option<String>,
    #[command(flatten)]
    limits: LimitOptions,
}

impl EntitlementOptions {
    fn apply_to(&self, it: &mut Entitlement) -> Result<()> {
        it.shares = self.shares.or(it.shares);
        if let Some(text) = &self.priority {
            it.priority = (text != "none").then(|| number(text)).transpose()?;
        }
        if let Some(list) = &self.qos {
            change_qos_list(&mut it.qos, &Setting::new("QOS", list));
        }
        if let Some(name) = &self.default_qos {
            it.default_qos = (!name.is_empty()).then(|| name.clone());
        }
        self.limits.apply_to(&mut it.limits)
    }
}

#[derive(Serialize)]
struct EntitlementJson {
    shares: Option<serde_json::Value>,
    priority: Option<u32>,
    qos: Option<Vec<String>>,
    default_qos: Option<String>,
    limits: LimitsJson,
}

fn entitlement_json(it: &Entitlement) -> EntitlementJson {
    let list = write_qos_list(&it.qos);
    EntitlementJson {
        shares: it
            .shares
            .map(|it| if let Shares::Weight(weight) = it { weight.into() } else { shares_in_words(it).into() }),
        priority: it.priority,
        qos: (it.qos != Default::default()).then(|| rota_dialects::spelling::items(&list).map(String::from).collect()),
        default_qos: it.default_qos.clone(),
        limits: limits_json(&it.limits),
    }
}

/// By extent and resource.
type LimitsJson = BTreeMap<&'static str, BTreeMap<String, u64>>;

fn limits_json(limits: &Limits) -> LimitsJson {
    let mut tables = LimitsJson::new();
    for (extent, resource, amount) in limits.iter() {
        tables.entry(extent.key()).or_default().insert(resource.to_string(), in_bytes(resource, amount));
    }
    tables
}

fn in_bytes(resource: &Resource, amount: u64) -> u64 {
    if *resource == Resource::Memory { amount.saturating_mul(MIB) } else { amount }
}

fn shares_in_words(shares: Shares) -> String {
    match shares {
        Shares::Weight(weight) => weight.to_string(),
        Shares::Parent => "parent".into(),
        Shares::Last => "last".into(),
    }
}

fn limits_in_words(limits: &Limits) -> String {
    joined(limits.iter().map(|(extent, resource, amount)| limit_in_words(extent, resource, amount)))
}

fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

#[derive(Serialize)]
struct ChangedJson<'a> {
    changed: &'a [String],
}

/// Makes a change, and names the records that it has changed.
fn change(
    output: Output,
    excerpt: Excerpt,
    edit: impl Fn(&mut Directory, &mut Vec<UsageReset>) -> Result<()>,
) -> Result<()> {
    let mut changed = Vec::new();
    Cluster::connect()?.edit_directory(&excerpt, |directory| {
        let (before, mut resets) = (directory.clone(), Vec::new());
        edit(directory, &mut resets)?;
        changed = before.edits_to(directory).iter().map(|edit| edit.name().to_string()).collect();
        changed.extend((!resets.is_empty()).then(|| "past use".into()));
        Ok(resets)
    })?;
    let words = if changed.is_empty() { "no difference".into() } else { format!("changed {}", changed.join(", ")) };
    output.done(rota_model::text::printable(&words), ChangedJson { changed: &changed })
}
