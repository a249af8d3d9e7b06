//! The page's table of accounts: shares, use, limits and budgets.

use rota_model::policy::{Resource, Shares};
use rota_model::text::printable;
use serde::Serialize;

use super::Query;
use crate::service::{AccountRow, LimitInUse, Viewer};

/// The viewer's own rows are shown beyond this too.
const ROWS_SHOWN: usize = 300;

#[derive(Serialize)]
pub struct Accounts {
    rows: Vec<Row>,
    left_out: usize,
    own_limits: Vec<Limit>,
}

/// An account, or a user in one or in none.
#[derive(Serialize)]
struct Row {
    account: Option<String>,
    user: Option<String>,
    depth: u32,
    own: bool,
    /// `None` where it does not compete by itself.
    shares: Option<u32>,
    part_of_shares: f64,
    part_of_usage: f64,
    /// In seconds of one billing unit.
    usage: u64,
    running: u64,
    pending: u64,
    cpus: u64,
    gpus: u64,
    limits: Vec<Limit>,
}

#[derive(Serialize)]
struct Limit {
    extent: &'static str,
    resource: String,
    limit: u64,
    used: Option<f64>,
    booked: f64,
}

/// Other users are listed only in the account that is `open`, or if they are searched for.
pub fn list(viewer: &Viewer, query: &Query) -> Accounts {
    let (search, open) = (query.text("search").trim().to_lowercase(), query.text("open"));
    let is_wanted = |AccountRow { standing, is_own, .. }: &AccountRow| {
        let (account, user) = (standing.account.as_deref(), standing.user.as_deref());
        let is_found = user.or(account).is_some_and(|name| name.to_lowercase().contains(&search));
        let is_listed = *is_own || user.is_none() || account.is_none();
        (user.is_some() && account == Some(open)) || if search.is_empty() { is_listed } else { is_found }
    };
    let (mut rows, mut left_out) = (Vec::new(), 0);
    for wanted in viewer.accounts().into_iter().filter(is_wanted) {
        if rows.len() < ROWS_SHOWN || wanted.is_own {
            rows.push(row(wanted));
        } else {
            left_out += 1;
        }
    }
    Accounts { rows, left_out, own_limits: viewer.own_limits().into_iter().map(limit).collect() }
}

fn row(AccountRow { standing, is_own, limits }: AccountRow) -> Row {
    Row {
        account: standing.account.map(|name| printable(&name).into()),
        user: standing.user.map(|name| printable(&name).into()),
        depth: standing.depth,
        own: is_own,
        shares: (standing.shares != Shares::Parent).then(|| standing.shares.weight()),
        part_of_shares: standing.part_of_shares,
        part_of_usage: standing.part_of_usage,
        usage: standing.usage,
        running: standing.running.jobs,
        pending: standing.queued.saturating_sub(standing.running.jobs),
        cpus: standing.running.cpus,
        gpus: standing.running.get(&Resource::gpus()),
        limits: limits.into_iter().map(limit).collect(),
    }
}

fn limit(LimitInUse { extent, resource, limit, used, booked }: LimitInUse) -> Limit {
    Limit { extent: extent.key(), resource: resource.to_string(), limit, used, booked }
}
