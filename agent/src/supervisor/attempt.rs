//! What one attempt has on this node: its share, its confinement and its files.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{OpenOptionsExt, chown, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::Uid;
use rota_proto::{Assignment, AttemptId, AttemptRecord, Instruction, Job, Share};

use crate::confine::{Confinement, Cpus};
use crate::environment::{self, Environment, Node, Scene};
use crate::hooks::Hooks;
use crate::process::{tree, user};
use crate::spool::{AttemptFolder, Spool};

/// What is the same for every job of this node.
pub struct Site {
    pub spool: Spool,
    pub socket: PathBuf,
    /// Holds each job's `TMPDIR`.
    pub tmp_dir: PathBuf,
    /// Holds each job's cgroup.
    pub cgroup: Option<PathBuf>,
    pub cpus: Cpus,
    pub hooks: Hooks,
    pub commands: PathBuf,
    pub local_dir: Option<PathBuf>,
}

impl Site {
    /// Names all that an attempt could leave behind, before any of it exists.
    pub fn plan(&self, id: AttemptId, job: &Job) -> AttemptRecord {
        let name = format!("rota-{}-{:08x}", id.job, rand::random::<u32>());
        let within = |base: &PathBuf| base.join(&name).into_os_string().into_vec();
        AttemptRecord {
            mark: tree::new_mark(),
            uid: job.user().uid,
            gid: job.user().gid,
            tmp_dir: within(&self.tmp_dir),
            cgroup: self.cgroup.as_ref().map(within).unwrap_or_default(),
        }
    }
}

pub struct Attempt<'a> {
    pub site: &'a Site,
    pub folder: AttemptFolder,
    /// The latest that named the job.
    pub assignment: Assignment,
    pub share: Share,
    pub confinement: Confinement,
    cluster: String,
    tmp_dir: PathBuf,
}

impl<'a> Attempt<'a> {
    pub fn prepare(site: &'a Site, instruction: Instruction, record: &AttemptRecord) -> Result<Self> {
        let assignment = instruction.assignment.unwrap_or_default();
        let shares = &assignment.job().allocation().shares;
        let share = shares.iter().find(|share| share.node == instruction.node).context("it has no share here")?.clone();
        tree::carry_mark(record.mark).context("the agent needs an unlimited number of file locks (ulimit -x)")?;

        let tmp_dir = user::path(&record.tmp_dir).to_path_buf();
        fs::create_dir(&tmp_dir).with_context(|| format!("cannot create {}", tmp_dir.display()))?;
        let cgroup = (!record.cgroup.is_empty()).then(|| user::path(&record.cgroup));
        let confinement = Confinement::new(cgroup, &share, &site.cpus, assignment.max_processes)?;
        let folder = site.spool.attempt(*assignment.id());
        let attempt = Self { site, folder, assignment, share, confinement, cluster: instruction.cluster, tmp_dir };
        for (path, content) in environment::node_files(attempt.job(), &attempt.node()) {
            attempt.give_file(&path, content.as_bytes(), 0o600)?;
        }
        // Last, so that the user cannot plant a link where a file was still to be written.
        if Uid::effective().is_root() {
            chown(&attempt.tmp_dir, Some(record.uid), Some(record.gid))?;
        }
        Ok(attempt)
    }

    pub fn job(&self) -> &Job {
        self.assignment.job()
    }

    /// Whether this node is the job's first.
    pub fn is_first(&self) -> bool {
        self.job().nodes().next() == Some(&self.share.node)
    }

    pub fn scene(&self) -> Scene<'_> {
        Scene { job: self.job(), cluster: &self.cluster, node: Some(self.node()), task: None }
    }

    /// With the variables that describe the job, and none that its user chose. The error is the node's fault.
    pub fn run_hook(&self, name: &str) -> Result<(), String> {
        let environment = || {
            let mut environment = Environment::default();
            environment.describe(&self.scene());
            // The job's own is the user's to tamper with.
            environment.set("TMPDIR", "/tmp");
            environment
        };
        self.site.hooks.run(name, environment).map_err(|cause| format!("{cause} (job {})", self.job().id))
    }

    fn node(&self) -> Node<'_> {
        Node {
            share: &self.share,
            socket: &self.site.socket,
            tmp_dir: &self.tmp_dir,
            folder: self.folder.path(),
            local_dir: self.site.local_dir.as_deref(),
            commands: self.site.hooks.lend().then_some(&self.site.commands),
            hides_other_gpus: self.confinement.hides_other_gpus(),
        }
    }

    /// Creates a file that belongs to the job's user.
    pub fn give_file(&self, path: &Path, content: &[u8], mode: u32) -> Result<()> {
        let write = || {
            let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
            file.write_all(content)?;
            let user = self.job().user();
            if Uid::effective().is_root() { fchown(file, Some(user.uid), Some(user.gid)) } else { Ok(()) }
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}
