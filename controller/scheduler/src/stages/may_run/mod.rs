//! The second stage: whether a job may start now, whatever the nodes have free.
//!
//! Admission asks the same of a job by itself, so a job that waits here does so for other jobs or for a changed rule.

pub mod access;
pub mod limits;
pub mod rules;

use rota_model::policy::Holder;
use rota_model::{Amounts, Moment, PartitionName, Reason};
use rota_state::Class;

use self::access::Barred;
pub use self::limits::Wanted;
use self::limits::{Excess, excess, in_use};
use crate::query::Query;
use crate::timeline::{Pool, Timeline};

#[derive(Clone, Debug, PartialEq)]
pub enum Denial {
    PartitionDown,
    ReservationGone,
    ReservationNotBegun {
        start: Moment,
    },
    /// It ends before the job's time limit would.
    ReservationTooShort {
        end: Moment,
    },
    /// Its time limit would end after its deadline.
    TooLate,
    Barred(Barred),
    Limit(Box<Excess>),
    Licences(Vec<LicenceShortage>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct LicenceShortage {
    pub name: String,
    pub needed: u64,
    /// For the whole of the job's time limit.
    pub free: u64,
}

impl Denial {
    pub fn reason(&self) -> Reason {
        match self {
            Self::PartitionDown => Reason::PartitionDown,
            Self::ReservationGone | Self::ReservationNotBegun { .. } | Self::ReservationTooShort { .. } => {
                Reason::Reservation
            }
            Self::TooLate => Reason::Impossible,
            Self::Barred(barred) => barred.reason(),
            Self::Limit(excess) => match excess.rule.payer.holder() {
                Holder::User => Reason::UserLimit,
                Holder::Account => Reason::AccountLimit,
                Holder::Qos => Reason::QosLimit,
                Holder::Partition => Reason::PartitionLimit,
            },
            Self::Licences(_) => Reason::Licences,
        }
    }
}

/// What holds for all of its partitions.
pub fn check(query: &Query, now: Moment) -> Result<(), Denial> {
    if query.open_partitions().next().is_none() {
        return Err(Denial::PartitionDown);
    }
    if query.request.deadline.is_some_and(|deadline| query.end(now) > deadline) {
        return Err(Denial::TooLate);
    }
    check_reservation(query, now)
}

/// For a start in this partition at `from`, at its smallest.
pub fn check_in(
    class: &Class,
    query: &Query,
    partition: &PartitionName,
    timeline: &Timeline,
    from: Moment,
) -> Result<(), Denial> {
    if let Some(barred) = query.bar(class, partition) {
        return Err(Denial::Barred(barred));
    }
    check_pools(query, partition, timeline, || Wanted::least(query, partition), from)
}

/// Whether the limits and the licences have room for a job that starts at `from`, and runs to its time limit.
pub fn check_pools(
    query: &Query,
    partition: &str,
    timeline: &Timeline,
    wanted: impl FnOnce() -> Wanted,
    from: Moment,
) -> Result<(), Denial> {
    if !query.needs_licences() && query.rules(partition).is_empty() {
        return Ok(());
    }
    let (wanted, until) = (wanted(), query.end(from));
    if let Some(excess) = excess(query, partition, &wanted, |rule| in_use(timeline, rule, from, until)) {
        return Err(Denial::Limit(excess.into()));
    }
    check_licences(query, wanted.licences, || timeline.peak_use(&Pool::Licences, from, until))
}

pub fn check_licences(query: &Query, wanted: Amounts, used: impl FnOnce() -> Amounts) -> Result<(), Denial> {
    if wanted.counters.is_empty() {
        return Ok(());
    }
    let (totals, used) = (&query.state.config().licences, used());
    let free = |name: &str| totals.get(name).map_or(0, |total| total.saturating_sub(used.counter(name)));
    let all = wanted.counters.into_iter().map(|(name, needed)| LicenceShortage { free: free(&name), name, needed });
    let short: Vec<_> = all.filter(|licence| licence.free < licence.needed).collect();
    if short.is_empty() { Ok(()) } else { Err(Denial::Licences(short)) }
}

fn check_reservation(query: &Query, now: Moment) -> Result<(), Denial> {
    if query.request.reservation.is_empty() {
        return Ok(());
    }
    match query.state.reservation(&query.request.reservation) {
        Err(_) => Err(Denial::ReservationGone),
        Ok(own) if own.start > now => Err(Denial::ReservationNotBegun { start: own.start }),
        Ok(own) if !own.has_time_for(&query.request, now) => Err(Denial::ReservationTooShort { end: own.until() }),
        Ok(_) => Ok(()),
    }
}
