//! The ledger: which attempt holds which CPUs, bytes, GPUs and licences.
//!
//! All use is derived from the attempts, so nothing can leak, and `admit` is the one gate through
//! which anything is allocated.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use rota_proto::hostlist::natural_order;
use rota_proto::log::NodeStatus;
use rota_proto::request::Amounts;
use rota_proto::units::{MIB, counted};
use rota_proto::{Allocation, AttemptId, Config, Liveness, NodeFacts, NodeGroup, Share};

use crate::jobs::Entry;
use crate::{Attempt, Payer};

/// A node's position in natural order. It holds for one configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub usize);

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub status: Arc<NodeStatus>,
    /// As configured, without the names.
    pub kind: Arc<NodeGroup>,
    pub size: Amounts,
    /// What it lacks of that size, in words. It gets no job until the machine or the configuration is mended.
    pub shortfall: Option<String>,
    pub free: Amounts,
    pub used: Amounts,
    pub used_cpus: BTreeSet<u32>,
    pub used_gpus: BTreeSet<u32>,
    /// Each with the position of its share of this node.
    pub attempts: OrdMap<AttemptId, usize>,
}

/// What one user or account has running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub jobs: u64,
    pub cpus: u64,
    pub gpus: u64,
    /// The sum of every CPU's start time, from which the use so far follows.
    start_sum_ms: u128,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    nodes: Vector<Arc<Node>>,
    layout: Arc<Layout>,
    attempts: OrdMap<AttemptId, Arc<Attempt>>,
    licences: OrdMap<String, u64>,
    loads: OrdMap<Payer, Load>,
    /// Each uid, with the nodes whose facts say that it has no account there.
    unknown_users: OrdSet<(u32, NodeId)>,
}

#[derive(Debug, Default, PartialEq)]
struct Layout {
    ids: BTreeMap<String, NodeId>,
    partitions: BTreeMap<String, Vec<NodeId>>,
}

impl Node {
    fn new(status: Arc<NodeStatus>, kind: Arc<NodeGroup>) -> Self {
        let (size, free, used, used_cpus, used_gpus, attempts) = Default::default();
        let mut node = Self { status, kind, size, shortfall: None, free, used, used_cpus, used_gpus, attempts };
        node.measure();
        node
    }

    pub fn name(&self) -> &str {
        &self.status.name
    }

    pub fn takes_jobs(&self) -> bool {
        self.is_sound() && self.status.loan.is_none()
    }

    /// Whether nothing but a loan keeps jobs off it.
    pub fn is_sound(&self) -> bool {
        self.status.liveness() == Liveness::Up && self.status.drain.is_none() && self.unfitness().is_none()
    }

    /// What keeps jobs off it for as long as it lasts, and needs no `rota resume`.
    pub fn unfitness(&self) -> Option<&str> {
        let is_unchecked = self.status.facts().awaits_health_check;
        self.shortfall.as_deref().or(is_unchecked.then_some("its first health check is running"))
    }

    pub fn knows_user(&self, uid: u32) -> bool {
        !self.status.facts().unknown_users.contains(&uid)
    }

    pub fn amounts_of(&self, share: &Share) -> Amounts {
        let mut amounts = Amounts { cpus: share.cpus.len() as u64, memory: share.memory_bytes, ..Amounts::default() };
        share.counters.iter().for_each(|(name, &amount)| amounts.add_counter(name, amount));
        for &gpu in &share.gpus {
            amounts.add_gpu(self.kind.gpus.get(gpu as usize).map_or("", String::as_str));
        }
        amounts
    }

    fn measure(&mut self) {
        let smaller = |a: u64, b: u64| if a == 0 || b == 0 { a.max(b) } else { a.min(b) };
        let (kind, facts) = (&self.kind, self.status.facts());
        let declared_or = |declared: u64, found: u64| if declared > 0 { declared } else { found };
        let (cpus, memory) = match facts.hardware {
            Some(hardware) => (
                declared_or(kind.cpus.into(), facts.cpus.into()),
                declared_or(kind.memory_bytes, facts.memory_bytes.saturating_sub(hardware.system_memory_bytes)),
            ),
            None => (smaller(kind.cpus.into(), facts.cpus.into()), smaller(kind.memory_bytes, facts.memory_bytes)),
        };
        self.size = Amounts { cpus, memory, ..Amounts::default() };
        self.shortfall = shortfall(kind, facts);
        kind.counters.iter().for_each(|(name, &amount)| self.size.add_counter(name, amount));
        kind.gpus.iter().for_each(|gpu| self.size.add_gpu(gpu));
        self.recount();
    }

    fn recount(&mut self) {
        self.free = self.size.clone();
        self.free.subtract(&self.used);
    }

