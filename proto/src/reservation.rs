//! When and where a reservation holds.

use crate::Reservation;
use crate::hostlist::natural_order;

impl Reservation {
    pub fn until_ms(&self) -> u64 {
        if self.end_ms == 0 { u64::MAX } else { self.end_ms }
    }

    pub fn overlaps(&self, from_ms: u64, until_ms: u64) -> bool {
        self.start_ms < until_ms && from_ms < self.until_ms()
    }

    /// The cluster keeps a reservation's nodes in natural order.
    pub fn has_node(&self, name: &str) -> bool {
        self.nodes.binary_search_by(|node| natural_order(node, name)).is_ok()
    }
}
