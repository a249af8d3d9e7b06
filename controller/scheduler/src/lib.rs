//! The scheduling policy: a view of the state and a time in, a plan out.
//!
//! A `pass` takes the queue through the `stages`. They share a job's `query`, and the `timeline` of what is in use.
//! `admission` and `explain` ask the same stages and only word what these say, and a `forecast` runs passes on a copy
//! of the state. So none of them can disagree with a pass.

mod admission;
mod billing;
mod deadline;
mod explain;
mod forecast;
mod heterogeneous;
mod memo;
mod pass;
mod power;
mod prediction;
mod private_nodes;
mod query;
mod reserved_cpus;
mod sharing;
mod stages;
mod steps;
mod timeline;
mod words;

pub use crate::admission::{Admission, QueueBounds, admit, check_together};
pub use crate::deadline::check_deadline;
pub use crate::explain::{Survey, explain, explain_ended, limit_reached};
pub use crate::forecast::Forecast;
pub use crate::memo::Memo;
pub use crate::pass::{Leftovers, entries_of, keep_within_limits, plan, plan_with_leftovers};
pub use crate::power::PowerPolicy;
pub use crate::sharing::share;
pub use crate::stages::order::standings;
pub use crate::stages::victims::next_end_of_protection;
pub use crate::steps::lay_out_step;
pub use crate::words::Syntax;

#[cfg(test)]
mod tests;
