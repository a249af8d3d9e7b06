//! What the users of a node ask about the jobs on it. It needs no controller.

use rota_model::AttemptId;
use rota_proto::{Done, JobSamples};
use rota_rpc::local_jobs_server;
use rota_supervisor::spool::Spool;
use tonic::{Request, Response, Status};

use super::peer::{CallKind, Peer};
use crate::samples;

pub struct LocalJobs(pub Spool);

impl LocalJobs {
    /// Those that have not ended, each with its user.
    fn running(&self) -> Result<Vec<(AttemptId, u32)>, Status> {
        let ids = self.0.ids().map_err(|error| Status::internal(format!("the agent cannot list its jobs: {error}")))?;
        let owner = |id| self.0.attempt(id).read_record().filter(|(_, ended)| ended.is_none()).map(|it| it.0.uid);
        Ok(ids.into_iter().filter_map(|id| Some((id, owner(id)?))).collect())
    }
}

#[tonic::async_trait]
impl local_jobs_server::LocalJobs for LocalJobs {
    async fn list(&self, request: Request<Done>) -> Result<Response<JobSamples>, Status> {
        let peer = Peer::of(request.extensions())?;
        let _turn = peer.turn(CallKind::Ordinary).await;
        let shown = self.running()?.into_iter().filter(|&(_, owner)| [0, owner].contains(&peer.uid));
        let attempts: Vec<_> = shown.map(|(id, _)| id).collect();
        let samples = samples::of_attempts(&self.0, &attempts, true).await;
        Ok(Response::new(JobSamples { shares: samples.into_iter().map(|(_, sample)| sample.into()).collect() }))
    }
}
