//! Asks before a command does what cannot be undone.

use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::{Result, ensure};

pub fn can_ask() -> bool {
    stdin().is_terminal() && stderr().is_terminal()
}

/// Fails with `refusal` unless somebody answers yes. Without a terminal, nobody does.
pub fn require(question: &str, refusal: &str) -> Result<()> {
    ensure!(can_ask(), "{refusal}; give --yes to go on");
    write!(stderr(), "{question} [y/N] ")?;
    let answer = stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "{refusal}");
    Ok(())
}
