//! A request in the form that the stages work on: its names looked up, and its licences set apart.

mod layout;
mod rules;

use std::collections::BTreeMap;
use std::sync::Arc;

use rota_model::features::Features;
use rota_model::policy::{Extent, Qos, QosFlag, Resource, Resources};
use rota_model::request::{MEMORY, Portion};
use rota_model::{Amounts, Bytes, Demand, Moment, Partition, PartitionName, PartitionState, Request, hostlist};
use rota_model::{Company, Config, Seconds, TimeLimit, Uid};
use rota_state::{Class, JobRecord, NodeId, NodeRecord, State};

pub use self::layout::{Lack, Trait};
pub use self::rules::ClassRules;
use crate::memo::{ByClass, Memo};
use crate::stages::may_run::rules::implied_time;
use crate::timeline;

/// A time limit is cut in whole minutes.
pub const MINUTE: Seconds = Seconds(60);

#[derive(Clone)]
pub struct Query<'a> {
    pub state: &'a State,
    /// Without its licences, which no node gives.
    pub request: Request,
    licences: Vec<Demand>,
    /// For each group.
    features: Vec<Features>,
    /// `None` stands for a node that has left the configuration.
    pub required: Vec<Option<NodeId>>,
    excluded: Vec<NodeId>,
    pub ignores_memory: bool,
    pub qos: Option<&'a Qos>,
    /// Only [`Self::of_class`] knows them.
    rules: Arc<ClassRules>,
    /// The most that it may have of one node, in any of its partitions.
    node_limits: Vec<(Resource, u64)>,
    /// Set while a pass is at the partitions of one tier.
    pub tier: Option<u32>,
    /// Set while several groups are tried on fewer nodes.
    node_cap: u64,
    /// Only [`Self::of_class`] knows it.
    pub owner: Option<Uid>,
    /// No other user's job may be beside it.
    pub is_for_one_user: bool,
    whole_sockets: bool,
    /// Set while the job still holds out for few switches.
    pub holds_out_until: Option<Moment>,
    /// So many jobs may be on each of its CPUs, in any of its partitions.
    sharers: u32,
    /// Set where counts must tell whether it fits: for a later start, or in place of other jobs.
    pub needs_empty_nodes: bool,
    /// Set to see whether the amounts alone would fit.
    pub ignores_layout: bool,
}

pub fn is_for_one_user(config: &Config, request: &Request) -> bool {
    let mut partitions = request.partitions.iter().filter_map(|name| config.partition(name));
    request.layout.company == Company::OfItsOwner || partitions.any(|partition| partition.policy.exclusive_user)
}

impl<'a> Query<'a> {
    pub fn new(state: &'a State, request: &Request) -> Self {
        Self::of_request(state, request, Arc::default())
    }

    fn of_request(state: &'a State, request: &Request, rules: Arc<ClassRules>) -> Self {
        let mut request = request.clone();
        let is_licence = |demand: &mut Demand| state.config().licences.contains_key(&demand.resource);
        let licences = request.demands.extract_if(.., is_licence).collect();
        let no_node = Features::Any(Vec::new());
        let features = request.task_groups().iter().map(|it| Features::parse(&it.features).unwrap_or(no_node.clone()));
        let node_id = |name: &String| state.ledger().node_id(name);
        let mut required: Vec<_> = request.required_nodes.iter().map(node_id).collect();
        let mut excluded: Vec<_> = request.excluded_nodes.iter().filter_map(node_id).collect();
        required.sort();
        excluded.sort();
        let features = features.collect();
        // A job that names several partitions keeps to the strictest.
        let partitions: Vec<_> = request.partitions.iter().filter_map(|name| state.config().partition(name)).collect();
        request.exclusive |= partitions.iter().any(|partition| partition.exclusive);
        let ignores_memory = !partitions.is_empty() && partitions.iter().all(|partition| partition.ignores_memory);
        let mut query = Self {
            state,
            licences,
            features,
            required,
            excluded,
            ignores_memory,
            qos: state.rulebook().qos(&request),
            is_for_one_user: is_for_one_user(state.config(), &request),
            whole_sockets: partitions.iter().any(|partition| partition.policy.whole_sockets),
            request,
            rules,
            node_limits: Vec::new(),
            tier: None,
            node_cap: u64::MAX,
            owner: None,
            holds_out_until: None,
            sharers: 1,
            needs_empty_nodes: false,
            ignores_layout: false,
        };
        query.sharers = partitions.iter().map(|it| query.jobs_per_cpu(&it.name)).min().unwrap_or(1).max(1);
        query
    }

