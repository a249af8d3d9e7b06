//! The client API: it learns who calls, checks their rights, and hands the call on.

mod configuration;
mod events;
mod hosts;
mod identity;
mod listing;
mod lookup;
mod nodes;
mod status;
mod tokens;
mod upgrade;
mod usage;
mod watching;

use std::sync::Arc;
use std::time::Instant;

use futures::StreamExt;
use futures::stream::BoxStream;
use prost::Message;
use rota_proto::log::command::Action;
use rota_proto::log::{
    ApplyConfig, Caller, CancelMatching, ChangeLoans, ChangeNodes, ChangeReservation, RemoveHosts, RevokeTokens,
};
use rota_proto::units::now_ms;
use rota_proto::*;
use rota_rpc::rota_server::{Rota, RotaServer};
use rota_rpc::status_of;
use rota_state::State;
use rota_transport::{Credentials, MAX_MESSAGE_BYTES};
use tonic::{Request, Response, Status};
use tracing::instrument;

pub use self::hosts::joining;
use self::identity::Claim;
pub use self::identity::known_token;
pub use self::lookup::explain;
pub use self::status::status;
pub use self::tokens::web_caller;
use crate::intake::{Intake, check_reference, once};
use crate::raft::Consensus;
use crate::traces::Arrival;
use crate::web::SUBMISSIONS;
use crate::{readers, rotation};

/// For commands that are not cut into parts.
const MAX_COMMAND_BYTES: usize = 8 << 20;
const MAX_FILTER_BYTES: usize = 256 << 10;

type Answer<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub struct Api {
    consensus: Arc<Consensus>,
    intake: Intake,
    credentials: Credentials,
}

