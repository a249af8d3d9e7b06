//! The daemon on every host. It serves the host's commands and, on a node, has jobs run.
//!
//! The agent holds nothing that a job needs: each job has a supervisor process, which outlives it.

mod accounts;
mod confine;
pub mod environment;
mod facts;
mod health;
mod hooks;
mod lender;
pub mod link;
mod minder;
pub mod process;
mod serve;
mod spans;
mod spawner;
mod spool;
pub mod step;
mod supervisor;
mod wire;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use rota_transport::Credentials;

use crate::confine::{Cpus, cgroup};
pub use crate::facts::machine_size;
pub use crate::hooks::Hooks;
use crate::lender::Lender;
use crate::link::Controllers;
use crate::minder::{Changers, Minders};
use crate::spawner::Spawner;
use crate::spool::Spool;
use crate::supervisor::Site;

/// All paths are absolute.
pub struct Settings {
    pub dir: PathBuf,
    pub socket: PathBuf,
    /// Holds each job's `TMPDIR`.
    pub tmp_dir: PathBuf,
    /// Holds each job's cgroup. Without it, jobs are watched.
    pub cgroup: Option<PathBuf>,
    pub hooks: Hooks,
    /// Holds `srun` and the other links to rota.
    pub commands: PathBuf,
    /// The folder of `rota local`. Its nodes believe their declared sizes, and pin no CPUs.
    pub local_dir: Option<PathBuf>,
}

/// Where a node takes the traffic of steps, and the address by which others reach it there.
pub struct StepPort {
    pub listener: TcpListener,
    pub address: String,
}

pub struct Agent {
    dir: PathBuf,
    site: Site,
    spawner: Spawner,
}

impl Agent {
    /// Call it before any thread starts, and before any key is read.
    pub fn prepare(Settings { dir, socket, tmp_dir, cgroup, hooks, commands, local_dir }: Settings) -> Result<Self> {
        umask(Mode::S_IRWXG | Mode::S_IRWXO);
        cgroup.as_deref().map(cgroup::prepare).transpose()?;
        let cpus = if local_dir.is_none() { Cpus::detect()? } else { Cpus::default() };
        let site = Site { spool: Spool::within(&dir), socket, tmp_dir, cgroup, cpus, hooks, commands, local_dir };
        let spawner = Spawner::start(&site)?;
        // After the fork, since jobs start from the limits that the agent was given.
        process::limits::allow_many_files()?;
        Ok(Self { dir, site, spawner })
    }

    /// Returns only with an error. Dropping the future leaves every job running.
    ///
    /// A host without a `port` is no node. `listening` is called once commands can connect.
    pub async fn run(self, credentials: Credentials, port: Option<StepPort>, listening: impl FnOnce()) -> Result<()> {
        let Self { dir, site, spawner } = self;
        spool::make_passable(&dir)?;
        let boot_id = site.spool.begin().with_context(|| format!("cannot use {}", dir.display()))?;
        let facts = port.as_ref().map(|port| facts::gather(&site, boot_id, &port.address)).transpose()?;
        let controllers = Arc::new(Controllers::new(credentials.clone())?);
        let changers = Arc::new(Changers::default());
        let services = serve::Services {
            credentials: credentials.clone(),
            controllers: controllers.clone(),
            changers: changers.clone(),
            spool: site.spool.clone(),
        };
        let served = services.start(&dir, &site.socket, port.map(|port| port.listener))?;
        listening();
        let lender = Lender { node: credentials.host().name.clone(), dir, hooks: site.hooks.clone() };
        let minders = Minders::new(site.spool.clone(), spawner, changers, lender, facts.clone().unwrap_or_default());
        if facts.is_some() {
            minders.watch_node();
        }
        tokio::try_join!(served, link::keep(&controllers, &credentials.host().name, facts, minders)).map(drop)
    }
}

/// Does to the jobs of the stopped agent in `dir` what a reboot would.
pub fn power_off(dir: &Path) -> Result<()> {
    Spool::within(dir).clear()
}
