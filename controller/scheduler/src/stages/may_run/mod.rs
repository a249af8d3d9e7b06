//! The second stage: whether a job may start now, whatever the nodes have free.
//!
//! `access` is checked once, when the job is admitted. The rest changes with time, and is checked in every pass.

pub mod access;
pub mod limits;

use rota_model::{Moment, PartitionName, Reason};
use rota_state::{Class, Payer};

use self::limits::{Excess, Use, excess};
use crate::loads::Loads;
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
    Limit(Excess),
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
            Self::Limit(Excess { payer: Payer::User(_), .. }) => Reason::UserLimit,
            Self::Limit(Excess { payer: Payer::Account(_), .. }) => Reason::AccountLimit,
            Self::Licences(_) => Reason::Licences,
        }
    }
}

/// Gives the partitions in which the job may start, in the order in which it names them.
pub fn check<'s>(
    class: &Class,
    query: &'s Query,
    loads: &Loads,
    timeline: &Timeline,
) -> Result<Vec<&'s PartitionName>, Denial> {
    let partitions: Vec<_> = query.open_partitions().collect();
    if partitions.is_empty() {
        return Err(Denial::PartitionDown);
    }
    check_reservation(query, timeline.now)?;
    check_limits(class, query, loads, Use::least_of(class))?;
    check_licences(query, timeline)?;
    Ok(partitions)
}

pub fn check_limits(class: &Class, query: &Query, loads: &Loads, wanted: Use) -> Result<(), Denial> {
    match excess(query.state, class, wanted, |payer| loads.of(payer)) {
        Some(excess) => Err(Denial::Limit(excess)),
        None => Ok(()),
    }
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

fn check_licences(query: &Query, timeline: &Timeline) -> Result<(), Denial> {
    let needed = query.licences(query.request.least());
    if needed.counters.is_empty() {
        return Ok(());
    }
    let free = timeline.free_during(Pool::Licences, timeline.now, query.end(timeline.now));
    let all =
        needed.counters.into_iter().map(|(name, needed)| LicenceShortage { free: free.counter(&name), name, needed });
    let short: Vec<_> = all.filter(|licence| licence.free < licence.needed).collect();
    if short.is_empty() { Ok(()) } else { Err(Denial::Licences(short)) }
}
