//! Which partitions a listing leaves out unless it is asked for all. This hides no secret; `policy.private` does.

use std::sync::LazyLock;

use rota_model::policy::Person;
use rota_model::{Partition, Uid};

use crate::users;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Shown {
    /// As in Slurm: all for root, and for others the open ones.
    #[default]
    Usual,
    /// Those that are not hidden, and that admit the caller.
    Open,
    All,
}

impl Shown {
    pub fn is_all(self) -> bool {
        self == Self::All || (self == Self::Usual && users::own_uid() == Uid::ROOT)
    }

    pub fn includes(self, partition: &Partition) -> bool {
        // Only a partition with a rule for users needs these, and the answer may come over the network.
        static CALLER: LazyLock<(String, Vec<String>)> = LazyLock::new(|| (users::own_name(), users::own_groups()));
        let is_among = |names: &[String]| Person { name: &CALLER.0, groups: &CALLER.1 }.is_among(names);
        let is_admitted = || users::own_uid() == Uid::ROOT || partition.policy.users.admits(is_among);
        self.is_all() || (!partition.policy.is_hidden && is_admitted())
    }
}
