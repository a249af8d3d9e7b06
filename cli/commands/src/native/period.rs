//! The times that bound a look at the past.

use anyhow::{Context, Result};
use rota_dialects::moment::{self, Tense};
use rota_dialects::time;

use crate::clock;

/// Reads a length such as `7d`, which counts back from now, a time such as `2030-01-20`, or `all`.
pub fn moment_ms(text: &str) -> Result<u64> {
    match time::with_units(text) {
        _ if text.eq_ignore_ascii_case("all") => Ok(0),
        Ok(seconds) => Ok(clock::now_ms().saturating_sub(seconds.saturating_mul(1000))),
        Err(_) => moment::slurm(text, &clock::local(clock::now_ms()), Tense::Past)
            .with_context(|| format!("{text:?} is neither a length such as 7d, nor a time, nor all")),
    }
}
