//! The agent's connections to the controllers, which of them gets its users' calls, and what they say of other hosts.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};

use rota_proto::{Controller, Directory, Removal};
use rota_transport::{Channel, Credentials, Host, SetupError};

pub struct Controllers {
    pub(super) credentials: Credentials,
    /// Never empty.
    known: RwLock<Vec<(Controller, Channel)>>,
    preferred: AtomicUsize,
    removals: RwLock<Vec<Removal>>,
}

/// One controller. Positions wrap around, so any number is one.
pub struct ChosenController {
    pub position: usize,
    pub name: String,
    pub address: String,
    pub channel: Channel,
}

impl Controllers {
    pub fn new(credentials: Credentials) -> Result<Self, SetupError> {
        let controllers =
            Self { credentials, known: RwLock::default(), preferred: AtomicUsize::new(0), removals: RwLock::default() };
        controllers.connect(&controllers.credentials.controllers())?;
        Ok(controllers)
    }

    /// Takes over what the leader has sent.
    pub fn update(&self, Directory { controllers, removals, authorities }: Directory) -> Result<(), SetupError> {
        *self.removals.write().unwrap_or_else(PoisonError::into_inner) = removals;
        self.connect(&controllers)?;
        if !authorities.is_empty() {
            self.credentials.trust_only(&authorities)?;
        }
        self.credentials.remember(&controllers)
    }

    pub fn check_standing(&self, host: &Host) -> Result<(), tonic::Status> {
        let (id, removals) =
            (rota_proto::HostId::from(host.id()), self.removals.read().unwrap_or_else(PoisonError::into_inner));
        host.check_standing(
            removals.iter().find(|removal| removal.host.as_ref() == Some(&id)).map_or(0, |it| it.before_ms),
        )
    }

    /// Connections to those that remain are kept.
    fn connect(&self, controllers: &[Controller]) -> Result<(), SetupError> {
        let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
        let connect = |controller: &Controller| match known.iter().find(|(it, _)| it == controller) {
            Some(entry) => Ok(entry.clone()),
            None => Ok((controller.clone(), self.credentials.controller_channel(controller)?)),
        };
        if !controllers.is_empty() {
            *known = controllers.iter().map(connect).collect::<Result<_, SetupError>>()?;
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.known.read().unwrap_or_else(PoisonError::into_inner).len()
    }

    pub fn at(&self, position: usize) -> ChosenController {
        let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
        let (Controller { name, address }, channel) = known[position % known.len()].clone();
        ChosenController { position, name, address, channel }
    }

    /// The position of a leader that another controller has named. It may have joined while this agent was away.
    pub fn follow_referral(&self, referral: &str) -> Option<usize> {
        let (name, address) = referral.split_once('=')?;
        let leader = Controller { name: name.into(), address: address.into() };
        let mut all: Vec<_> =
            self.known.read().unwrap_or_else(PoisonError::into_inner).iter().map(|it| it.0.clone()).collect();
        all.iter().position(|known| *known == leader).or_else(|| {
            all.push(leader);
            self.connect(&all).ok().map(|()| all.len() - 1)
        })
    }

    fn position_of(&self, name: &str) -> Option<usize> {
        self.known.read().unwrap_or_else(PoisonError::into_inner).iter().position(|(it, _)| it.name == name)
    }

    /// The leader, unless it has failed a call since.
    pub fn preferred(&self) -> ChosenController {
        self.at(self.preferred.load(Relaxed))
    }

    pub fn prefer(&self, name: &str) {
        if let Some(position) = self.position_of(name) {
            self.preferred.store(position, Relaxed);
        }
    }

    /// Moves on from a controller that failed a call: by one, however many calls it failed.
    pub fn pass_over(&self, failed: &ChosenController) {
        let _ = self.preferred.compare_exchange(failed.position, failed.position.wrapping_add(1), Relaxed, Relaxed);
    }
}
