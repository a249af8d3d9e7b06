//! How far a change of the certificate authority has come. The controllers and agents act on it in their own folders.

use rota_proto::{Event, EventKind, Rotation, RotationPhase};

use crate::State;
use crate::refuse::{self, Result};

impl State {
    /// The latest, finished or not.
    pub fn rotation(&self) -> Option<&Rotation> {
        self.rotation.as_deref()
    }

    pub fn unfinished_rotation(&self) -> Option<&Rotation> {
        self.rotation().filter(|rotation| rotation.phase() != RotationPhase::Finished)
    }

    /// A rotation only moves forward, so a command that is committed twice, or late, changes nothing.
    pub(crate) fn rotate(&mut self, wanted: Rotation) -> Result {
        let last = self.rotation().cloned().unwrap_or_default();
        let rotation = if wanted.number == last.number + 1 && self.unfinished_rotation().is_none() {
            Rotation { phase: RotationPhase::Trusting.into(), ..wanted }
        } else if wanted.number == last.number && self.rotation.is_some() {
            let phase = wanted.phase().max(last.phase()).into();
            let without_silent_nodes = last.without_silent_nodes || wanted.without_silent_nodes;
            Rotation { phase, without_silent_nodes, ..last.clone() }
        } else {
            return Err(refuse::wrong_state("another rotation of the authority came first"));
        };
        if (rotation.number, rotation.phase()) != (last.number, last.phase()) {
            self.enter_rotation_phase(&rotation);
        }
        self.rotation = Some(rotation.into());
        Ok(())
    }

    fn enter_rotation_phase(&mut self, rotation: &Rotation) {
        let detail = match rotation.phase() {
            RotationPhase::Trusting => "hosts learn of a new authority",
            RotationPhase::Issuing => "hosts get new certificates",
            RotationPhase::Finished => {
                // Whoever held the old key could have made any of them.
                self.tokens.clear();
                self.hosts.invitations.clear();
                "the old authority, tokens and invitations are void"
            }
        };
        self.note(Event::new(EventKind::AuthorityRotation, &rotation.by, detail));
    }
}
