//! What the site's policy says of a class, whatever else runs.

use std::sync::OnceLock;

use rota_model::{Partition, PartitionName};
use rota_state::{Class, State};

use super::Query;
use crate::stages::may_run::access::{Barred, Groups, check_access};
use crate::stages::may_run::rules::{LimitedPayer, Rule, limited_payers, rules};

type ByPartition<T> = Vec<(PartitionName, Vec<T>)>;

/// Admission needs only the limits, so the rest is worked out when a pass asks.
#[derive(Default)]
pub struct ClassRules {
    limits: ByPartition<Rule>,
    bars: OnceLock<ByPartition<Barred>>,
    payers: OnceLock<ByPartition<LimitedPayer>>,
}

impl ClassRules {
    pub(super) fn of(state: &State, class: &Class) -> Self {
        Self {
            limits: for_each(state, class, |partition| rules(state.rulebook(), class, partition)),
            ..Self::default()
        }
    }
}

/// It leaves out the partitions that have nothing.
fn for_each<T>(state: &State, class: &Class, find: impl Fn(&Partition) -> Vec<T>) -> ByPartition<T> {
    let partitions = class.request.partitions.iter().filter_map(|name| state.config().partition(name));
    let all = partitions.map(|partition| (partition.name.clone(), find(partition)));
    all.filter(|(_, found)| !found.is_empty()).collect()
}

fn within<'a, T>(all: &'a ByPartition<T>, partition: &str) -> &'a [T] {
    all.iter().find(|(name, _)| **name == *partition).map_or(&[], |(_, found)| found)
}

/// `class` is the one that the query is of.
impl Query<'_> {
    pub fn rules(&self, partition: &str) -> &[Rule] {
        within(&self.rules.limits, partition)
    }

    pub fn all_rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.limits.iter().flat_map(|(_, rules)| rules)
    }

    pub fn with_rules(&self, is_kept: impl Fn(&Rule) -> bool) -> Self {
        let mut limits = self.rules.limits.clone();
        limits.iter_mut().for_each(|(_, rules)| rules.retain(&is_kept));
        Self { rules: ClassRules { limits, ..ClassRules::default() }.into(), ..self.clone() }
    }

    /// What keeps it out of a partition.
    pub fn bar(&self, class: &Class, partition: &str) -> Option<Barred> {
        let find =
            |it: &Partition| Vec::from_iter(check_access(self.state.rulebook(), class, it, Groups::AsAdmitted).err());
        within(self.rules.bars.get_or_init(|| for_each(self.state, class, find)), partition).first().cloned()
    }

    pub fn limited_payers(&self, class: &Class, partition: &str) -> &[LimitedPayer] {
        let find = |partition: &Partition| limited_payers(self.state.rulebook(), class, partition);
        within(self.rules.payers.get_or_init(|| for_each(self.state, class, find)), partition)
    }
}
