//! The calls about hosts: inviting them, giving a certificate to each that joins, and removing them.

use std::collections::BTreeSet;

use rota_model::config::check_name;
use rota_model::{HostId, Moment, Seconds, hostlist};
use rota_proto::convert::read;
use rota_proto::{CreateTokenReply, InviteRequest, JoinReply, JoinRequest, RemoveHostsRequest};
use rota_state::command::{Action, Command, Invite, Join, RemoveHosts, Terms};
use rota_transport::{Grant, Host, Invitation, Token};

use super::{Claim, Service, tokens};
use crate::error::{Error, Result};

fn check_names(names: &[String]) -> Result {
    names.iter().try_for_each(|name| check_name("host", name)).map_err(Error::Invalid)
}

fn parse_grants(grants: &[String]) -> Result<BTreeSet<Grant>> {
    let grants = grants.iter().map(|grant| grant.parse().map_err(Error::Invalid)).collect::<Result<_>>()?;
    Host::check_grants(&grants).map_err(Error::Invalid)?;
    Ok(grants)
}

impl Service {
    pub async fn remove_hosts(&self, claim: &Claim, request: RemoveHostsRequest) -> Result {
        let caller = self.administrator(claim, "removes hosts").await?;
        if request.names.contains(&caller.origin) {
            let name = &caller.origin;
            return Err(Error::WrongState(format!("this is {name}; remove it from another host, or with a token")));
        }
        check_names(&request.names)?;
        let remove = RemoveHosts { caller: caller.clone(), names: request.names, force: request.force };
        self.commit(&caller, Action::RemoveHosts(remove)).await
    }

    pub async fn invite(&self, claim: &Claim, request: InviteRequest) -> Result<CreateTokenReply> {
        if !claim.may_create_tokens() {
            return Err(Error::Forbidden("hosts are invited from a login host, and not with a token".into()));
        }
        let caller = self.administrator(claim, "invites hosts").await?;
        let InviteRequest { names, grants, lifetime_seconds } = request;
        let (parsed, expires) = (parse_grants(&grants)?, tokens::expiry(Seconds(lifetime_seconds))?);
        check_names(&names)?;
        if parsed.contains(&Grant::Node) {
            let state = self.local_state();
            names.iter().try_for_each(|name| state.require_node(name).map(drop))?;
        }
        let is_controller = parsed.contains(&Grant::Controller);
        let token = Token::generate(&self.credentials, self.consensus.members());
        let terms = Terms { hash: token.digest(), grants, expires };
        let invitation = Invitation { token, names: hostlist::fold(&names), is_for_controllers: is_controller };
        let hosts = names.into_iter().map(|name| HostId { name, is_controller }).collect();
        self.commit(&caller, Action::Invite(Invite { hosts, terms, by: caller.user.name.clone() })).await?;
        Ok(CreateTokenReply { token: invitation.to_string(), expires_ms: expires.as_millis() })
    }

    /// It takes no claim: the invitation in the request is all that a new host has.
    pub async fn join(&self, request: JoinRequest) -> Result<JoinReply> {
        let JoinRequest { host, token, public_key } = request;
        let token = token.parse::<Token>().map_err(|why| Error::Unauthenticated(why.to_string()))?;
        let join = Join { host: read(host)?, hash: token.digest(), public_key };
        let state = self.consensus.read().await?;
        let grants = parse_grants(&state.invitation_for(&join, Moment::now())?.terms.grants)?;
        if state.unfinished_rotation().is_some() {
            return Err(Error::WrongState(
                "the cluster's authority is being rotated; invite the host after that".into(),
            ));
        }
        let authority = self.credentials.authority()?;
        let expires = Moment::now() + state.settings().certificate_lifetime;
        let certify = |host: &Host| {
            let certificate = authority.certify(host, &join.public_key, expires.as_millis());
            certificate.map_err(|error| Error::Invalid(error.to_string()))
        };
        let mut host = Host::new(&join.host.name, grants);
        // A key that cannot be signed must not use the invitation up.
        certify(&host)?;

        let mut replies = self.consensus.commit(vec![Command::from(Action::Join(join.clone())).encode()]).await?;
        let accepted = replies.pop().ok_or_else(|| Error::Internal("the leader gave no reply".into()))??;
        host.joined_ms = accepted.made.joined().as_millis();
        tracing::info!(host = host.name, grants = ?host.grants, "a host has joined");
        Ok(JoinReply {
            certificate: certify(&host)?,
            cluster_id: authority.cluster_id().into(),
            controllers: self.consensus.members(),
            authority_key: authority.key_for(&host).unwrap_or_default(),
        })
    }
}
