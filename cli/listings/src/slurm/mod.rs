//! Slurm's words for jobs, nodes and accounts.

pub mod associations;
pub mod cell;
pub mod history;
pub mod json;
mod limit_reasons;
pub mod nodes;
pub mod shares;
pub mod steps;
pub mod terms;
pub mod tres;
