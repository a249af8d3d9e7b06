//! The scheduling policy: a view of the state and a time in, a plan out.
//!
//! A `pass` takes the queue through the `stages`. They share a job's `query`, the `timeline` of what is free, and the
//! `loads` of users and accounts. `admission` and `explain` ask the same stages and only word what these say, so they
//! cannot disagree with a pass.

mod admission;
mod explain;
mod loads;
mod pass;
mod query;
mod sharing;
mod stages;
mod steps;
mod timeline;
mod words;

pub use crate::admission::{Admission, admit};
pub use crate::explain::{Survey, explain, explain_ended};
pub use crate::pass::plan;
pub use crate::sharing::share;
pub use crate::steps::lay_out_step;
pub use crate::words::Syntax;

#[cfg(test)]
mod tests;
