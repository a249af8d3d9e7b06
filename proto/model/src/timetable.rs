//! When a recurring job runs.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::Moment;

const MAX_BYTES: usize = 1024;
/// 29 February can be eight years away.
const DAYS_SEARCHED: usize = 8 * 366 + 1;
const MONTHS: &[&str] = &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
const WORDS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timetable {
    /// As in a crontab: five fields, or a word such as `@daily`.
    pub times: String,
    /// A POSIX time zone, so that every controller comes to the same moment, whatever its own rules are.
    pub zone: String,
    /// The line of the crontab that it comes from.
    pub line: u32,
}

impl Timetable {
    /// The first of its times that is later than `after`. A time that the clocks skip comes once they have.
    pub fn next(&self, after: Moment) -> Result<Moment, String> {
        if self.times.len() + self.zone.len() > MAX_BYTES {
            return Err(format!("a job's times and their zone have at most {MAX_BYTES} bytes"));
        }
        let fields = Fields::parse(&self.times)?;
        let zone = TimeZone::posix(&self.zone).map_err(|_| format!("{:?} is not a POSIX time zone", self.zone))?;
        let never = || format!("{:?} names a day that never comes", self.times);
        let after = i64::try_from(after.as_millis()).ok().and_then(|it| Timestamp::from_millisecond(it).ok());
        let after = after.ok_or_else(never)?;

        let days = std::iter::successors(Some(zone.to_datetime(after).date()), |day| day.tomorrow().ok());
        for day in days.take(DAYS_SEARCHED).filter(|&day| fields.has_day(day)) {
            let times = fields.hours.iter().flat_map(|&hour| fields.minutes.iter().map(move |&minute| (hour, minute)));
            let moments = times.filter_map(|(hour, minute)| zone.to_timestamp(day.at(hour, minute, 0, 0)).ok());
            if let Some(next) = moments.filter(|&moment| moment > after).min() {
                return Ok(Moment::from_millis(next.as_millisecond() as u64));
            }
        }
        Err(never())
    }
}

struct Fields {
    minutes: Vec<i8>,
    hours: Vec<i8>,
    days: Vec<i8>,
    months: Vec<i8>,
    /// Sunday is 0 or 7.
    weekdays: Vec<i8>,
    /// As in cron, either is enough if both the day and the weekday are stated.
    needs_one_day: bool,
}

impl Fields {
    fn parse(times: &str) -> Result<Self, String> {
        let spelled_out = WORDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(times)).map_or(times, |it| it.1);
        let [minutes, hours, days, months, weekdays] = spelled_out.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(format!("{times:?} is not a minute, hour, day, month and weekday, nor a word such as @daily"));
        };
        Ok(Self {
            minutes: field("minute", minutes, 0..=59, &[])?,
            hours: field("hour", hours, 0..=23, &[])?,
            days: field("day", days, 1..=31, &[])?,
            months: field("month", months, 1..=12, MONTHS)?,
            weekdays: field("weekday", weekdays, 0..=7, WEEKDAYS)?,
            needs_one_day: !days.starts_with('*') && !weekdays.starts_with('*'),
        })
    }

    fn has_day(&self, day: Date) -> bool {
        let by_number = self.days.contains(&day.day());
        let by_weekday = self.weekdays.iter().any(|it| it % 7 == day.weekday().to_sunday_zero_offset());
        let has_it = if self.needs_one_day { by_number || by_weekday } else { by_number && by_weekday };
        has_it && self.months.contains(&day.month())
    }
}

/// A list such as `1,5-9,*/15`. The first of `names` stands for the lowest number.
fn field(what: &str, list: &str, all: RangeInclusive<i8>, names: &[&str]) -> Result<Vec<i8>, String> {
    let (lowest, highest) = (*all.start(), *all.end());
    let number = |word: &str| {
        let named = names.iter().position(|name| name.eq_ignore_ascii_case(word)).map(|at| lowest + at as i8);
        let number = named.or(word.parse().ok()).filter(|number| all.contains(number));
        number.ok_or_else(|| format!("the {what} {word:?} is not one of {lowest} to {highest}"))
    };
    let mut numbers = Vec::new();
    for item in list.split(',') {
        let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
        let (first, last) = match range.split_once('-') {
            _ if range == "*" => (lowest, highest),
            Some((first, last)) => (number(first)?, number(last)?),
            None if step.is_some() => (number(range)?, highest),
            None => (number(range)?, number(range)?),
        };
        if first > last {
            return Err(format!("the {what}s {range} run backwards"));
        }
        let step = step.unwrap_or("1").parse().ok().filter(|&step| step > 0);
        numbers.extend((first..=last).step_by(step.ok_or_else(|| format!("the {what} {item:?} has no valid step"))?));
    }
    numbers.sort_unstable();
    numbers.dedup();
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

    fn next(times: &str, zone: &str, after: &str) -> String {
        let after = Moment::from_millis(after.parse::<Timestamp>().unwrap().as_millisecond() as u64);
        match (Timetable { times: times.into(), zone: zone.into(), line: 1 }).next(after) {
            Ok(next) => Timestamp::from_millisecond(next.as_millis() as i64).unwrap().to_string(),
            Err(problem) => problem,
        }
    }

    #[test]
    fn the_next_time_is_found() {
        // That is a Saturday.
        for (times, expected) in [
            ("* * * * *", "2030-06-15T12:01:00Z"),
            ("*/20 9-17 * * MON-fri", "2030-06-17T09:00:00Z"),
            ("5 4 * * 7", "2030-06-16T04:05:00Z"),
            ("0 0 20 * 2", "2030-06-18T00:00:00Z"),
            ("0 0 29 feb *", "2032-02-29T00:00:00Z"),
            ("@Monthly", "2030-07-01T00:00:00Z"),
            ("0 0 30 2 *", "\"0 0 30 2 *\" names a day that never comes"),
            ("60 * * * *", "the minute \"60\" is not one of 0 to 59"),
            ("*/0 * * * *", "the minute \"*/0\" has no valid step"),
            ("0 5-1 * * *", "the hours 5-1 run backwards"),
        ] {
            assert_eq!(next(times, "UTC0", "2030-06-15T12:00:00Z"), expected, "{times}");
        }
    }

    #[test]
    fn a_daily_time_comes_once_on_the_days_when_the_clocks_change() {
        assert_eq!(next("30 2 * * *", BERLIN, "2030-03-30T12:00:00Z"), "2030-03-31T01:30:00Z");
        assert_eq!(next("30 2 * * *", BERLIN, "2030-10-26T12:00:00Z"), "2030-10-27T00:30:00Z");
        assert_eq!(next("30 2 * * *", BERLIN, "2030-10-27T00:31:00Z"), "2030-10-28T01:30:00Z");
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn any_times_give_a_later_moment_or_an_error(
            times in "((\\*|[0-9]{1,2}|[1-4]-[3-9]|[a-c,/-]{1,2})(/[0-9]{1,3})? ){5}",
            after in prop_oneof![0..1u64 << 42, any::<u64>()].prop_map(Moment::from_millis),
        ) {
            let next = Timetable { times, zone: BERLIN.into(), line: 1 }.next(after);
            prop_assert!(next.ok().is_none_or(|next| next > after));
        }
    }
}
