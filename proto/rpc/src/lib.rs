//! The gRPC stubs of every service, and the client that finds the leader and retries.

mod client;
mod joining;

tonic::include_proto!("rota.v1");

/// The service that only controllers call.
pub mod log {
    tonic::include_proto!("rota.v1.log");
}

pub use client::{CallError, Client, JobWatch, Stub, UNREACHED};
pub use joining::join;
pub use rota_call::IdempotencyKey;
