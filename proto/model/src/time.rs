//! Points in time, and the lengths of time that users state. Lengths that are measured are `Duration`s.
//!
//! Sums stop at the ends of the range, since users choose the numbers and clocks may be set back.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::{Duration, UNIX_EPOCH};

/// A point in time, to the millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(u64);

impl Moment {
    pub const EPOCH: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    /// By the wall clock.
    pub fn now() -> Self {
        Self::EPOCH + UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    /// Counted from the Unix epoch.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    pub const fn as_millis(self) -> u64 {
        self.0
    }

    pub const fn as_secs(self) -> u64 {
        self.0 / 1000
    }
}

fn millis(length: Duration) -> u64 {
    length.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, length: Duration) -> Self {
        Self(self.0.saturating_add(millis(length)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, length: Duration) -> Self {
        Self(self.0.saturating_sub(millis(length)))
    }
}

impl Add<Seconds> for Moment {
    type Output = Self;

    fn add(self, length: Seconds) -> Self {
        self + length.duration()
    }
}

impl Sub<Seconds> for Moment {
    type Output = Self;

    fn sub(self, length: Seconds) -> Self {
        self - length.duration()
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

/// A length of time in whole seconds. Shown as `1d 2h 30s`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seconds(pub u64);

impl Seconds {
    pub const fn days(days: u64) -> Self {
        Self(days * 86_400)
    }

    pub const fn duration(self) -> Duration {
        Duration::from_secs(self.0)
    }

    pub const fn as_millis(self) -> u64 {
        self.0.saturating_mul(1000)
    }
}

/// Rounds down.
impl From<Duration> for Seconds {
    fn from(length: Duration) -> Self {
        Self(length.as_secs())
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fields = [(self.0 / 86_400, 'd'), (self.0 / 3600 % 24, 'h'), (self.0 / 60 % 60, 'm'), (self.0 % 60, 's')];
        let words: Vec<_> = fields.iter().filter(|(n, _)| *n > 0).map(|(n, unit)| format!("{n}{unit}")).collect();
        f.pad(&if words.is_empty() { "0s".into() } else { words.join(" ") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_leave_out_empty_fields() {
        assert_eq!([0, 180, 93_630].map(|seconds| Seconds(seconds).to_string()), ["0s", "3m", "1d 2h 30s"]);
    }

    #[test]
    fn sums_stop_at_the_ends() {
        let moment = Moment::from_millis(5000);
        assert_eq!((moment + Seconds(u64::MAX), moment - Seconds(6)), (Moment::NEVER, Moment::EPOCH));
        assert_eq!(moment - Moment::NEVER, Duration::ZERO);
    }
}
