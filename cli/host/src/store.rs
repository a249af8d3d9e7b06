//! What commands ask of a controller's data folder. Only `rota-controller` has the code for it, so they run
//! `rota-controller store` with a request on its stdin, as JSON.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

pub const SUBCOMMAND: &str = "store";

/// Paths are `OsString`s, since serde refuses a `PathBuf` that is not UTF-8.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The controller's folder, which holds the data folder.
    pub dir: OsString,
    pub cluster_id: String,
    /// The name and address of each first member, for founding and restoring.
    pub controllers: Vec<(String, String)>,
    pub operation: Operation,
}

#[derive(Serialize, Deserialize)]
pub enum Operation {
    Found {
        encoded_config: Vec<u8>,
    },
    PrepareToJoin,
    /// The backup goes to stdout. `scratch` needs room for a copy of the folder.
    BackUp {
        scratch: OsString,
    },
    /// For the controller at `position`. [`Restored`] goes to stdout.
    Restore {
        backup: OsString,
        position: usize,
        authority: String,
        now_ms: u64,
        next_job_id: Option<u64>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Restored {
    pub taken_ms: u64,
    pub next_job_id: u64,
    pub pending: usize,
    pub running: usize,
}
