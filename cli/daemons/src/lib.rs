//! The programs `rota-controller` and `rota-agent`: what turns each daemon's library into a process.

pub mod agent;
pub mod controller;
mod process;
mod replay;
mod store;
mod systemd;
mod telemetry;
