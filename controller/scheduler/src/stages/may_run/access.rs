//! Who may charge an account, and who may use a reservation.

use rota_proto::log::Caller;
use rota_proto::units::Seconds;
use rota_proto::{Config, JobSpec, User};
use rota_state::State;
use rota_state::refuse::{self, Result};

use crate::words::listed;

/// A job that names no account is charged to the first that lists its owner, so that it dodges no limit.
pub fn choose_account(config: &Config, caller: &Caller, owner: &User, spec: &mut JobSpec) -> Result {
    let mut declared = config.declared_accounts().peekable();
    if spec.account.is_empty() {
        let own = declared.find(|(_, account)| account.members.contains(&owner.name));
        spec.account = own.map(|(name, _)| name.clone()).unwrap_or_default();
        return Ok(());
    }
    if declared.peek().is_none() {
        return Ok(());
    }
    let (name, user) = (&spec.account, &owner.name);
    match config.declared_account(name) {
        Some(account) if account.admits(user) || caller.is_administrator => Ok(()),
        Some(_) => Err(refuse::forbidden(format!("{user} is not a member of account {name}"))),
        None => {
            let open = listed(declared.filter(|(_, account)| account.admits(user)).map(|(name, _)| name));
            Err(refuse::invalid(format!("there is no account {name:?}; {user} may charge {open}")))
        }
    }
}

pub fn check_reservation_rights(state: &State, caller: &Caller, owner: &User, spec: &JobSpec) -> Result {
    let name = &spec.request().reservation;
    if name.is_empty() {
        return Ok(());
    }
    let reservation = state.reservation(name)?;
    // An account that is not declared is a label, which anyone can write.
    let is_for_account =
        reservation.accounts.contains(&spec.account) && state.config().declared_account(&spec.account).is_some();
    if caller.is_administrator || is_for_account || reservation.users.contains(&owner.name) {
        return Ok(());
    }
    Err(refuse::forbidden(format!("reservation {name} is not for {}", owner.name)))
}

/// Refuses a job whose time limit is longer than what is left of its reservation.
pub fn check_reservation_length(state: &State, spec: &JobSpec) -> Result {
    let request = spec.request();
    let Ok(reservation) = state.reservation(&request.reservation) else { return Ok(()) };
    let start_ms = reservation.start_ms.max(state.header().now_ms);
    if reservation.has_time_for(request, start_ms) {
        return Ok(());
    }
    let limit = Seconds(request.time_limit().unwrap_or(0));
    let left = Seconds(reservation.end_ms.saturating_sub(start_ms) / 1000);
    Err(refuse::invalid(format!(
        "job has a time limit of {limit}, and reservation {} has at most {left} left; ask for less time",
        reservation.name
    )))
}
