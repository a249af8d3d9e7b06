//! Lengths of time, as each dialect reads and writes them.

use anyhow::{Context, Result};
use jiff::{Span, SpanRelativeTo};
use rota_model::Seconds;

const DAY: u64 = 86_400;
/// A thousand years, so that no sum or conversion of times overflows.
const LONGEST: u64 = 365_000 * DAY;

/// Whether `text` is a word for no limit.
pub fn is_unlimited(text: &str) -> bool {
    ["unlimited", "infinite", "infinity", "-1"].iter().any(|word| word.eq_ignore_ascii_case(text.trim()))
}

/// With units, as in `90s`, `1h30m` or `2d 12h`.
pub fn with_units(text: &str) -> Result<Seconds> {
    let span = text.trim().to_ascii_lowercase().parse::<Span>().ok();
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let seconds = duration.and_then(|it| u64::try_from(it.as_secs() + i64::from(it.subsec_nanos() > 0)).ok());
    let seconds = seconds.filter(|&seconds| seconds <= LONGEST);
    seconds
        .map(Seconds)
        .with_context(|| format!("{text:?} is not a length of time; write one such as 90s, 30m, 1h30m or 2d"))
}

/// Slurm's six forms, which are rounded up to minutes, or an exact time with units. 0 is no limit.
pub fn slurm(text: &str) -> Result<Seconds> {
    let Seconds(seconds) = slurm_to_the_second(text)?;
    let has_units = text.trim_end().ends_with(char::is_alphabetic);
    Ok(Seconds(if has_units { seconds } else { seconds.next_multiple_of(60) }))
}

pub fn slurm_to_the_second(text: &str) -> Result<Seconds> {
    let text = text.trim();
    let has_units = text.ends_with(char::is_alphabetic);
    let seconds = match text.split_once('-') {
        _ if is_unlimited(text) => Some(0),
        _ if has_units => with_units(text).ok().map(|length| length.0),
        Some((days, "")) => sum([days], &[DAY]),
        Some((days, clock)) => sum([days].into_iter().chain(clock.split(':')), &[DAY, 3600, 60, 1]),
        None if text.matches(':').count() < 2 => sum(text.split(':'), &[60, 1]),
        None => sum(text.split(':'), &[3600, 60, 1]),
    };
    seconds.map(Seconds).with_context(|| {
        format!("{text:?} is not a length of time; write MINUTES, MINUTES:SECONDS, H:M:S, DAYS-HOURS or DAYS-H:M:S")
    })
}

/// `[[h:]m:]s`. Days may come first, and a fraction of a second last.
pub fn pbs(text: &str) -> Result<Seconds> {
    let whole = text.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|byte| byte.is_ascii_digit()));
    let seconds = sum(whole.map_or(text, |(whole, _)| whole).rsplit(':'), &[1, 60, 3600, DAY]);
    seconds
        .map(Seconds)
        .with_context(|| format!("{text:?} is not a length of time; write SECONDS or HOURS:MINUTES:SECONDS"))
}

/// Seconds, or `h:m:s` in which an empty field is 0. 0 is no limit.
pub fn grid_engine(text: &str) -> Result<Seconds> {
    let seconds = match text.matches(':').count() {
        _ if is_unlimited(text) => Some(0),
        0 => sum([text], &[1]),
        2 => sum(text.split(':').map(|field| if field.is_empty() { "0" } else { field }), &[3600, 60, 1]),
        _ => None,
    };
    seconds
        .map(Seconds)
        .with_context(|| format!("{text:?} is not a length of time; write SECONDS or HOURS:MINUTES:SECONDS"))
}

fn sum<'a>(fields: impl IntoIterator<Item = &'a str>, units: &[u64]) -> Option<u64> {
    let add = |total: u64, (position, field): (usize, &str)| {
        total.checked_add(field.parse::<u64>().ok()?.checked_mul(*units.get(position)?)?)
    };
    fields.into_iter().enumerate().try_fold(0, add).filter(|&seconds| seconds <= LONGEST)
}

/// `[D-]HH:MM:SS`, as `scontrol` and `sacct` write it.
pub fn slurm_clock(Seconds(seconds): Seconds) -> String {
    match seconds / DAY {
        0 => hours_clock(Seconds(seconds)),
        days => format!("{days}-{}", hours_clock(Seconds(seconds % DAY))),
    }
}

/// `M:SS`, `H:MM:SS` or `D-HH:MM:SS`, as `squeue` and `sinfo` write it.
pub fn short_clock(Seconds(seconds): Seconds) -> String {
    match seconds {
        ..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        3600..DAY => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
        _ => slurm_clock(Seconds(seconds)),
    }
}

/// `HH:MM:SS` with any number of hours, as PBS and Grid Engine write it.
pub fn hours_clock(Seconds(seconds): Seconds) -> String {
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_dialect_reads_times_its_own_way() {
        let in_slurm = ["90", "3:00", "2:30:00", "20-0", "2-03:04", "UNLIMITED", "1h30m"].map(|t| slurm(t).unwrap().0);
        assert_eq!(in_slurm, [5400, 180, 9000, 20 * DAY, 2 * DAY + 11_040, 0, 5400]);
        assert_eq!(["1:30", "0:01", "0:00", "90s", "2-"].map(|t| slurm(t).unwrap().0), [120, 60, 0, 90, 2 * DAY]);
        assert_eq!(["90", "3:00", "1000:00:00", "1:00.5"].map(|t| pbs(t).unwrap().0), [90, 180, 3_600_000, 60]);
        assert_eq!(["90", "0:2:0", "1::1", "INFINITY"].map(|t| grid_engine(t).unwrap().0), [90, 120, 3601, 0]);
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for text in ["", "soon", "1:2:3:4", "-5", "1.5", "99999999999999999999", "1 month"] {
            assert!(slurm(text).is_err(), "{text}");
        }
        assert!(grid_engine("3:00").is_err() && with_units("90").is_err() && with_units("-1h").is_err());
    }

    proptest! {
        #![proptest_config(rota_model::seeded!())]

        #[test]
        fn times_survive_a_round_trip(seconds in prop_oneof![0..200_000u64, 0..LONGEST]) {
            prop_assert_eq!(slurm(&slurm_clock(Seconds(seconds))).unwrap().0, seconds.next_multiple_of(60));
            prop_assert_eq!(slurm(&short_clock(Seconds(seconds))).unwrap().0, seconds.next_multiple_of(60));
            prop_assert_eq!(pbs(&hours_clock(Seconds(seconds))).unwrap().0, seconds);
            prop_assert_eq!(grid_engine(&hours_clock(Seconds(seconds))).unwrap().0, seconds);
            prop_assert_eq!(with_units(&Seconds(seconds).to_string()).unwrap().0, seconds);
        }
    }
}
