//! The calls about what running jobs and nodes use at this moment.

use std::collections::BTreeMap;

use anyhow::Result;
use rota_model::live::{JobSample, MAX_JOBS_PER_SAMPLING, ShareSample};
use rota_model::{Job, JobId, JobState, NodeList};
use rota_proto::convert::read;
use rota_proto::{ListNodesRequest, SampleJobsRequest};

use super::{Cluster, since_this_release};

impl Cluster {
    pub fn nodes_with_loads(&self) -> Result<NodeList> {
        Ok(call!(self.list_nodes(ListNodesRequest { stale: self.stale, with_loads: true }))?.try_into()?)
    }

    pub fn sample_tasks(&self, job: JobId) -> Result<JobSample> {
        let request = SampleJobsRequest { jobs: vec![job.0], with_tasks: true };
        Ok(JobSample { shares: read(since_this_release("this", call!(self.sample_jobs(request.clone())))?.shares)? })
    }

    /// Gives each job that runs what it has used so far, and returns the samples. They only add to a listing, so they
    /// are asked for once, and a job whose nodes do not answer stays as it is.
    pub fn add_live_usage<'a>(&self, jobs: impl IntoIterator<Item = &'a mut Job>) -> BTreeMap<JobId, JobSample> {
        let runs = |job: &&mut Job| !self.stale && matches!(job.state, JobState::Running | JobState::Suspended);
        let running: Vec<_> = jobs.into_iter().filter(runs).collect();
        let mut shares: Vec<ShareSample> = Vec::new();
        for jobs in running.chunks(MAX_JOBS_PER_SAMPLING) {
            let request = SampleJobsRequest { jobs: jobs.iter().map(|job| job.id.0).collect(), with_tasks: false };
            let Ok(reply) = self.block_on(async { self.client.stub().sample_jobs(request).await }) else { break };
            shares.extend(reply.into_inner().shares.into_iter().flat_map(ShareSample::try_from));
        }
        let samples = JobSample::by_job(shares);
        for job in running {
            job.usage = samples.get(&job.id).map(JobSample::usage).or(job.usage);
        }
        samples
    }
}
