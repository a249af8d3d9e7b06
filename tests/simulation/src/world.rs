//! The simulated cluster: its hosts, their disks and their daemons, which it runs in turn.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures::FutureExt;
use rota_agent::link::{self, Controllers};
use rota_model::policy::{PartitionPolicy, Policy, PreemptBy, PreemptMode, Preemption};
use rota_model::{Config, NodeFacts, NodeGroup, Partition, Seconds, Settings};
use rota_proto::{Controller, LEVELS};
use rota_transport::{Authority, Credentials, Grant};
use tokio::task::JoinHandle;

use crate::checker::{Checker, LICENCES, NODE_MEMORY, PARTITIONS};
use crate::disk::SimulatedDisk;
use crate::host::{CONTROLLERS, Host, NODES, USERS};
use crate::launcher::{Boot, SimulatedLauncher};
use crate::network;
use crate::process::Process;
use crate::seeded::{self, now_ms, pick, within};

const TICK_MS: u64 = 5;
pub const DEADLINE_MS: u64 = 200_000;

pub struct World {
    pub controllers: Vec<Host>,
    pub credentials: BTreeMap<Host, Credentials>,
    pub disks: BTreeMap<Host, Arc<SimulatedDisk>>,
    pub boots: BTreeMap<Host, Rc<RefCell<Boot>>>,
    /// A host that has crashed is started again at that time.
    pub down_until: BTreeMap<Host, u64>,
    /// A frozen host's clocks stand still too, as a paused virtual machine's do.
    pub frozen_until: BTreeMap<Host, u64>,
    /// The controller that is being removed, and so may exit.
    pub leaving: Rc<Cell<Option<Host>>>,
    authority: Authority,
    processes: BTreeMap<Host, Process>,
    pub checker: Rc<Checker>,
    dir: PathBuf,
}

fn config() -> Config {
    let names = NODES.map(|node| node.name().into()).into();
    let settings = Settings {
        node_timeout: Some(Seconds(pick(&[2, 300]))),
        snapshot_entries: Some(within(10..80)),
        ..Default::default()
    };
    Config {
        name: "simulation".into(),
        nodes: vec![NodeGroup { names, cpus: 3, memory: NODE_MEMORY, gpus: vec![String::new()], ..Default::default() }],
        partitions: PARTITIONS.map(partition).into(),
        policy: Policy { preempt_by: PreemptBy::Tier, ..Policy::default() },
        licences: [("matlab".into(), LICENCES)].into(),
        settings,
        ..Config::default()
    }
}

fn partition((name, tier, mode, grace): (&str, u32, PreemptMode, u64)) -> Partition {
    let preemption = Preemption { mode: Some(mode), grace: (grace > 0).then_some(Seconds(grace)), min_run: None };
    let policy = PartitionPolicy { tier: Some(tier), preemption, ..PartitionPolicy::default() };
    Partition { all_nodes: true, is_default: name == "main", policy, ..Partition::named(name) }
}

pub fn controller(host: Host) -> Controller {
    Controller { name: host.name().into(), address: format!("{}:7410", host.name()) }
}

/// Each certificate counts as having joined after every removal so far, whatever the leaders' clocks said.
fn certify(authority: &Authority, host: Host, grants: &[Grant]) -> Result<Credentials> {
    let joined_ms = u64::MAX / 2 + now_ms();
    Ok(authority
        .issue(&rota_transport::Host { joined_ms, ..rota_transport::Host::new(host.name(), grants.to_vec()) })?)
}

