//! What each payer has running, with the starts of this pass.

use std::collections::BTreeMap;

use rota_model::policy::BILLING_PARTS;
use rota_model::{Allocation, Moment, Uid};
use rota_state::{Payer, State};

/// Every running job counts for this much more, so that users take turns from their first job on.
const HEAD_START_MS: u128 = 60_000;

pub struct Loads<'a> {
    state: &'a State,
    started: BTreeMap<Payer, Started>,
}

#[derive(Default)]
struct Started {
    cpus: u64,
    /// As in [`rota_state::Load::rate`].
    rate: u64,
}

impl<'a> Loads<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, started: BTreeMap::new() }
    }

    pub fn have_changed(&self) -> bool {
        !self.started.is_empty()
    }

    pub fn cpus_of(&self, uid: Uid) -> u64 {
        let payer = Payer::User(uid);
        self.state.load(&payer).map_or(0, |load| load.held.cpus) + self.started.get(&payer).map_or(0, |it| it.cpus)
    }

    /// By their running jobs, in milliseconds of one billing unit.
    pub fn use_of(&self, payer: &Payer, now: Moment) -> u128 {
        let (so_far, rate) = self.state.load(payer).map_or((0, 0), |load| (load.use_so_far(now), load.rate));
        let rate = u128::from(rate) + u128::from(self.started.get(payer).map_or(0, |started| started.rate));
        so_far + rate * HEAD_START_MS / u128::from(BILLING_PARTS)
    }

    pub fn add(&mut self, payers: Vec<Payer>, allocation: &Allocation) {
        let billing = allocation.billing();
        for payer in payers {
            let started = self.started.entry(payer).or_default();
            started.cpus += allocation.cpus();
            started.rate = started.rate.saturating_add(billing.weigh(billing.units, 1));
        }
    }
}
