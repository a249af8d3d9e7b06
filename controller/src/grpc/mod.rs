//! The gRPC API for clients. It reads who calls from each request, and hands the call to the [`Service`].

mod gate;
mod status;

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use rota_proto::convert::write;
use rota_proto::*;
use rota_rpc::hosts_server::{Hosts, HostsServer};
use rota_rpc::rota_server::{Rota, RotaServer};
use rota_transport::{Host, MAX_MESSAGE_BYTES, caller};
use tonic::{Request, Response, Status};
use tracing::instrument;

pub use self::gate::gate;
use crate::error::Result;
use crate::service::{Claim, Service};

/// Anyone who reaches the port can ask to join.
const MAX_JOIN_BYTES: usize = 16 << 10;
const MAX_USER_NAME_BYTES: usize = 256;

type Answer<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub struct Api(Arc<Service>);

pub fn for_clients(service: Arc<Service>) -> RotaServer<Api> {
    RotaServer::new(Api(service)).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub fn for_new_hosts(service: Arc<Service>) -> HostsServer<Api> {
    HostsServer::new(Api(service)).max_decoding_message_size(MAX_JOIN_BYTES)
}

fn claim<T>(request: &Request<T>) -> Result<Claim, Status> {
    if let Some(token) = caller::token(request.metadata())? {
        return Ok(Claim::Token(token));
    }
    match (Host::of(request), caller::vouched(request.metadata())?) {
        (Some(host), Some(user)) if user.name.len() <= MAX_USER_NAME_BYTES => Ok(Claim::Vouched(host, user)),
        (Some(host), _) => Err(Status::unauthenticated(format!("{} names no user for the call", host.name))),
        (None, _) => Err(Status::unauthenticated("the call has neither a certificate nor a token")),
    }
}

fn answer<T>(result: Result<impl Into<T>>) -> Answer<T> {
    Ok(Response::new(result?.into()))
}

fn done(result: Result) -> Answer<Done> {
    answer(result.map(|()| Done {}))
}

fn stream<T: 'static, M: Into<T> + 'static>(
    result: Result<impl Stream<Item = Result<M>> + Send + 'static>,
) -> Answer<Answers<T>> {
    Ok(Response::new(result?.map_ok(M::into).map_err(Status::from).boxed()))
}

#[tonic::async_trait]
impl Hosts for Api {
    #[instrument(skip_all)]
    async fn join(&self, request: Request<JoinRequest>) -> Answer<JoinReply> {
        answer(self.0.join(request.into_inner()).await)
    }
}

#[tonic::async_trait]
impl Rota for Api {
    async fn submit(&self, request: Request<SubmitRequest>) -> Answer<SubmitReply> {
        let claim = claim(&request)?;
        let (metadata, _, submission) = request.into_parts();
        let traceparent = metadata.get("traceparent").and_then(|value| value.to_str().ok());
        answer(self.0.submit(&claim, submission, traceparent).await)
    }

    type ListJobsStream = Answers<JobList>;

    #[instrument(skip_all)]
    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Answer<Self::ListJobsStream> {
        stream(self.0.list_jobs(&claim(&request)?, request.into_inner()).await)
    }

    type WatchJobsStream = Answers<JobProgress>;

    #[instrument(skip_all)]
    async fn watch_jobs(&self, request: Request<WatchJobsRequest>) -> Answer<Self::WatchJobsStream> {
        stream(self.0.watch_jobs(&claim(&request)?, request.into_inner().jobs).await)
    }

    #[instrument(skip_all)]
    async fn get_job_files(&self, request: Request<JobRef>) -> Answer<JobFiles> {
        answer(self.0.job_files(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn explain(&self, request: Request<JobRef>) -> Answer<Explanation> {
        answer(self.0.explain(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn change_jobs(&self, request: Request<ChangeJobsRequest>) -> Answer<ChangeJobsReply> {
        Ok(Response::new(self.0.change_jobs(&claim(&request)?, request.into_inner()).await?))
    }

    #[instrument(skip_all)]
    async fn cancel_matching(&self, request: Request<CancelMatchingRequest>) -> Answer<CancelMatchingReply> {
        self.0.cancel_matching(&claim(&request)?, request.into_inner()).await?;
        Ok(Response::new(CancelMatchingReply {}))
    }

    #[instrument(skip_all)]
    async fn rerun_jobs(&self, request: Request<RerunJobsRequest>) -> Answer<Done> {
        done(self.0.rerun_jobs(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn get_statistics(&self, request: Request<Done>) -> Answer<Statistics> {
        answer(self.0.statistics(&claim(&request)?).await)
    }

    #[instrument(skip_all)]
    async fn start_step(&self, request: Request<StartStepRequest>) -> Answer<StartStepReply> {
        let (job, step) = self.0.start_step(&claim(&request)?, request.into_inner()).await?;
        Ok(Response::new(StartStepReply { job: write(job), step: write(step) }))
    }

    type ListEventsStream = Answers<EventList>;

    #[instrument(skip_all)]
    async fn list_events(&self, request: Request<ListEventsRequest>) -> Answer<Self::ListEventsStream> {
        stream(self.0.list_events(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn get_usage(&self, request: Request<GetUsageRequest>) -> Answer<UsageReply> {
        let tallies = self.0.usage(&claim(&request)?, request.into_inner()).await?;
        Ok(Response::new(UsageReply { tallies: write(tallies) }))
    }

    #[instrument(skip_all)]
    async fn sample_jobs(&self, request: Request<SampleJobsRequest>) -> Answer<JobSamples> {
        answer(self.0.sample_jobs(&claim(&request)?, request.into_inner()).await)
    }

    type ListJobsAtStream = Answers<JobList>;

    #[instrument(skip_all)]
    async fn list_jobs_at(&self, request: Request<ListJobsAtRequest>) -> Answer<Self::ListJobsAtStream> {
        stream(self.0.list_jobs_at(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn list_nodes_at(&self, request: Request<ListNodesAtRequest>) -> Answer<NodeList> {
        answer(self.0.list_nodes_at(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn explain_at(&self, request: Request<ExplainAtRequest>) -> Answer<Explanation> {
        answer(self.0.explain_at(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Answer<NodeList> {
        answer(self.0.list_nodes(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn change_nodes(&self, request: Request<ChangeNodesRequest>) -> Answer<Done> {
        done(self.0.change_nodes(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn change_loans(&self, request: Request<ChangeLoansRequest>) -> Answer<Done> {
        done(self.0.change_loans(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn get_config(&self, request: Request<GetConfigRequest>) -> Answer<ConfigReply> {
        answer(self.0.config(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn apply_config(&self, request: Request<ApplyConfigRequest>) -> Answer<Done> {
        done(self.0.apply_config(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn list_directory(&self, request: Request<ListDirectoryRequest>) -> Answer<RecordList> {
        answer(self.0.list_directory(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn change_directory(&self, request: Request<ChangeDirectoryRequest>) -> Answer<Done> {
        done(self.0.change_directory(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn list_standings(&self, request: Request<Done>) -> Answer<StandingList> {
        Ok(Response::new(StandingList { standings: write(self.0.standings(&claim(&request)?).await?) }))
    }

    #[instrument(skip_all)]
    async fn change_reservation(&self, request: Request<ChangeReservationRequest>) -> Answer<Done> {
        done(self.0.change_reservation(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn get_cluster_status(&self, request: Request<ClusterStatusRequest>) -> Answer<ClusterStatus> {
        let claim = match Host::of(&request) {
            Some(_) => None,
            None => Some(claim(&request)?),
        };
        answer(self.0.cluster_status(claim.as_ref()).await)
    }

    #[instrument(skip_all)]
    async fn change_members(&self, request: Request<ChangeMembersRequest>) -> Answer<Done> {
        done(self.0.change_members(&claim(&request)?, request.into_inner()).await)
    }

    type BackupStream = Answers<BackupPiece>;

    #[instrument(skip_all)]
    async fn backup(&self, request: Request<Done>) -> Answer<Self::BackupStream> {
        stream(self.0.backup(&claim(&request)?).await)
    }

    #[instrument(skip_all)]
    async fn get_upgrade_status(&self, request: Request<Done>) -> Answer<UpgradeStatus> {
        answer(self.0.upgrade_status(&claim(&request)?).await)
    }

    #[instrument(skip_all)]
    async fn raise_level(&self, request: Request<RaiseLevelRequest>) -> Answer<Done> {
        done(self.0.raise_level(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn verify(&self, request: Request<Done>) -> Answer<Verification> {
        answer(self.0.verify(&claim(&request)?).await)
    }

    #[instrument(skip_all)]
    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Answer<CreateTokenReply> {
        answer(self.0.create_token(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn list_tokens(&self, request: Request<Done>) -> Answer<TokenList> {
        answer(self.0.list_tokens(&claim(&request)?).await)
    }

    #[instrument(skip_all)]
    async fn revoke_tokens(&self, request: Request<RevokeTokensRequest>) -> Answer<Done> {
        done(self.0.revoke_tokens(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn invite(&self, request: Request<InviteRequest>) -> Answer<CreateTokenReply> {
        answer(self.0.invite(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn remove_hosts(&self, request: Request<RemoveHostsRequest>) -> Answer<Done> {
        done(self.0.remove_hosts(&claim(&request)?, request.into_inner()).await)
    }

    #[instrument(skip_all)]
    async fn rotate_authority(&self, request: Request<RotateAuthorityRequest>) -> Answer<Done> {
        done(self.0.rotate_authority(&claim(&request)?, request.into_inner()).await)
    }
}
