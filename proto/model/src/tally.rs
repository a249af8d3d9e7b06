//! Sums of what attempts held and used.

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
}

impl Tally {
    /// Leaves the user and the account as they are.
    pub fn add(&mut self, other: &Self) {
        let sums = [
            (&mut self.attempts, other.attempts),
            (&mut self.cpu_ms, other.cpu_ms),
            (&mut self.gpu_ms, other.gpu_ms),
            (&mut self.memory_mib_seconds, other.memory_mib_seconds),
            (&mut self.used_cpu_ms, other.used_cpu_ms),
            (&mut self.used_memory_mib_seconds, other.used_memory_mib_seconds),
            (&mut self.limit_ms, other.limit_ms),
            (&mut self.used_limit_ms, other.used_limit_ms),
        ];
        sums.into_iter().for_each(|(sum, more)| *sum = sum.saturating_add(more));
    }
}
