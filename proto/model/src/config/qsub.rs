//! What `qsub` needs to know of the site. Only commands read it.

use std::collections::BTreeMap;

use crate::{Dialect, Scope};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Qsub {
    pub dialect: Option<Dialect>,
    pub environments: BTreeMap<String, ParallelEnvironment>,
    /// By the name that the site's users write after `-l`.
    pub resources: BTreeMap<String, SiteResource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ParallelEnvironment {
    pub rule: SlotRule,
    /// For the fixed rule.
    pub slots_per_host: u32,
    /// Default scopes within this environment, by the name that users write.
    pub scopes: BTreeMap<String, Scope>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SlotRule {
    #[default]
    FillUp,
    OneHost,
    RoundRobin,
    Fixed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SiteResource {
    /// A resource as in `Demand`, or another name that the dialect knows.
    pub means: String,
    pub scope: Option<Scope>,
}
