//! What is the same for every job of a node. The agent hands it to `rota-supervisor` as arguments.

use std::cell::Cell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::Args;
use rota_model::{AttemptId, User};
use rota_proto::AttemptRecord;
use rota_system::process::tree;
use rota_system::processors::Processors;

use crate::hooks::Hooks;
use crate::spool::Spool;

/// All paths are absolute.
#[derive(Args)]
pub struct Settings {
    /// The agent's folder
    #[arg(long)]
    pub dir: PathBuf,
    /// The agent's socket
    #[arg(long)]
    pub socket: PathBuf,
    /// Holds each job's TMPDIR
    #[arg(long)]
    pub tmp_dir: PathBuf,
    /// Holds each job's cgroup. Without it, jobs' memory is only watched
    #[arg(long)]
    pub cgroup: Option<PathBuf>,
    /// Holds the prolog and the epilog
    #[arg(long)]
    pub hooks: PathBuf,
    #[arg(long)]
    pub hook_timeout_seconds: u64,
    /// Holds srun and the other links to rota
    #[arg(long)]
    pub commands: PathBuf,
    /// The folder of `rota local`. Its nodes believe their declared sizes, and pin no CPUs
    #[arg(long)]
    pub local_dir: Option<PathBuf>,
}

impl Settings {
    pub fn hooks(&self) -> Hooks {
        Hooks { folder: self.hooks.clone(), timeout: Duration::from_secs(self.hook_timeout_seconds) }
    }

    /// Adds the arguments from which these settings are parsed again.
    pub fn pass_to(&self, command: &mut Command) {
        let Self { dir, socket, tmp_dir, cgroup, hooks, hook_timeout_seconds, commands, local_dir } = self;
        let paths = [
            ("--dir", Some(dir)),
            ("--socket", Some(socket)),
            ("--tmp-dir", Some(tmp_dir)),
            ("--cgroup", cgroup.as_ref()),
            ("--hooks", Some(hooks)),
            ("--commands", Some(commands)),
            ("--local-dir", local_dir.as_ref()),
        ];
        for (option, path) in paths {
            if let Some(path) = path {
                command.args([OsStr::new(option), path.as_os_str()]);
            }
        }
        command.arg(format!("--hook-timeout-seconds={hook_timeout_seconds}"));
    }
}

/// The settings, and what follows from them.
pub struct NodeSetup {
    pub settings: Settings,
    pub spool: Spool,
    /// Empty if jobs are not pinned.
    pub cpus: Processors,
    pub hooks: Hooks,
    /// The answer of `is_lendable`, and when the folder of hooks had last changed then.
    lendable: Cell<Option<(SystemTime, bool)>>,
}

impl NodeSetup {
    pub fn new(settings: Settings) -> Result<Self> {
        let cpus = if settings.local_dir.is_none() { Processors::detect()? } else { Processors::default() };
        Ok(Self {
            spool: Spool::within(&settings.dir),
            cpus,
            hooks: settings.hooks(),
            settings,
            lendable: Cell::default(),
        })
    }

    /// Whether there is a hook for loans. Their folder is listed again only when it has changed.
    pub fn is_lendable(&self) -> bool {
        let Ok(changed) = self.hooks.folder.metadata().and_then(|folder| folder.modified()) else { return false };
        if let Some((_, is_lendable)) = self.lendable.get().filter(|&(then, _)| then == changed) {
            return is_lendable;
        }
        // A file system's clock is coarse, so a second change could still come with the same time.
        let is_settled = changed.elapsed().is_ok_and(|age| age > Duration::from_secs(2));
        let is_lendable = self.hooks.lend();
        self.lendable.set(is_settled.then_some((changed, is_lendable)));
        is_lendable
    }

    /// Names all that an attempt could leave behind, before any of it exists.
    pub fn plan(&self, id: AttemptId, user: &User) -> AttemptRecord {
        let name = format!("rota-{}-{:08x}", id.job, rand::random::<u32>());
        let within = |base: &PathBuf| base.join(&name).into_os_string().into_vec();
        AttemptRecord {
            mark: tree::new_mark(),
            uid: user.uid.0,
            gid: user.gid,
            tmp_dir: within(&self.settings.tmp_dir),
            cgroup: self.settings.cgroup.as_ref().map(within).unwrap_or_default(),
        }
    }
}
