//! Points in time, as each dialect reads them. All are local times.

use anyhow::{Context, Result};
use jiff::civil::{Date, Time};
use jiff::{Span, ZonedDateTime};
use rota_model::Moment;

use crate::spelling::choose;

/// Which way a time of day without a date points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tense {
    Past,
    Future,
}

const NAMED_HOURS: &[(&str, i8)] = &[("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];

/// `now+1hour`, `tomorrow`, `16:00`, `2030-01-20T12:34`, `01/20/30-12:34` and the like.
pub fn slurm(text: &str, now: &ZonedDateTime, tense: Tense) -> Result<Moment> {
    read_slurm(&text.trim().to_ascii_lowercase(), now, tense).map(to_moment).with_context(|| {
        format!("{text:?} is not a time; write one such as now+2hours, tomorrow, 16:00 or 2030-01-20T12:34")
    })
}

fn read_slurm(text: &str, now: &ZonedDateTime, tense: Tense) -> Option<ZonedDateTime> {
    if let Some(offset) = text.strip_prefix("now") {
        return if offset.is_empty() { Some(now.clone()) } else { now.checked_add(span(offset)?).ok() };
    }
    if let Some(time) = time_of_day(text) {
        let today = on(now.date(), time, now)?;
        return match tense {
            Tense::Future if today < *now => today.tomorrow().ok(),
            Tense::Past if today > *now => today.yesterday().ok(),
            _ => Some(today),
        };
    }
    let with_time = |(at, _)| Some((date(&text[..at], now, tense)?, time_of_day(&text[at + 1..])?));
    let alone = date(text, now, tense).map(|date| (date, Time::midnight()));
    let (date, time) = alone.or_else(|| text.match_indices(['t', ' ', '-']).take(8).find_map(with_time))?;
    on(date, time, now)
}

/// `+90`, `-2days`: seconds unless a unit follows.
fn span(offset: &str) -> Option<Span> {
    let (count, unit) = offset.split_at(offset.find(char::is_alphabetic).unwrap_or(offset.len()));
    let units = [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
    let (_, seconds) = units.into_iter().find(|(name, _)| name.starts_with(unit))?;
    let count = count.replace(' ', "");
    let count: i64 = count.starts_with(['+', '-']).then_some(count)?.parse().ok()?;
    Span::new().try_seconds(count.checked_mul(seconds)?).ok()
}

fn time_of_day(text: &str) -> Option<Time> {
    if let Ok(hour) = choose(text, NAMED_HOURS) {
        return Time::new(hour, 0, 0, 0).ok();
    }
    let half = [("am", 0), ("pm", 12)].into_iter().find_map(|(word, base)| Some((text.strip_suffix(word)?, base)));
    let clock = half.map_or(text, |(clock, _)| clock.trim_end());
    let (hour, minute, second) = match numbers::<i8>(clock.split(':'))?[..] {
        [hour] if half.is_some() => (hour, 0, 0),
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    Time::new(half.map_or(hour, |(_, base)| hour % 12 + base), minute, second, 0).ok()
}

fn date(text: &str, now: &ZonedDateTime, tense: Tense) -> Option<Date> {
    let fields: Vec<i16> = match text {
        "today" => return Some(now.date()),
        "tomorrow" => return now.date().tomorrow().ok(),
        _ if text.contains('-') => return Date::strptime("%Y-%m-%d", text).ok(),
        _ if text.contains(['/', '.']) => numbers(text.split(['/', '.']))?,
        _ => pairs(text)?,
    };
    let make = |year, month: i16, day: i16| Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok();
    match fields[..] {
        [month, day, year] => make(if year < 100 { year + 2000 } else { year }, month, day),
        [month, day] => match (make(now.year(), month, day)?, tense) {
            (date, Tense::Future) if date < now.date() => make(now.year() + 1, month, day),
            (date, Tense::Past) if date > now.date() => make(now.year() - 1, month, day),
            (date, _) => Some(date),
        },
        _ => None,
    }
}

/// `qsub -a`: `[[[[CC]YY]MM]DD]hhmm[.SS]`. What is left out is the next that fits.
pub fn qsub(text: &str, now: &ZonedDateTime) -> Result<Moment> {
    let read = || {
        let (digits, seconds) = text.split_once('.').unwrap_or((text, "0"));
        let [date @ .., hour, minute] = &pairs::<i8>(digits)?[..] else { return None };
        let time = Time::new(*hour, *minute, seconds.parse().ok()?, 0).ok()?;
        let (year, month, day, period) = match *date {
            [] => (now.year(), now.month(), now.day(), Span::new().days(1)),
            [day] => (now.year(), now.month(), day, Span::new().months(1)),
            [month, day] => (now.year(), month, day, Span::new().years(1)),
            [year, month, day] => (2000 + i16::from(year), month, day, Span::new()),
            [century, year, month, day] => (i16::from(century) * 100 + i16::from(year), month, day, Span::new()),
            _ => return None,
        };
        let moment = on(Date::new(year, month, day).ok()?, time, now)?;
        // A minute that has begun, or a date earlier today, means at once.
        let is_over = now.duration_since(&moment).as_secs() >= 60 && (date.is_empty() || moment.date() < now.date());
        if is_over { moment.checked_add(period).ok() } else { Some(moment) }
    };
    read().map(to_moment).with_context(|| format!("{text:?} is not a time; write [[[[CC]YY]MM]DD]hhmm[.SS]"))
}

fn numbers<'a, T: std::str::FromStr>(fields: impl Iterator<Item = &'a str>) -> Option<Vec<T>> {
    fields.map(|field| field.parse().ok()).collect()
}

fn pairs<T: std::str::FromStr>(digits: &str) -> Option<Vec<T>> {
    let is_whole = digits.len().is_multiple_of(2) && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_whole.then(|| numbers((0..digits.len()).step_by(2).map(|at| &digits[at..at + 2])))?
}

fn on(date: Date, time: Time, now: &ZonedDateTime) -> Option<ZonedDateTime> {
    date.to_datetime(time).to_zoned_datetime(now.time_zone().clone()).ok()
}

/// After the epoch, which messages take for no time at all.
fn to_moment(time: ZonedDateTime) -> Moment {
    Moment::from_millis(time.timestamp().as_millisecond().max(1) as u64)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use proptest::prelude::*;

    use super::*;
    use crate::Caller;

    fn shown(moment: Result<Moment>) -> String {
        Timestamp::from_millisecond(moment.unwrap().as_millis() as i64).unwrap().strftime("%F %T").to_string()
    }

    #[test]
    fn slurm_times_count_from_now() {
        let now = Caller::example().local_time();
        for (text, expected) in [
            ("now", "2030-06-15 12:00:00"),
            ("now+90", "2030-06-15 12:01:30"),
            ("NOW+2hours", "2030-06-15 14:00:00"),
            ("now-1day", "2030-06-14 12:00:00"),
            ("tomorrow", "2030-06-16 00:00:00"),
            ("teatime", "2030-06-15 16:00:00"),
            ("9:30", "2030-06-16 09:30:00"),
            ("4:15 PM", "2030-06-15 16:15:00"),
            ("2036-03-04T05:06:07", "2036-03-04 05:06:07"),
            ("01/20-12:34", "2031-01-20 12:34:00"),
            ("070130", "2030-07-01 00:00:00"),
        ] {
            assert_eq!(shown(slurm(text, &now, Tense::Future)), expected, "{text}");
        }
        assert_eq!(shown(slurm("16:00", &now, Tense::Past)), "2030-06-14 16:00:00");
    }

    #[test]
    fn qsub_times_take_the_next_that_fits() {
        let read = |text| shown(qsub(text, &Caller::example().local_time()));
        assert_eq!([read("1100"), read("031300.30")], ["2030-06-16 11:00:00", "2030-07-03 13:00:30"]);
        assert_eq!(read("203601021530"), "2036-01-02 15:30:00");
    }

    proptest! {
        #![proptest_config(rota_model::seeded!())]

        #[test]
        fn what_is_read_is_a_set_time(text in r"(now)?[0-9t:./é+ -]{0,14}(pm|weeks)?") {
            let now = Caller::example().local_time();
            let read = [slurm(&text, &now, Tense::Past), qsub(&text, &now)];
            prop_assert!(read.into_iter().flatten().all(|moment| moment > Moment::EPOCH));
        }
    }
}
