//! Refuses a job that could never keep within its limits, and bounds the queue for it.

use std::collections::BTreeMap;

use rota_model::policy::Extent;
use rota_model::{Amounts, Refusal};
use rota_state::command::QueueBound;
use rota_state::{Class, Payer};

use crate::explain::never_within;
use crate::query::Query;
use crate::stages::choose_nodes::choose_when_empty;
use crate::stages::may_run::limits::excess;
use crate::stages::may_run::{Denial, Wanted, check_licences};

/// How many more jobs each payer is to have queued, by the payer and its limit.
#[derive(Clone, Default)]
pub struct QueueBounds(BTreeMap<(Payer, u64), u64>);

impl QueueBounds {
    pub(super) fn of_one_job(query: &Query) -> Self {
        let rules = query.all_rules().filter(|rule| rule.extent.is_queued());
        Self(rules.map(|rule| ((rule.payer.clone(), rule.limit), 1)).collect())
    }

    pub fn add(&mut self, other: &Self, times: u64) {
        other.0.iter().for_each(|(bound, more)| *self.0.entry(bound.clone()).or_default() += more * times);
    }

    /// For jobs that count toward these already.
    pub fn without(mut self, payers: &[Payer]) -> Self {
        self.0.retain(|(payer, _), _| !payers.contains(payer));
        self
    }

    pub fn to_vec(&self) -> Vec<QueueBound> {
        self.0.iter().map(|((payer, limit), &more)| QueueBound { payer: payer.clone(), more, limit: *limit }).collect()
    }
}

/// Refuses a job that would pass a limit, or the licences, even if it ran alone. One partition that takes it is enough.
pub fn check_limits(class: &Class, query: &Query) -> Result<(), Refusal> {
    let mut first_refusal = None;
    for partition in &class.request.partitions {
        let Err(refusal) = check_in(class, query, partition) else { return Ok(()) };
        first_refusal.get_or_insert(refusal);
    }
    first_refusal.map_or(Ok(()), Err)
}

fn check_in(class: &Class, query: &Query, partition: &str) -> Result<(), Refusal> {
    if !query.needs_licences() && query.rules(partition).iter().all(|rule| rule.extent.is_queued()) {
        return Ok(());
    }
    let shortest = query.least_time().map(|least| query.with_time_limit(least));
    // A limit of 0 is how an administrator pauses someone, and a budget can be raised. So those jobs wait.
    let query = &shortest
        .as_ref()
        .unwrap_or(query)
        .with_rules(|rule| rule.extent.is_of_one_job() || (rule.limit > 0 && rule.extent != Extent::Budget));
    let alone = |wanted: Wanted| match excess(query, partition, &wanted, |_| 0) {
        Some(excess) => Err(Denial::Limit(excess.into())),
        None => check_licences(query, wanted.licences, Amounts::default),
    };
    let refusal = |how: &str, denial| match denial {
        Denial::Limit(excess) => Refusal::invalid(format!("job {how} {}", never_within(&excess, &class.user.name))),
        _ => Refusal::invalid(format!("job {how} more licences than the cluster has")),
    };
    alone(Wanted::least(query, partition)).map_err(|denial| refusal("asks for", denial))?;
    // Whole nodes, and amounts for each node, can make it larger than it asks to be.
    match choose_when_empty(query, partition, |placement| alone(Wanted::placed(query, partition, placement))) {
        Some(Err(denial)) => Err(refusal("would get, on the nodes that it needs,", denial)),
        // Without any placement, the nodes have yet to report their size.
        Some(Ok(_)) | None => Ok(()),
    }
}

pub fn budget_warning(class: &Class, query: &Query) -> Option<String> {
    let rule = query.all_rules().find(|rule| rule.extent == Extent::Budget)?;
    let owner = rule.payer.in_words(&class.user.name);
    let warning =
        || format!("the job has no time limit, so it gets what is left of the budget of {owner}; name a limit");
    class.request.time_limit.length().is_none().then(warning)
}
