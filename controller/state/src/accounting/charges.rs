//! Past use of the cluster by users and accounts, fading with a half-life.

use imbl::OrdMap;
use rota_proto::log::{Charge, Class};

use crate::State;

/// Use fades in steps, each by 2^(-1/16) in 32-bit fixed point. Floating point could differ
/// between replicas.
const STEPS_PER_HALF_LIFE: u64 = 16;
const STEP_FACTOR: u128 = 4_112_874_773;

/// Who is charged for a job, and whose limits hold for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Payer {
    User(u32),
    Account(String),
}

impl Payer {
    pub fn all_of(class: &Class) -> impl Iterator<Item = Self> + use<> {
        let account = Some(&class.account).filter(|account| !account.is_empty());
        account.cloned().map(Self::Account).into_iter().chain([Self::User(class.user().uid)])
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Charges(OrdMap<Payer, Charge>);

impl Charges {
    pub fn iter(&self) -> impl Iterator<Item = &Charge> {
        self.0.values()
    }

    pub fn insert(&mut self, charge: Charge) {
        self.0.insert(charge.uid.map_or_else(|| Payer::Account(charge.account.clone()), Payer::User), charge);
    }
}

impl State {
    /// The CPU milliseconds of ended attempts, as far as they still count at `now_ms`.
    pub fn past_use(&self, payer: &Payer, now_ms: u64) -> u64 {
        let Some(charge) = self.charges.0.get(payer) else { return 0 };
        let step_ms = (self.settings().fair_share_half_life_seconds.saturating_mul(1000) / STEPS_PER_HALF_LIFE).max(1);
        let steps = (now_ms / step_ms).saturating_sub(charge.as_of_ms / step_ms);
        let halved = charge.cpu_ms >> (steps / STEPS_PER_HALF_LIFE).min(63);
        (0..steps % STEPS_PER_HALF_LIFE).fold(halved, |left, _| ((u128::from(left) * STEP_FACTOR) >> 32) as u64)
    }

    pub(crate) fn charge(&mut self, class: &Class, cpu_ms: u64) {
        for payer in Payer::all_of(class) {
            let cpu_ms = self.past_use(&payer, self.now()).saturating_add(cpu_ms);
            let (account, uid) = match payer {
                Payer::User(uid) => (String::new(), Some(uid)),
                Payer::Account(account) => (account, None),
            };
            self.charges.insert(Charge { account, uid, cpu_ms, as_of_ms: self.now() });
        }
    }
}
