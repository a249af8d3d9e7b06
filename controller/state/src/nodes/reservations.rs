//! Nodes that are set aside for a time.

use std::sync::Arc;

use rota_model::hostlist::natural_order;
use rota_model::{Detail, Event, EventKind, Reservation, ReservationChange};

use crate::State;
use crate::command::ChangeReservation;
use crate::refused::{Refused, Result};

pub const MAX_RESERVATIONS: usize = 1000;

impl State {
    pub fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.reservations.values().map(Arc::as_ref)
    }

    pub fn reservation(&self, name: &str) -> Result<&Reservation> {
        self.reservations.get(name).map(Arc::as_ref).ok_or_else(|| Refused::NoSuchReservation(name.into()))
    }

    pub(crate) fn change_reservation(&mut self, ChangeReservation { by, change }: ChangeReservation) -> Result {
        let (kind, reservation) = match change {
            ReservationChange::Create(new) if self.reservations.contains_key(&new.name) => {
                return Err(Refused::ReservationExists(new.name));
            }
            ReservationChange::Create(_) if self.reservations.len() >= MAX_RESERVATIONS => {
                return Err(Refused::TooManyReservations(MAX_RESERVATIONS));
            }
            ReservationChange::Create(new) => (EventKind::ReservationCreated, self.reserve(new)?),
            ReservationChange::Update(new) => {
                self.reservation(&new.name)?;
                (EventKind::ReservationUpdated, self.reserve(new)?)
            }
            ReservationChange::Delete(name) => (
                EventKind::ReservationDeleted,
                self.reservations.remove(&name).ok_or(Refused::NoSuchReservation(name))?,
            ),
        };
        let detail =
            Detail::Reserved { reservation: Reservation { nodes: Vec::new(), ..Reservation::clone(&reservation) } };
        self.note_nodes(&reservation.nodes, Event::new(kind, &by, Some(detail)));
        Ok(())
    }

    fn reserve(&mut self, mut new: Reservation) -> Result<Arc<Reservation>> {
        self.require_nodes(&new.nodes)?;
        new.nodes.sort_by(|a, b| natural_order(a, b));
        new.nodes.dedup();
        if new.nodes.is_empty() || new.until() <= new.start.max(self.now()) {
            return Err(Refused::EmptyReservation);
        }
        let is_rival = |other: &&Reservation| other.name != new.name && !other.maintenance && !new.maintenance;
        for other in self.reservations().filter(is_rival).filter(|other| other.overlaps(new.start, new.until())) {
            if let Some(node) = new.nodes.iter().find(|node| other.has_node(node)) {
                return Err(Refused::NodeReserved { node: node.clone(), reservation: other.name.clone() });
            }
        }
        let new = Arc::new(new);
        self.reservations.insert(new.name.clone(), new.clone());
        Ok(new)
    }

    pub(crate) fn expire_reservations(&mut self) {
        let over = self.reservations().filter(|reservation| reservation.until() <= self.now());
        for name in over.map(|reservation| reservation.name.clone()).collect::<Vec<_>>() {
            self.reservations.remove(&name);
        }
    }
}
