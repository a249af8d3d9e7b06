//! The configuration's revisions, and what is checked before it or a reservation changes.

use rota_proto::change_reservation_request::Action;
use rota_proto::{ApplyConfigRequest, ChangeReservationRequest, ConfigReply, GetConfigRequest};
use rota_state::State;
use rota_state::refuse::{self, Result};

pub fn show(state: &State, request: GetConfigRequest) -> Result<ConfigReply> {
    let revision = request.revision.unwrap_or(state.header().config_revision);
    let history = if request.with_history { state.config_history() } else { Vec::new() };
    Ok(ConfigReply { config: Some(state.config_at(revision)?), revision, history })
}

/// Without its newer keys, a configuration could open what it is meant to close.
pub fn check_level(state: &State, request: &ApplyConfigRequest) -> Result {
    if request.config.iter().all(|config| config.is_released()) {
        return Ok(());
    }
    state.require_new_level("a configuration with this release's new keys")
}

/// Anyone can name an account that is not declared, so it would reserve the nodes for everyone.
pub fn check_accounts(state: &State, request: &ChangeReservationRequest) -> Result {
    let Some(Action::Create(reservation) | Action::Update(reservation)) = &request.action else { return Ok(()) };
    match reservation.accounts.iter().find(|name| state.config().declared_account(name).is_none()) {
        Some(name) => Err(refuse::invalid(format!(
            "there is no account {name:?}; declare it in the configuration, or name the reservation's users"
        ))),
        None => Ok(()),
    }
}
