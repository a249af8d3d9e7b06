//! The ledger: which attempt holds which CPUs, bytes, GPUs and licences.
//!
//! All use is derived from the attempts, so nothing can leak, and `admit` is the one gate through which anything is
//! allocated.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use rota_model::hostlist::natural_order;
use rota_model::{Allocation, AttemptId, BitSet, Config, JobId, Moment, NodeGroup, PartitionName, Share, Uid};

use super::{NodeRecord, NodeStatus, Switches};
use crate::indexing::Indexing;
use crate::{Attempt, AttemptState, JobRefused};

/// A node's position in natural order. It holds for one configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub usize);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    nodes: Vector<Arc<NodeRecord>>,
    layout: Arc<Layout>,
    attempts: OrdMap<AttemptId, Arc<Attempt>>,
    suspended: OrdSet<AttemptId>,
    grace_ends: OrdSet<(Moment, AttemptId)>,
    licences: OrdMap<String, u64>,
    /// Each uid, with the nodes whose facts say that it has no account there.
    unknown_users: OrdSet<(Uid, NodeId)>,
    /// How many shares keep other users off their nodes.
    private_shares: usize,
}

#[derive(Debug, Default, PartialEq)]
struct Layout {
    ids: BTreeMap<String, NodeId>,
    partitions: BTreeMap<PartitionName, Vec<NodeId>>,
    switches: Switches,
}

impl Ledger {
    pub fn nodes(&self) -> impl Iterator<Item = &NodeRecord> {
        self.nodes.iter().map(Arc::as_ref)
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn node(&self, id: NodeId) -> &NodeRecord {
        &self.nodes[id.0]
    }

    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.layout.ids.get(name).copied()
    }

    pub fn node_named(&self, name: &str) -> Option<&NodeRecord> {
        self.node_id(name).map(|id| self.node(id))
    }

    pub fn partition(&self, name: &str) -> &[NodeId] {
        self.layout.partitions.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn switches(&self) -> &Switches {
        &self.layout.switches
    }

    pub fn has_private_shares(&self) -> bool {
        self.private_shares > 0
    }

    /// The attempts on a node, each with what it keeps from other jobs there.
    pub fn holders<'a>(&'a self, node: &'a NodeRecord) -> impl Iterator<Item = (&'a Attempt, Cow<'a, Share>)> {
        node.attempts.iter().map(|(&id, &position)| (&**self.known(id), self.known(id).held_of(position)))
    }

    /// The CPUs in use that a job of this partition may share, if it puts up with so many jobs on each.
    pub fn joinable_cpus(&self, node: &NodeRecord, partition: &PartitionName, jobs_per_cpu: u32) -> BitSet {
        if jobs_per_cpu < 2 {
            return BitSet::default();
        }
        let mut joinable = node.used_cpus.clone();
        for (attempt, share) in self.holders(node) {
            let most =
                if attempt.allocation.partition == *partition { jobs_per_cpu.min(share.jobs_per_cpu) } else { 1 };
            let is_full = |cpu: &u32| 1 + node.shared_cpus.get(cpu).copied().unwrap_or(0) >= most;
            joinable = joinable.without(&share.cpus.iter().filter(is_full).collect());
        }
        joinable
    }

