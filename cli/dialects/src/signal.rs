//! Signals by name or number.

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use rota_model::{Seconds, SignalTarget, WarningSignal};

use crate::quantity::number;

/// `USR1`, `sigusr1` or `10`.
pub fn parse(text: &str) -> Result<i32> {
    let name = format!("SIG{}", text.to_ascii_uppercase().trim_start_matches("SIG"));
    let by_number = text.parse().ok().filter(|number| (1..=64).contains(number));
    let signal = by_number.or_else(|| name.parse::<Signal>().ok().map(|signal| signal as i32));
    signal.with_context(|| format!("{text:?} is not a signal; write one such as USR1 or 10"))
}

/// `[B:]SIGNAL[@SECONDS]`. `B` is for the batch script, and Slurm's `R` changes nothing here.
pub fn warning(text: &str) -> Result<WarningSignal> {
    let split = text.split_once(':').filter(|(flags, _)| flags.chars().all(|flag| "BRbr".contains(flag)));
    let (flags, rest) = split.unwrap_or(("", text));
    let (signal, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    let target = if flags.contains(['B', 'b']) { SignalTarget::Script } else { SignalTarget::Steps };
    Ok(WarningSignal { signal: parse(signal)?, before: Seconds(number::<u32>(seconds)?.into()), target })
}
