//! What interrupts a job that runs.

use crate::{JobId, Moment};

/// The job's processes are stopped, and so is its clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suspension {
    /// A node's report names it, so that a late one is not taken for an answer to the next.
    pub number: u64,
    pub since: Moment,
    /// The operator who keeps it suspended. Without one, it goes on as soon as its CPUs are free.
    pub by: Option<String>,
}

/// To whom a job has had to give way. It is kept until the job runs again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preempted {
    pub job: JobId,
    /// That job's owner. `None` for a reader from whom the site hides it.
    pub user: Option<String>,
    pub at: Moment,
}
