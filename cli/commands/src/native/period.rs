//! The times that bound a look at the past.

use anyhow::{Context, Result};
use rota_dialects::moment::{self, Tense};
use rota_dialects::time;
use rota_model::Moment;

use crate::clock;

/// Reads a length such as `7d`, which counts back from now, a time such as `2030-01-20`, or `all`.
pub fn past_moment(text: &str) -> Result<Moment> {
    match time::with_units(text) {
        _ if text.eq_ignore_ascii_case("all") => Ok(Moment::EPOCH),
        Ok(length) => Ok(clock::now() - length),
        Err(_) => moment::slurm(text, &clock::local(clock::now()), Tense::Past)
            .with_context(|| format!("{text:?} is neither a length such as 7d, nor a time, nor all")),
    }
}

/// The same for `--at`, where `03:10:30` is a time of day and not a length.
pub fn past_point(text: &str) -> Result<Moment> {
    moment::slurm(text, &clock::local(clock::now()), Tense::Past).or_else(|_| past_moment(text))
}
