//! The calls about the configuration and reservations.

use rota_proto::log::command::Action;
use rota_proto::log::{ApplyConfig, ChangeReservation};
use rota_proto::{
    ApplyConfigRequest, ChangeReservationRequest, ConfigReply, GetConfigRequest, change_reservation_request,
};
use rota_state::State;

use super::{Claim, Service};
use crate::error::{Error, Result};

impl Service {
    pub async fn config(&self, claim: &Claim, request: GetConfigRequest) -> Result<ConfigReply> {
        self.reader(claim).await?;
        let state = self.state(request.stale).await?;
        let revision = request.revision.unwrap_or(state.header().config_revision);
        let history = if request.with_history { state.config_history() } else { Vec::new() };
        Ok(ConfigReply { config: Some(state.config_at(revision)?), revision, history })
    }

    pub async fn apply_config(&self, claim: &Claim, request: ApplyConfigRequest) -> Result {
        let caller = self.administrator(claim, "changes the configuration").await?;
        // Below the new level its new keys would be dropped, and it could then allow what it is meant to forbid.
        if request.config.as_ref().is_some_and(|config| !config.is_released()) {
            self.local_state().require_new_level("a configuration with this release's new keys")?;
        }
        let change = ApplyConfig { by: caller.user().name.clone(), request: Some(request) };
        self.commit(&caller, Action::ApplyConfig(change)).await
    }

    pub async fn change_reservation(&self, claim: &Claim, request: ChangeReservationRequest) -> Result {
        let caller = self.administrator(claim, "changes reservations").await?;
        check_accounts(&self.local_state(), &request)?;
        let change = ChangeReservation { by: caller.user().name.clone(), request: Some(request) };
        self.commit(&caller, Action::ChangeReservation(change)).await
    }
}

/// Anyone can name an account that is not declared, so it would reserve the nodes for everyone.
fn check_accounts(state: &State, request: &ChangeReservationRequest) -> Result {
    use change_reservation_request::Action::{Create, Update};
    let Some(Create(reservation) | Update(reservation)) = &request.action else { return Ok(()) };
    match reservation.accounts.iter().find(|name| state.config().declared_account(name).is_none()) {
        Some(name) => Err(Error::Invalid(format!(
            "there is no account {name:?}; declare it in the configuration, or name the reservation's users"
        ))),
        None => Ok(()),
    }
}
