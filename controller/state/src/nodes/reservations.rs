//! Nodes that are set aside for a time.

use std::sync::Arc;

use rota_proto::change_reservation_request::Action;
use rota_proto::config::check_name;
use rota_proto::hostlist::natural_order;
use rota_proto::log::ChangeReservation;
use rota_proto::{Event, EventKind, Reservation};

use crate::State;
use crate::refuse::{self, Result};

const MAX_RESERVATIONS: usize = 1000;

impl State {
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
}
