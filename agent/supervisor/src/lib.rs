//! The program `rota-supervisor`: the processes that run a job and its steps on one node.
//!
//! They outlive the agent, and have no keys. But for a step's PMIx server, they have no threads and no network.
//! The agent shares the public modules with them.

mod attempt;
pub mod cleanup;
pub mod confine;
mod container;
pub mod hooks;
mod instruction;
mod job;
mod node;
pub mod outcome;
pub mod spawner;
pub mod spool;
mod stamp;
mod step;
mod task_hooks;
mod tmp_dir;
pub mod wire;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

pub use crate::instruction::Instruction;
use crate::node::NodeSetup;
pub use crate::node::Settings;
use crate::spool::Spool;

/// Runs rota's jobs. It is started by rota's other programs
#[derive(Parser)]
#[command(name = "rota-supervisor", version)]
enum Command {
    /// Fork a supervisor for each socket that the agent sends to stdin
    Serve(Box<Settings>),
    /// Be the PMIx server of a step's tasks on this node, with its files in this folder
    Pmix { dir: PathBuf },
    /// Do to the jobs of the stopped agents in these folders what a reboot would
    PowerOff { dirs: Vec<PathBuf> },
}

pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Serve(settings) => NodeSetup::new(*settings).and_then(|setup| spawner::serve(&setup)),
        Command::Pmix { dir } => step::serve_pmix(&dir),
        Command::PowerOff { dirs } => dirs.iter().try_for_each(|dir| power_off(dir)),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "{error:#}");
    ExitCode::FAILURE
}

/// Does to the jobs of the stopped agent in `dir` what a reboot would.
pub fn power_off(dir: &Path) -> Result<()> {
    Spool::within(dir).clear()
}
