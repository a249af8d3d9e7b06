//! Compute nodes: what is allocated on them, and whatever keeps jobs off them.

mod ledger;
mod liveness;
mod loans;
mod power;
mod record;
mod reservations;
mod shape;
mod switches;
mod view;

pub use self::ledger::{Ledger, NodeId};
pub use self::record::{NodeRecord, NodeStatus};
pub use self::reservations::MAX_RESERVATIONS;
pub use self::switches::Switches;
