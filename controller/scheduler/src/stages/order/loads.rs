//! What each user and account has running, with the starts of this pass.

use std::collections::BTreeMap;

use rota_model::Allocation;
use rota_state::{Class, Load, Payer, State};

pub struct Loads<'a> {
    state: &'a State,
    changed: BTreeMap<Payer, Load>,
}

impl<'a> Loads<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, changed: BTreeMap::new() }
    }

    pub fn have_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn of(&self, payer: &Payer) -> Load {
        self.changed.get(payer).copied().unwrap_or_else(|| self.state.ledger().load(payer))
    }

    pub fn add(&mut self, class: &Class, allocation: &Allocation) {
        for payer in Payer::all_of(class) {
            let mut load = self.of(&payer);
            load.add(allocation);
            self.changed.insert(payer, load);
        }
    }
}
