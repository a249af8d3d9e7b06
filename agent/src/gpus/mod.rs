//! The node's GPUs: finding them, giving them to jobs, and measuring what those use of them.

mod device;
mod drm;
mod grant;
mod gres_conf;
mod holdings;
mod inventory;
mod nvidia;
mod sockets;
mod watcher;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prost::Message;
use rota_model::gpu::GpuGrant;
use rota_model::live::ShareSample;
use rota_model::{Assignment, AttemptId, BitSet, NodeFacts, Report, StepEnded, Usage};
use rota_supervisor::spool::{self, Spool};
use tokio::sync::{mpsc, watch};
use tracing::warn;

use self::holdings::Holding;
use self::inventory::Inventory;
pub use self::inventory::Sources;
use crate::facts::Facts;
use crate::link::NodeNews;

const MAX_GPUS: usize = 256;
/// After this, the agent starts without them, and its node lacks them until the driver answers.
const FIRST_INVENTORY_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Gpus {
    node: String,
    spool: Spool,
    inventory: watch::Receiver<Arc<Inventory>>,
    /// Only the attempts that have GPUs, and have not ended.
    holdings: Arc<Mutex<BTreeMap<AttemptId, Holding>>>,
}

impl Gpus {
    /// Without `sources`, the node believes its configuration.
    pub async fn watch(node: String, spool: Spool, sources: Option<Sources>) -> Self {
        let (sender, inventory) = watch::channel(Arc::default());
        let gpus = Self { node, spool, inventory, holdings: Arc::default() };
        if let Some(sources) = sources {
            let (shared, mut first) = (gpus.clone(), sender.subscribe());
            std::thread::spawn(move || watcher::run(&shared, &sources, &sender));
            if tokio::time::timeout(FIRST_INVENTORY_PATIENCE, first.changed()).await.is_err() {
                warn!("the GPUs' driver does not answer");
            }
        }
        gpus
    }

    pub fn describe(&self, facts: &mut NodeFacts) {
        facts.gpus = self.inventory().facts();
        facts.hardware.iter_mut().for_each(|hardware| hardware.gpus = facts.gpus.len() as u32);
    }

    pub async fn keep_telling(self, facts: Facts, news: mpsc::Sender<NodeNews>) {
        let (mut changes, mut told) = (self.inventory.clone(), None);
        loop {
            let problem = changes.borrow_and_update().problem.clone();
            if let Some(fault) = problem.clone().filter(|_| problem != told) {
                let _ = news.send(NodeNews::Report(Report::Fault(fault))).await;
            }
            told = problem;
            facts.edit(|facts| self.describe(facts)).await;
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    /// For an attempt that is about to start. The error is the node's fault.
    pub fn grant(&self, assignment: &Assignment) -> Result<GpuGrant, String> {
        let (inventory, numbers) = (self.inventory(), self.numbers(assignment));
        if let Some(problem) = &inventory.problem {
            return Err(problem.clone());
        }
        if inventory.offered.is_empty() || !assignment.node_has_gpus && numbers.is_empty() {
            return Ok(GpuGrant::default());
        }
        let devices = inventory.devices(&assignment.gpu_kinds, &numbers);
        let devices = devices.map_err(|number| format!("it has no device for its GPU {number}"))?;
        // The numbers shift when a device is lost, or the configuration changes.
        for (other, holding) in self.holdings().iter().filter(|(other, _)| **other != assignment.id) {
            if devices.values().any(|gpu| holding.devices.values().any(|held| held.is(gpu))) {
                return Err(format!("its GPUs have changed under job {}; resume it once that has ended", other.job));
            }
        }
        if !devices.is_empty() {
            self.holdings().insert(assignment.id, Holding::new(devices.clone(), Usage::default()));
        }
        self.follow(assignment);
        Ok(inventory.grant(&devices))
    }

    /// Notes its steps. For an attempt that an earlier agent has started, it also takes the measuring up again.
    pub fn follow(&self, assignment: &Assignment) {
        let (id, numbers) = (assignment.id, self.numbers(assignment));
        let Some(job) = assignment.job.as_ref().filter(|_| !numbers.is_empty()) else { return };
        let mut holdings = self.holdings();
        let runs = || matches!(self.spool.attempt(id).read_record(), Some((_, None)));
        if !holdings.contains_key(&id)
            && let Ok(devices) = self.inventory().devices(&assignment.gpu_kinds, &numbers)
            && runs()
        {
            holdings.insert(id, Holding::new(devices, self.saved_usage(id).unwrap_or_default()));
        }
        holdings.get_mut(&id).into_iter().for_each(|holding| holding.follow(job, &self.node));
    }

    /// Adds what was used of GPUs to an end. After that of an attempt, its GPUs are free.
    pub fn complete(&self, report: &mut Report) {
        let add = |to: &mut Option<Usage>, used: Option<Usage>| to.as_mut().zip(used).map(|(to, used)| to.add(used));
        let add_to_step = |holding: Option<&Holding>, step: &mut StepEnded| {
            add(&mut step.usage, holding.and_then(|holding| holding.usage_of_step(step.step)));
        };
        match report {
            Report::StepEnded(id, step) => add_to_step(self.holdings().get(id), step),
            Report::Ended(id, ended) => {
                let holding = self.holdings().remove(id);
                ended.steps.iter_mut().for_each(|step| add_to_step(holding.as_ref(), step));
                add(&mut ended.usage, holding.map(|holding| holding.usage).or_else(|| self.saved_usage(*id)));
            }
            _ => {}
        }
    }

    /// For an attempt that is dropped. An order that crossed its end may have had it measured again.
    pub fn forget(&self, id: AttemptId) {
        self.holdings().remove(&id);
    }

    pub fn add_to(&self, id: AttemptId, sample: &mut ShareSample) {
        self.holdings().get(&id).into_iter().for_each(|holding| holding.add_to(sample));
    }

    fn numbers(&self, assignment: &Assignment) -> BitSet {
        let mut shares = assignment.job.iter().flat_map(|job| job.shares());
        shares.find(|share| share.node == self.node).map(|share| share.gpus.clone()).unwrap_or_default()
    }

    /// For the next agent. A folder without a record must get no more files, so that it can be withdrawn.
    fn save(&self) {
        let usages: Vec<_> = self.holdings().iter().map(|(&id, holding)| (id, holding.usage)).collect();
        for (id, usage) in usages.into_iter().filter(|(id, _)| self.spool.attempt(*id).read_record().is_some()) {
            let _ = spool::replace(&self.usage_file(id), &rota_proto::Usage::from(usage).encode_to_vec());
        }
    }

    fn saved_usage(&self, id: AttemptId) -> Option<Usage> {
        rota_proto::Usage::decode(&std::fs::read(self.usage_file(id)).ok()?[..]).ok()?.try_into().ok()
    }

    fn usage_file(&self, id: AttemptId) -> PathBuf {
        self.spool.attempt(id).path().join("gpu-usage")
    }

    fn inventory(&self) -> Arc<Inventory> {
        self.inventory.borrow().clone()
    }

    fn holdings(&self) -> MutexGuard<'_, BTreeMap<AttemptId, Holding>> {
        self.holdings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
