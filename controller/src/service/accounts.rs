//! Accounts and their members as the web page shows them: where each stands, and how much of each limit is in use.

use std::collections::BTreeMap;

use rota_model::Moment;
use rota_model::policy::{Directory, Entitlement, Extent, Person, Resource, Standing};
use rota_state::Payer;

use super::Viewer;

pub struct AccountRow {
    pub standing: Standing,
    /// It is the viewer, or an account that they may charge.
    pub is_own: bool,
    pub limits: Vec<LimitInUse>,
}

/// The amounts are in the units in which limits are stated.
pub struct LimitInUse {
    pub extent: Extent,
    pub resource: Resource,
    pub limit: u64,
    /// `None` for a limit that does not bound a sum of all of the holder's jobs.
    pub used: Option<f64>,
    /// What running jobs would take of a budget if each ran to its time limit.
    pub booked: f64,
}

impl Viewer {
    /// From the root down, with each account before its members.
    pub fn accounts(&self) -> Vec<AccountRow> {
        let (privacy, me) = (self.privacy(), self.caller.person());
        let directory = privacy.directory(self.state.directory().clone(), &[]);
        let standings = privacy.standings(rota_scheduler::standings(&self.state, Moment::now()));
        let row = |standing: Standing| {
            let account = standing.account.as_ref().and_then(|name| directory.account(name));
            let is_own = match &standing.user {
                Some(user) => user == me.name,
                None => account.is_some_and(|account| directory.admits(me, account)),
            };
            AccountRow { is_own, limits: self.limits_of(&directory, &standing), standing }
        };
        standings.into_iter().map(row).collect()
    }

    /// Those that hold over all of their jobs, in whichever account.
    pub fn own_limits(&self) -> Vec<LimitInUse> {
        self.in_use(self.state.directory().of_user(self.caller.person()), &Payer::User(self.uid()))
    }

    fn limits_of(&self, directory: &Directory, standing: &Standing) -> Vec<LimitInUse> {
        let Some(account) = &standing.account else { return Vec::new() };
        let Some(name) = &standing.user else {
            return self.in_use(directory.of_account(account), &Payer::Account(account.clone()));
        };
        let person = if name == self.user_name() { self.caller.person() } else { Person { name, groups: &[] } };
        // No partition has an empty name, so this is the membership for all of them.
        let membership = directory.membership(person, account, "");
        self.in_use(membership.map(|it| &it.entitlement), &Payer::member(account, name))
    }

    /// The first entitlement that states a limit gives it.
    fn in_use<'a>(&self, stated: impl IntoIterator<Item = &'a Entitlement>, payer: &Payer) -> Vec<LimitInUse> {
        let mut limits = BTreeMap::new();
        for (extent, resource, limit) in stated.into_iter().flat_map(|it| it.limits.iter()) {
            limits.entry((extent, resource)).or_insert(limit);
        }
        let load = self.state.load(payer).cloned().unwrap_or_default();
        let is_one_user = !matches!(payer, Payer::Account(_));
        let with_use = |((extent, resource), limit): ((Extent, &Resource), u64)| {
            let whole = |amount: u64| amount as f64 / resource.parts() as f64;
            let used = match extent {
                Extent::RunningPerUser | Extent::QueuedPerUser if !is_one_user => None,
                Extent::Running | Extent::RunningPerUser => Some(whole(load.held.get(resource))),
                Extent::Queued | Extent::QueuedPerUser => Some(self.state.queued(payer) as f64),
                Extent::Budget => Some(whole(self.state.spent(payer, Moment::now()).get(resource)) / 60_000.0),
                _ => None,
            };
            let booked = if extent == Extent::Budget { whole(load.booked.get(resource)) / 60.0 } else { 0.0 };
            LimitInUse { extent, resource: resource.clone(), limit, used, booked }
        };
        limits.into_iter().map(with_use).collect()
    }
}
