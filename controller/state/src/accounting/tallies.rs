//! What attempts held and used, summed by quarters of an hour, so that a report never reads the jobs.

use std::sync::Arc;

use imbl::OrdMap;
use rota_proto::Tally;
use rota_proto::log::Quarter;
use rota_proto::log::history_entry::Entry as Archived;
use rota_proto::units::MIB;

use crate::{Attempt, State};

/// Midnight in every time zone begins one.
pub const QUARTER_MS: u64 = 900_000;
/// Users name their accounts freely, so a quarter may have to go to the history in parts.
const MAX_TALLIES: usize = 1000;

/// The quarter that the history does not have yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tallies {
    start_ms: u64,
    by_user_and_account: OrdMap<(String, String), Arc<Tally>>,
}

impl From<Quarter> for Tallies {
    fn from(Quarter { start_ms, tallies }: Quarter) -> Self {
        let keyed = |tally: Tally| ((tally.user.clone(), tally.account.clone()), Arc::new(tally));
        Self { start_ms, by_user_and_account: tallies.into_iter().map(keyed).collect() }
    }
}

impl State {
    pub fn open_quarter(&self) -> Quarter {
        let tallies = self.tallies.by_user_and_account.values().map(|tally| Tally::clone(tally)).collect();
        Quarter { start_ms: self.tallies.start_ms, tallies }
    }

    pub(crate) fn tally(&mut self, attempt: &Attempt, ran_ms: u64) {
        let (start_ms, open) = (self.now() - self.now() % QUARTER_MS, self.tallies.by_user_and_account.len());
        if start_ms != self.tallies.start_ms || open >= MAX_TALLIES {
            if open > 0 {
                self.archive(Archived::Quarter(self.open_quarter()));
            }
            self.tallies = Tallies { start_ms, ..Tallies::default() };
        }
        let (user, account) = (&attempt.class.user().name, &attempt.class.account);
        let empty = || Arc::new(Tally { user: user.clone(), account: account.clone(), ..Tally::default() });
        let sum = self.tallies.by_user_and_account.entry((user.clone(), account.clone())).or_insert_with(empty);
        Arc::make_mut(sum).add(&tally_of(attempt, ran_ms));
    }
}

fn tally_of(attempt: &Attempt, ran_ms: u64) -> Tally {
    let scaled = |amount: u64, times: u64, over: u64| {
        u64::try_from(u128::from(amount) * u128::from(times) / u128::from(over.max(1))).unwrap_or(u64::MAX)
    };
    let (allocation, usage) = (&attempt.allocation, attempt.progress.usage.unwrap_or_default());
    let memories = || allocation.shares.iter().map(|share| share.memory_bytes);
    let (memory, largest) = (memories().fold(0, u64::saturating_add), memories().max().unwrap_or(0));
    let (memory_mib_seconds, limit) = (scaled(memory, ran_ms, MIB * 1000), attempt.class.request().time_limit());
    Tally {
        attempts: 1,
        cpu_ms: allocation.cpus().saturating_mul(ran_ms),
        gpu_ms: allocation.gpus().saturating_mul(ran_ms),
        memory_mib_seconds,
        used_cpu_ms: usage.user_cpu_ms.saturating_add(usage.system_cpu_ms),
        used_memory_mib_seconds: scaled(memory_mib_seconds, usage.peak_memory_bytes.min(largest), largest),
        limit_ms: limit.unwrap_or(0).saturating_mul(1000),
        used_limit_ms: limit.map_or(0, |_| ran_ms),
        ..Tally::default()
    }
}
