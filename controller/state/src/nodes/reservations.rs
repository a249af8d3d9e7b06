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
        let new = new.as_of(self.now()).filter(|new| !new.nodes.is_empty() && new.start < new.until());
        let new = new.ok_or(Refused::EmptyReservation)?;
        let is_rival = |other: &&Reservation| other.name != new.name && !other.maintenance && !new.maintenance;
        let rivals: Vec<_> = self.reservations().filter(is_rival).filter(|other| other.coincides_with(&new)).collect();
        let takes_whole_nodes = |other: &&&Reservation| other.cpus_per_node.is_none() || new.cpus_per_node.is_none();
        for other in rivals.iter().filter(takes_whole_nodes) {
            if let Some(node) = new.nodes.iter().find(|node| other.has_node(node)) {
                return Err(Refused::NodeReserved { node: node.clone(), reservation: other.name.clone() });
            }
        }
        new.cpus_per_node.map_or(Ok(()), |cpus| self.require_unreserved_cpus(&new.nodes, cpus, &rivals))?;
        let new = Arc::new(new);
        self.reservations.insert(new.name.clone(), new.clone());
        Ok(new)
    }

    fn require_unreserved_cpus(&self, nodes: &[String], wanted: u32, rivals: &[&Reservation]) -> Result {
        for node in nodes.iter().filter_map(|name| self.ledger.node_named(name)) {
            let reserved = rivals.iter().filter(|other| other.has_node(node.name())).filter_map(|it| it.cpus_per_node);
            let left = node.size.cpus.saturating_sub(reserved.map(u64::from).sum());
            if left < wanted.into() {
                return Err(Refused::TooFewCpusToReserve { node: node.name().into(), left, wanted });
            }
        }
        Ok(())
    }

    /// One that repeats moves on to its next occurrence.
    pub(crate) fn expire_reservations(&mut self) {
        let over = self.reservations().filter(|reservation| reservation.until() <= self.now());
        for (name, next) in over.map(|it| (it.name.clone(), it.as_of(self.now()))).collect::<Vec<_>>() {
            match next {
                Some(next) => self.reservations.insert(name, next.into()),
                None => self.reservations.remove(&name),
            };
        }
    }
}
