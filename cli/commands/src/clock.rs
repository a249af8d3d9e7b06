//! The present, as one listing sees it, and local times.

use std::cell::Cell;
use std::sync::LazyLock;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

thread_local! {
    static NOW_MS: Cell<u64> = Cell::new(rota_proto::units::now_ms());
}

/// The same throughout a listing, so that its rows agree.
pub fn now_ms() -> u64 {
    NOW_MS.get()
}

/// Begins another listing.
pub fn advance() {
    NOW_MS.set(rota_proto::units::now_ms());
}

pub fn local(ms: u64) -> ZonedDateTime {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    timestamp(ms).to_zoned_datetime(ZONE.clone())
}

pub fn timestamp(ms: u64) -> Timestamp {
    ms.try_into().ok().and_then(|ms| Timestamp::from_millisecond(ms).ok()).unwrap_or(Timestamp::MAX)
}

/// `None` for a time that is unset.
pub fn written(ms: u64, format: &str) -> Option<String> {
    (ms > 0).then(|| jiff::fmt::strtime::format(format, &local(ms)).ok())?
}

/// As in `Fri Jun  7 12:00:00 2030`.
pub fn ctime(ms: u64) -> Option<String> {
    written(ms, "%a %b %e %T %Y")
}
