//! What `rota replay` hands over. Only `rota-controller` has the state machine, so `rota` reads the options and the
//! configurations, asks the cluster for its history if that is wanted, and becomes `rota-controller replay FILE`.
//!
//! The file has a [`Request`] as a line of JSON. The jobs of a history follow it, each a message after its length.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

pub const SUBCOMMAND: &str = "replay";

/// Paths are `OsString`s, since serde refuses a `PathBuf` that is not UTF-8.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub source: Source,
    /// One, or two to compare.
    pub setups: Vec<Setup>,
    pub forecasts: bool,
    pub json: bool,
    pub output: Option<OsString>,
    pub html: Option<OsString>,
}

#[derive(Serialize, Deserialize)]
pub enum Source {
    /// The path `-` is stdin.
    Log(OsString),
    /// Of a cluster with so many CPUs.
    History { cpus: u64 },
}

#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// What the report calls it.
    pub name: String,
    /// Without one, the cluster follows from the log.
    pub encoded_config: Option<Vec<u8>>,
}
