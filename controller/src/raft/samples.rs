//! Gets samples of jobs and nodes from the leader, whichever controller is asked.

use std::time::Duration;

use rota_model::live;
use rota_proto::{Done, JobSamples, NodeLoads, SampleJobsRequest};
use tokio::time::timeout;

use super::Consensus;
use crate::error::{Result, Unavailable};

/// What a follower gives the leader beyond the time that the leader gives the nodes.
const SLACK: Duration = Duration::from_secs(2);

impl Consensus {
    pub async fn sample_jobs(&self, request: SampleJobsRequest) -> Result<JobSamples> {
        let leader = self.leader().ok_or(Unavailable::LeaderChanged)?;
        if leader.is_this_controller {
            return Ok(self.sampler.jobs(&self.replica.state(), request).await);
        }
        let request = &request;
        let answer = self
            .peers
            .ask(leader.id, &leader.controller, |mut stub| async move { stub.sample_jobs(request.clone()).await });
        timeout(live::patience(request.with_tasks) + SLACK, answer).await.map_err(|_| Unavailable::LeaderChanged)?
    }

    /// Without a leader there are none. They only add to a listing, which must not fail for them.
    pub async fn sample_nodes(&self) -> NodeLoads {
        let Some(leader) = self.leader() else { return NodeLoads::default() };
        if leader.is_this_controller {
            return self.sampler.loads(&self.replica.state()).await;
        }
        let answer =
            self.peers.ask(leader.id, &leader.controller, |mut stub| async move { stub.sample_nodes(Done {}).await });
        timeout(live::patience(false) + SLACK, answer).await.ok().and_then(Result::ok).unwrap_or_default()
    }
}
