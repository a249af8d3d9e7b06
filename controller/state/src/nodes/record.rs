//! The record of one node: its shape, its status, and which of its CPUs and GPUs are taken.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use rota_model::{Amounts, AttemptId, BitSet, Drain, Liveness, Loan, Moment, NodeFacts, NodeGroup, Shape, Share};
use rota_model::{Power, PowerRequest, Sharing, Shortfall, Topology, Uid};

use super::shape::{shape, shortfall, topology};
use crate::JobRefused;
use crate::indexing::Indexing;

#[derive(Clone, Debug, PartialEq)]
pub struct NodeRecord {
    pub status: Arc<NodeStatus>,
    /// As configured, without the names.
    pub group: Arc<NodeGroup>,
    /// From the configuration and the agent's facts.
    pub shape: Arc<Shape>,
    /// While it has one, it gets no job.
    pub shortfall: Option<Shortfall>,
    pub size: Amounts,
    pub free: Amounts,
    pub used: Amounts,
    pub used_cpus: BitSet,
    pub used_gpus: BitSet,
    /// The CPUs that have more than one job, each with how many more.
    pub shared_cpus: BTreeMap<u32, u32>,
    /// How many of its jobs keep other users' away.
    pub private_shares: u32,
    /// Each with the position of its share of this node.
    pub attempts: OrdMap<AttemptId, usize>,
}

/// What is stored of a node. The rest follows from the configuration and the attempts.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeStatus {
    pub name: String,
    pub liveness: Liveness,
    pub drain: Option<Drain>,
    /// `None` until its agent has connected.
    pub facts: Option<NodeFacts>,
    pub loan: Option<Loan>,
    pub sharing: Option<Sharing>,
    /// When its last loan ended.
    pub reclaimed: Option<Moment>,
    pub power: Option<Power>,
    pub power_request: Option<PowerRequest>,
}

impl NodeStatus {
    pub fn never_seen(name: String) -> Self {
        let (liveness, power, power_request) = (Liveness::Unknown, None, None);
        Self {
            name,
            liveness,
            drain: None,
            facts: None,
            loan: None,
            sharing: None,
            reclaimed: None,
            power,
            power_request,
        }
    }

    /// Jobs' owners that have no account there.
    pub fn unknown_users(&self) -> &[Uid] {
        self.facts.as_ref().map_or(&[], |facts| &facts.unknown_users)
    }
}

impl NodeRecord {
    pub(super) fn new(status: Arc<NodeStatus>, group: Arc<NodeGroup>) -> Self {
        let (shape, shortfall, size, free, used, used_cpus, used_gpus) = Default::default();
        let (shared_cpus, private_shares, attempts) = Default::default();
        let mut node = Self {
            status,
            group,
            shape,
            shortfall,
            size,
            free,
            used,
            used_cpus,
            used_gpus,
            shared_cpus,
            private_shares,
            attempts,
        };
        node.measure();
        node
    }

    pub fn name(&self) -> &str {
        &self.status.name
    }

    /// Empty until its agent has connected.
    pub fn boot_id(&self) -> &str {
        self.status.facts.as_ref().map_or("", |facts| &facts.boot_id)
    }

    pub fn takes_jobs(&self) -> bool {
        self.is_sound() && self.status.loan.is_none()
    }

    pub fn is_idle(&self) -> bool {
        self.takes_jobs() && self.attempts.is_empty()
    }

    /// Whether nothing but a loan keeps jobs off it.
    pub fn is_sound(&self) -> bool {
        let is_fit = self.shortfall.is_none() && !self.awaits_health_check();
        self.status.liveness == Liveness::Up && self.status.drain.is_none() && is_fit && !self.is_closed_for_power()
    }

    pub fn awaits_health_check(&self) -> bool {
        self.status.facts.as_ref().is_some_and(|facts| facts.awaits_health_check)
    }

    pub fn knows_user(&self, uid: Uid) -> bool {
        !self.status.unknown_users().contains(&uid)
    }

    pub fn free_cpus(&self) -> BitSet {
        self.shape.cpus.without(&self.used_cpus)
    }

    pub fn free_gpus(&self) -> BitSet {
        self.shape.all_gpus().without(&self.used_gpus)
    }