    /// What the job takes of `node`, as [`Request::need`] says. Memory that is not scheduled only has to exist.
    pub fn need(&self, tasks: &[u32], of_tasks: u64, node: &NodeRecord) -> Amounts {
        let mut need = self.request.need(tasks, of_tasks, &node.size, self.grain(node));
        // Or the first job on a CPU would leave no memory for the others.
        if self.sharers > 1 && self.request.all_demands().all(|demand| demand.resource != MEMORY) {
            need.memory = Bytes(need.memory.0 / u64::from(self.sharers));
        }
        if self.ignores_memory && need.memory <= node.size.memory {
            need.memory = Bytes(0);
        }
        let unconsumed = &self.state.config().policy.unconsumed;
        need.counters.retain(|name, amount| !unconsumed.contains(name) || *amount > node.size.counter(name));
        // So its tasks spread over more nodes. For a single task that is too large, the limit itself is named.
        if !self.node_limits.is_empty() && tasks.iter().sum::<u32>() > 1 {
            let taken = Resources::of_node(need.clone());
            if self.node_limits.iter().any(|(resource, most)| taken.get(resource) > *most) {
                need.cpus = u64::MAX;
            }
        }
        need
    }

    /// Its request, under its limits, and away from the nodes on which its owner has no account.
    pub fn of_class(state: &'a State, class: &Class) -> Self {
        Self::under(state, class, ClassRules::of(state, class).into())
    }

    fn under(state: &'a State, class: &Class, rules: Arc<ClassRules>) -> Self {
        let mut query = Self { owner: Some(class.user.uid), ..Self::of_request(state, &class.request, rules) };
        for node in state.ledger().nodes_without(class.user.uid) {
            query.request.excluded_nodes.push(node.name().into());
            query.excluded.extend(state.ledger().node_id(node.name()));
        }
        query.excluded.sort();
        query.node_limits = query.loosest_node_limits();
        query
    }

    /// The same, with what depends on how long the job has waited.
    pub fn of_job(state: &'a State, job: &JobRecord, now: Moment, memo: Option<&Memo>) -> Self {
        let (layout, most) = (&job.request().layout, state.config().network.max_wait());
        let until = job.submitted + layout.switch_wait.unwrap_or(most).min(most);
        let rules =
            ByClass::recall(memo.map(|it| &it.rules), &job.class, (), || ClassRules::of(state, &job.class).into());
        Self::under(state, &job.class, rules).holding_out((layout.max_switches > 0 && now < until).then_some(until))
    }

    pub fn holding_out(self, until: Option<Moment>) -> Self {
        Self { holds_out_until: until, ..self }
    }

    fn loosest_node_limits(&self) -> Vec<(Resource, u64)> {
        let Request { partitions, exclusive, .. } = &self.request;
        let takes_whole_nodes = *exclusive || self.request.all_demands().any(|demand| demand.whole_node);
        let in_partition = |name: &PartitionName| self.rules(name).iter().filter(|rule| rule.extent == Extent::PerNode);
        let loosest = |resource: &Resource| {
            let strictest = |name| in_partition(name).filter(|it| it.resource == *resource).map(|it| it.limit).min();
            partitions.iter().map(|name| strictest(name).unwrap_or(u64::MAX)).max()
        };
        let limited = partitions.iter().take(1).filter(|_| !takes_whole_nodes).flat_map(in_partition);
        limited.filter_map(|rule| Some((rule.resource.clone(), loosest(&rule.resource)?))).collect()
    }

    pub fn has_flag(&self, flag: QosFlag) -> bool {
        self.qos.is_some_and(|qos| qos.has(flag))
    }

    /// The time limit with which it would start there.
    pub fn time_in(&self, partition: &str) -> Option<Seconds> {
        let followed = self.state.config().partition(partition).filter(|_| self.request.time_follows_partition);
        let implied = followed.and_then(|followed| implied_time(followed, self.rules(partition)));
        self.request.time_limit.length().into_iter().chain(implied).min()
    }

    /// The shortest limit with which it may start, if that can be shorter than its own.
    pub fn least_time(&self) -> Option<Seconds> {
        let must_get_a_limit = || {
            self.request.time_limit.length().is_none()
                && self.all_rules().any(|rule| rule.extent.is_in_minutes())
                && self.all_rules().all(|rule| rule.resource != Resource::Time)
        };
        self.request.min_time.or_else(|| must_get_a_limit().then_some(MINUTE))
    }

    pub fn with_time_limit(&self, limit: Seconds) -> Self {
        let mut shorter = self.clone();
        shorter.request.time_limit = TimeLimit::Of(limit);
        shorter
    }

    pub fn without(&self, nodes: impl Iterator<Item = NodeId>) -> Self {
        let mut narrower = self.clone();
        for id in nodes {
            narrower.request.excluded_nodes.push(self.node(id).name().into());
            narrower.excluded.push(id);
        }
        narrower.excluded.sort();
        narrower
    }

