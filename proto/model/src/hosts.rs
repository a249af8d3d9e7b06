//! Hosts as their certificates name them, and the authority that signs those.

use crate::Moment;

/// A machine's controller and its agent have a certificate each, and may share a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId {
    pub name: String,
    pub is_controller: bool,
}

/// The host's certificates are void if it joined before this time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Removal {
    pub host: HostId,
    pub before: Moment,
}

/// A change of the cluster's certificate authority. The keys never enter the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rotation {
    /// From 1.
    pub number: u64,
    pub phase: RotationPhase,
    /// The authorities' certificates, as PEM.
    pub old_authority: String,
    pub new_authority: String,
    /// It does not wait for nodes that do not answer. They must then be invited again.
    pub without_silent_nodes: bool,
    pub by: String,
}

/// Each begins when every host has finished the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RotationPhase {
    /// Hosts learn to trust both authorities.
    Trusting,
    /// Hosts get certificates of the new one.
    Issuing,
    /// Nobody trusts the old one.
    Finished,
}

impl Rotation {
    /// The certificates of the authorities that hosts trust in this phase, as PEM.
    pub fn trusted(&self) -> String {
        match self.phase {
            RotationPhase::Trusting | RotationPhase::Issuing => format!("{}{}", self.old_authority, self.new_authority),
            RotationPhase::Finished => self.new_authority.clone(),
        }
    }
}
