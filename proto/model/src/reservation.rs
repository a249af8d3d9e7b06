//! Nodes that are set aside for a time.

use crate::hostlist::natural_order;
use crate::{AccountName, Moment, Request, Seconds};

/// Lets a job that is exactly as long as its reservation start in the first moments of it.
const SLACK: Seconds = Seconds(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub name: String,
    /// The cluster keeps them in natural order.
    pub nodes: Vec<String>,
    /// In a request, `Moment::EPOCH` is now.
    pub start: Moment,
    pub end: Option<Moment>,
    /// Who may run jobs in it, besides administrators.
    pub users: Vec<String>,
    pub accounts: Vec<AccountName>,
    /// It may overlap other reservations, and outranks them.
    pub maintenance: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReservationChange {
    Create(Reservation),
    Update(Reservation),
    Delete(String),
}

impl Reservation {
    /// From now on, without an end, and as yet without nodes or users.
    pub fn named(name: impl Into<String>) -> Self {
        let (nodes, users, accounts) = Default::default();
        Self { name: name.into(), nodes, start: Moment::EPOCH, end: None, users, accounts, maintenance: false }
    }

    pub fn until(&self) -> Moment {
        self.end.unwrap_or(Moment::NEVER)
    }

    pub fn overlaps(&self, from: Moment, until: Moment) -> bool {
        self.start < until && from < self.until()
    }

    pub fn holds_at(&self, moment: Moment) -> bool {
        (self.start..self.until()).contains(&moment)
    }

    /// Whether a job that starts then ends within it. One without a time limit cannot be judged, and may start.
    pub fn has_time_for(&self, request: &Request, start: Moment) -> bool {
        start + request.time_limit.length().unwrap_or_default() <= self.until() + SLACK
    }

    pub fn has_node(&self, name: &str) -> bool {
        self.nodes.binary_search_by(|node| natural_order(node, name)).is_ok()
    }
}