    fn admit(&self, share: &Share) -> Result<(), &'static str> {
        let are_free = |ids: &[u32], used: &BTreeSet<u32>, count: u64| {
            ids.is_sorted_by(|a, b| a < b) && ids.iter().all(|id| u64::from(*id) < count && !used.contains(id))
        };
        if !self.takes_jobs() || share.boot_id != self.status.facts().boot_id {
            Err("is not in service")
        } else if share.cpus.is_empty() || !are_free(&share.cpus, &self.used_cpus, self.size.cpus) {
            Err("does not have those CPUs free")
        } else if !are_free(&share.gpus, &self.used_gpus, self.kind.gpus.len() as u64) {
            Err("does not have those GPUs free")
        } else if !self.free.covers(&self.amounts_of(share)) {
            Err("does not have that much free")
        } else {
            Ok(())
        }
    }

    fn enter(&mut self, id: AttemptId, position: usize, share: &Share, entry: Entry) {
        let amounts = self.amounts_of(share);
        if entry == Entry::Add {
            self.attempts.insert(id, position);
            self.used.add(&amounts);
            self.used_cpus.extend(&share.cpus);
            self.used_gpus.extend(&share.gpus);
        } else {
            self.attempts.remove(&id);
            self.used.subtract(&amounts);
            share.cpus.iter().for_each(|cpu| _ = self.used_cpus.remove(cpu));
            share.gpus.iter().for_each(|gpu| _ = self.used_gpus.remove(gpu));
        }
        self.recount();
    }
}

fn shortfall(declared: &NodeGroup, found: &NodeFacts) -> Option<String> {
    let (gpus, mut lacks) = (found.hardware?.gpus as usize, Vec::new());
    if found.cpus < declared.cpus {
        lacks.push(format!("{} of the {} declared", counted(found.cpus, "CPU"), declared.cpus));
    }
    if found.memory_bytes < declared.memory_bytes {
        // In MiB, since rounded sizes could look the same.
        let (found, declared) = (found.memory_bytes / MIB, declared.memory_bytes.div_ceil(MIB));
        lacks.push(format!("{found}M of memory of the {declared}M declared"));
    }
    if gpus < declared.gpus.len() {
        lacks.push(format!("{} of the {} declared", counted(gpus, "GPU"), declared.gpus.len()));
    }
    (!lacks.is_empty()).then(|| format!("it has {}", lacks.join(", and ")))
}

impl Load {
    pub fn cpu_ms(&self, now_ms: u64) -> u128 {
        (u128::from(self.cpus) * u128::from(now_ms)).saturating_sub(self.start_sum_ms)
    }

    pub fn add(&mut self, allocation: &Allocation) {
        self.enter(allocation, Entry::Add);
    }

    fn enter(&mut self, allocation: &Allocation, entry: Entry) {
        let (cpus, gpus) = (allocation.cpus(), allocation.gpus());
        let start_sum = u128::from(cpus) * u128::from(allocation.started_ms);
        self.start_sum_ms = match entry {
            Entry::Add => self.start_sum_ms + start_sum,
            Entry::Remove => self.start_sum_ms - start_sum,
        };
        self.jobs = entry.applied_to(self.jobs, 1);
        self.cpus = entry.applied_to(self.cpus, cpus);
        self.gpus = entry.applied_to(self.gpus, gpus);
    }
}

