//! The levels of rights that a call can need: a reader's, a user's, an operator's and an administrator's.

use std::time::Duration;

use rota_model::policy::{AdminLevel, GROUP_MARK, Person};
use rota_model::{Caller, Rights, User};
use rota_state::State;
use rota_transport::{Host, Token};
use tokio::time::timeout;

use super::Service;
use super::identity::{Claim, Identity, known_token};
use crate::blocking;
use crate::error::{Error, Result};

const GROUPS_PATIENCE: Duration = Duration::from_secs(10);

impl Service {
    /// For calls that only read. Someone whom a host may not speak for, such as root on a compute node, still sees
    /// what any user sees.
    pub(super) async fn reader(&self, claim: &Claim) -> Result<Caller> {
        match self.user(claim).await {
            Err(refusal @ Error::Forbidden(_)) => claim.as_guest().ok_or(refusal),
            verdict => verdict,
        }
    }

    /// The token or the job behind a claim may be newer than this controller's view, so a refusal is checked against
    /// a current one.
    pub async fn user(&self, claim: &Claim) -> Result<Caller> {
        let state = self.local_state();
        match claim.verify(&state) {
            Ok(identity) => with_rights(&state, identity).await,
            Err(_) => self.current_user(claim).await,
        }
    }

    /// With the rights that they have by everything that is committed.
    pub(super) async fn current_user(&self, claim: &Claim) -> Result<Caller> {
        let state = self.consensus.read().await?;
        with_rights(&state, claim.verify(&state)?).await
    }

    /// `action` completes the refusal "only an administrator or an operator ...".
    pub(super) async fn operator(&self, claim: &Claim, action: &str) -> Result<Caller> {
        let caller = self.current_user(claim).await?;
        if !caller.is_operator() {
            return Err(Error::Forbidden(format!(
                "only an administrator or an operator {action}, from a host whose certificate has the grant \"admin\""
            )));
        }
        Ok(caller)
    }

    /// `action` completes the refusal "only an administrator ...".
    pub(super) async fn administrator(&self, claim: &Claim, action: &str) -> Result<Caller> {
        let caller = self.current_user(claim).await?;
        if !caller.is_administrator {
            return Err(Error::Forbidden(format!(
                "only an administrator {action}, from a host whose certificate has the grant \"admin\""
            )));
        }
        Ok(caller)
    }

    /// Fails once the host has been removed, or the token has expired or been revoked.
    pub async fn check_still_valid(&self, host: Option<&Host>, token: Option<&Token>) -> Result {
        let state = self.local_state();
        if let Some(host) = host {
            let standing = host.check_standing(state.void_before(&host.id()).as_millis());
            standing.map_err(|refusal| Error::Unauthenticated(refusal.message().into()))?;
        }
        // A token may be newer than this controller's view.
        if let Some(token) = token
            && known_token(&state, token).is_err()
        {
            known_token(&*self.consensus.read().await?, token)?;
        }
        Ok(())
    }
}

pub(super) async fn with_rights(state: &State, Identity { user, origin, ceiling }: Identity) -> Result<Caller> {
    let groups = named_groups(state, &user).await?;
    let person = Person { name: &user.name, groups: &groups };
    let level = state.rulebook().admin_level(user.uid, person).min(ceiling);
    let coordinates = state.directory().records_of(person).flat_map(|record| record.coordinates.clone()).collect();
    let rights = Rights { is_operator: level == AdminLevel::Operator, coordinates, groups };
    Ok(Caller { user, is_administrator: level == AdminLevel::Administrator, origin, rights })
}

/// Without an answer the call fails, since a rule may deny a group.
pub(super) async fn named_groups(state: &State, user: &User) -> Result<Vec<String>> {
    if !state.names_any_group() {
        return Ok(Vec::new());
    }
    let failed = |cause: String| Error::unavailable(format!("cannot look up the groups of {}: {cause}", user.name));
    let asked = user.clone();
    let lookup = timeout(GROUPS_PATIENCE, blocking::run(move || rota_system::groups::names(&asked)));
    let names = lookup.await.map_err(|late| failed(late.to_string()))??.map_err(|error| failed(error.to_string()))?;
    Ok(names.iter().map(|name| format!("{GROUP_MARK}{name}")).filter(|name| state.names(name)).collect())
}
