//! What administrators set up: the configuration, and who may call the cluster or belong to it.

mod configuration;
mod directory;
mod hosts;
mod restore;
mod revisions;
mod rotation;
mod rulebook;
mod tokens;

pub use self::hosts::{Hosts, Invitation};
pub use self::revisions::KeptConfig;
pub use self::rulebook::Rulebook;