impl Ledger {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().map(Arc::as_ref)
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }

    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.layout.ids.get(name).copied()
    }

    pub fn node_named(&self, name: &str) -> Option<&Node> {
        self.node_id(name).map(|id| self.node(id))
    }

    pub fn partition(&self, name: &str) -> &[NodeId] {
        self.layout.partitions.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn attempt(&self, id: AttemptId) -> Option<&Arc<Attempt>> {
        self.attempts.get(&id)
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Arc<Attempt>> {
        self.attempts.values()
    }

    /// An attempt of the same job before `id` that has not been shown dead.
    pub fn attempt_before(&self, id: AttemptId) -> Option<&Arc<Attempt>> {
        self.attempts.get_next(&AttemptId { attempt: 0, ..id }).filter(|(found, _)| **found < id).map(|(_, it)| it)
    }

    /// The nodes on which this user has no account.
    pub fn nodes_without(&self, uid: u32) -> impl Iterator<Item = &Node> {
        self.unknown_users.range((uid, NodeId(0))..=(uid, NodeId(usize::MAX))).map(|&(_, id)| self.node(id))
    }

    pub fn licences_used(&self, name: &str) -> u64 {
        self.licences.get(name).copied().unwrap_or(0)
    }

    pub fn load(&self, payer: &Payer) -> Load {
        self.loads.get(payer).copied().unwrap_or_default()
    }

    /// The same nodes and attempts under another configuration.
    pub(crate) fn reconfigured(&self, config: &Config) -> Self {
        let mut nodes = Vec::new();
        for group in &config.nodes {
            let kind = Arc::new(NodeGroup { names: Vec::new(), ..group.clone() });
            for name in &group.names {
                let unheard_of = || Arc::new(NodeStatus { name: name.clone(), ..NodeStatus::default() });
                let status = self.node_named(name).map_or_else(unheard_of, |node| node.status.clone());
                nodes.push(Arc::new(Node::new(status, kind.clone())));
            }
        }
        nodes.sort_by(|a, b| natural_order(a.name(), b.name()));
        let ids: BTreeMap<_, _> = nodes.iter().enumerate().map(|(i, node)| (node.name().into(), NodeId(i))).collect();
        let partitions = config.partitions.iter().map(|partition| {
            let members: OrdSet<NodeId> = match partition.all_nodes {
                true => ids.values().copied().collect(),
                false => partition.nodes.iter().filter_map(|name| ids.get(name).copied()).collect(),
            };
            (partition.name.clone(), members.into_iter().collect())
        });
        let layout = Arc::new(Layout { partitions: partitions.collect(), ids });
        let mut unknown_users = OrdSet::new();
        for (position, node) in nodes.iter().enumerate() {
            unknown_users.extend(node.status.facts().unknown_users.iter().map(|&uid| (uid, NodeId(position))));
        }
        let mut ledger = Self { nodes: nodes.into(), layout, unknown_users, ..Self::default() };
        self.attempts().for_each(|attempt| ledger.insert(Attempt::clone(attempt)));
        ledger
    }

    pub(crate) fn edit_status(&mut self, id: NodeId, edit: impl FnOnce(&mut NodeStatus)) {
        let node = Arc::make_mut(&mut self.nodes[id.0]);
        for &uid in &node.status.facts().unknown_users {
            self.unknown_users.remove(&(uid, id));
        }
        edit(Arc::make_mut(&mut node.status));
        self.unknown_users.extend(node.status.facts().unknown_users.iter().map(|&uid| (uid, id)));
        node.measure();
    }

    /// Whether all of `allocation` is free.
    pub(crate) fn admit(&self, allocation: &Allocation, config: &Config) -> Result<(), String> {
        let mut seen = BTreeSet::new();
        for share in &allocation.shares {
            let node = self.node_named(&share.node).ok_or("does not exist");
            let once = node.and_then(|node| seen.insert(&share.node).then_some(node).ok_or("is named twice"));
            once.and_then(|node| node.admit(share)).map_err(|problem| format!("node {} {problem}", share.node))?;
        }
        for (name, &count) in &allocation.licences {
            if count.saturating_add(self.licences_used(name)) > config.licences.get(name).copied().unwrap_or(0) {
                return Err(format!("too few {name} licences are free"));
            }
        }
        if seen.is_empty() { Err("it has no nodes".into()) } else { Ok(()) }
    }

    pub(crate) fn insert(&mut self, attempt: Attempt) {
        for (position, _) in attempt.held_shares() {
            self.enter_share(&attempt, position, Entry::Add);
        }
        self.enter_licences(&attempt, Entry::Add);
        if !attempt.progress.abandoned {
            self.enter_load(&attempt, Entry::Add);
        }
        self.attempts.insert(attempt.id, Arc::new(attempt));
    }

    /// For changes that leave what it holds as it is.
    pub(crate) fn attempt_mut(&mut self, id: AttemptId) -> Option<&mut Attempt> {
        self.attempts.get_mut(&id).map(Arc::make_mut)
    }

    pub(crate) fn release_share(&mut self, id: AttemptId, position: usize) {
        let Some(attempt) = self.attempts.get(&id).cloned() else { return };
        self.enter_share(&attempt, position, Entry::Remove);
        drop(attempt);
        if let Some(attempt) = self.attempt_mut(id) {
            attempt.progress.released[position] = true;
        }
    }

    /// Parts an attempt from its job, and drops it once no node holds any of it.
    pub(crate) fn abandon(&mut self, id: AttemptId) {
        let Some(attempt) = self.attempts.get(&id).cloned() else { return };
        if !attempt.progress.abandoned {
            self.enter_load(&attempt, Entry::Remove);
        }
        if attempt.held_shares().next().is_none() {
            self.enter_licences(&attempt, Entry::Remove);
            self.attempts.remove(&id);
        } else if let Some(attempt) = self.attempt_mut(id) {
            attempt.progress.abandoned = true;
        }
    }

    fn enter_share(&mut self, attempt: &Attempt, position: usize, entry: Entry) {
        let share = &attempt.allocation.shares[position];
        if let Some(id) = self.node_id(&share.node) {
            Arc::make_mut(&mut self.nodes[id.0]).enter(attempt.id, position, share, entry);
        }
    }

    fn enter_licences(&mut self, attempt: &Attempt, entry: Entry) {
        for (name, &count) in &attempt.allocation.licences {
            entry.in_count(&mut self.licences, name.clone(), count);
        }
    }

    fn enter_load(&mut self, attempt: &Attempt, entry: Entry) {
        for payer in Payer::all_of(&attempt.class) {
            let mut load = self.load(&payer);
            load.enter(&attempt.allocation, entry);
            if load.jobs == 0 {
                self.loads.remove(&payer)
            } else {
                self.loads.insert(payer, load)
            };
        }
    }
}
