//! Slurm's commands for looking at and changing what is queued.

mod format;
mod json;
#[cfg(test)]
mod reference;
mod sacct;
mod sacctmgr;
mod scancel;
mod scontrol;
mod scrontab;
mod sdiag;
mod seff;
mod sinfo;
mod sprio;
mod squeue;
mod sreport;
mod sshare;
mod sstat;
mod table;

use std::time::Duration;

use anyhow::{Result, anyhow};
use rota_dialects::flags::{CommandSyntax, Flag, Style};
pub use rota_listings::slurm::steps;
use rota_listings::slurm::{nodes, terms, tres};
pub use sacct::sacct;
pub use sacctmgr::sacctmgr;
pub use scancel::scancel;
pub use scontrol::scontrol;
pub use scrontab::scrontab;
pub use sdiag::sdiag;
pub use seff::seff;
pub use sinfo::sinfo;
pub use sprio::sprio;
pub use squeue::squeue;
pub use sreport::sreport;
pub use sshare::sshare;
pub use sstat::sstat;

use crate::caller::parse;
use crate::{clock, console};

pub const fn syntax<T>(
    (name, variable_prefix): (&'static str, &'static str),
    operands: &'static str,
    about: &'static str,
    tables: &'static [&'static [Flag<T>]],
) -> CommandSyntax<T> {
    CommandSyntax { name, operands, about, style: Style::Slurm, runs_a_program: false, variable_prefix, tables }
}

/// The choice with that name in any letter case, else the first that begins so.
fn abbreviated<T>(word: &str, choices: impl Iterator<Item = (&'static str, T)> + Clone) -> Result<T> {
    let begins = |name: &str| name.get(..word.len().max(1)).is_some_and(|it| it.eq_ignore_ascii_case(word));
    let found = choices.clone().filter(|(name, _)| begins(name)).min_by_key(|(name, _)| name.len() != word.len());
    let names = || choices.map(|(name, _)| name).collect::<Vec<_>>().join(", ");
    found.map(|(_, choice)| choice).ok_or_else(|| anyhow!("{word:?} is not one of {}", names()))
}

/// Each command has its name, its operands and what it does.
fn help_with_commands<T, Run>(syntax: &CommandSyntax<T>, commands: &[(&str, &str, &str, Run)]) -> String {
    let usages = commands.iter().map(|(name, operands, help, _)| (format!("{name} {operands}"), help));
    let width = usages.clone().map(|(usage, _)| usage.len()).max().unwrap_or(0);
    let lines = usages.map(|(usage, help)| format!("\n  {usage:width$}  {help}"));
    format!("{}\n\nCommands:{}", syntax.help(), lines.collect::<String>())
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
