//! How many leaf switches jobs span, when the scheduler knows the network and when it does not.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::units::counted;
use rota_model::{Allocation, Network};
use serde::Serialize;

/// Counts the starts of jobs on several nodes, and the leaves that they span.
pub struct SpanCounter<'a> {
    leaves: BTreeMap<&'a str, u32>,
    jobs: u64,
    spanned: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spans {
    /// On several nodes.
    pub jobs: u64,
    /// The means.
    pub switches: f64,
    pub switches_without_network: f64,
}

impl<'a> SpanCounter<'a> {
    pub fn new(network: &'a Network) -> Self {
        Self { leaves: network.leaves_of_nodes(), jobs: 0, spanned: 0 }
    }

    pub fn add(&mut self, allocation: &Allocation) {
        if !self.leaves.is_empty() && allocation.shares.len() > 1 {
            let leaves: BTreeSet<_> = allocation.nodes().map(|name| self.leaves.get(name.as_str())).collect();
            self.jobs += 1;
            self.spanned += leaves.len() as u64;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.jobs == 0
    }

    pub fn beside(&self, without_network: &Self) -> Spans {
        Spans { jobs: self.jobs, switches: self.mean(), switches_without_network: without_network.mean() }
    }

    fn mean(&self) -> f64 {
        (100.0 * self.spanned as f64 / self.jobs.max(1) as f64).round() / 100.0
    }
}

impl Spans {
    pub fn sentence(&self) -> String {
        format!(
            "The {} on several nodes spanned {} leaf switches on average, and {} in a replay that knew no network.",
            counted(self.jobs, "job"),
            self.switches,
            self.switches_without_network
        )
    }
}
