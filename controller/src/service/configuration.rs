//! The calls about the configuration and reservations.

use rota_model::policy::Directory;
use rota_model::{Config, Moment, ReservationChange};
use rota_proto::convert::{read, write};
use rota_proto::{ApplyConfigRequest, ChangeReservationRequest, ConfigReply, GetConfigRequest, NEW_LEVEL};
use rota_state::State;
use rota_state::command::{Action, ApplyConfig, ChangeReservation, Entry};

use super::privacy::Privacy;
use super::{Claim, Service};
use crate::error::{Error, Result};
use crate::readers;

impl Service {
    pub async fn config(&self, claim: &Claim, request: GetConfigRequest) -> Result<ConfigReply> {
        let caller = self.reader(claim).await?;
        let state = self.state(request.stale).await?;
        readers::run(move || {
            let revision = request.revision.unwrap_or(state.header().config_revision);
            let history = if request.with_history { state.config_history() } else { Vec::new() };
            let mut config = state.config_at(revision)?;
            if request.without_directory {
                config.directory = Directory::default();
            }
            let config = Privacy { state: &state, caller: &caller }.config(config);
            Ok(ConfigReply { config: write(config), revision, history: write(history) })
        })
        .await
    }

    pub async fn apply_config(&self, claim: &Claim, request: ApplyConfigRequest) -> Result {
        let caller = self.administrator(claim, "changes the configuration").await?;
        let (ApplyConfigRequest { config, if_revision, keeps_directory, dry_run, level }, state) =
            (request, self.local_state());
        // Below the new level its new keys would be dropped, and it could then allow what it is meant to forbid.
        if keeps_directory || config.as_ref().is_some_and(|config| !config.is_released()) {
            state.require_level(NEW_LEVEL, "a configuration with this release's new keys")?;
        } else if level < NEW_LEVEL && has_policy(&state) {
            return Err(Error::WrongState(
                "the cluster has a site policy that this program does not know, and would remove; use a later one"
                    .into(),
            ));
        }
        let change = ApplyConfig { if_revision, keeps_directory, ..ApplyConfig::new(&caller.user.name, read(config)?) };
        if dry_run {
            return readers::run(move || rehearse(&state, Action::ApplyConfig(change))).await;
        }
        self.commit(&caller, Action::ApplyConfig(change)).await
    }

    pub async fn change_reservation(&self, claim: &Claim, request: ChangeReservationRequest) -> Result {
        let caller = self.operator(claim, "changes reservations").await?;
        let change = read(request)?;
        check_accounts(&self.local_state(), &change)?;
        let change = ChangeReservation { by: caller.user.name.clone(), change };
        self.commit(&caller, Action::ChangeReservation(change)).await
    }
}

fn has_policy(state: &State) -> bool {
    let (policy, power) = (state.config().policy.clone(), state.config().power.clone());
    let policy = Config { directory: state.directory().clone(), policy, power, ..Config::default() };
    let has_rules = state.config().partitions.iter().any(|partition| partition.policy != Default::default());
    has_rules || !rota_proto::Config::from(policy).is_released()
}

/// Applies it to a copy of the state.
fn rehearse(state: &State, mut action: Action) -> Result {
    state.prepare(&mut action, Moment::now())?;
    let (replies, _) = state.clone().apply(Entry { time: Moment::now(), commands: vec![Ok(action.into())] });
    Ok(replies.into_iter().try_for_each(|reply| reply.map(drop))?)
}

/// Anyone can name an account that is not declared, so it would reserve the nodes for everyone.
fn check_accounts(state: &State, change: &ReservationChange) -> Result {
    let (ReservationChange::Create(reservation) | ReservationChange::Update(reservation)) = change else {
        return Ok(());
    };
    match reservation.accounts.iter().find(|name| state.directory().account(name).is_none()) {
        Some(name) => Err(Error::Invalid(format!(
            "there is no account {name:?}; declare it in the configuration, or name the reservation's users"
        ))),
        None => Ok(()),
    }
}
