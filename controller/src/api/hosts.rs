//! Invites hosts, and gives a certificate to each that comes with its invitation.

use std::collections::BTreeSet;
use std::sync::Arc;

use prost::Message;
use rota_proto::config::check_name;
use rota_proto::log::command::Action;
use rota_proto::log::{Caller, Command, Invite, Join, Terms};
use rota_proto::units::now_ms;
use rota_proto::{CreateTokenReply, HostId, InviteRequest, JoinReply, JoinRequest, RemoveHostsRequest, hostlist};
use rota_rpc::hosts_server::{Hosts, HostsServer};
use rota_rpc::status_of;
use rota_transport::{Credentials, Grant, Host, Invitation, Token};
use tonic::{Request, Response, Status};

use super::{Answer, Api, tokens};
use crate::raft::Consensus;

/// Anyone who reaches the port can send one.
const MAX_JOIN_BYTES: usize = 16 << 10;

fn check_names(names: &[String]) -> Result<(), Status> {
    names.iter().try_for_each(|name| check_name("host", name)).map_err(Status::invalid_argument)
}

fn parse_grants(grants: &[String]) -> Result<BTreeSet<Grant>, Status> {
    let grants = grants.iter().map(|grant| grant.parse()).collect::<Result<_, String>>();
    grants.and_then(|grants| Host::check_grants(&grants).map(|()| grants)).map_err(Status::invalid_argument)
}

pub fn check_removal(caller: &Caller, request: &RemoveHostsRequest) -> Result<(), Status> {
    if request.names.contains(&caller.origin) {
        let name = &caller.origin;
        return Err(Status::failed_precondition(format!(
            "this is {name}; remove it from another host, or with a token"
        )));
    }
    check_names(&request.names)
}

impl Api {
    pub(super) async fn issue_invitation(
        &self,
        caller: &Caller,
        request: InviteRequest,
    ) -> Result<CreateTokenReply, Status> {
        let InviteRequest { names, grants, lifetime_seconds } = request;
        let (parsed, expires_ms) = (parse_grants(&grants)?, tokens::expiry(lifetime_seconds)?);
        check_names(&names)?;
        if parsed.contains(&Grant::Node) {
            let state = self.consensus.replica.state();
            names.iter().try_for_each(|name| state.require_node(name).map(drop)).map_err(status_of)?;
        }
        let is_controller = parsed.contains(&Grant::Controller);
        let token = Token::generate(&self.credentials, self.consensus.members());
        let terms = Some(Terms { hash: token.digest(), grants, expires_ms });
        let invitation = Invitation { token, names: hostlist::fold(&names), is_for_controllers: is_controller };
        let hosts = names.into_iter().map(|name| HostId { name, is_controller }).collect();
        self.commit(caller, Action::Invite(Invite { hosts, terms, by: caller.user().name.clone() })).await?;
        Ok(CreateTokenReply { token: invitation.to_string(), expires_ms })
    }
}

pub struct Joining {
    consensus: Arc<Consensus>,
    credentials: Credentials,
}

pub fn joining(consensus: Arc<Consensus>, credentials: Credentials) -> HostsServer<Joining> {
    HostsServer::new(Joining { consensus, credentials }).max_decoding_message_size(MAX_JOIN_BYTES)
}

#[tonic::async_trait]
impl Hosts for Joining {
    #[tracing::instrument(skip_all)]
    async fn join(&self, request: Request<JoinRequest>) -> Answer<JoinReply> {
        let JoinRequest { host, token, public_key } = request.into_inner();
        let join = Join { host, hash: token.parse::<Token>().map_err(Status::unauthenticated)?.digest(), public_key };
        let state = self.consensus.read().await?;
        let grants = parse_grants(&state.invitation_for(&join, now_ms()).map_err(status_of)?.terms().grants)?;
        if state.unfinished_rotation().is_some() {
            return Err(Status::failed_precondition(
                "the cluster's authority is being rotated; invite the host after that",
            ));
        }
        let authority = self.credentials.authority().map_err(|error| Status::internal(error.to_string()))?;
        let expires_ms = now_ms() + state.settings().certificate_lifetime_seconds * 1000;
        let certify = |host: &Host| {
            let certificate = authority.certify(host, &join.public_key, expires_ms);
            certificate.map_err(|error| Status::invalid_argument(error.to_string()))
        };
        let mut host = Host::new(&join.host().name, grants);
        // A key that cannot be signed must not use the invitation up.
        certify(&host)?;

        let command = Command { action: Some(Action::Join(join.clone())), ..Command::default() };
        let reply = self.consensus.commit(vec![command.encode_to_vec().into()]).await?.pop().unwrap_or_default();
        host.joined_ms = reply.refusal.map_or(Ok(reply.id), Err).map_err(status_of)?;
        tracing::info!(host = host.name, grants = ?host.grants, "a host has joined");
        Ok(Response::new(JoinReply {
            certificate: certify(&host)?,
            cluster_id: authority.cluster_id().into(),
            controllers: self.consensus.members(),
            authority_key: authority.key_for(&host).unwrap_or_default(),
        }))
    }
}
