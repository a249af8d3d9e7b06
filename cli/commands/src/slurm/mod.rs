//! Slurm's commands for looking at and changing what is queued.

mod format;
mod nodes;
#[cfg(test)]
mod reference;
mod sacct;
mod scancel;
mod scontrol;
mod sinfo;
mod squeue;
mod steps;
mod terms;

use std::time::Duration;

use anyhow::Result;
use rota_dialects::flags::{CommandSyntax, Flag, Style};
pub use sacct::sacct;
pub use scancel::scancel;
pub use scontrol::scontrol;
pub use sinfo::sinfo;
pub use squeue::squeue;

use crate::caller::parse;
use crate::{clock, console};

const fn syntax<T>(
    (name, variable_prefix): (&'static str, &'static str),
    operands: &'static str,
    about: &'static str,
    tables: &'static [&'static [Flag<T>]],
) -> CommandSyntax<T> {
    CommandSyntax { name, operands, about, style: Style::Slurm, runs_a_program: false, variable_prefix, tables }
}

/// The lines above a listing's headings.
fn announce(with_time: bool, cluster: Option<&str>) -> Result<()> {
    if with_time && let Some(time) = clock::ctime(clock::now()) {
        console::say(time)?;
    }
    if let Some(name) = cluster {
        console::say(format_args!("CLUSTER: {name}"))?;
    }
    Ok(())
}

/// Prints a listing once, or for `--iterate` again and again.
fn repeat(every_seconds: Option<u32>, print: impl Fn() -> Result<()>) -> Result<()> {
    let Some(seconds) = every_seconds else { return print() };
    loop {
        print()?;
        console::say("")?;
        std::thread::sleep(Duration::from_secs(seconds.into()));
        clock::advance();
    }
}
