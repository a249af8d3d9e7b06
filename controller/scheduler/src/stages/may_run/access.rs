//! Who may charge an account, and who may use a reservation.

use rota_model::{AccountName, Caller, Config, JobSpec, Refusal, Seconds, User};
use rota_state::State;

use crate::words::listed;

/// A job that names no account is charged to the first that lists its owner, so that it dodges no limit.
pub fn choose_account(config: &Config, caller: &Caller, owner: &User, spec: &mut JobSpec) -> Result<(), Refusal> {
    let mut declared = config.declared_accounts().peekable();
    let Some(name) = &spec.account else {
        let own = declared.find(|(_, account)| account.members.contains(&owner.name));
        spec.account = own.map(|(name, _)| name.clone());
        return Ok(());
    };
    if declared.peek().is_none() {
        return Ok(());
    }
    let user = &owner.name;
    match config.declared_account(name) {
        Some(account) if account.admits(user) || caller.is_administrator => Ok(()),
        Some(_) => Err(Refusal::forbidden(format!("{user} is not a member of account {name}"))),
        None => {
            let open = listed(declared.filter(|(_, account)| account.admits(user)).map(|(name, _)| name));
            Err(Refusal::invalid(format!("there is no account {name:?}; {user} may charge {open}")))
        }
    }
}

pub fn check_reservation_rights(state: &State, caller: &Caller, owner: &User, spec: &JobSpec) -> Result<(), Refusal> {
    let name = &spec.request.reservation;
    if name.is_empty() {
        return Ok(());
    }
    let reservation = state.reservation(name)?;
    // An account that is not declared is a label, which anyone can write.
    let is_declared = |account: &AccountName| state.config().declared_account(account).is_some();
    let is_for_account = spec.account.as_ref().is_some_and(|it| reservation.accounts.contains(it) && is_declared(it));
    if caller.is_administrator || is_for_account || reservation.users.contains(&owner.name) {
        return Ok(());
    }
    Err(Refusal::forbidden(format!("reservation {name} is not for {}", owner.name)))
}

/// Refuses a job whose time limit is longer than what is left of its reservation.
pub fn check_reservation_length(state: &State, spec: &JobSpec) -> Result<(), Refusal> {
    let request = &spec.request;
    let Ok(reservation) = state.reservation(&request.reservation) else { return Ok(()) };
    let start = reservation.start.max(state.header().now);
    if reservation.has_time_for(request, start) {
        return Ok(());
    }
    let limit = request.time_limit.length().unwrap_or_default();
    let left = Seconds::from(reservation.until() - start);
    Err(Refusal::invalid(format!(
        "job has a time limit of {limit}, and reservation {} has at most {left} left; ask for less time",
        reservation.name
    )))
}
