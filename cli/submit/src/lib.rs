//! The program `rota-submit`, which the links `sbatch` and `qsub` lead to, and what `rota` shares with it.
//!
//! Scripts call these commands very often, so the program has no runtime, HTTP/2 or TLS to load. It knows only the
//! [`shortcut`], and replaces itself with `rota` for all else.

pub mod bundle;
pub mod caller;
pub mod console;
pub mod handover;
pub mod qsub;
pub mod receipt;
pub mod script;
pub mod shortcut;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use rota_dialects::slurm::Tool;

use crate::shortcut::Progress;

pub fn main() -> ExitCode {
    run().unwrap_or_else(console::fail)
}

/// Under any name but those of its links, it is `rota submit`.
fn run() -> Result<ExitCode> {
    let mut words = std::env::args_os();
    let called_as = words.next().unwrap_or_default();
    let link = ["sbatch", "qsub"].into_iter().find(|name| Path::new(&called_as).ends_with(name));
    console::set_program(link.unwrap_or("rota"));
    let arguments: Vec<_> = words.collect();
    let progress = match link {
        _ if !handover::is_possible() => Progress::Declined,
        Some("qsub") => shortcut::qsub(&arguments)?,
        Some(_) => shortcut::batch(Tool::Sbatch, &arguments)?,
        None => shortcut::batch(Tool::Submit, &arguments)?,
    };
    let submission = match progress {
        Progress::Submitted => return Ok(ExitCode::SUCCESS),
        Progress::Declined => None,
        Progress::Prepared(submission) => Some(submission),
    };
    match handover::become_rota(link.unwrap_or("submit"), &arguments, submission)? {}
}
