//! Runs a log of jobs through the real state machine and scheduler, in virtual time.
//!
//! `logs` reads the jobs, `cluster` says what they run on, and `engine` finds when each would have started.

mod cluster;
mod engine;
mod left_out;
mod logs;

pub use crate::cluster::Cluster;
pub use crate::engine::{Schedule, replay};
pub use crate::logs::{Log, write_swf};
