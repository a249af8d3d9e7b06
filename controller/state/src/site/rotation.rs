//! How far a change of the certificate authority has come. The controllers and agents act on it in their own folders.

use rota_model::{Detail, Event, EventKind, Rotation, RotationPhase};

use crate::State;
use crate::refused::{Refused, Result};

impl State {
    /// The latest, finished or not.
    pub fn rotation(&self) -> Option<&Rotation> {
        self.rotation.as_deref()
    }

    pub fn unfinished_rotation(&self) -> Option<&Rotation> {
        self.rotation().filter(|rotation| rotation.phase != RotationPhase::Finished)
    }

    /// A rotation only moves forward, so a command that is committed twice, or late, changes nothing.
    pub(crate) fn rotate(&mut self, wanted: Rotation) -> Result {
        let before = self.rotation().map(|last| (last.number, last.phase));
        let next_number = before.map_or(1, |(number, _)| number + 1);
        let rotation = match self.rotation() {
            Some(last) if wanted.number == last.number => Rotation {
                phase: wanted.phase.max(last.phase),
                without_silent_nodes: last.without_silent_nodes || wanted.without_silent_nodes,
                ..last.clone()
            },
            _ if wanted.number == next_number && self.unfinished_rotation().is_none() => {
                Rotation { phase: RotationPhase::Trusting, ..wanted }
            }
            _ => return Err(Refused::AnotherRotation),
        };
        let phase = rotation.phase;
        if before != Some((rotation.number, phase)) {
            self.note(Event::new(EventKind::AuthorityRotation, &rotation.by, Some(Detail::RotationReached { phase })));
            if phase == RotationPhase::Finished {
                // Whoever held the old key could have made any of them.
                self.tokens.clear();
                self.hosts.invitations.clear();
            }
        }
        self.rotation = Some(rotation.into());
        Ok(())
    }
}
