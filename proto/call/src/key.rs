//! The key that makes a repeated call take effect once.

use std::fmt;
use std::str::FromStr;

use rota_model::Moment;
use rota_proto::{Idempotency, convert};

/// Written as `RANDOM-TIME`, so that a user can carry it over to another run of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdempotencyKey {
    random: u128,
    first_try: Moment,
}

impl IdempotencyKey {
    pub fn generate() -> Self {
        Self { random: rand::random(), first_try: Moment::now() }
    }

    /// For a try that is made now.
    pub fn idempotency(self) -> Idempotency {
        Idempotency { key: self.random.to_be_bytes().into(), age_ms: convert::write(Moment::now() - self.first_try) }
    }
}

impl fmt::Display for IdempotencyKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:032x}-{:012x}", self.random, self.first_try.as_millis())
    }
}

impl FromStr for IdempotencyKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (random, time) = text.trim().split_once('-').filter(|(a, b)| (a.len(), b.len()) == (32, 12))?;
            let random = u128::from_str_radix(random, 16).ok()?;
            Some(Self { random, first_try: Moment::from_millis(u64::from_str_radix(time, 16).ok()?) })
        };
        parse().ok_or_else(|| format!("{text:?} is not a key; copy the whole one that the failed command printed"))
    }
}

#[cfg(test)]
mod tests {
    use rota_model::Seconds;

    use super::*;

    #[test]
    fn a_printed_key_keeps_its_age_and_a_cut_one_is_refused() {
        let key = IdempotencyKey { random: 7, first_try: Moment::now() - Seconds(60) };
        let text = key.to_string();
        assert_eq!(text.parse(), Ok(key));
        assert!(key.idempotency().age_ms >= 60_000);
        assert!(text[..text.len() - 1].parse::<IdempotencyKey>().is_err());
    }
}
