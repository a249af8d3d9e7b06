//! The daemon on every host. It serves the host's commands and, on a node, has jobs run.
//!
//! The agent holds nothing that a job needs: each job has a supervisor process, which outlives it.

mod accounts;
mod facts;
mod gpus;
mod health;
mod idle_supervisors;
mod lender;
pub mod link;
mod reboot;
mod requesters;
mod samples;
mod serve;
mod spans;
mod supervisor_client;
mod wire;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use rota_supervisor::Settings;
use rota_supervisor::confine::cgroup;
use rota_supervisor::spawner::Spawner;
use rota_supervisor::spool::{self, Spool};
use rota_system::process::limits;
use rota_transport::Credentials;

use crate::gpus::Gpus;
pub use crate::gpus::Sources as GpuSources;
use crate::health::Health;
use crate::lender::Lender;
use crate::link::Controllers;
use crate::requesters::Requesters;
use crate::supervisor_client::Supervisors;

/// Where a node takes the traffic of steps, and the address by which others reach it there.
pub struct StepPort {
    pub listener: TcpListener,
    pub address: String,
}

pub struct Agent {
    settings: Settings,
    health_interval: Duration,
    gpu_sources: Option<GpuSources>,
    spawner: Spawner,
}

impl Agent {
    /// Without `gpu_sources`, the node believes what is declared of its GPUs.
    pub fn prepare(settings: Settings, health_interval: Duration, gpu_sources: Option<GpuSources>) -> Result<Self> {
        umask(Mode::S_IRWXG | Mode::S_IRWXO);
        settings.cgroup.as_deref().map(cgroup::prepare).transpose()?;
        let spawner = Spawner::start(&settings)?;
        // Only now, since jobs start from the limits that the agent was given.
        limits::allow_many_files()?;
        Ok(Self { settings, health_interval, gpu_sources, spawner })
    }

    /// Returns only with an error. Dropping the future leaves every job running.
    ///
    /// A host without a `port` is no node. `listening` is called once commands can connect.
    pub async fn run(self, credentials: Credentials, port: Option<StepPort>, listening: impl FnOnce()) -> Result<()> {
        let Self { settings, health_interval, gpu_sources, spawner } = self;
        let (dir, spool) = (settings.dir.clone(), Spool::within(&settings.dir));
        spool::make_passable(&dir)?;
        let boot_id = spool.begin().with_context(|| format!("cannot use {}", dir.display()))?;
        let mut facts = port.as_ref().map(|port| facts::gather(&settings, boot_id, &port.address)).transpose()?;
        let gpus = Gpus::watch(credentials.host().name.clone(), spool.clone(), port.as_ref().and(gpu_sources)).await;
        facts.iter_mut().for_each(|facts| gpus.describe(facts));
        let controllers = Arc::new(Controllers::new(credentials.clone())?);
        let requesters = Arc::new(Requesters::default());
        let services = serve::Services {
            credentials: credentials.clone(),
            controllers: controllers.clone(),
            requesters: requesters.clone(),
            spool: spool.clone(),
        };
        let served = services.start(&dir, &settings.socket, port.map(|port| port.listener))?;
        listening();
        let lender = Lender { node: credentials.host().name.clone(), dir, hooks: settings.hooks() };
        let health = Health::new(lender.node.clone(), settings.hooks(), health_interval);
        let supervisors =
            Supervisors::new(spool, spawner, requesters, lender, health, gpus, facts.clone().unwrap_or_default());
        if facts.is_some() {
            supervisors.watch_node();
        }
        tokio::try_join!(served, link::keep(&controllers, &credentials.host().name, facts, supervisors)).map(drop)
    }
}
