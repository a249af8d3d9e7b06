//! Divides a log's jobs by a name, or by their size.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Group;
use super::figures::Runs;
use crate::logs::{Log, LoggedJob};

/// Each class of sizes ends at this many times the CPUs of the one before.
const SIZE_STEP: u64 = 4;

/// Each with its name, and the positions of its jobs.
pub struct Groups(Vec<(String, Vec<usize>)>);

impl Groups {
    /// The one with the most CPU time in the log comes first.
    pub fn by_name(log: &Log, name: fn(&LoggedJob) -> String) -> Self {
        let mut groups = Vec::from_iter(by_key(log, name));
        let cpu_time = |&position: &usize| u128::from(log.jobs[position].cpus) * u128::from(log.jobs[position].ran.0);
        groups.sort_by_cached_key(|(_, positions)| Reverse(positions.iter().map(cpu_time).sum::<u128>()));
        Self(groups)
    }

    /// Named `1`, `2-4`, `5-16` and so on, by CPUs.
    pub fn by_size(log: &Log) -> Self {
        let class = |job: &LoggedJob| job.cpus.saturating_sub(1).checked_ilog(SIZE_STEP).map_or(0, |power| power + 1);
        let name = |class: u32| match class {
            0 => "1".into(),
            _ => format!("{}-{}", SIZE_STEP.pow(class - 1) + 1, SIZE_STEP.pow(class)),
        };
        Self(by_key(log, class).into_iter().map(|(class, positions)| (name(class), positions)).collect())
    }

    pub fn figures(&self, runs: &Runs) -> Vec<Group> {
        let group = |(name, positions): &(String, Vec<usize>)| Group {
            name: name.clone(),
            figures: runs.figures(positions.iter().copied()),
        };
        self.0.iter().map(group).collect()
    }
}

fn by_key<K: Ord>(log: &Log, key: impl Fn(&LoggedJob) -> K) -> BTreeMap<K, Vec<usize>> {
    let mut groups = BTreeMap::<K, Vec<usize>>::new();
    for (position, job) in log.jobs.iter().enumerate() {
        groups.entry(key(job)).or_default().push(position);
    }
    groups
}
