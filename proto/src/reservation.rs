//! When and where a reservation holds.

use crate::hostlist::natural_order;
use crate::{Request, Reservation};

/// Lets a job that is exactly as long as its reservation start in the first moments of it.
const SLACK_MS: u64 = 10_000;

impl Reservation {
    pub fn until_ms(&self) -> u64 {
        if self.end_ms == 0 { u64::MAX } else { self.end_ms }
    }

    pub fn overlaps(&self, from_ms: u64, until_ms: u64) -> bool {
        self.start_ms < until_ms && from_ms < self.until_ms()
    }

    /// Whether a job that starts then ends within it. One without a time limit cannot be judged, and may start.
    pub fn has_time_for(&self, request: &Request, start_ms: u64) -> bool {
        let limit_ms = request.time_limit().unwrap_or(0).saturating_mul(1000);
        start_ms.saturating_add(limit_ms) <= self.until_ms().saturating_add(SLACK_MS)
    }

    /// The cluster keeps a reservation's nodes in natural order.
    pub fn has_node(&self, name: &str) -> bool {
        self.nodes.binary_search_by(|node| natural_order(node, name)).is_ok()
    }
}
