//! What `srun` and `salloc` must agree on with a job's nodes: its variables, and the conversation of a step.

pub mod environment;
mod exchange;
pub mod seating;

pub use exchange::Exchange;

/// The pieces of input that `srun` may send ahead of the tasks.
pub const INPUT_WINDOW: usize = 4;
