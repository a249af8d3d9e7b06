//! What attempts held and used, summed by the quarter of an hour in which they ended, so that a report reads few jobs.

use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use rota_model::policy::BILLING_PARTS;
use rota_model::units::MIB;
use rota_model::{AccountName, Allocation, Moment, Seconds, Tally, Usage};

use crate::{Archived, Attempt, State};

/// Midnight in every time zone begins one.
pub const QUARTER: Seconds = Seconds(900);
/// Users name their accounts freely, so a quarter may have to go to the history in parts.
const MAX_TALLIES: usize = 1000;

/// The use by the attempts that ended in one quarter of an hour, or by some of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Quarter {
    pub start: Moment,
    pub tallies: Vec<Tally>,
}

impl Quarter {
    /// The start of the one in which `moment` lies.
    pub fn start_for(moment: Moment) -> Moment {
        moment - Duration::from_millis(moment.as_millis() % QUARTER.as_millis())
    }
}

/// The quarter that the history does not have yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Tallies {
    start: Moment,
    by_user_and_account: OrdMap<(String, Option<AccountName>), Arc<Tally>>,
}

impl Default for Tallies {
    fn default() -> Self {
        Self { start: Moment::EPOCH, by_user_and_account: OrdMap::new() }
    }
}

impl From<Quarter> for Tallies {
    fn from(Quarter { start, tallies }: Quarter) -> Self {
        let keyed = |tally: Tally| ((tally.user.clone(), tally.account.clone()), Arc::new(tally));
        Self { start, by_user_and_account: tallies.into_iter().map(keyed).collect() }
    }
}

impl State {
    pub fn open_quarter(&self) -> Quarter {
        let tallies = self.tallies.by_user_and_account.values().map(|tally| Tally::clone(tally)).collect();
        Quarter { start: self.tallies.start, tallies }
    }

    pub(crate) fn tally(&mut self, attempt: &Attempt, ran: Duration) {
        let (start, open) = (Quarter::start_for(self.now()), self.tallies.by_user_and_account.len());
        if start != self.tallies.start || open >= MAX_TALLIES {
            if open > 0 {
                self.archive(Archived::Quarter(self.open_quarter()));
            }
            self.tallies = Tallies { start, ..Tallies::default() };
        }
        let class = &attempt.class;
        let (user, account) = (class.user.name.clone(), class.account.clone());
        let empty = || Arc::new(Tally { user: user.clone(), account: account.clone(), ..Tally::default() });
        let sum = self.tallies.by_user_and_account.entry((user.clone(), account.clone())).or_insert_with(empty);
        Arc::make_mut(sum).add(&tally_of(&attempt.allocation, attempt.usage, class.request.time_limit.length(), ran));
    }
}

/// Of one attempt, without its user and account.
pub fn tally_of(allocation: &Allocation, usage: Option<Usage>, limit: Option<Seconds>, ran: Duration) -> Tally {
    let scaled = |amount: u64, times: u64, over: u64| {
        u64::try_from(u128::from(amount) * u128::from(times) / u128::from(over.max(1))).unwrap_or(u64::MAX)
    };
    let (ran_ms, usage) = (ran.as_millis() as u64, usage.unwrap_or_default());
    let largest_share = allocation.shares.iter().map(|share| share.memory).max().unwrap_or_default();
    let memory_mib_seconds = scaled(allocation.memory().0, ran_ms, MIB * 1000);
    let mut tally = Tally {
        attempts: 1,
        cpu_ms: allocation.cpus().saturating_mul(ran_ms),
        gpu_ms: allocation.gpus().saturating_mul(ran_ms),
        memory_mib_seconds,
        used_cpu_ms: usage.cpu().as_millis().try_into().unwrap_or(u64::MAX),
        used_memory_mib_seconds: scaled(memory_mib_seconds, usage.peak_memory.min(largest_share).0, largest_share.0),
        limit_ms: limit.map_or(0, Seconds::as_millis),
        used_limit_ms: if limit.is_some() { ran_ms } else { 0 },
        ..Tally::default()
    };
    tally.set_billed_ms(scaled(allocation.billing().units, ran_ms, BILLING_PARTS));
    tally
}
