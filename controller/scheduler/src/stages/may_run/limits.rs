//! Whether a job keeps within its limits.

use rota_model::policy::{Billing, Extent, Resource, Resources};
use rota_model::request::{MEMORY, Portion, demanded};
use rota_model::{Allocation, Amounts, Bytes, Moment, Seconds};
use rota_state::State;

use super::rules::Rule;
use crate::billing::{least_price, price};
use crate::query::Query;
use crate::stages::choose_nodes::Placement;
use crate::stages::fit::exact_needs;
use crate::timeline::{CENTURY, Pool, Timeline};

/// What a job takes, as limits and licences count it.
pub struct Wanted {
    pub resources: Resources,
    /// The most of each that it has on one node.
    of_one_node: Resources,
    billing: Billing,
    pub licences: Amounts,
    /// Otherwise it may take more, once it is placed.
    is_exact: bool,
}

impl Wanted {
    pub fn least(query: &Query, partition: &str) -> Self {
        let request = &query.request;
        let (whole, of_one_node) = match request.task_groups() {
            [only] => {
                let (whole, per_node) = (request.least(), only.tasks_per_node.max(1).into());
                let tasks = if only.tasks == 0 { per_node } else { whole.tasks.div_ceil(*only.node_counts().end()) };
                let cpus = only.task_cpus() * if request.layout.overcommit { 1 } else { tasks };
                let fullest = Portion { tasks, cpus, nodes: 1, of_tasks: query.most_tasks() };
                (whole, least_of(query, fullest))
            }
            // Groups may share a node, and then need only once what is asked for each node.
            _ => (Portion { nodes: 1, ..request.least() }, Resources::default()),
        };
        let (mut resources, licences) = (least_of(query, whole), query.licences(whole));
        let billing = least_price(query, partition, &resources, &licences.counters);
        resources.add_named(&licences.counters);
        let resources = Resources { jobs: 1, nodes: whole.nodes, billing: billing.units, ..resources };
        Self { resources, of_one_node, billing, licences, is_exact: false }
    }

    pub fn placed(query: &Query, partition: &str, placement: &Placement) -> Self {
        let needs = exact_needs(query, placement);
        let licences = query.licences(placement.whole(query));
        let billing = price(query, partition, &needs, &licences.counters);
        Self::of_parts(needs.into_iter().map(|(_, need)| need), billing, licences)
    }

    /// Only this knows the types of GPUs that the job did not ask for by type.
    pub fn allocated(state: &State, allocation: &Allocation) -> Self {
        let shares = allocation.shares.iter();
        let parts = shares.filter_map(|share| Some(state.ledger().node_named(&share.node)?.amounts_of(share)));
        Self::of_parts(
            parts,
            allocation.billing(),
            Amounts { counters: allocation.licences.clone(), ..Amounts::default() },
        )
    }

    fn of_parts(parts: impl Iterator<Item = Amounts>, billing: Billing, licences: Amounts) -> Self {
        let mut resources = Resources { jobs: 1, billing: billing.units, ..Resources::default() };
        let mut of_one_node = Resources::default();
        for part in parts.map(Resources::of_node) {
            resources.add(&part);
            of_one_node.raise_to(&part);
        }
        resources.add_named(&licences.counters);
        Self { resources, of_one_node, billing, licences, is_exact: true }
    }

    /// What it would take of a budget in so much time.
    pub fn cost(&self, Seconds(time): Seconds) -> Resources {
        self.resources.clone().map(|amount| self.billing.weigh(amount, time))
    }

    /// In the rule's own units.
    pub fn toward(&self, rule: &Rule, Seconds(time): Seconds) -> u64 {
        let amount = self.resources.get(&rule.resource);
        match rule.extent {
            _ if rule.resource == Resource::Time => time,
            Extent::PerNode => self.of_one_node.get(&rule.resource),
            Extent::MinutesPerJob | Extent::RunningMinutes => amount.saturating_mul(time),
            Extent::Budget => self.billing.weigh(amount, time),
            _ => amount,
        }
    }
}