    pub fn node(&self, id: NodeId) -> &'a NodeRecord {
        self.state.ledger().node(id)
    }

    pub fn requires(&self, id: NodeId) -> bool {
        self.required.binary_search(&Some(id)).is_ok()
    }

    pub fn excludes(&self, id: NodeId) -> bool {
        self.excluded.binary_search(&id).is_ok()
    }

    /// Whether the node has the features and the name that this task group asks for.
    pub fn suits(&self, group: usize, node: &NodeRecord) -> bool {
        let hosts = &self.request.task_groups()[group].hosts;
        self.has_features(group, node)
            && (hosts.is_empty() || hosts.iter().any(|pattern| hostlist::matches(pattern, node.name())))
    }

    pub fn has_features(&self, group: usize, node: &NodeRecord) -> bool {
        self.features[group].are_met_by(&node.group.features) && self.lack_of(node).is_none()
    }

    /// What its features say of its nodes together. Only a job of one group can.
    pub fn features_of_job(&self) -> Option<&Features> {
        if let [only] = &self.features[..] { only.is_of_job().then_some(only) } else { None }
    }

    /// The same, if it named these nodes too.
    pub fn requiring(&self, nodes: &[NodeId]) -> Self {
        let mut stricter = self.clone();
        stricter.required.extend(nodes.iter().copied().map(Some));
        stricter.required.sort();
        stricter.required.dedup();
        stricter
    }

    /// Whether the nodes that it names are all that it can have.
    pub fn names_all_its_nodes(&self) -> bool {
        matches!(self.request.task_groups(), [only] if self.required.len() as u64 >= *only.node_counts().end())
    }

    /// The most tasks among which its totals are shared out.
    pub fn most_tasks(&self) -> u64 {
        match self.request.task_groups() {
            [only] if only.tasks == 0 => only.node_counts().end() * u64::from(only.tasks_per_node.max(1)),
            _ => self.request.least().tasks,
        }
    }

    /// By how many nodes and then tasks it may exceed its least. Several groups may spread from one node on.
    pub fn most_growth(&self) -> u64 {
        let [only] = self.request.task_groups() else { return self.request.least().tasks - 1 };
        let (least_nodes, most_nodes) = only.node_counts().into_inner();
        most_nodes.saturating_sub(least_nodes) + u64::from(only.max_tasks.saturating_sub(only.tasks))
    }

    /// The same with narrower ranges.
    pub fn grown_by_at_most(&self, growth: u64) -> Self {
        let mut narrower = self.clone();
        if let [only] = &mut narrower.request.groups[..] {
            let (least_nodes, most_nodes) = only.node_counts().into_inner();
            let more_nodes = growth.min(most_nodes.saturating_sub(least_nodes));
            only.max_nodes = (least_nodes + more_nodes) as u32;
            only.max_tasks = only.max_tasks.min(only.tasks.saturating_add((growth - more_nodes) as u32));
        } else {
            narrower.node_cap = 1 + growth;
        }
        narrower
    }

    /// The most nodes that the partition lets one job have.
    pub fn most_nodes(&self, partition: &str) -> u64 {
        let limit = self.state.config().partition(partition).map_or(0, |partition| partition.max_nodes);
        if limit == 0 || self.has_flag(QosFlag::OverPartitionMaxNodes) {
            self.node_cap
        } else {
            self.node_cap.min(limit.into())
        }
    }

    /// The partitions that it names, apart from those that start no jobs.
    pub fn open_partitions(&self) -> impl Iterator<Item = &PartitionName> {
        let starts_jobs = |it: &Partition| matches!(it.state, PartitionState::Up | PartitionState::Drain);
        let is_open = move |it: &Partition| starts_jobs(it) && self.tier.is_none_or(|tier| it.policy.tier() == tier);
        let names = self.request.partitions.iter();
        names.filter(move |name| self.state.config().partition(name).is_some_and(is_open))
    }

    pub fn needs_licences(&self) -> bool {
        !self.licences.is_empty()
    }

    pub fn licences(&self, whole_job: Portion) -> Amounts {
        let mut counts = BTreeMap::new();
        for demand in &self.licences {
            let count: &mut u64 = counts.entry(demand.resource.clone()).or_default();
            *count = demand.amount_for(whole_job).max(*count);
        }
        counts.retain(|_, count| *count > 0);
        Amounts { counters: counts, ..Amounts::default() }
    }

    /// When it would end at the latest, if it started then.
    pub fn end(&self, start: Moment) -> Moment {
        timeline::end(&self.request, start)
    }
}
