//! Amounts of memory, and counts as messages write them.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const TIB: u64 = 1 << 40;

/// An amount of memory. Shown as `3700M` or `40G` where that is exact, else as `86.7G`.
///
/// Sums stop at the ends of the range, since users choose the numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub u64);

impl Add for Bytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Bytes {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Bytes {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self(0), Self::add)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const UNITS: [(u64, char); 4] = [(TIB, 'T'), (GIB, 'G'), (MIB, 'M'), (KIB, 'K')];
        let mut units = UNITS.into_iter().filter(|(size, _)| self.0 >= *size);
        let exact = units.clone().find(|(size, _)| self.0.is_multiple_of(*size) && self.0 / size < 10_000);
        f.pad(&match (exact, units.next()) {
            (Some((size, unit)), _) => format!("{}{unit}", self.0 / size),
            (None, Some((size, unit))) => format!("{:.1}{unit}", self.0 as f64 / size as f64),
            (None, None) => format!("{}B", self.0),
        })
    }
}

/// A count with its noun: `1 node`, `3 nodes`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_keep_the_unit_that_is_exact() {
        let shown = [400 * GIB, 3700 * MIB, 24 * 3700 * MIB, 2048, 100].map(|bytes| Bytes(bytes).to_string());
        assert_eq!(shown, ["400G", "3700M", "86.7G", "2K", "100B"]);
    }
}
