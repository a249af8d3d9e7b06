//! The scheduling policy: a view of the state and a time in, a plan out.
//!
//! A request passes through these stages, each in the file of its name: `shape` (which nodes are
//! feasible), `timeline` (what they have free, and until when), `placement` (which of them to take)
//! and `grant` (which CPUs and GPUs). `pass` takes the queue through them in the `order` of
//! fair-share. Admission and explanations run the same stages, so they cannot disagree with it.

mod access;
mod admission;
mod explain;
mod grant;
mod limits;
mod order;
mod pass;
mod placement;
mod search;
mod shape;
mod sharing;
mod steps;
mod timeline;

pub use crate::admission::{Admission, admit};
pub use crate::explain::{Survey, explain, explain_ended};
pub use crate::pass::plan;
pub use crate::sharing::share;
pub use crate::steps::lay_out_step;

#[cfg(test)]
mod tests;