/// What some of its tasks are sure to take, on whichever nodes.
fn least_of(query: &Query, portion: Portion) -> Resources {
    let (request, any_size) = (&query.request, &Amounts::default());
    let mut least = Amounts { cpus: portion.cpus, ..demanded(&request.demands, portion, any_size) };
    if let [only] = request.task_groups() {
        least.raise_to(&demanded(&only.demands, portion, any_size));
    }
    if query.ignores_memory || request.all_demands().any(|demand| demand.resource == MEMORY && demand.is_default) {
        least.memory = Bytes(0);
    }
    least.counters.retain(|name, _| !query.state.config().policy.unconsumed.contains(name));
    Resources { nodes: portion.nodes, ..Resources::of_node(least) }
}

/// A limit that a job would not keep. The amounts are in the rule's units.
#[derive(Clone, Debug, PartialEq)]
pub struct Excess {
    pub rule: Rule,
    /// With what is reserved for jobs that are ahead.
    pub in_use: u64,
    pub wanted: u64,
}

/// The first rule that the job would break. The queue is bounded when a job enters it, and not here.
pub fn excess(query: &Query, partition: &str, wanted: &Wanted, in_use: impl Fn(&Rule) -> u64) -> Option<Excess> {
    let time = query.time_in(partition).unwrap_or(CENTURY);
    query.rules(partition).iter().filter(|rule| !rule.extent.is_queued()).find_map(|rule| {
        let amount = wanted.toward(rule, time);
        let in_use = if rule.extent.is_of_one_job() || amount == 0 { 0 } else { in_use(rule) };
        let breaks_it = match rule.extent {
            Extent::LeastPerJob => wanted.is_exact && amount < rule.limit,
            _ => amount > 0 && in_use.saturating_add(amount) > rule.limit,
        };
        breaks_it.then(|| Excess { rule: rule.clone(), in_use, wanted: amount })
    })
}

/// What other jobs take of a rule during a period.
pub fn in_use(timeline: &Timeline, rule: &Rule, from: Moment, until: Moment) -> u64 {
    match rule.extent {
        Extent::Budget => {
            timeline.spent(&rule.payer, &rule.resource).saturating_add(timeline.booked(&rule.payer, &rule.resource))
        }
        Extent::RunningMinutes => {
            let mut sum = 0u64;
            timeline.for_each_claim(&Pool::Limits(rule.payer.clone()), |claim| {
                let left = (claim.until - claim.from.max(from)).as_secs();
                sum = sum.saturating_add(counted_in(&claim.amounts, &rule.resource).saturating_mul(left));
            });
            sum
        }
        _ => timeline.peak_of_limit(&rule.payer, &rule.resource, from, until),
    }
}

// A timeline knows only `Amounts`, so the other resources are counters there, under names that no site can give.
const JOBS: &str = "#jobs";
const NODES: &str = "#nodes";
const BILLING: &str = "#billing";

pub fn as_amounts(resources: &Resources) -> Amounts {
    let Resources { jobs, cpus, memory_mib, nodes, billing, named } = resources.clone();
    let mut amounts = Amounts { cpus, memory: Bytes(memory_mib), counters: named };
    [(JOBS, jobs), (NODES, nodes), (BILLING, billing)].into_iter().for_each(|(name, it)| amounts.add_counter(name, it));
    amounts
}

/// Reads what [`as_amounts`] has made.
pub fn counted_in(amounts: &Amounts, resource: &Resource) -> u64 {
    match resource {
        Resource::Jobs => amounts.counter(JOBS),
        Resource::Time => 0,
        Resource::Cpus => amounts.cpus,
        Resource::Memory => amounts.memory.0,
        Resource::Nodes => amounts.counter(NODES),
        Resource::Billing => amounts.counter(BILLING),
        Resource::Named(name) => amounts.counter(name),
    }
}
