//! Who is calling: a user whom a host vouches for, or the holder of a token.

use rota_model::policy::AdminLevel;
use rota_model::{Caller, Moment, Uid, User};
use rota_state::{State, command};
use rota_transport::{Grant, Host, Token};

use crate::error::{Error, Result};

/// The kernel gives it to no process, so it owns no job.
const NO_UID: u32 = u32::MAX;

/// Who a caller claims to be. It is verified against the state.
pub enum Claim {
    /// A host with a certificate says which of its users calls.
    Vouched(Host, User),
    Token(Token),
}

/// A verified user, whose rights have yet to be looked up.
pub(super) struct Identity {
    pub user: User,
    /// The host that vouched. Empty for a token.
    pub origin: String,
    /// The most that this host or token lets them be.
    pub ceiling: AdminLevel,
}

impl Claim {
    pub(super) fn verify(&self, state: &State) -> Result<Identity> {
        match self {
            Self::Vouched(host, user) => vouched(state, host, user),
            Self::Token(token) => {
                let holder = &known_token(state, token)?.caller;
                Ok(Identity { user: holder.user.clone(), origin: String::new(), ceiling: holder.admin_level() })
            }
        }
    }

    /// A caller who may only read, if the claim comes from a login host or a node.
    pub(super) fn as_guest(&self) -> Option<Caller> {
        match self {
            Self::Vouched(host, user) if host.has(Grant::Node) || host.has(Grant::Login) => {
                Some(without_rights(host, format!("{}@{}", user.name, host.name)))
            }
            _ => None,
        }
    }

    /// The node, if its own root is calling. It goes by the node's name, as in a drain for a failed hook.
    pub(super) fn as_node(&self) -> Option<Caller> {
        match self {
            Self::Vouched(host, user) if user.uid == Uid::ROOT && host.has(Grant::Node) => {
                Some(without_rights(host, host.name.clone()))
            }
            _ => None,
        }
    }

    /// A token or a compute node has its rights for a limited time, and must not extend them with a new token.
    pub(super) fn may_create_tokens(&self) -> bool {
        matches!(self, Self::Vouched(host, user) if host.has(Grant::Login) || user.uid == Uid::ROOT)
    }
}

pub fn known_token<'a>(state: &'a State, token: &Token) -> Result<&'a command::Token> {
    let known = state.token(&token.digest()).filter(|known| known.expires > Moment::now());
    known.ok_or_else(|| Error::Unauthenticated("the token has expired, was revoked, or is not this cluster's".into()))
}

fn without_rights(host: &Host, name: String) -> Caller {
    let user = User { uid: Uid(NO_UID), gid: NO_UID, groups: Vec::new(), name };
    Caller { origin: host.name.clone(), ..Caller::new(user) }
}

fn vouched(state: &State, host: &Host, user: &User) -> Result<Identity> {
    let refuse = |why: String| Error::Forbidden(format!("{} {why}", host.name));
    let is_in_root_group = user.gid == 0 || user.groups.contains(&0);
    let user = match user.uid {
        Uid::ROOT if host.has(Grant::Root) => user.clone(),
        Uid::ROOT => return Err(refuse("may not speak for root; its certificate lacks the grant \"root\"".into())),
        _ if host.has(Grant::Login) && is_in_root_group && !host.has(Grant::Root) => {
            return Err(refuse(
                "may not speak for a member of group 0; its certificate lacks the grant \"root\"".into(),
            ));
        }
        _ if host.has(Grant::Login) => user.clone(),
        // The name and groups are those of the job, whatever the node says.
        _ if host.has(Grant::Node) => owner_on(state, &host.name, user).ok_or_else(|| {
            refuse(format!("is a compute node, and speaks only for users with a job on it; {} has none", user.name))
        })?,
        _ => return Err(refuse("may not speak for users; its certificate lacks the grant \"login\"".into())),
    };
    let ceiling = if host.has(Grant::Admin) { AdminLevel::Administrator } else { AdminLevel::None };
    Ok(Identity { user, origin: host.name.clone(), ceiling })
}

/// The owner of the job from which `calling` calls. Several jobs of one user are told apart by their group.
fn owner_on(state: &State, node: &str, calling: &User) -> Option<User> {
    let attempts = state.ledger().node_named(node)?.attempts.keys().filter_map(|&id| state.ledger().attempt(id));
    let owners: Vec<_> = attempts.map(|it| &it.class.user).filter(|owner| owner.uid == calling.uid).collect();
    if let Some(&owner) = owners.iter().find(|owner| owner.gid == calling.gid) {
        return Some(owner.clone());
    }
    // The script has changed to another of its groups, as `sg` does.
    if let Some(&owner) = owners.iter().find(|owner| owner.groups.contains(&calling.gid)) {
        return Some(User { gid: calling.gid, ..owner.clone() });
    }
    owners.first().copied().cloned()
}
