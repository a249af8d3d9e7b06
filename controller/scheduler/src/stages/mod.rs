//! The stages between a queued job and its allocation. Each takes what the one before it gives.
//!
//! | stage | what it gives | why it stops a job |
//! |---|---|---|
//! | `classes` | the ready jobs, grouped by what they ask | `NotReady` |
//! | `may_run` | the jobs that limits, licences and reservations let start | `Denial` |
//! | `order` | whose turn it is | a `Rank` behind another's |
//! | `filter_nodes` | an `Offer` of each node that is open to the job | `Closed`, for each other node |
//! | `choose_nodes` | a `Placement` of its tasks on some of those | `Shortage`, or `Impossibility` |
//! | `fit` | an `Allocation` of the very CPUs and GPUs | never |
//! | `victims` | for a job without room, the running jobs that give way to it | none would make room |
//!
//! Each start uses up some of its owner's limits, so a pass asks `may_run` only when `order` has come to the job.

pub mod choose_nodes;
pub mod classes;
pub mod filter_nodes;
pub mod fit;
pub mod may_run;
pub mod order;
pub mod victims;
