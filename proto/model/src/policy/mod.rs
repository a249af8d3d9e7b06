//! A site's policy: who may run what, in which order, and at what price.
//!
//! The [`Directory`] changes a record at a time. The rest changes with the configuration.

mod billing;
mod directory;
mod inheritance;
mod limits;
mod partition;
mod preemption;
mod priority;
mod records;
mod resources;
mod validation;

use std::collections::BTreeSet;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};

pub use self::billing::{Billing, BillingWeights, FULL_USAGE, largest_share};
pub use self::directory::{Directory, MAX_DEPTH, parent_of};
pub use self::inheritance::{Entitlements, Person};
pub use self::limits::{Extent, Holder, LimitReached, Limits};
pub use self::partition::{Access, Oversubscription, PartitionPolicy};
pub use self::preemption::{PreemptBy, PreemptMode, Preemption};
pub use self::priority::{Factors, Standing, Weights};
pub use self::records::{Account, AdminLevel, Entitlement, Membership, Qos, QosFlag, QosList, Shares, UserRecord};
pub use self::records::{Edit, GROUP_MARK, NORMAL_QOS, OTHERS, ROOT_ACCOUNT, Record, RecordName, UsageReset};
pub use self::resources::{BILLING_PARTS, Resource, Resources};
use crate::{Demand, Moment, Seconds};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// A user who is in no account cannot submit.
    pub requires_account: bool,
    pub private: BTreeSet<Private>,
    /// `None` is the default order.
    pub weights: Option<Weights>,
    pub preempt_by: PreemptBy,
    pub preemption: Preemption,
    /// For the partitions that have none. `None` bills a job's largest share of each node.
    pub billing: Option<BillingWeights>,
    /// Of what a job has of nodes, only the resource that weighs most is billed.
    pub bills_largest: bool,
    /// What is spent of a budget fades as past use does.
    pub budgets_fade: bool,
    /// At the start of each, all past use is forgotten.
    pub usage_period: Option<Period>,
    /// For the partitions that have none.
    pub max_memory: Option<Demand>,
    /// Counters of nodes that a job may need, and does not use up.
    pub unconsumed: BTreeSet<String>,
    /// The program that may change or refuse each job.
    pub submit_filter: Option<String>,
    pub submit_filter_timeout: Option<Seconds>,
}

impl Policy {
    pub fn hides(&self, what: Private) -> bool {
        self.private.contains(&what)
    }
}

/// What users see only if it is their own. Operators see all, and coordinators all of their accounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Private {
    Jobs,
    Usage,
    Accounts,
    Users,
    Nodes,
    Partitions,
    Reservations,
    Events,
}

/// By the calendar in UTC, so that every controller agrees. A week begins on Sunday.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl Period {
    /// Of the period in which `moment` lies.
    pub fn start(self, moment: Moment) -> Moment {
        let day = day_of(moment);
        let first = match self {
            Self::Day => day,
            Self::Week => day.saturating_sub(day.weekday().to_sunday_zero_offset().days()),
            Self::Month => day.first_of_month(),
            Self::Quarter => day.first_of_month().saturating_sub(((day.month() - 1) % 3).months()),
            Self::Year => day.first_of_year(),
        };
        midnight(first)
    }

    pub fn end(self, moment: Moment) -> Moment {
        let length = match self {
            Self::Day => 1.day(),
            Self::Week => 1.week(),
            Self::Month => 1.month(),
            Self::Quarter => 3.months(),
            Self::Year => 1.year(),
        };
        midnight(day_of(self.start(moment)).saturating_add(length))
    }
}

fn day_of(moment: Moment) -> Date {
    Offset::UTC.to_datetime(Timestamp::from_second(moment.as_secs() as i64).unwrap_or(Timestamp::MAX)).date()
}

fn midnight(day: Date) -> Moment {
    let seconds = Offset::UTC.to_timestamp(day.into()).unwrap_or(Timestamp::MAX).as_second();
    Moment::EPOCH + Seconds(seconds.try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn periods_follow_the_calendar() {
        let friday = midnight(date(2028, 2, 18)) + Seconds(5000);
        let spans = [Period::Day, Period::Week, Period::Month, Period::Quarter, Period::Year]
            .map(|period| format!("{} {}", day_of(period.start(friday)), day_of(period.end(friday))));
        let expected = [
            "2028-02-18 2028-02-19",
            "2028-02-13 2028-02-20",
            "2028-02-01 2028-03-01",
            "2028-01-01 2028-04-01",
            "2028-01-01 2029-01-01",
        ];
        assert_eq!(spans, expected);
    }
}
