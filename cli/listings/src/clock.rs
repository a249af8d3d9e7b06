//! The present, as one listing sees it, and local times.

use std::cell::Cell;
use std::sync::LazyLock;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use rota_model::Moment;

thread_local! {
    static NOW: Cell<Moment> = Cell::new(Moment::now());
}

/// The same throughout a listing, so that its rows agree.
pub fn now() -> Moment {
    NOW.get()
}

/// Begins another listing.
pub fn advance() {
    NOW.set(Moment::now());
}

/// Makes the listing one of another moment, from which its elapsed times then count.
pub fn set(moment: Moment) {
    NOW.set(moment);
}

pub fn local(moment: Moment) -> ZonedDateTime {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    timestamp(moment).to_zoned_datetime(ZONE.clone())
}

pub fn timestamp(moment: Moment) -> Timestamp {
    moment.as_millis().try_into().ok().and_then(|ms| Timestamp::from_millisecond(ms).ok()).unwrap_or(Timestamp::MAX)
}

/// `None` for a time that is unset.
pub fn written(moment: impl Into<Option<Moment>>, format: &str) -> Option<String> {
    jiff::fmt::strtime::format(format, &local(moment.into()?)).ok()
}

/// As in `Fri Jun  7 12:00:00 2030`.
pub fn ctime(moment: impl Into<Option<Moment>>) -> Option<String> {
    written(moment, "%a %b %e %T %Y")
}
