//! The second stage: whether a job may start now, whatever the nodes have free.
//!
//! `access` is checked once, when the job is admitted. The rest changes with time, and is checked in every pass.

pub mod access;
pub mod limits;

use rota_model::request::{GPU, demanded};
use rota_model::{Allocation, Amounts, Moment, Reason};
use rota_state::{Class, Payer};

use self::limits::{Excess, Use, excess, limited_payers};
use super::choose_nodes::Placement;
use super::fit::exact_needs;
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

/// What a job takes beside its nodes.
pub struct Wanted {
    pub of_limits: Use,
    pub licences: Amounts,
}

impl Wanted {
    pub fn least(query: &Query) -> Self {
        let request = &query.request;
        let (mut least, mut gpus) = (request.least(), request.least_total(GPU).unwrap_or(0));
        // Groups may share a node, and then need only once what is asked for each node.
        if request.groups.len() > 1 {
            least.nodes = 1;
            gpus = demanded(&request.demands, least, &Amounts::default()).counter(GPU);
        }
        Self { of_limits: Use::of_one_job(least.cpus, gpus), licences: query.licences(least) }
    }

    pub fn placed(query: &Query, placement: &Placement) -> Self {
        let needs = exact_needs(query, placement);
        let sum = |of: fn(&Amounts) -> u64| needs.iter().map(|(_, need)| of(need)).sum();
        let of_limits = Use::of_one_job(sum(|need| need.cpus), sum(|need| need.counter(GPU)));
        Self { of_limits, licences: query.licences(placement.whole(query)) }
    }

    pub fn allocated(allocation: &Allocation) -> Self {
        let licences = Amounts { counters: allocation.licences.clone(), ..Amounts::default() };
        Self { of_limits: Use::of(allocation), licences }
    }
}

/// For a start now, at its smallest.
pub fn check(class: &Class, query: &Query, timeline: &Timeline) -> Result<(), Denial> {
    if query.open_partitions().next().is_none() {
        return Err(Denial::PartitionDown);
    }
    check_reservation(query, timeline.now)?;
    check_pools(class, query, timeline, || Wanted::least(query), timeline.now)
}

/// Whether the limits and the licences have room for a job that starts at `from`, and runs to its time limit.
pub fn check_pools(
    class: &Class,
    query: &Query,
    timeline: &Timeline,
    wanted: impl FnOnce() -> Wanted,
    from: Moment,
) -> Result<(), Denial> {
    if !query.needs_licences() && limited_payers(query.state, class).next().is_none() {
        return Ok(());
    }
    check_against(class, query, wanted(), |pool| timeline.peak_use(pool, from, query.end(from)))
}

/// The same, where so much of each pool is in use.
pub fn check_against(
    class: &Class,
    query: &Query,
    wanted: Wanted,
    used: impl Fn(&Pool) -> Amounts,
) -> Result<(), Denial> {
    let use_of = |payer: &Payer| Use::from(&used(&Pool::Limits(payer.clone())));
    if let Some(excess) = excess(query.state, class, wanted.of_limits, use_of) {
        return Err(Denial::Limit(excess));
    }
    if wanted.licences.counters.is_empty() {
        return Ok(());
    }
    let (totals, used) = (&query.state.config().licences, used(&Pool::Licences));
    let free = |name: &str| totals.get(name).map_or(0, |total| total.saturating_sub(used.counter(name)));
    let all =
        wanted.licences.counters.into_iter().map(|(name, needed)| LicenceShortage { free: free(&name), name, needed });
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
