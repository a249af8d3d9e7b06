//! The rows of `sshare`.

use rota_dialects::accounting::tres::name;
use rota_model::policy::{Resource, Standing, parent_of};

use super::directory::raw_shares;
use super::number::{Number, fraction, or_infinite, or_unset, set};
use super::shape::shape;
use super::{Listed, Site};
use crate::slurm::shares::{Totals, account, budget, is_root, level};

pub struct Share<'a> {
    pub standing: Standing,
    pub totals: &'a Totals,
}

impl Listed for Share<'_> {
    const REPLY: &'static str = "openapi_shares_resp";
    const KEY: &'static str = "shares.shares";
    const ZEROS: &'static [&'static str] = &["shares.total_shares"];
}

shape! { "assoc_shares_obj_wrap" for Share<'_>: |it, site|
    "name" => it.standing.user.as_deref().unwrap_or(account(&it.standing));
    "type" => vec![if it.standing.user.is_some() { "USER" } else { "ASSOCIATION" }];
    "parent" => parent(&it.standing, site);
    "cluster" => &site.config.name;
    "shares" => or_unset((!is_root(&it.standing)).then(|| raw_shares(it.standing.shares)));
    "shares_normalized" => fraction(Some(if is_root(&it.standing) { 0.0 } else { it.standing.part_of_shares }));
    "usage" => it.standing.usage;
    "usage_normalized" => fraction(it.totals.part_of_all_usage(&it.standing));
    "effective_usage" => fraction(Some(it.standing.part_of_usage));
    "fairshare.factor" => fraction(Some(it.standing.fair_share.unwrap_or(0.0)));
    "fairshare.level" => fraction(level(&it.standing));
    "tres.run_seconds" => it.running_seconds(site);
    "tres.group_minutes" => it.budget(site);
    "tres.usage" => each(site, |resource| it.standing.spent.get(resource) as f64 * 60.0 / resource.parts() as f64);
    "partition" => "";
    "id" => 0;
}

fn parent<'a>(standing: &'a Standing, site: &'a Site) -> &'a str {
    match standing.user {
        Some(_) => account(standing),
        None => site.config.directory.account(account(standing)).and_then(parent_of).unwrap_or_default(),
    }
}

impl Share<'_> {
    fn running_seconds(&self, site: &Site) -> Vec<Amount<Number>> {
        let minutes = self.totals.running_minutes_of(&self.standing);
        each(site, |resource| set(minutes.get(resource).saturating_mul(60) / resource.parts()))
    }

    fn budget(&self, site: &Site) -> Vec<Amount<Number>> {
        let all: Vec<_> = budget(&self.standing, &site.config.directory).collect();
        each(site, |resource| or_infinite(all.iter().find(|it| it.0 == *resource).map(|it| it.1)))
    }
}

struct Amount<T> {
    name: String,
    value: T,
}

shape! { "shares_uint64_tres" for Amount<Number>: |it, site|
    "name" => &it.name;
    "value" => it.value;
}

shape! { "shares_float128_tres" for Amount<f64>: |it, site|
    "name" => &it.name;
    "value" => it.value;
}

fn each<T>(site: &Site, value: impl Fn(&Resource) -> T) -> Vec<Amount<T>> {
    let is_licence = |name: &str| site.config.licences.contains_key(name);
    site.tres.iter().map(|(resource, _)| Amount { name: name(resource, is_licence), value: value(resource) }).collect()
}
