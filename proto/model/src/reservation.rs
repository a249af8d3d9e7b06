//! Nodes, or some of their CPUs, that are set aside for a time.

use std::ops::Range;

use crate::hostlist::natural_order;
use crate::{AccountName, Moment, Request, Seconds};

/// Lets a job that is exactly as long as its reservation start in the first moments of it.
const SLACK: Seconds = Seconds(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub name: String,
    /// The cluster keeps them in natural order.
    pub nodes: Vec<String>,
    /// In a request, `Moment::EPOCH` is now.
    pub start: Moment,
    pub end: Option<Moment>,
    /// Who may run jobs in it, besides administrators.
    pub users: Vec<String>,
    pub accounts: Vec<AccountName>,
    /// It may overlap other reservations, and outranks them.
    pub maintenance: bool,
    /// It has only so many CPUs of each node.
    pub cpus_per_node: Option<u32>,
    /// `start` and `end` are then those of the present occurrence, or of the next.
    pub repetition: Option<Repetition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Repetition {
    pub recurrence: Recurrence,
    /// Of the site's clocks, in seconds. It says which day it is. Replicas must agree, so no time zone is looked up.
    pub utc_offset: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recurrence {
    Hourly,
    Daily,
    Weekly,
    /// Monday to Friday.
    Weekday,
    /// Saturday and Sunday.
    Weekend,
}

impl Recurrence {
    pub const NAMES: [(&str, Self); 5] = [
        ("hourly", Self::Hourly),
        ("daily", Self::Daily),
        ("weekly", Self::Weekly),
        ("weekday", Self::Weekday),
        ("weekend", Self::Weekend),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    /// The least time from one start to the next.
    pub fn period(self) -> Seconds {
        match self {
            Self::Hourly => Seconds(3600),
            Self::Daily | Self::Weekday | Self::Weekend => Seconds::days(1),
            Self::Weekly => Seconds::days(7),
        }
    }
}

impl Repetition {
    fn skips(self, start: Moment) -> bool {
        let day = start.as_secs().saturating_add_signed(self.utc_offset.into()) / Seconds::days(1).0;
        // The epoch began on a Thursday.
        let is_weekend = matches!(day % 7, 2 | 3);
        self.recurrence == if is_weekend { Recurrence::Weekday } else { Recurrence::Weekend }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReservationChange {
    Create(Reservation),
    Update(Reservation),
    Delete(String),
}

impl Reservation {
    /// From now on, without an end, and as yet without nodes or users.
    pub fn named(name: impl Into<String>) -> Self {
        let (nodes, users, accounts) = Default::default();
        let (name, start) = (name.into(), Moment::EPOCH);
        Self {
            name,
            nodes,
            start,
            end: None,
            users,
            accounts,
            maintenance: false,
            cpus_per_node: None,
            repetition: None,
        }
    }

    pub fn until(&self) -> Moment {
        self.end.unwrap_or(Moment::NEVER)
    }

    /// The first occurrence that is not over at that moment.
    pub fn occurrence_from(&self, moment: Moment) -> Option<Range<Moment>> {
        let Some(repetition) = self.repetition else {
            return (moment < self.until()).then(|| self.start..self.until());
        };
        let Seconds(period) = repetition.recurrence.period();
        let over = if moment < self.until() { 0 } else { (moment - self.until()).as_secs() / period + 1 };
        let mut shifts = (over..over + 7).map(|count| Seconds(count.saturating_mul(period)));
        let shift = shifts.find(|&shift| !repetition.skips(self.start + shift))?;
        Some(self.start + shift..self.until() + shift).filter(|occurrence| moment < occurrence.end)
    }

    pub fn occurrences_from(&self, moment: Moment) -> impl Iterator<Item = Range<Moment>> {
        std::iter::successors(self.occurrence_from(moment), |last| self.occurrence_from(last.end))
    }

    /// With the times of its present or next occurrence. `None` if it is over for good.
    pub fn as_of(&self, moment: Moment) -> Option<Self> {
        let Range { start, end } = self.occurrence_from(moment)?;
        Some(Self { start, end: self.end.and(Some(end)), ..self.clone() })
    }

    pub fn overlaps(&self, from: Moment, until: Moment) -> bool {
        self.occurrence_from(from).is_some_and(|occurrence| occurrence.start < until)
    }

    /// Whether the two ever hold at once. Every recurrence repeats itself after a week.
    pub fn coincides_with(&self, other: &Self) -> bool {
        let from = self.start.max(other.start);
        let mut occurrences = self.occurrences_from(from).take_while(|it| it.start <= from + Seconds::days(7));
        occurrences.any(|occurrence| other.overlaps(occurrence.start, occurrence.end))
    }

    pub fn holds_at(&self, moment: Moment) -> bool {
        self.occurrence_from(moment).is_some_and(|occurrence| occurrence.start <= moment)
    }

    /// Whether a job that starts then ends within it. One without a time limit cannot be judged, and may start.
    pub fn has_time_for(&self, request: &Request, start: Moment) -> bool {
        start + request.time_limit.length().unwrap_or_default() <= self.until() + SLACK
    }

    pub fn has_node(&self, name: &str) -> bool {
        self.nodes.binary_search_by(|node| natural_order(node, name)).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From midnight UTC before Monday, 5 January 1970.
    fn hour(hour: u64) -> Moment {
        Moment::EPOCH + Seconds::days(4) + Seconds(3600 * hour)
    }

    fn two_hours_from(start: u64, recurrence: Recurrence, utc_offset: i32) -> Reservation {
        let repetition = Some(Repetition { recurrence, utc_offset });
        Reservation { start: hour(start), end: Some(hour(start + 2)), repetition, ..Reservation::named("r") }
    }

    #[test]
    fn occurrences_keep_to_their_days_by_the_sites_clock() {
        let days = |recurrence, utc_offset| {
            let reservation = two_hours_from(23, recurrence, utc_offset);
            let starts = reservation.occurrences_from(hour(4 * 24 + 1)).take(3).map(|it| it.start - hour(0));
            starts.map(|since| since.as_secs() / 86_400).collect::<Vec<_>>()
        };
        assert_eq!([days(Recurrence::Daily, 0), days(Recurrence::Weekly, 0)], [[4, 5, 6], [7, 14, 21]]);
        assert_eq!([days(Recurrence::Weekday, 0), days(Recurrence::Weekend, 0)], [[4, 7, 8], [5, 6, 12]]);
        assert_eq!(days(Recurrence::Weekend, 7200), [4, 5, 11]);
        assert_eq!(two_hours_from(0, Recurrence::Daily, 0).occurrence_from(Moment::NEVER), None);
    }

    #[test]
    fn two_that_repeat_coincide_if_they_ever_do() {
        let (weekdays, saturdays) =
            (two_hours_from(9, Recurrence::Weekday, 0), two_hours_from(129, Recurrence::Weekly, 0));
        let (weekends, noons) = (two_hours_from(10, Recurrence::Weekend, 0), two_hours_from(11, Recurrence::Daily, 0));
        assert!(!weekdays.coincides_with(&saturdays) && !weekdays.coincides_with(&noons));
        assert!(weekends.coincides_with(&saturdays) && saturdays.coincides_with(&weekends));
    }
}
