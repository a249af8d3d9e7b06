//! Priority as a weighted sum, for a site that wants it in place of the default order.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Resource, Resources, Shares};
use crate::{AccountName, Seconds};

const MAX_AGE: Seconds = Seconds::days(7);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Weights {
    pub age: u32,
    pub fair_share: u32,
    pub job_size: u32,
    pub partition: u32,
    pub qos: u32,
    pub association: u32,
    pub resources: BTreeMap<Resource, u32>,
    pub max_age: Option<Seconds>,
    /// The factor of size falls with the size, and does not rise.
    pub favours_small: bool,
}

impl Weights {
    /// The wait at which the factor of age reaches 1.
    pub fn max_age(&self) -> Seconds {
        self.max_age.unwrap_or(MAX_AGE)
    }

    pub fn age_factor(&self, waited: Duration) -> f64 {
        (waited.as_secs() as f64 / self.max_age().0.max(1) as f64).min(1.0)
    }

    /// At least 1, since 0 shows that a job is held.
    pub fn priority(&self, factors: &Factors, nice: i32) -> u32 {
        let own = [
            (self.age, factors.age),
            (self.fair_share, factors.fair_share),
            (self.job_size, factors.job_size),
            (self.partition, factors.partition),
            (self.qos, factors.qos),
            (self.association, factors.association),
        ];
        let of_resources =
            factors.resources.iter().filter_map(|(it, &factor)| Some((*self.resources.get(it)?, factor)));
        let sum: f64 = own.into_iter().chain(of_resources).map(|(weight, factor)| f64::from(weight) * factor).sum();
        ((sum - f64::from(nice)) as u32).max(1)
    }
}

/// Each from 0 to 1.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Factors {
    pub age: f64,
    pub fair_share: f64,
    pub job_size: f64,
    pub partition: f64,
    pub qos: f64,
    pub association: f64,
    pub resources: BTreeMap<Resource, f64>,
}

/// Where an account, or a user in one, stands in fair-share.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    /// `None` for a user who competes without one.
    pub account: Option<AccountName>,
    /// `None` for the account itself.
    pub user: Option<String>,
    /// How many accounts are above `account`.
    pub depth: u32,
    pub shares: Shares,
    /// In seconds of one billing unit, as far as it has not faded.
    pub usage: u64,
    /// Its parts of the shares and of the use of those that it competes with.
    pub part_of_shares: f64,
    pub part_of_usage: f64,
    /// A user's factor, by Fair Tree.
    pub fair_share: Option<f64>,
    pub running: Resources,
    /// Jobs that wait or run.
    pub queued: u64,
    /// What its ended jobs have taken of a budget, in minutes.
    pub spent: Resources,
}
