//! A job's priority as the sum of the site's weights, each times a factor from 0 to 1.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ops::Bound;

use rota_model::policy::{Factors, Resource, Resources, Weights};
use rota_model::{Moment, Partition, PartitionName, Uid};
use rota_state::{Class, JobRecord, NodeRecord, State};

use super::fair_tree::FairTree;
use crate::memo::{ByClass, Memo};
use crate::query::Query;
use crate::stages::may_run::Wanted;

pub struct Weighing<'a> {
    state: &'a State,
    now: Moment,
    weights: &'a Weights,
    tree: FairTree<'a>,
    memo: Option<&'a Memo>,
    /// These three are worked out when they are first needed. `None` is the whole cluster.
    sizes: RefCell<BTreeMap<Option<PartitionName>, Resources>>,
    highest_association: OnceCell<u32>,
    best_of_owners: RefCell<BTreeMap<Uid, u32>>,
}

impl<'a> Weighing<'a> {
    /// `None` for a site that has no weights.
    pub fn new(state: &'a State, now: Moment, memo: Option<&'a Memo>) -> Option<Self> {
        let (weights, tree) = (state.config().policy.weights.as_ref()?, FairTree::new(state, now, memo));
        let (sizes, highest_association, best_of_owners) = Default::default();
        Some(Self { state, now, weights, tree, memo, sizes, highest_association, best_of_owners })
    }

    /// For those of its partitions that are of this tier.
    pub fn priority(&self, job: &JobRecord, tier: u32) -> u32 {
        self.stated_priority(&job.class).unwrap_or_else(|| self.sum(job, Some(tier)))
    }

    /// As it was set by hand, or else just above its owner's best if it was put at their top.
    pub fn stated_priority(&self, class: &Class) -> Option<u32> {
        let terms = &class.request.terms;
        terms.priority.or_else(|| terms.topped.map(|_| self.best_of(class.user.uid).saturating_add(1)))
    }

    fn sum(&self, job: &JobRecord, tier: Option<u32>) -> u32 {
        let age = self.weights.age_factor(self.now - job.submitted);
        let table = self.memo.map(|memo| &memo.factors);
        let factors = ByClass::recall(table, &job.class, tier, || self.factors(&job.class, tier));
        self.weights.priority(&Factors { age, ..factors }, job.nice)
    }

    fn best_of(&self, owner: Uid) -> u32 {
        *self.best_of_owners.borrow_mut().entry(owner).or_insert_with(|| {
            let own = self.state.queues().filter(|(class, _)| class.user.uid == owner);
            let firsts = own.filter_map(|(_, queue)| self.state.job(self.state.next_in(queue, Bound::Unbounded)?.id));
            firsts.map(|job| self.sum(job, None)).max().unwrap_or(0)
        })
    }

    fn partition_of(&self, class: &Class, tier: Option<u32>) -> Option<&'a Partition> {
        let all = class.request.partitions.iter().filter_map(|name| self.state.config().partition(name));
        let of_tier = all.filter(|partition| tier.is_none_or(|tier| partition.policy.tier() == tier));
        of_tier.max_by_key(|partition| (partition.policy.tier(), partition.policy.priority()))
    }

    /// All but that of age, in the best of its partitions. A factor whose weight is 0 is not worked out.
    pub fn factors(&self, class: &Class, tier: Option<u32>) -> Factors {
        let (book, weights) = (self.state.rulebook(), self.weights);
        let Some(partition) = self.partition_of(class, tier) else { return Factors::default() };
        let factor = |weight: u32, work_out: &dyn Fn() -> f64| if weight > 0 { work_out() } else { 0.0 };
        let highest_partition = || book.config.partitions.iter().map(|it| it.policy.priority()).max().unwrap_or(0);
        let highest_qos = || book.directory.all_qos().map(|qos| qos.priority).max().unwrap_or(0);
        let qos = book.qos(&class.request).map_or(0, |qos| qos.priority);
        Factors {
            age: 0.0,
            fair_share: factor(weights.fair_share, &|| self.tree.factor(class)),
            job_size: factor(weights.job_size, &|| self.size_factor(class)),
            partition: factor(weights.partition, &|| part(partition.policy.priority(), highest_partition())),
            qos: factor(weights.qos, &|| part(qos, highest_qos())),
            association: factor(weights.association, &|| self.association_factor(class, partition)),
            resources: self.resource_factors(class, partition),
        }
    }

    /// The mean of its parts of the cluster's nodes and CPUs.
    fn size_factor(&self, class: &Class) -> f64 {
        let least = class.request.least();
        let nodes = part(least.nodes, self.size(None, &Resource::Nodes));
        let large = f64::midpoint(nodes, part(least.cpus, self.size(None, &Resource::Cpus)));
        if self.weights.favours_small { 1.0 - large } else { large }
    }

    fn association_factor(&self, class: &Class, partition: &Partition) -> f64 {
        let directory = self.state.directory();
        let highest = self.highest_association.get_or_init(|| {
            let of_users = directory.users().flat_map(|user| user.entitlements());
            let all = directory.accounts().map(|account| &account.entitlement).chain(of_users);
            all.filter_map(|entitlement| entitlement.priority).max().unwrap_or(0)
        });
        part(directory.entitlements(class.owner(), class.account.as_deref(), &partition.name).priority(), *highest)
    }

    fn resource_factors(&self, class: &Class, Partition { name, .. }: &Partition) -> BTreeMap<Resource, f64> {
        if self.weights.resources.is_empty() {
            return BTreeMap::new();
        }
        let wanted = Wanted::least(&Query::new(self.state, &class.request), name).resources;
        let factor = |resource: &Resource| part(wanted.get(resource), self.size(Some(name), resource));
        self.weights.resources.keys().map(|resource| (resource.clone(), factor(resource))).collect()
    }

    fn size(&self, partition: Option<&PartitionName>, resource: &Resource) -> u64 {
        let ledger = self.state.ledger();
        let measure = || {
            let mut size = Resources::default();
            size.add_named(&self.state.config().licences);
            let add = |node: &NodeRecord| size.add(&Resources::of_node(node.size.clone()));
            match partition {
                Some(name) => ledger.partition(name).iter().map(|&id| ledger.node(id)).for_each(add),
                None => ledger.nodes().for_each(add),
            }
            size
        };
        self.sizes.borrow_mut().entry(partition.cloned()).or_insert_with(measure).get(resource)
    }
}

fn part<T: Into<u64>>(amount: T, whole: T) -> f64 {
    (amount.into() as f64 / whole.into().max(1) as f64).min(1.0)
}