    /// The attempts of other users that cannot be beside a job of this one's. A suspended job has given way.
    pub fn strangers<'a>(
        &'a self,
        node: &'a NodeRecord,
        user: Uid,
        is_for_one_user: bool,
    ) -> impl Iterator<Item = &'a Attempt> {
        let holders = (is_for_one_user || node.private_shares > 0).then(|| self.holders(node)).into_iter().flatten();
        let is_in_the_way = move |(attempt, share): &(&Attempt, Cow<Share>)| {
            attempt.class.user.uid != user && !share.cpus.is_empty() && (is_for_one_user || share.is_for_one_user)
        };
        holders.filter(is_in_the_way).map(|(attempt, _)| attempt)
    }

    pub fn attempt(&self, id: AttemptId) -> Option<&Arc<Attempt>> {
        self.attempts.get(&id)
    }

    /// For an id that comes from a node's record, or from a job that runs.
    pub(crate) fn known(&self, id: AttemptId) -> &Arc<Attempt> {
        self.attempt(id).expect("nodes and running jobs name only attempts that exist")
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Arc<Attempt>> {
        self.attempts.values()
    }

    pub fn suspended(&self) -> impl Iterator<Item = &Arc<Attempt>> {
        self.suspended.iter().map(|&id| self.known(id))
    }

    pub(crate) fn next_grace_end(&self) -> Option<(Moment, AttemptId)> {
        self.grace_ends.get_min().copied()
    }

    pub fn attempt_count(&self) -> usize {
        self.attempts.len()
    }

    /// An attempt of the same job before `id` that has not been shown dead.
    pub fn attempt_before(&self, id: AttemptId) -> Option<&Arc<Attempt>> {
        self.attempts.range(AttemptId { attempt: 0, ..id }..id).next().map(|(_, attempt)| attempt)
    }

    pub(crate) fn latest_attempt(&self, job: JobId) -> Option<AttemptId> {
        let (&id, _) = self.attempts.get_prev(&AttemptId { job, attempt: u32::MAX })?;
        (id.job == job).then_some(id)
    }

    /// The nodes on which this user has no account.
    pub fn nodes_without(&self, uid: Uid) -> impl Iterator<Item = &NodeRecord> {
        self.unknown_users.range((uid, NodeId(0))..=(uid, NodeId(usize::MAX))).map(|&(_, id)| self.node(id))
    }

    pub fn licences_used(&self, name: &str) -> u64 {
        self.licences.get(name).copied().unwrap_or(0)
    }

    /// The same nodes and attempts under another configuration.
    pub(crate) fn reconfigured(&self, config: &Config) -> Self {
        let mut nodes = Vec::new();
        for group in &config.nodes {
            let nameless = Arc::new(NodeGroup { names: Vec::new(), ..group.clone() });
            for name in &group.names {
                let never_seen = || NodeStatus::never_seen(name.clone()).into();
                let status = self.node_named(name).map_or_else(never_seen, |node| node.status.clone());
                nodes.push(Arc::new(NodeRecord::new(status, nameless.clone())));
            }
        }
        nodes.sort_by(|a, b| natural_order(a.name(), b.name()));
        let ids: BTreeMap<_, _> = nodes.iter().enumerate().map(|(i, node)| (node.name().into(), NodeId(i))).collect();
        let partitions = config.partitions.iter().map(|partition| {
            let members: BTreeSet<NodeId> = match partition.all_nodes {
                true => ids.values().copied().collect(),
                false => partition.nodes.iter().filter_map(|name| ids.get(name).copied()).collect(),
            };
            (partition.name.clone(), members.into_iter().collect())
        });
        let switches = Switches::new(&config.network, nodes.iter().map(|node| node.name()));
        let layout = Arc::new(Layout { partitions: partitions.collect(), ids, switches });
        let mut ledger = Self { nodes: nodes.into(), layout, ..Self::default() };
        (0..ledger.node_count()).for_each(|position| ledger.index_unknown_users(NodeId(position), Indexing::Add));
        self.attempts().for_each(|attempt| ledger.insert(Attempt::clone(attempt)));
        ledger
    }

    pub(crate) fn edit_status(&mut self, id: NodeId, edit: impl FnOnce(&mut NodeStatus)) {
        self.index_unknown_users(id, Indexing::Remove);
        let node = Arc::make_mut(&mut self.nodes[id.0]);
        edit(Arc::make_mut(&mut node.status));
        node.measure();
        self.index_unknown_users(id, Indexing::Add);
    }

    /// Whether all of `allocation` is free for this user, where the cluster has these licences.
    pub(crate) fn admit(
        &self,
        allocation: &Allocation,
        user: Uid,
        licences: &BTreeMap<String, u64>,
    ) -> Result<(), JobRefused> {
        let mut seen = BTreeSet::new();
        for share in &allocation.shares {
            let name = &share.node;
            let node = self.node_named(name).ok_or_else(|| JobRefused::UnknownNode { name: name.clone() })?;
            if !seen.insert(name) {
                return Err(JobRefused::NodeNamedTwice { name: name.clone() });
            }
            let joinable = self.joinable_cpus(node, &allocation.partition, share.jobs_per_cpu);
            node.admit(share, &joinable)?;
            if self.strangers(node, user, share.is_for_one_user).next().is_some() {
                return Err(JobRefused::NodeFull { name: name.clone() });
            }
        }
        for (name, &count) in &allocation.licences {
            if count.saturating_add(self.licences_used(name)) > licences.get(name).copied().unwrap_or(0) {
                return Err(JobRefused::LicencesTaken { name: name.clone() });
            }
        }
        if seen.is_empty() { Err(JobRefused::NoNodes {}) } else { Ok(()) }
    }

    pub(crate) fn insert(&mut self, attempt: Attempt) {
        for (position, _) in attempt.held_shares() {
            self.index_share(&attempt, position, Indexing::Add);
        }
        self.index_licences(&attempt, Indexing::Add);
        self.index_state(&attempt, Indexing::Add);
        self.attempts.insert(attempt.id, Arc::new(attempt));
    }

    /// For changes that leave its state, and what it holds, as they are.
    pub(crate) fn attempt_mut(&mut self, id: AttemptId) -> &mut Attempt {
        Arc::make_mut(self.attempts.get_mut(&id).expect("only an attempt that exists is changed"))
    }

    pub(crate) fn set_state(&mut self, id: AttemptId, state: AttemptState) {
        self.index_state(&self.known(id).clone(), Indexing::Remove);
        self.attempt_mut(id).state = state;
        self.index_state(&self.known(id).clone(), Indexing::Add);
    }

    /// Frees the share's CPUs.
    pub(crate) fn pause_share(&mut self, id: AttemptId, position: usize) {
        self.index_share(&self.known(id).clone(), position, Indexing::Remove);
        self.attempt_mut(id).paused.insert(position as u32);
        self.index_share(&self.known(id).clone(), position, Indexing::Add);
    }

    /// Whether a suspended attempt could have its CPUs of this share again, beside the jobs that run there now.
    pub fn can_take_back(&self, attempt: &Attempt, share: &Share) -> bool {
        let Some(node) = self.node_named(&share.node) else { return false };
        let joinable = self.joinable_cpus(node, &attempt.allocation.partition, share.jobs_per_cpu);
        share.cpus.without(&joinable).is_disjoint(&node.used_cpus)
            && self.strangers(node, attempt.class.user.uid, share.is_for_one_user).next().is_none()
    }

    /// Gives a suspended attempt its own CPUs again, if it can have them all.
    pub(crate) fn take_cpus_back(&mut self, id: AttemptId) -> Result<(), JobRefused> {
        let before = self.known(id).clone();
        let positions = || before.paused.iter().map(|position| position as usize);
        for share in positions().map(|position| &before.allocation.shares[position]) {
            if !self.can_take_back(&before, share) {
                return Err(JobRefused::CpusTaken { name: share.node.clone() });
            }
        }
        self.attempt_mut(id).paused = Default::default();
        let after = self.known(id).clone();
        for position in positions() {
            self.index_share(&before, position, Indexing::Remove);
            self.index_share(&after, position, Indexing::Add);
        }
        Ok(())
    }

    pub(crate) fn release_share(&mut self, id: AttemptId, position: usize) {
        self.index_share(&self.known(id).clone(), position, Indexing::Remove);
        self.attempt_mut(id).released.insert(position as u32);
    }

    /// Parts an attempt from its job, and drops it once no node holds any of it.
    pub(crate) fn remove_or_abandon(&mut self, id: AttemptId) {
        let attempt = self.known(id).clone();
        if attempt.held_shares().next().is_some() {
            self.attempt_mut(id).abandon();
        } else {
            self.index_licences(&attempt, Indexing::Remove);
            self.attempts.remove(&id);
        }
    }

    fn index_state(&mut self, attempt: &Attempt, indexing: Indexing) {
        match attempt.state {
            AttemptState::Suspended(..) => indexing.in_set(&mut self.suspended, attempt.id),
            AttemptState::Warned(_, grace) => indexing.in_set(&mut self.grace_ends, (grace.until, attempt.id)),
            _ => {}
        }
    }

    fn index_unknown_users(&mut self, id: NodeId, indexing: Indexing) {
        for &uid in self.nodes[id.0].status.unknown_users() {
            indexing.in_set(&mut self.unknown_users, (uid, id));
        }
    }

    fn index_share(&mut self, attempt: &Attempt, position: usize, indexing: Indexing) {
        let share = &*attempt.held_of(position);
        // A proposed configuration may lack the node. It is then refused.
        if let Some(id) = self.node_id(&share.node) {
            Arc::make_mut(&mut self.nodes[id.0]).index_share(attempt.id, position, share, indexing);
            match indexing {
                Indexing::Add => self.private_shares += usize::from(share.is_for_one_user),
                Indexing::Remove => self.private_shares -= usize::from(share.is_for_one_user),
            }
        }
    }

    fn index_licences(&mut self, attempt: &Attempt, indexing: Indexing) {
        for (name, &count) in &attempt.allocation.licences {
            indexing.in_count(&mut self.licences, name.clone(), count);
        }
    }
}
