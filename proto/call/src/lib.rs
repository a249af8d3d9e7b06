//! What a command needs for a call, without a runtime: the route to the cluster, the key, and frames.

pub mod frame;
mod key;
pub mod route;

pub use key::IdempotencyKey;