impl World {
    pub fn found(dir: &Path) -> Result<Self> {
        let (controllers, config) = (CONTROLLERS[..pick(&[3, 3, 3, 5])].to_vec(), config());
        let authority = Authority::generate(controllers.iter().copied().map(controller).collect())?;
        let mut credentials = BTreeMap::new();
        let mut issue =
            |host, grants: &[Grant]| certify(&authority, host, grants).map(|it| drop(credentials.insert(host, it)));
        issue(USERS, &[Grant::Login, Grant::Root, Grant::Admin])?;
        NODES.into_iter().try_for_each(|node| issue(node, &[Grant::Node]))?;
        for &host in &controllers {
            issue(host, &[Grant::Controller])?;
            let (cluster_id, controllers) = (authority.cluster_id().into(), authority.controllers().into());
            let founding =
                rota_controller::Founding { cluster_id, controllers, config: config.clone(), level: *LEVELS.end() };
            rota_controller::found(&dir.join(host.name()), founding)?;
        }
        Ok(Self {
            disks: controllers.iter().map(|&host| (host, Arc::default())).collect(),
            boots: NODES.map(|node| (node, Rc::default())).into(),
            down_until: controllers.iter().chain(&NODES).map(|&host| (host, 0)).collect(),
            frozen_until: BTreeMap::new(),
            processes: [(USERS, Process::on(USERS))].into(),
            leaving: Rc::default(),
            authority,
            controllers,
            credentials,
            checker: Rc::default(),
            dir: dir.into(),
        })
    }

    /// On the users' host, which never crashes.
    pub fn spawn<T: 'static>(&self, work: impl Future<Output = T> + 'static) -> JoinHandle<T> {
        self.processes[&USERS].spawn(work)
    }

    pub fn crash(&mut self, host: Host, for_ms: u64) {
        self.processes.remove(&host);
        self.frozen_until.remove(&host);
        self.down_until.insert(host, now_ms() + for_ms);
    }

    /// The controller comes back with a new certificate, and a new and empty disk.
    pub fn wipe(&mut self, host: Host) -> Result<()> {
        self.crash(host, within(0..500));
        self.leaving.set(None);
        self.disks.insert(host, Arc::default());
        self.credentials.insert(host, certify(&self.authority, host, &[Grant::Controller])?);
        std::fs::remove_dir_all(self.dir.join(host.name()))?;
        rota_controller::prepare_to_join(&self.dir.join(host.name()), self.credentials[&host].cluster_id())
    }

    pub fn finish<T>(&mut self, task: JoinHandle<T>) -> Result<T> {
        while !task.is_finished() {
            self.tick()?;
        }
        Ok(task.now_or_never().unwrap()?)
    }

    pub fn tick(&mut self) -> Result<()> {
        let due: Vec<_> = self.down_until.extract_if(.., |_, until| *until <= now_ms()).collect();
        due.into_iter().for_each(|(host, _)| self.start(host));
        self.frozen_until.retain(|_, until| *until > now_ms());
        let awake = self.processes.iter().filter(|(host, _)| !self.frozen_until.contains_key(host));
        awake.for_each(|(_, process)| process.run_for(TICK_MS));
        seeded::advance(TICK_MS);
        ensure!(now_ms() < DEADLINE_MS, "the work is not finished long after the last fault");
        self.checker.verdict()
    }

    fn start(&mut self, host: Host) {
        let (process, credentials, checker) =
            (Process::on(host), self.credentials[&host].clone(), self.checker.clone());
        let daemon = if let Some(boot) = self.boots.get(&host) {
            let (min_level, max_level) = LEVELS.into_inner();
            let facts = NodeFacts { boot_id: boot.borrow().id.to_string(), min_level, max_level, ..Default::default() };
            let launcher = SimulatedLauncher::new(host, boot.clone(), checker.clone());
            async move { link::keep(&Controllers::new(credentials)?, host.name(), Some(facts), launcher).await }
                .boxed_local()
        } else {
            let (disk, dir, connections) =
                (self.disks[&host].clone(), self.dir.join(host.name()), network::listen(host));
            async move { rota_controller::run_on(disk, &dir, credentials, connections, std::future::pending()).await }
                .boxed_local()
        };
        let leaving = self.leaving.clone();
        process.spawn(async move {
            let cause = daemon.await.err().map(|error| format!("{error:#}")).unwrap_or_default();
            if leaving.get() != Some(host) || !cause.contains("has been removed") {
                checker.fail(format!("{host:?} exits: {cause}"));
            }
        });
        self.processes.insert(host, process);
    }
}
