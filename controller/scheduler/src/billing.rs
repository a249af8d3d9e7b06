//! What a job pays: by its partition's weights or the cluster's, and else for its largest share of each node.

use std::collections::BTreeMap;

use rota_model::Amounts;
use rota_model::policy::{BILLING_PARTS, Billing, BillingWeights, FULL_USAGE, Resources, largest_share};
use rota_state::NodeId;

use crate::query::Query;

type Licences = BTreeMap<String, u64>;

pub fn price(query: &Query, partition: &str, parts: &[(NodeId, Amounts)], licences: &Licences) -> Billing {
    let Some(weights) = weights(query, partition) else {
        return with_factor(query, parts.iter().map(|(id, part)| largest_share(part, &query.node(*id).size)).sum());
    };
    let mut of_nodes = Resources::default();
    parts.iter().for_each(|(_, part)| of_nodes.add(&Resources::of_node(part.clone())));
    weighed(query, weights, &of_nodes, licences)
}

/// For a job that takes at least so much of whichever nodes.
pub fn least_price(query: &Query, partition: &str, of_nodes: &Resources, licences: &Licences) -> Billing {
    match weights(query, partition) {
        Some(weights) => weighed(query, weights, of_nodes, licences),
        None => with_factor(query, of_nodes.cpus.saturating_mul(BILLING_PARTS)),
    }
}

fn weights<'a>(query: &Query<'a>, partition: &str) -> Option<&'a BillingWeights> {
    let config = query.state.config();
    config.partition(partition)?.policy.billing.as_ref().or(config.policy.billing.as_ref())
}

fn weighed(query: &Query, weights: &BillingWeights, of_nodes: &Resources, licences: &Licences) -> Billing {
    let bills_largest = query.state.config().policy.bills_largest;
    let for_nodes = if bills_largest { weights.largest(of_nodes) } else { weights.sum(of_nodes) };
    with_factor(query, for_nodes + weights.sum(&Resources { jobs: 1, named: licences.clone(), ..Resources::default() }))
}

fn with_factor(query: &Query, units: u64) -> Billing {
    Billing { units, usage_factor: query.qos.map_or(FULL_USAGE, |qos| qos.usage_factor) }
}
