//! The calls about the configuration and reservations.

use rota_model::ReservationChange;
use rota_proto::convert::{read, write};
use rota_proto::{ApplyConfigRequest, ChangeReservationRequest, ConfigReply, GetConfigRequest, NEW_LEVEL};
use rota_state::State;
use rota_state::command::{Action, ApplyConfig, ChangeReservation};

use super::{Claim, Service};
use crate::error::{Error, Result};

impl Service {
    pub async fn config(&self, claim: &Claim, request: GetConfigRequest) -> Result<ConfigReply> {
        self.reader(claim).await?;
        let state = self.state(request.stale).await?;
        let revision = request.revision.unwrap_or(state.header().config_revision);
        let history = if request.with_history { state.config_history() } else { Vec::new() };
        Ok(ConfigReply { config: write(state.config_at(revision)?), revision, history: write(history) })
    }

    pub async fn apply_config(&self, claim: &Claim, request: ApplyConfigRequest) -> Result {
        let caller = self.administrator(claim, "changes the configuration").await?;
        // Below the new level its new keys would be dropped, and it could then allow what it is meant to forbid.
        if request.config.as_ref().is_some_and(|config| !config.is_released()) {
            self.local_state().require_level(NEW_LEVEL, "a configuration with this release's new keys")?;
        }
        let (by, config) = (caller.user.name.clone(), read(request.config)?);
        let change = ApplyConfig { by, config, if_revision: request.if_revision, half_life: None };
        self.commit(&caller, Action::ApplyConfig(change)).await
    }

    pub async fn change_reservation(&self, claim: &Claim, request: ChangeReservationRequest) -> Result {
        let caller = self.administrator(claim, "changes reservations").await?;
        let change = read(request)?;
        check_accounts(&self.local_state(), &change)?;
        let change = ChangeReservation { by: caller.user.name.clone(), change };
        self.commit(&caller, Action::ChangeReservation(change)).await
    }
}

/// Anyone can name an account that is not declared, so it would reserve the nodes for everyone.
fn check_accounts(state: &State, change: &ReservationChange) -> Result {
    let (ReservationChange::Create(reservation) | ReservationChange::Update(reservation)) = change else {
        return Ok(());
    };
    match reservation.accounts.iter().find(|name| state.config().declared_account(name).is_none()) {
        Some(name) => Err(Error::Invalid(format!(
            "there is no account {name:?}; declare it in the configuration, or name the reservation's users"
        ))),
        None => Ok(()),
    }
}