pub fn service(consensus: Arc<Consensus>, intake: Intake, credentials: Credentials) -> RotaServer<Api> {
    RotaServer::new(Api { consensus, intake, credentials }).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

impl Api {
    /// The token or the job behind a claim may be newer than this controller's view.
    async fn caller<T>(&self, request: Request<T>) -> Result<(Caller, T), Status> {
        let claim = Claim::of(&request)?;
        let caller = match claim.judge(&self.consensus.replica.state()) {
            Ok(caller) => caller,
            Err(_) => claim.judge(&*self.consensus.read().await?)?,
        };
        Ok((caller, request.into_inner()))
    }

    async fn reader<T>(&self, request: Request<T>) -> Result<(Caller, T), Status> {
        let claim = Claim::of(&request)?;
        let caller = match claim.judge(&self.consensus.replica.state()) {
            Ok(caller) => caller,
            Err(_) => claim.judge_reader(&*self.consensus.read().await?)?,
        };
        Ok((caller, request.into_inner()))
    }

    async fn administrator<T>(&self, request: Request<T>, deed: &str) -> Result<(Caller, T), Status> {
        let claim = Claim::of(&request)?;
        let caller = claim.judge(&*self.consensus.read().await?)?;
        match caller.is_administrator {
            true => Ok((caller, request.into_inner())),
            false => Err(Status::permission_denied(format!(
                "only an administrator {deed}, from a host whose certificate has the grant \"admin\""
            ))),
        }
    }

    async fn state(&self, stale: bool) -> Result<Arc<State>, Status> {
        match self.consensus.replica.state() {
            state if stale && state.is_founded() => Ok(state),
            _ => self.consensus.read().await,
        }
    }

    /// For calls without an idempotency key.
    async fn commit(&self, caller: &Caller, action: Action) -> Result<(), Status> {
        within(MAX_COMMAND_BYTES, action.encoded_len())?;
        self.intake.commit(caller, once(caller, None, [b""])?, action).await.map(drop)
    }
}

fn within(limit: usize, bytes: usize) -> Result<(), Status> {
    if bytes > limit {
        return Err(Status::resource_exhausted(format!("the request has {bytes} bytes, and the limit is {limit}")));
    }
    Ok(())
}

fn done((): ()) -> Response<Done> {
    Response::new(Done {})
}

#[tonic::async_trait]
impl Rota for Api {
    async fn submit(&self, request: Request<SubmitRequest>) -> Answer<SubmitReply> {
        let (began, arrival) = (Instant::now(), Arrival::of(&request));
        let (caller, request) = self.caller(request).await?;
        let reply = self.intake.submit(caller, request).await?;
        SUBMISSIONS.observe(began.elapsed());
        if let Some(arrival) = arrival {
            tokio::spawn(arrival.export(self.consensus.replica.clone(), reply.first_id));
        }
        Ok(Response::new(reply))
    }

    type ListJobsStream = Answers<JobList>;

    #[instrument(skip_all)]
    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Answer<Self::ListJobsStream> {
        let (caller, request) = self.reader(request).await?;
        request.filter.iter().flat_map(|filter| &filter.jobs).try_for_each(check_reference)?;
        let state = self.state(request.stale).await?;
        Ok(Response::new(listing::list(state, self.consensus.replica.clone(), caller, request).boxed()))
    }

    type WatchJobsStream = Answers<JobProgress>;

    #[instrument(skip_all)]
    async fn watch_jobs(&self, request: Request<WatchJobsRequest>) -> Answer<Self::WatchJobsStream> {
        let (caller, request) = self.reader(request).await?;
        request.jobs.iter().try_for_each(check_reference)?;
        Ok(Response::new(watching::watch(self.consensus.clone(), caller, request.jobs).await?.boxed()))
    }

    #[instrument(skip_all)]
    async fn get_job_files(&self, request: Request<JobRef>) -> Answer<JobFiles> {
        let (caller, reference) = self.caller(request).await?;
        check_reference(&reference)?;
        let state = self.state(false).await?;
        let files =
            state.records_for(&caller, &reference).map_err(status_of)?.first().and_then(|job| state.files_of(job));
        files
            .map(Response::new)
            .ok_or_else(|| Status::failed_precondition(format!("job {} has no script", reference.id)))
    }

    #[instrument(skip_all)]
    async fn explain(&self, request: Request<JobRef>) -> Answer<Explanation> {
        let (caller, reference) = self.reader(request).await?;
        check_reference(&reference)?;
        let (state, replica) = (self.state(false).await?, self.consensus.replica.clone());
        readers::run(move || explain(&state, &replica.history, &caller, &reference).map(Response::new)).await
    }

    #[instrument(skip_all)]
    async fn change_jobs(&self, request: Request<ChangeJobsRequest>) -> Answer<ChangeJobsReply> {
        let (caller, request) = self.caller(request).await?;
        Ok(Response::new(ChangeJobsReply { refusals: self.intake.change_jobs(&caller, request).await? }))
    }

    #[instrument(skip_all)]
    async fn cancel_matching(&self, request: Request<CancelMatchingRequest>) -> Answer<CancelMatchingReply> {
        let (caller, CancelMatchingRequest { idempotency, filter }) = self.caller(request).await?;
        let filter = filter.unwrap_or_default();
        within(MAX_FILTER_BYTES, filter.encoded_len())?;
        if !filter.jobs.is_empty() {
            return Err(Status::invalid_argument(
                "a filter for cancelling names no jobs; cancel those with ChangeJobs",
            ));
        }
        let once = once(&caller, idempotency.as_ref(), [filter.encode_to_vec()])?;
        let cancel = CancelMatching { caller: Some(caller.clone()), filter: Some(filter) };
        self.intake.commit(&caller, once, Action::CancelMatching(cancel)).await?;
        Ok(Response::new(CancelMatchingReply {}))
    }

    #[instrument(skip_all)]
    async fn start_step(&self, request: Request<StartStepRequest>) -> Answer<StartStepReply> {
        let (caller, request) = self.caller(request).await?;
        self.intake.start_step(&caller, request).await.map(Response::new)
    }

    type ListEventsStream = Answers<EventList>;

    #[instrument(skip_all)]
    async fn list_events(&self, request: Request<ListEventsRequest>) -> Answer<Self::ListEventsStream> {
        let (caller, request) = self.reader(request).await?;
        within(MAX_FILTER_BYTES, request.encoded_len())?;
        let (state, filter) = (self.state(request.stale).await?, events::Filter::new(caller, request));
        Ok(Response::new(events::list(self.consensus.clone(), state, filter).boxed()))
    }

    #[instrument(skip_all)]
    async fn get_usage(&self, request: Request<GetUsageRequest>) -> Answer<UsageReply> {
        let (_, request) = self.reader(request).await?;
        let (state, replica) = (self.state(request.stale).await?, self.consensus.replica.clone());
        readers::run(move || Ok(Response::new(usage::sum(&state, &replica.history, request)?))).await
    }

    #[instrument(skip_all)]
    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Answer<NodeList> {
        let state = self.state(self.reader(request).await?.1.stale).await?;
        readers::run(move || Ok(Response::new(state.show_nodes(now_ms())))).await
    }

    #[instrument(skip_all)]
    async fn change_nodes(&self, request: Request<ChangeNodesRequest>) -> Answer<Done> {
        let (caller, request) = self.node_changer(request).await?;
        let change = ChangeNodes { caller: Some(caller.clone()), request: Some(request) };
        self.commit(&caller, Action::ChangeNodes(change)).await.map(done)
    }

    #[instrument(skip_all)]
    async fn change_loans(&self, request: Request<ChangeLoansRequest>) -> Answer<Done> {
        let (caller, request) = self.administrator(request, "lends nodes").await?;
        self.consensus.replica.state().require_loans().map_err(status_of)?;
        let User { name, uid, .. } = caller.user();
        let by = if name.is_empty() { uid.to_string() } else { name.clone() };
        self.commit(&caller, Action::ChangeLoans(ChangeLoans { by, request: Some(request) })).await.map(done)
    }

    #[instrument(skip_all)]
    async fn get_config(&self, request: Request<GetConfigRequest>) -> Answer<ConfigReply> {
        let (_, request) = self.reader(request).await?;
        Ok(Response::new(configuration::show(&*self.state(request.stale).await?, request).map_err(status_of)?))
    }

    #[instrument(skip_all)]
    async fn apply_config(&self, request: Request<ApplyConfigRequest>) -> Answer<Done> {
        let (caller, request) = self.administrator(request, "changes the configuration").await?;
        configuration::check_level(&self.consensus.replica.state(), &request).map_err(status_of)?;
        let change = ApplyConfig { by: caller.user().name.clone(), request: Some(request) };
        self.commit(&caller, Action::ApplyConfig(change)).await.map(done)
    }

    #[instrument(skip_all)]
    async fn change_reservation(&self, request: Request<ChangeReservationRequest>) -> Answer<Done> {
        let (caller, request) = self.administrator(request, "changes reservations").await?;
        configuration::check_accounts(&self.consensus.replica.state(), &request).map_err(status_of)?;
        let change = ChangeReservation { by: caller.user().name.clone(), request: Some(request) };
        self.commit(&caller, Action::ChangeReservation(change)).await.map(done)
    }

    #[instrument(skip_all)]
    async fn get_cluster_status(&self, request: Request<ClusterStatusRequest>) -> Answer<ClusterStatus> {
        // Any host of the cluster may ask, since judging a user can take the quorum that is in doubt.
        if rota_transport::Host::of(&request).is_none() {
            self.caller(request).await?;
        }
        self.consensus.require_membership()?;
        Ok(Response::new(status(&self.consensus, self.credentials.cluster_id()).await))
    }

    #[instrument(skip_all)]
    async fn change_members(&self, request: Request<ChangeMembersRequest>) -> Answer<Done> {
        let (caller, request) = self.administrator(request, "changes the controllers").await?;
        tracing::info!(by = caller.user().name, change = ?request.action, "changing the controllers");
        let event = Event::new(EventKind::ControllerChanged, &caller.user().name, status::describe(&request));
        self.consensus.change_members(request).await?;
        // The change stands either way, and this controller may be the one that it removed.
        drop(self.commit(&caller, Action::Note(event)).await);
        Ok(done(()))
    }

    type BackupStream = Answers<BackupPiece>;

    #[instrument(skip_all)]
    async fn backup(&self, request: Request<Done>) -> Answer<Self::BackupStream> {
        self.administrator(request, "takes a backup").await?;
        Ok(Response::new(self.consensus.backup().await?.boxed()))
    }

    #[instrument(skip_all)]
    async fn get_upgrade_status(&self, request: Request<Done>) -> Answer<UpgradeStatus> {
        self.reader(request).await?;
        upgrade::status(&self.consensus).await.map(Response::new)
    }

    #[instrument(skip_all)]
    async fn raise_level(&self, request: Request<RaiseLevelRequest>) -> Answer<Done> {
        let (caller, request) = self.administrator(request, "finalizes an upgrade").await?;
        let status = upgrade::status(&self.consensus).await?;
        if request.level > status.level {
            upgrade::require_ready(&status, &request)?;
            if request.level >= NEW_LEVEL {
                upgrade::require_declared_sizes(&self.consensus.replica.state())?;
            }
            self.commit(&caller, Action::RaiseLevel(request.level)).await?;
            let detail = format!("raised the feature level to {}", request.level);
            let event = Event::new(EventKind::ControllerChanged, &caller.user().name, detail);
            self.commit(&caller, Action::Note(event)).await?;
        }
        Ok(done(()))
    }

    #[instrument(skip_all)]
    async fn verify(&self, request: Request<Done>) -> Answer<Verification> {
        let (caller, _) = self.administrator(request, "verifies the controllers").await?;
        let number = rand::random();
        self.commit(&caller, Action::Audit(number)).await?;
        Ok(Response::new(Verification { audits: self.consensus.audits(number).await }))
    }

    #[instrument(skip_all)]
    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Answer<CreateTokenReply> {
        if !Claim::of(&request)?.may_create_tokens() {
            return Err(Status::permission_denied("tokens are made on a login host, not on a node or with a token"));
        }
        let (caller, request) = self.caller(request).await?;
        self.issue_token(&caller, request).await.map(Response::new)
    }

    #[instrument(skip_all)]
    async fn list_tokens(&self, request: Request<Done>) -> Answer<TokenList> {
        let (caller, _) = self.caller(request).await?;
        Ok(Response::new(tokens::list(&*self.state(false).await?, &caller)))
    }

    #[instrument(skip_all)]
    async fn revoke_tokens(&self, request: Request<RevokeTokensRequest>) -> Answer<Done> {
        let (caller, request) = self.caller(request).await?;
        let revoke = RevokeTokens { caller: Some(caller.clone()), hashes: request.digests };
        self.commit(&caller, Action::RevokeTokens(revoke)).await.map(done)
    }

    #[instrument(skip_all)]
    async fn invite(&self, request: Request<InviteRequest>) -> Answer<CreateTokenReply> {
        if !Claim::of(&request)?.may_create_tokens() {
            return Err(Status::permission_denied("hosts are invited from a login host, and not with a token"));
        }
        let (caller, request) = self.administrator(request, "invites hosts").await?;
        self.issue_invitation(&caller, request).await.map(Response::new)
    }

    #[instrument(skip_all)]
    async fn remove_hosts(&self, request: Request<RemoveHostsRequest>) -> Answer<Done> {
        let (caller, request) = self.administrator(request, "removes hosts").await?;
        hosts::check_removal(&caller, &request)?;
        let remove = RemoveHosts { caller: Some(caller.clone()), request: Some(request) };
        self.commit(&caller, Action::RemoveHosts(remove)).await.map(done)
    }

    #[instrument(skip_all)]
    async fn rotate_authority(&self, request: Request<RotateAuthorityRequest>) -> Answer<Done> {
        if !Claim::of(&request)?.may_create_tokens() {
            return Err(Status::permission_denied("a rotation voids all tokens, so begin it from a login host"));
        }
        let (caller, request) = self.administrator(request, "rotates the authority").await?;
        let rotation = rotation::prepare(&self.consensus, &self.credentials, &caller, request).await?;
        self.commit(&caller, Action::Rotate(rotation)).await.map(done)
    }
}
