//! Sizes and durations as rota's own messages write them.

use std::fmt;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const TIB: u64 = 1 << 40;

/// An amount of memory. Shown as `3700M` or `40G` where that is exact, else as `86.7G`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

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

/// A length of time. Shown as `1d 2h 30s`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seconds(pub u64);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fields = [(self.0 / 86_400, 'd'), (self.0 / 3600 % 24, 'h'), (self.0 / 60 % 60, 'm'), (self.0 % 60, 's')];
        let words: Vec<_> = fields.iter().filter(|(n, _)| *n > 0).map(|(n, unit)| format!("{n}{unit}")).collect();
        f.pad(&if words.is_empty() { "0s".into() } else { words.join(" ") })
    }
}

/// A count with its noun: `1 node`, `3 nodes`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The wall clock, in the milliseconds of every `_ms` field.
pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_keep_the_unit_that_is_exact() {
        let shown = [400 * GIB, 3700 * MIB, 24 * 3700 * MIB, 2048, 100].map(|bytes| Bytes(bytes).to_string());
        assert_eq!(shown, ["400G", "3700M", "86.7G", "2K", "100B"]);
    }

    #[test]
    fn durations_leave_out_empty_fields() {
        assert_eq!([0, 180, 93_630].map(|seconds| Seconds(seconds).to_string()), ["0s", "3m", "1d 2h 30s"]);
    }
}
