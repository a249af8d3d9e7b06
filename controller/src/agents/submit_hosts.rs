//! Ends the jobs of `srun` and `salloc` on hosts that have died, whose agents cannot do so.

use std::collections::HashMap;

use rota_model::{Caller, JobChange, JobKind, JobRef, JobState, Outcome};
use rota_state::State;
use rota_state::command::{ChangeJobs, Target};

/// Each search reads every attempt, so there are only about this many in one timeout.
const SEARCHES_PER_TIMEOUT: u64 = 10;
const JOBS_PER_SEARCH: usize = 1000;

/// When each host was last heard. Time is counted in checks, about one a second, from
/// when this controller began to lead.
#[derive(Default)]
pub struct SubmitHosts {
    now: u64,
    last_heard: HashMap<String, u64>,
}

impl SubmitHosts {
    pub fn note_heard(&mut self, host: &str) {
        self.last_heard.insert(host.into(), self.now);
    }

    /// Counts one check. Gives the commands that end the jobs of hosts that have been silent for `lost_after` checks.
    pub fn end_orphaned_jobs(&mut self, state: &State, lost_after: u64) -> Vec<ChangeJobs> {
        self.now += 1;
        if !self.now.is_multiple_of(lost_after.div_ceil(SEARCHES_PER_TIMEOUT)) {
            return Vec::new();
        }
        let is_lost =
            |host: &String| !host.is_empty() && self.now - self.last_heard.get(host).unwrap_or(&0) >= lost_after;
        let orphans = state.ledger().attempts().filter(|it| is_lost(&it.class.origin) && !it.is_stopping());
        let orphans = orphans.filter_map(|it| state.job(it.id.job)).filter(|job| job.kind == JobKind::Interactive);
        let endings = orphans.take(JOBS_PER_SEARCH).map(|job| {
            let cause = format!("{}, where its command ran, fell silent", job.class.origin);
            let change = JobChange::Finish(Outcome::because(JobState::NodeFail, cause));
            let target = Target { job: JobRef::whole(job.id), change };
            ChangeJobs::new(Caller::new(job.class.user.clone()), vec![Some(target)])
        });
        endings.collect()
    }
}
