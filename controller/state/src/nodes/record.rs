//! The record of one node: its shape, its status, and which of its CPUs and GPUs are taken.

use std::sync::Arc;

use imbl::OrdMap;
use rota_model::{
    Amounts, AttemptId, BitSet, Bytes, Drain, Liveness, Loan, Moment, NodeFacts, NodeGroup, Shape, Share,
};
use rota_model::{Power, PowerRequest, Sharing, Shortfall, Uid};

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
        let (shape, shortfall) = (shape(&group, status.facts.as_ref()), shortfall(&group, status.facts.as_ref()));
        let (size, free) = (shape.amounts(), shape.amounts());
        let (used, used_cpus, used_gpus, attempts) = Default::default();
        Self { status, group, shape: shape.into(), shortfall, size, free, used, used_cpus, used_gpus, attempts }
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
        self.shape.all_cpus().without(&self.used_cpus)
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

    pub(super) fn admit(&self, share: &Share) -> Result<(), JobRefused> {
        let name = || share.node.clone();
        if !self.takes_jobs() || share.boot_id != self.boot_id() {
            Err(JobRefused::NodeOutOfService { name: name() })
        } else if share.cpus.is_empty() || !share.cpus.is_subset(&self.free_cpus()) {
            Err(JobRefused::CpusTaken { name: name() })
        } else if !share.gpus.is_subset(&self.free_gpus()) {
            Err(JobRefused::GpusTaken { name: name() })
        } else if !self.free.covers(&self.amounts_of(share)) {
            Err(JobRefused::NodeFull { name: name() })
        } else {
            Ok(())
        }
    }

    /// The same if its jobs gave these parts of it back.
    pub(crate) fn admit_without(&self, share: &Share, parts: impl Iterator<Item = Share>) -> Result<(), JobRefused> {
        let mut vacated = self.clone();
        parts.for_each(|part| vacated.count_share(&part, Indexing::Remove));
        vacated.admit(share)
    }

    pub(super) fn index_share(&mut self, id: AttemptId, position: usize, share: &Share, indexing: Indexing) {
        if indexing == Indexing::Add {
            self.attempts.insert(id, position);
        } else {
            self.attempts.remove(&id);
        }
        self.count_share(share, indexing);
    }

    fn count_share(&mut self, share: &Share, indexing: Indexing) {
        let amounts = self.amounts_of(share);
        if indexing == Indexing::Add {
            self.used.add(&amounts);
            self.used_cpus = self.used_cpus.union(&share.cpus);
            self.used_gpus = self.used_gpus.union(&share.gpus);
        } else {
            self.used.subtract(&amounts);
            self.used_cpus = self.used_cpus.without(&share.cpus);
            self.used_gpus = self.used_gpus.without(&share.gpus);
        }
        self.count_free();
    }

    /// For when its facts may have changed.
    pub(super) fn measure(&mut self) {
        let facts = self.status.facts.as_ref();
        (self.shape, self.shortfall) = (shape(&self.group, facts).into(), shortfall(&self.group, facts));
        self.size = self.shape.amounts();
        self.count_free();
    }

    fn count_free(&mut self) {
        self.free = self.size.clone();
        self.free.subtract(&self.used);
    }
}

/// A size of 0 is one that is not given.
fn shape(declared: &NodeGroup, facts: Option<&NodeFacts>) -> Shape {
    fn declared_or<T: Default + PartialEq>(declared: T, found: T) -> T {
        if declared == T::default() { found } else { declared }
    }
    fn smaller<T: Default + Ord + Copy>(declared: T, found: T) -> T {
        declared_or(declared, found).min(declared_or(found, declared))
    }
    let (cpus, memory) = match facts {
        None => (declared.cpus, declared.memory),
        Some(&NodeFacts { cpus, memory, hardware: Some(hardware), .. }) => {
            (declared_or(declared.cpus, cpus), declared_or::<Bytes>(declared.memory, memory - hardware.system_memory))
        }
        Some(found) => (smaller(declared.cpus, found.cpus), smaller(declared.memory, found.memory)),
    };
    Shape::flat(cpus, memory, &declared.gpus, declared.counters.clone())
}

fn shortfall(declared: &NodeGroup, facts: Option<&NodeFacts>) -> Option<Shortfall> {
    let &NodeFacts { cpus, memory, hardware, .. } = facts?;
    let (declared_cpus, declared_memory, declared_gpus) = (declared.cpus, declared.memory, declared.gpus.len() as u32);
    let gpus = hardware?.gpus;
    let is_short = cpus < declared_cpus || memory < declared_memory || gpus < declared_gpus;
    is_short.then_some(Shortfall { cpus, declared_cpus, memory, declared_memory, gpus, declared_gpus })
}
