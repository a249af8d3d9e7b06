//! What the users of a node, and its sshd, ask about the jobs on it. It needs no controller.

use std::cmp::Reverse;
use std::time::Duration;

use nix::unistd::Pid;
use rota_model::AttemptId;
use rota_proto::to_supervisor::Message;
use rota_proto::{AttemptRecord, Done, EnterRequest, Entered, JobSamples, JobVariables};
use rota_rpc::local_jobs_server;
use rota_supervisor::spool::Spool;
use rota_system::process::tree;
use tokio::time::timeout;
use tonic::{Request, Response, Status};

use super::peer::{CallKind, Peer};
use crate::{samples, wire};

/// A supervisor does not answer while its prolog runs.
const ENTRY_PATIENCE: Duration = Duration::from_secs(5);

pub struct LocalJobs(pub Spool);

impl LocalJobs {
    /// Those that have not ended and are `wanted`, the latest job first.
    fn running(&self, wanted: impl Fn(&AttemptRecord) -> bool) -> Result<Vec<AttemptId>, Status> {
        let mut ids =
            self.0.ids().map_err(|error| Status::internal(format!("the agent cannot list its jobs: {error}")))?;
        ids.retain(|&id| matches!(self.0.attempt(id).read_record(), Some((record, None)) if wanted(&record)));
        ids.sort_by_key(|&id| Reverse(id));
        Ok(ids)
    }

    /// The first of `attempts` that takes the process. `none` is the refusal if there is no attempt.
    async fn enter_first(&self, attempts: Vec<AttemptId>, pid: i32, none: &str) -> Result<Entered, Status> {
        let mut problem = none.to_owned();
        for id in attempts {
            problem =
                match timeout(ENTRY_PATIENCE, wire::ask::<Entered>(&self.0.attempt(id), Message::Enter(pid))).await {
                    Ok(Ok(entered)) if entered.problem.is_empty() => return Ok(entered),
                    Ok(Ok(refused)) => refused.problem,
                    _ => format!("job {}: it is starting or ending", id.job),
                };
        }
        Err(Status::not_found(problem))
    }
}

#[tonic::async_trait]
impl local_jobs_server::LocalJobs for LocalJobs {
    async fn list(&self, request: Request<Done>) -> Result<Response<JobSamples>, Status> {
        let peer = Peer::of(request.extensions())?;
        let _turn = peer.turn(CallKind::Ordinary).await;
        let attempts = self.running(|record| [0, record.uid].contains(&peer.uid))?;
        let samples = samples::of_attempts(&self.0, &attempts, true).await;
        Ok(Response::new(JobSamples { shares: samples.into_iter().map(|(_, sample)| sample.into()).collect() }))
    }

    async fn enter(&self, request: Request<EnterRequest>) -> Result<Response<Done>, Status> {
        if Peer::of(request.extensions())?.uid != 0 {
            return Err(Status::permission_denied("only root puts a process into a job"));
        }
        let EnterRequest { uid, pid } = request.into_inner();
        self.enter_first(self.running(|record| record.uid == uid)?, pid, "you have no job on this node").await?;
        Ok(Response::new(Done {}))
    }

    async fn get_variables(&self, request: Request<Done>) -> Result<Response<JobVariables>, Status> {
        let peer = Peer::of(request.extensions())?;
        let (_turn, mark) = (peer.turn(CallKind::Ordinary).await, tree::mark_of(Pid::from_raw(peer.pid)));
        let own = self.running(|record| record.uid == peer.uid && Some(record.mark) == mark)?;
        let Entered { environment, .. } = self.enter_first(own, 0, "this process is in no job").await?;
        Ok(Response::new(JobVariables { environment }))
    }
}
