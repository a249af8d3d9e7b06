//! Slurm's words for jobs, nodes and accounts.

pub mod associations;
pub mod cell;
mod limit_reasons;
pub mod nodes;
pub mod steps;
pub mod terms;
pub mod tres;
