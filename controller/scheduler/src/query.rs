//! A request in the form that the stages work on: its names looked up, and its licences set apart.

use std::collections::BTreeMap;

use rota_model::features::Features;
use rota_model::request::Portion;
use rota_model::{Amounts, Bytes, Demand, Moment, Partition, PartitionName, PartitionState, Request, hostlist};
use rota_state::{Class, NodeId, NodeRecord, State};

use crate::timeline;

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
    ignores_memory: bool,
    /// Set while several groups are tried on fewer nodes.
    node_cap: u64,
}

impl<'a> Query<'a> {
    pub fn new(state: &'a State, request: &Request) -> Self {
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
        Self { state, licences, features, required, excluded, request, ignores_memory, node_cap: u64::MAX }
    }

    /// What the job takes of `node`, as [`Request::need`] says. Memory that is not scheduled only has to exist.
    pub fn need(&self, tasks: &[u32], of_tasks: u64, node: &NodeRecord) -> Amounts {
        let mut need = self.request.need(tasks, of_tasks, &node.size);
        if self.ignores_memory && need.memory <= node.size.memory {
            need.memory = Bytes(0);
        }
        need
    }

    /// Its request, away from the nodes on which its owner has no account.
    pub fn of_class(state: &'a State, class: &Class) -> Self {
        let mut closed = state.ledger().nodes_without(class.user.uid).map(|node| node.name().to_owned()).peekable();
        if closed.peek().is_none() {
            return Self::new(state, &class.request);
        }
        let mut request = class.request.clone();
        request.excluded_nodes.extend(closed);
        Self::new(state, &request)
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
        self.features[group].are_met_by(&node.group.features)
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
        if limit == 0 { self.node_cap } else { self.node_cap.min(limit.into()) }
    }

    /// The partitions that it names, apart from those that start no jobs.
    pub fn open_partitions(&self) -> impl Iterator<Item = &PartitionName> {
        let starts_jobs = |it: &Partition| matches!(it.state, PartitionState::Up | PartitionState::Drain);
        let names = self.request.partitions.iter();
        names.filter(move |name| self.state.config().partition(name).is_some_and(starts_jobs))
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
