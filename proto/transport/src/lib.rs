//! Mutual TLS between hosts: certificates, tokens, joining, and connections that outlast slow links.

mod authority;
pub mod caller;
mod channel;
mod cluster_file;
mod credentials;
mod files;
mod gate;
mod host;
mod joining;
mod leadership;
mod listening;
mod network;
mod resolver;
pub mod socket;
mod tickets;
mod tls;
mod token;
mod trust;
mod turns;

pub use authority::Authority;
pub use channel::{Channel, is_transient};
pub use credentials::Credentials;
pub use files::SetupError;
pub use gate::{Gate, Visitor};
pub use host::{Certificate, Grant, Host, server_name};
pub use joining::{Applicant, Invitation};
pub use leadership::Leadership;
pub use listening::{Connections, Newcomers, incoming, server};
pub use network::{Dial, Io, replace_network};
pub use rota_proto::MAX_MESSAGE_BYTES;
pub use token::{MAX_TOKEN_LIFETIME, Token};
pub use trust::authority_name;
pub use turns::Turns;

/// The metadata in which a controller that does not lead names the one that does, as `NAME=HOST:PORT`.
pub const LEADER_METADATA: &str = "rota-leader";
