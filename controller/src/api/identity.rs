//! Who is calling: a user whom a host vouches for, or the holder of a token.

use rota_proto::User;
use rota_proto::log::{self, Caller};
use rota_proto::units::now_ms;
use rota_state::State;
use rota_transport::{Grant, Host, Token, caller};
use tonic::{Request, Status};

const MAX_NAME_BYTES: usize = 256;

/// What a call says of itself. The state decides whether it counts.
pub enum Claim {
    Vouched(Host, User),
    Token(Token),
}

impl Claim {
    pub fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        if let Some(token) = caller::token(request.metadata())? {
            return Ok(Self::Token(token));
        }
        match (Host::of(request), caller::vouched(request.metadata())?) {
            (Some(host), Some(user)) if user.name.len() <= MAX_NAME_BYTES => Ok(Self::Vouched(host, user)),
            (Some(host), _) => Err(Status::unauthenticated(format!("{} names no user for the call", host.name))),
            (None, _) => Err(Status::unauthenticated("the call has neither a certificate nor a token")),
        }
    }

    pub fn judge(&self, state: &State) -> Result<Caller, Status> {
        match self {
            Self::Vouched(host, user) => vouched(state, host, user),
            Self::Token(token) => {
                let known = known_token(state, token)?;
                let is_administrator =
                    known.caller().is_administrator && is_administrator(state, known.caller().user());
                Ok(Caller { user: known.caller().user.clone(), is_administrator, origin: String::new() })
            }
        }
    }

    /// A token or a compute node must not turn its passing rights into lasting ones.
    pub fn may_create_tokens(&self) -> bool {
        matches!(self, Self::Vouched(host, user) if host.has(Grant::Login) || user.uid == 0)
    }
}

pub fn known_token<'a>(state: &'a State, token: &Token) -> Result<&'a log::Token, Status> {
    let known = state.token(&token.digest()).filter(|known| known.expires_ms > now_ms());
    known.ok_or_else(|| Status::unauthenticated("the token has expired, was revoked, or is not this cluster's"))
}

pub fn is_administrator(state: &State, user: &User) -> bool {
    user.uid == 0 || state.config().administrators.contains(&user.name)
}

fn vouched(state: &State, host: &Host, user: &User) -> Result<Caller, Status> {
    let refuse = |why: String| Status::permission_denied(format!("{} {why}", host.name));
    let is_in_root_group = user.gid == 0 || user.groups.contains(&0);
    let user = match user.uid {
        0 if host.has(Grant::Root) => user,
        0 => return Err(refuse("may not speak for root; its certificate lacks the grant \"root\"".into())),
        _ if host.has(Grant::Login) && is_in_root_group && !host.has(Grant::Root) => {
            return Err(refuse(
                "may not speak for a member of group 0; its certificate lacks the grant \"root\"".into(),
            ));
        }
        _ if host.has(Grant::Login) => user,
        // The name and groups are those of the job, whatever the node says.
        uid if host.has(Grant::Node) => owner_on(state, &host.name, uid).ok_or_else(|| {
            refuse(format!("is a compute node, and speaks only for users with a job on it; {} has none", user.name))
        })?,
        _ => return Err(refuse("may not speak for users; its certificate lacks the grant \"login\"".into())),
    };
    let is_administrator = host.has(Grant::Admin) && is_administrator(state, user);
    Ok(Caller { user: Some(user.clone()), is_administrator, origin: host.name.clone() })
}

fn owner_on<'a>(state: &'a State, node: &str, uid: u32) -> Option<&'a User> {
    let attempts = state.ledger().node_named(node)?.attempts.keys().filter_map(|&id| state.ledger().attempt(id));
    attempts.map(|attempt| attempt.class.user()).find(|owner| owner.uid == uid)
}

/// A job's arguments can hold secrets, as its script can.
pub fn hide_from(caller: &Caller, job: &mut rota_proto::Job) {
    if !caller.is_administrator && caller.user().uid != job.user().uid {
        job.spec.iter_mut().flat_map(|spec| &mut spec.launch).for_each(|launch| launch.arguments.clear());
    }
}