    pub fn amounts_of(&self, share: &Share) -> Amounts {
        let mut amounts = Amounts { cpus: share.cpus.len() as u64, memory: share.memory, ..Amounts::default() };
        share.counters.iter().for_each(|(name, &amount)| amounts.add_counter(name, amount));
        share.gpus.iter().for_each(|gpu| amounts.add_gpu(self.shape.gpu_kind(gpu)));
        amounts
    }

    /// The topology that it takes once its jobs, whose CPUs are numbered by another, have ended.
    pub fn next_topology(&self) -> Option<Topology> {
        topology(&self.group, self.status.facts.as_ref())
    }

    /// `joinable` are the CPUs of other jobs that this one may share.
    pub(super) fn admit(&self, share: &Share, joinable: &BitSet) -> Result<(), JobRefused> {
        let name = || share.node.clone();
        let own_cpus = share.cpus.without(joinable);
        if !self.takes_jobs() || share.boot_id != self.boot_id() || share.topology != self.shape.topology {
            Err(JobRefused::NodeOutOfService { name: name() })
        } else if share.cpus.is_empty() || !own_cpus.is_subset(&self.free_cpus()) {
            Err(JobRefused::CpusTaken { name: name() })
        } else if !share.gpus.is_subset(&self.free_gpus()) {
            Err(JobRefused::GpusTaken { name: name() })
        } else if !self.free.covers(&Amounts { cpus: own_cpus.len() as u64, ..self.amounts_of(share) }) {
            Err(JobRefused::NodeFull { name: name() })
        } else {
            Ok(())
        }
    }

    /// The same if its jobs gave these parts of it back.
    pub(crate) fn admit_without(&self, share: &Share, parts: impl Iterator<Item = Share>) -> Result<(), JobRefused> {
        let mut vacated = self.clone();
        parts.for_each(|part| vacated.count_share(&part, Indexing::Remove));
        vacated.admit(share, &BitSet::default())
    }

    pub(super) fn index_share(&mut self, id: AttemptId, position: usize, share: &Share, indexing: Indexing) {
        if indexing == Indexing::Add {
            self.attempts.insert(id, position);
            self.private_shares += u32::from(share.is_for_one_user);
        } else {
            self.attempts.remove(&id);
            self.private_shares -= u32::from(share.is_for_one_user);
        }
        self.count_share(share, indexing);
        let topology = if self.attempts.is_empty() { self.next_topology() } else { share.topology };
        if topology != self.shape.topology {
            self.measure_by(topology);
        }
    }

    fn count_share(&mut self, share: &Share, indexing: Indexing) {
        let amounts = self.amounts_of(share);
        if indexing == Indexing::Add {
            self.used.add(&amounts);
            if !share.cpus.is_disjoint(&self.used_cpus) {
                let joined = share.cpus.iter().filter(|&cpu| self.used_cpus.contains(cpu));
                joined.for_each(|cpu| *self.shared_cpus.entry(cpu).or_default() += 1);
            }
            self.used_cpus = self.used_cpus.union(&share.cpus);
            self.used_gpus = self.used_gpus.union(&share.gpus);
        } else {
            self.used.subtract(&amounts);
            self.used_cpus = self.used_cpus.without(&share.cpus);
            self.shared_cpus.retain(|&cpu, more| {
                self.used_cpus.insert(cpu);
                *more -= u32::from(share.cpus.contains(cpu));
                *more > 0
            });
            self.used_gpus = self.used_gpus.without(&share.gpus);
        }
        self.used.cpus = self.used_cpus.len() as u64;
        self.count_free();
    }

    /// For when its facts may have changed. Under its jobs, its CPUs keep their numbers.
    pub(super) fn measure(&mut self) {
        self.measure_by(if self.attempts.is_empty() { self.next_topology() } else { self.shape.topology });
    }

    fn measure_by(&mut self, topology: Option<Topology>) {
        let facts = self.status.facts.as_ref();
        (self.shape, self.shortfall) = (shape(&self.group, facts, topology).into(), shortfall(&self.group, facts));
        self.size = self.shape.amounts();
        self.count_free();
    }

    fn count_free(&mut self) {
        self.free = self.size.clone();
        self.free.subtract(&self.used);
    }
}
