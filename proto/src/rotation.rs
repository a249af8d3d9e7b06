//! Whom the hosts trust in each phase of a rotation of the authority.

use crate::{Rotation, RotationPhase};

impl Rotation {
    /// The authorities' certificates, as PEM.
    pub fn trusted(&self) -> String {
        match self.phase() {
            RotationPhase::Trusting | RotationPhase::Issuing => format!("{}{}", self.old_authority, self.new_authority),
            RotationPhase::Finished => self.new_authority.clone(),
        }
    }
}
