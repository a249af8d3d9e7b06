//! Past use of the cluster by users and accounts, fading with a half-life.

use std::time::Duration;

use imbl::OrdMap;
use rota_model::{AccountName, Moment, Uid};

use crate::{Attempt, Class, State};

/// Use fades in steps, each by 2^(-1/16) in 32-bit fixed point. Floating point could differ between replicas.
const STEPS_PER_HALF_LIFE: u64 = 16;
const STEP_FACTOR: u128 = 4_112_874_773;

/// Who is charged for a job, and whose limits hold for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Payer {
    User(Uid),
    Account(AccountName),
}

impl Payer {
    pub fn all_of(class: &Class) -> impl Iterator<Item = Self> + use<> {
        class.account.clone().map(Self::Account).into_iter().chain([Self::User(class.user.uid)])
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Charge {
    pub cpu_ms: u64,
    pub as_of: Moment,
}

pub type Charges = OrdMap<Payer, Charge>;

impl State {
    /// The CPU milliseconds of ended attempts, as far as they still count at `now`.
    pub fn past_use(&self, payer: &Payer, now: Moment) -> u64 {
        let Some(charge) = self.charges.get(payer) else { return 0 };
        let step_ms = (self.half_life().as_millis() / STEPS_PER_HALF_LIFE).max(1);
        let steps = (now.as_millis() / step_ms).saturating_sub(charge.as_of.as_millis() / step_ms);
        let halved = charge.cpu_ms >> (steps / STEPS_PER_HALF_LIFE).min(63);
        (0..steps % STEPS_PER_HALF_LIFE).fold(halved, |left, _| ((u128::from(left) * STEP_FACTOR) >> 32) as u64)
    }

    pub(crate) fn charge(&mut self, attempt: &Attempt, ran: Duration) {
        let cpu_ms = attempt.allocation.cpus().saturating_mul(ran.as_millis() as u64);
        for payer in Payer::all_of(&attempt.class) {
            let cpu_ms = self.past_use(&payer, self.now()).saturating_add(cpu_ms);
            self.charges.insert(payer, Charge { cpu_ms, as_of: self.now() });
        }
    }
}
