//! Sums of what attempts held and used.

use std::time::Duration;

use crate::AccountName;

/// Over the attempts of one user's jobs in one account.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub user: String,
    pub account: Option<AccountName>,
    pub attempts: u64,
    /// What was allocated, times how long.
    pub cpu_ms: u64,
    pub gpu_ms: u64,
    pub memory_mib_seconds: u64,
    /// What was used of that. Memory counts at its peak, as on the node where that was highest.
    pub used_cpu_ms: u64,
    pub used_memory_mib_seconds: u64,
    /// Of the attempts with a time limit: the limits, and how long they ran.
    pub limit_ms: u64,
    pub used_limit_ms: u64,
    /// The part of what was allocated that belongs to attempts which still run, and whose use is not yet known.
    pub running_cpu_ms: u64,
    pub running_memory_mib_seconds: u64,
    /// What was billed, less `cpu_ms`. So use from before billing began counts by its CPUs.
    pub surcharge_ms: i64,
}

impl Tally {
    /// In milliseconds of one billing unit.
    pub fn billed_ms(&self) -> u64 {
        self.cpu_ms.saturating_add_signed(self.surcharge_ms)
    }

    /// This and the next leave the user and the account as they are.
    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, u64::saturating_sub);
    }

    /// For `part` of an attempt that ran for `whole`. It still counts as one attempt.
    pub fn prorated(mut self, part: Duration, whole: Duration) -> Self {
        if part < whole {
            let (attempts, part, whole) = (self.attempts, part.as_millis(), whole.as_millis().max(1));
            self.combine(&Self::default(), |sum, _| (u128::from(sum) * part / whole) as u64);
            self.attempts = attempts;
        }
        self
    }

    fn combine(&mut self, other: &Self, operation: impl Fn(u64, u64) -> u64) {
        let billed_ms = operation(self.billed_ms(), other.billed_ms());
        let sums = [
            (&mut self.attempts, other.attempts),
            (&mut self.cpu_ms, other.cpu_ms),
            (&mut self.gpu_ms, other.gpu_ms),
            (&mut self.memory_mib_seconds, other.memory_mib_seconds),
            (&mut self.used_cpu_ms, other.used_cpu_ms),
            (&mut self.used_memory_mib_seconds, other.used_memory_mib_seconds),
            (&mut self.limit_ms, other.limit_ms),
            (&mut self.used_limit_ms, other.used_limit_ms),
            (&mut self.running_cpu_ms, other.running_cpu_ms),
            (&mut self.running_memory_mib_seconds, other.running_memory_mib_seconds),
        ];
        sums.into_iter().for_each(|(sum, other)| *sum = operation(*sum, other));
        self.set_billed_ms(billed_ms);
    }

    pub fn set_billed_ms(&mut self, billed_ms: u64) {
        let difference = i128::from(billed_ms) - i128::from(self.cpu_ms);
        self.surcharge_ms = difference.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    }
}
