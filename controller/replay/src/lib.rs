//! Runs a log of jobs through the real state machine and scheduler, in virtual time.
//!
//! `logs` reads the jobs, `cluster` says what they run on, `engine` finds when each would have started, and `report`
//! sums that up.

mod cluster;
mod engine;
mod left_out;
mod logs;
mod report;
mod switches;
#[cfg(test)]
mod tests;

pub use crate::cluster::Cluster;
pub use crate::engine::{Schedule, replay};
pub use crate::logs::{Log, write_swf, write_swf_gzipped};
pub use crate::report::{Replayed, Report};
