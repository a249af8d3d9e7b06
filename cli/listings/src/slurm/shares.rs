//! What a listing of shares says beyond each account's or user's own standing.

use std::collections::BTreeMap;

use rota_model::Job;
use rota_model::policy::{Directory, Entitlement, Extent, ROOT_ACCOUNT, Resource, Resources, Standing};

use crate::facts::JobFacts;

#[derive(Default)]
pub struct Totals {
    all_usage: u64,
    /// What running jobs hold, times the minutes that they have left: by account, and by member.
    running_minutes: BTreeMap<(String, Option<String>), Resources>,
}

impl Totals {
    pub fn of(standings: &[Standing]) -> Self {
        let without_account = standings.iter().filter(|it| it.account.is_none()).map(|it| it.usage);
        let all_usage = standings.iter().find(|it| is_root(it)).map_or(without_account.sum(), |root| root.usage);
        Self { all_usage, ..Self::default() }
    }

    pub fn add_running(&mut self, job: &Job, directory: &Directory) {
        let minutes = job.time_limit().map_or(0, |limit| limit.0.saturating_sub(job.elapsed().0) / 60);
        let held = job.resources().map(|amount| amount.saturating_mul(minutes));
        let own = job.spec.account_name();
        let accounts = directory.lineage(own).map(|it| (it.name.to_string(), None));
        for payer in accounts.chain([(own.into(), Some(job.user.name.clone()))]) {
            self.running_minutes.entry(payer).or_default().add(&held);
        }
    }

    pub fn running_minutes_of(&self, standing: &Standing) -> Resources {
        let payer = (standing.account.as_deref().unwrap_or_default().into(), standing.user.clone());
        self.running_minutes.get(&payer).cloned().unwrap_or_default()
    }

    pub fn part_of_all_usage(&self, standing: &Standing) -> Option<f64> {
        (!is_root(standing)).then(|| standing.usage as f64 / self.all_usage.max(1) as f64)
    }
}

pub fn account(standing: &Standing) -> &str {
    standing.account.as_deref().unwrap_or(ROOT_ACCOUNT)
}

pub fn is_root(standing: &Standing) -> bool {
    standing.depth == 0 && standing.user.is_none()
}

/// Above 1, it has had less than its share. It is infinite for one that has had nothing.
pub fn level(standing: &Standing) -> Option<f64> {
    let Standing { part_of_shares, part_of_usage, .. } = *standing;
    (!is_root(standing)).then(|| if part_of_shares == 0.0 { 0.0 } else { part_of_shares / part_of_usage })
}

/// In minutes.
pub fn budget(standing: &Standing, directory: &Directory) -> impl Iterator<Item = (Resource, u64)> {
    let limits = own_entitlement(directory, standing).into_iter().flat_map(|it| it.limits.of(Extent::Budget));
    limits.filter(|it| *it.0 != Resource::Jobs).map(|(resource, amount)| (resource.clone(), amount))
}

fn own_entitlement<'a>(directory: &'a Directory, standing: &Standing) -> Option<&'a Entitlement> {
    match &standing.user {
        Some(user) => Some(&directory.user(user)?.memberships_of(account(standing)).first()?.entitlement),
        None => Some(&directory.account(account(standing))?.entitlement),
    }
}
