//! Which jobs give way to which, and how.

use crate::Seconds;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PreemptBy {
    #[default]
    Nothing,
    /// A job gives way to one in a partition of a higher tier.
    Tier,
    /// A job gives way to one whose QOS lists its own.
    Qos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreemptMode {
    Off,
    Requeue,
    Cancel,
    Suspend,
}

/// How jobs give way. What a partition or a QOS does not state comes from the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Preemption {
    pub mode: Option<PreemptMode>,
    /// From the warning to the end.
    pub grace: Option<Seconds>,
    /// A job is safe until it has run for so long.
    pub min_run: Option<Seconds>,
}

impl Preemption {
    pub fn or(self, other: Self) -> Self {
        let Self { mode, grace, min_run } = other;
        Self { mode: self.mode.or(mode), grace: self.grace.or(grace), min_run: self.min_run.or(min_run) }
    }
}
