//! The calls about what running jobs and nodes use at this moment.

use rota_model::live::{JobSample, MAX_JOBS_PER_SAMPLING};
use rota_model::{Caller, JobId, Node};
use rota_proto::convert::read;
use rota_proto::{JobSamples, SampleJobsRequest};
use rota_state::State;

use super::privacy::Privacy;
use super::{Claim, Service, Viewer};
use crate::error::{Error, Result};

impl Service {
    pub async fn sample_jobs(&self, claim: &Claim, request: SampleJobsRequest) -> Result<JobSamples> {
        let (caller, state) = (self.reader(claim).await?, self.state(false).await?);
        self.consensus.sample_jobs(permitted(&state, &caller, request)?).await
    }

    /// Empty if it cannot be had, since the page has more to show of the job.
    pub async fn sample_for(&self, viewer: &Viewer, job: JobId) -> JobSample {
        let request = SampleJobsRequest { jobs: vec![job.0], with_tasks: false };
        let sample = async {
            let samples = self.consensus.sample_jobs(permitted(&viewer.state, &viewer.caller, request).ok()?).await;
            Some(JobSample { shares: read(samples.ok()?.shares).ok()? })
        };
        sample.await.unwrap_or_default()
    }

    /// For nodes that the caller may see.
    pub async fn add_loads(&self, nodes: &mut [Node]) {
        if nodes.is_empty() {
            return;
        }
        let loads = self.consensus.sample_nodes().await.loads;
        for node in nodes {
            node.load = loads.get(&node.name).and_then(|&load| load.try_into().ok());
        }
    }
}

/// Whoever sees a job sees its sums, as they will once it has ended. Its processes are for those who manage it.
fn permitted(state: &State, caller: &Caller, request: SampleJobsRequest) -> Result<SampleJobsRequest> {
    let SampleJobsRequest { jobs: mut asked, with_tasks } = request;
    if asked.len() > MAX_JOBS_PER_SAMPLING {
        let count = asked.len();
        return Err(Error::OverLimit(format!("the call names {count} jobs, and the limit is {MAX_JOBS_PER_SAMPLING}")));
    }
    asked.sort_unstable();
    asked.dedup();
    let mut jobs = Vec::new();
    for (id, job) in asked.into_iter().filter_map(|id| Some((id, state.job(JobId(id))?))) {
        let (owner, account) = (job.uid(), job.class.account.as_deref());
        if !(Privacy { state, caller }).shows_job(owner, account) {
            continue;
        }
        if with_tasks && !state.rulebook().may_manage(caller, owner, account) {
            return Err(Error::Forbidden(format!("the tasks of job {id} are shown only to those who may manage it")));
        }
        jobs.push(id);
    }
    Ok(SampleJobsRequest { jobs, with_tasks })
}
