//! Sizes, counts, and the scope suffixes that every dialect takes.

use anyhow::{Context, Result, anyhow, bail};
use rota_model::Scope;
use rota_model::units::{GIB, KIB, MIB, TIB};

use crate::spelling::{choose, word_for};

pub const SCOPES: &[(&str, Scope)] = &[
    ("job", Scope::Job),
    ("node", Scope::Node),
    ("task", Scope::Task),
    ("cpu", Scope::Cpu),
    ("host", Scope::Node),
    ("slot", Scope::Task),
];

/// How a dialect reads a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Units {
    /// A bare number is mebibytes.
    Slurm,
    /// A bare number is bytes.
    Pbs,
    /// A bare number is bytes, and a lone `k`, `m`, `g` or `t` is a power of 1000.
    GridEngine,
}

/// Bytes, rounded up. Takes fractions, and `2G`, `2GB` and `2GiB` alike.
pub fn size(text: &str, units: Units) -> Result<u64> {
    let text = text.trim();
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let malformed = || anyhow!("{text:?} is not a size; write one such as 500M, 4G or 0.5T");
    let unit = unit(suffix.trim_start(), units).ok_or_else(malformed)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| malformed())?;
    let scaled = digits.checked_mul(unit.into()).zip(10u128.checked_pow(fraction.len() as u32));
    let bytes = scaled.and_then(|(scaled, divisor)| scaled.div_ceil(divisor).try_into().ok());
    bytes.with_context(|| format!("{text:?} is too large"))
}

fn unit(suffix: &str, units: Units) -> Option<u64> {
    const WORD_BYTES: u64 = 8;
    if suffix.is_empty() {
        return Some(if units == Units::Slurm { MIB } else { 1 });
    }
    let lower = suffix.to_ascii_lowercase();
    let (power, rest) = match lower.chars().next().and_then(|prefix| "kmgtp".find(prefix)) {
        Some(position) => (position as u32 + 1, &lower[1..]),
        None => (0, &*lower),
    };
    match rest {
        "" if units == Units::GridEngine && suffix == lower => Some(1000u64.pow(power)),
        "" | "b" | "ib" => Some(KIB.pow(power)),
        "w" if units == Units::Pbs => Some(KIB.pow(power) * WORD_BYTES),
        _ => None,
    }
}

/// In the largest unit that loses nothing, so that [`size`] reads it back in every dialect.
pub fn exact_size(bytes: u64) -> String {
    let mut units = [(TIB, 'T'), (GIB, 'G'), (MIB, 'M'), (KIB, 'K')].into_iter();
    let (unit, letter) = units.find(|&(unit, _)| bytes >= unit && bytes.is_multiple_of(unit)).unwrap_or((1, 'B'));
    format!("{}{letter}", bytes / unit)
}

/// A whole number that fits `T`.
pub fn number<T: TryFrom<i128>>(text: &str) -> Result<T> {
    let Ok(number) = text.trim().parse::<i128>() else { bail!("{text:?} is not a whole number") };
    number.try_into().map_err(|_| anyhow!("{number} is out of range"))
}

/// A count of at least one.
pub fn positive(text: &str) -> Result<u32> {
    match number(text)? {
        0 => bail!("must be at least 1"),
        count => Ok(count),
    }
}

/// An amount of a counter: a number, or a size such as `100G`.
pub fn amount(text: &str, units: Units) -> Result<u64> {
    if text.ends_with(|c: char| c.is_ascii_alphabetic()) { size(text, units) } else { number(text) }
}

/// Splits `40G/job` into the amount and its scope.
pub fn scoped(text: &str) -> Result<(&str, Option<Scope>)> {
    let Some((amount, scope)) = text.rsplit_once('/') else { return Ok((text, None)) };
    Ok((amount, Some(choose(scope, SCOPES).context("the scope after the /")?)))
}

pub fn scope_name(scope: Scope) -> &'static str {
    word_for(scope, SCOPES)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_dialect_reads_sizes_its_own_way() {
        let read = |units| ["2048", "2g", "2G", "2GB", "0.5G", ".1k", "0"].map(|text| size(text, units).unwrap());
        assert_eq!(read(Units::Slurm), [2 * GIB, 2 * GIB, 2 * GIB, 2 * GIB, 512 * MIB, 103, 0]);
        assert_eq!(read(Units::Pbs), [2048, 2 * GIB, 2 * GIB, 2 * GIB, 512 * MIB, 103, 0]);
        assert_eq!(read(Units::GridEngine), [2048, 2_000_000_000, 2 * GIB, 2 * GIB, 512 * MIB, 100, 0]);
    }

    #[test]
    fn what_is_no_size_is_refused() {
        for text in ["", ".", "G", "-1G", "1,5G", "1.2.3G", "2X", "99999999999P"] {
            assert!(size(text, Units::Slurm).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(rota_model::seeded!())]

        #[test]
        fn sizes_survive_a_round_trip(count: u32, shift in 0..32u32) {
            let bytes = u64::from(count) << shift;
            for units in [Units::Slurm, Units::Pbs, Units::GridEngine] {
                prop_assert_eq!(size(&exact_size(bytes), units).unwrap(), bytes);
            }
        }
    }
}
