//! The cluster's founding, configuration, reservations and tokens.

use std::sync::Arc;

use rota_proto::change_reservation_request::Action;
use rota_proto::config::check_name;
use rota_proto::hostlist::natural_order;
use rota_proto::log::{ApplyConfig, Caller, ChangeReservation, Found, RevokeTokens, Token};
use rota_proto::units::Seconds;
use rota_proto::{ApplyConfigRequest, Event, EventKind, Reservation};

use crate::State;
use crate::refuse::{self, Result};

const MAX_RESERVATIONS: usize = 1000;
const MAX_TOKENS_PER_USER: usize = 100;

impl State {
    pub(crate) fn found(&mut self, found: Found) -> Result {
        if self.is_founded() {
            return Err(refuse::wrong_state("the cluster is already founded"));
        }
        let request = Some(ApplyConfigRequest { config: found.config, if_revision: None });
        self.apply_config(ApplyConfig { by: String::new(), request })?;
        let header = self.header_mut();
        (header.cluster_id, header.level, header.format) = (found.cluster_id, found.level, found.format);
        Ok(())
    }

    pub(crate) fn apply_config(&mut self, ApplyConfig { by, request }: ApplyConfig) -> Result {
        let request = request.unwrap_or_default();
        let config = request.config.unwrap_or_default();
        config.validate().map_err(refuse::invalid)?;
        // This also makes a retry succeed.
        if config == *self.config {
            return Ok(());
        }
        if request.if_revision.is_some_and(|revision| revision != self.header.config_revision) {
            return Err(refuse::wrong_state("the configuration has changed meanwhile; look at it again"));
        }
        let ledger = self.ledger.reconfigured(&config);
        for busy in self.ledger.nodes().filter(|node| !node.attempts.is_empty()) {
            let still_holds_its_jobs = ledger.node_named(busy.name()).is_some_and(|node| {
                let last_cpu = node.used_cpus.last().is_none_or(|&cpu| u64::from(cpu) < node.size.cpus);
                let last_gpu = node.used_gpus.last().is_none_or(|&gpu| (gpu as usize) < node.kind.gpus.len());
                node.size == busy.size || (node.size.covers(&node.used) && last_cpu && last_gpu)
            });
            if !still_holds_its_jobs {
                let name = busy.name();
                return Err(refuse::wrong_state(format!(
                    "node {name} has jobs that use what this takes away; drain it, and apply this once they have ended"
                )));
            }
        }
        (self.ledger, self.config) = (ledger, config.into());
        self.header_mut().config_revision += 1;
        self.note(Event::new(EventKind::ConfigApplied, &by, format!("revision {}", self.header.config_revision)));
        Ok(())
    }

    pub fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.reservations.values().map(Arc::as_ref)
    }

    pub fn reservation(&self, name: &str) -> Result<&Reservation> {
        let found = self.reservations.get(name).map(Arc::as_ref);
        found.ok_or_else(|| refuse::not_found(format!("there is no reservation {name:?}")))
    }

    pub(crate) fn change_reservation(&mut self, ChangeReservation { by, request }: ChangeReservation) -> Result {
        let (kind, reservation) =
            match request.unwrap_or_default().action.ok_or_else(|| refuse::invalid("the request names no change"))? {
                Action::Create(reservation) if self.reservations.contains_key(&reservation.name) => {
                    return Err(refuse::invalid(format!("there already is a reservation {}", reservation.name)));
                }
                Action::Create(_) if self.reservations.len() >= MAX_RESERVATIONS => {
                    return Err(refuse::over_limit(format!(
                        "there are {MAX_RESERVATIONS} reservations, which is the limit"
                    )));
                }
                Action::Create(reservation) => (EventKind::ReservationCreated, self.reserve(reservation)?),
                Action::Update(reservation) => {
                    self.reservation(&reservation.name)?;
                    (EventKind::ReservationUpdated, self.reserve(reservation)?)
                }
                Action::Delete(name) => {
                    self.reservation(&name)?;
                    (EventKind::ReservationDeleted, self.reservations.remove(&name).unwrap_or_default())
                }
            };
        self.note_nodes(&reservation.nodes, Event::new(kind, &by, &reservation.name));
        Ok(())
    }

    fn reserve(&mut self, mut new: Reservation) -> Result<Arc<Reservation>> {
        check_name("reservation", &new.name).map_err(refuse::invalid)?;
        new.nodes.iter().try_for_each(|node| self.require_node(node).map(drop))?;
        new.nodes.sort_by(|a, b| natural_order(a, b));
        new.nodes.dedup();
        if new.start_ms == 0 {
            new.start_ms = self.now();
        }
        if new.nodes.is_empty() || new.until_ms() <= new.start_ms.max(self.now()) {
            return Err(refuse::invalid("a reservation needs nodes, and an end after its start and after now"));
        }
        let rivals =
            self.reservations().filter(|other| other.name != new.name && !other.maintenance && !new.maintenance);
        for other in rivals.filter(|other| other.overlaps(new.start_ms, new.until_ms())) {
            if let Some(node) = new.nodes.iter().find(|node| other.has_node(node)) {
                return Err(refuse::invalid(format!("node {node} is in reservation {} at that time", other.name)));
            }
        }
        let new = Arc::new(new);
        self.reservations.insert(new.name.clone(), new.clone());
        Ok(new)
    }

    pub(crate) fn expire_reservations(&mut self) {
        for (name, reservation) in self.reservations.clone() {
            if reservation.until_ms() <= self.now() {
                self.reservations.remove(&name);
            }
        }
    }

    pub fn token(&self, hash: &[u8]) -> Option<&Token> {
        self.tokens.get(hash)
    }

    /// Those that `caller` may see and revoke.
    pub fn tokens_for(&self, caller: &Caller) -> impl Iterator<Item = &Token> {
        self.tokens.values().filter(|token| may_revoke(caller, token))
    }

    pub(crate) fn revoke_tokens(&mut self, RevokeTokens { caller, hashes }: RevokeTokens) {
        let caller = caller.unwrap_or_default();
        for hash in hashes {
            if let Some(token) = self.token(&hash).filter(|token| may_revoke(&caller, token)) {
                let owner = token.caller().user().name.clone();
                self.note(Event { owner, ..Event::new(EventKind::TokenRevoked, &caller.user().name, "") });
                self.tokens.remove(&hash);
            }
        }
    }

    pub(crate) fn create_token(&mut self, token: Token) -> Result {
        let current = self.tokens.clone().into_iter().filter(|(_, token)| token.expires_ms > self.now());
        self.tokens = current.collect();
        let user = token.caller().user();
        if self.tokens.values().filter(|other| other.caller().user().uid == user.uid).count() >= MAX_TOKENS_PER_USER {
            let name = &user.name;
            return Err(refuse::over_limit(format!("{name} has {MAX_TOKENS_PER_USER} tokens, which is the limit")));
        }
        let lifetime = Seconds(token.expires_ms.saturating_sub(self.now()).div_ceil(1000));
        let event = Event::new(EventKind::TokenCreated, &token.by, format!("valid for {lifetime}"));
        self.note(Event { owner: user.name.clone(), ..event });
        self.tokens.insert(token.hash.clone(), token);
        Ok(())
    }
}

fn may_revoke(caller: &Caller, token: &Token) -> bool {
    caller.is_administrator || token.caller().user().uid == caller.user().uid
}
