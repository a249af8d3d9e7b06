//! The three levels of rights that a call can need: a reader's, a user's, and an administrator's.

use rota_model::Caller;
use rota_transport::{Host, Token};

use super::Service;
use super::identity::{Claim, known_token};
use crate::error::{Error, Result};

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
    pub(super) async fn user(&self, claim: &Claim) -> Result<Caller> {
        if let Ok(caller) = claim.verify(&self.local_state()) {
            return Ok(caller);
        }
        claim.verify(&*self.consensus.read().await?)
    }

    /// `action` completes the refusal "only an administrator ...".
    pub(super) async fn administrator(&self, claim: &Claim, action: &str) -> Result<Caller> {
        let caller = claim.verify(&*self.consensus.read().await?)?;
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
            host.check_standing(state.void_before(&host.id()).as_millis())?;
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
