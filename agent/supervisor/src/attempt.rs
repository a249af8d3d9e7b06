//! What one attempt has on this node: its share, its confinement and its files.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::Uid;
use rota_launch::environment::{self, Environment, JobContext, Node};
use rota_model::gpu::GpuGrant;
use rota_model::{Assignment, Job, Share, UserAccount};
use rota_proto::AttemptRecord;
use rota_system::process::{tree, user};

use crate::Instruction;
use crate::confine::Confinement;
use crate::node::NodeSetup;
use crate::spool::AttemptFolder;
use crate::tmp_dir::TmpDir;

pub struct Attempt<'a> {
    pub setup: &'a NodeSetup,
    pub folder: AttemptFolder,
    /// The latest that named the job, which has moved from it to `job`.
    pub assignment: Assignment,
    /// Its user is that of `account`.
    job: Job,
    pub account: UserAccount,
    pub share: Share,
    pub confinement: Confinement,
    gpus: GpuGrant,
    cluster: String,
    tmp_dir: PathBuf,
    is_lendable: bool,
}

impl<'a> Attempt<'a> {
    /// It hands `tmp_dir` over to the user.
    pub fn prepare(
        setup: &'a NodeSetup,
        instruction: Instruction,
        account: UserAccount,
        record: &AttemptRecord,
        tmp_dir: &mut TmpDir,
    ) -> Result<Self> {
        let mut assignment = instruction.assignment.context("the first instruction has no assignment")?;
        let job = Job { user: account.user.clone(), ..assignment.job.take().context("the assignment has no job")? };
        let share = job.shares().iter().find(|share| share.node == instruction.node);
        let share = share.context("it has no share here")?.clone();
        tree::carry_mark(record.mark).context("the agent needs an unlimited number of file locks (ulimit -x)")?;

        let cgroup = (!record.cgroup.is_empty()).then(|| user::path(&record.cgroup));
        let confinement = Confinement::new(cgroup, &share, &setup.cpus, &assignment, &instruction.gpus)?;
        let folder = setup.spool.attempt(assignment.id);
        let attempt = Self {
            setup,
            folder,
            assignment,
            job,
            account,
            share,
            confinement,
            gpus: instruction.gpus,
            cluster: instruction.cluster,
            tmp_dir: user::path(&record.tmp_dir).into(),
            is_lendable: setup.is_lendable(),
        };
        for (path, content) in environment::node_files(attempt.job(), &attempt.node()) {
            attempt.give_file(&path, content.as_bytes(), 0o600)?;
        }
        // Last, so that the user cannot plant a link where a file was still to be written.
        tmp_dir.hand_over(&attempt.job.user)?;
        Ok(attempt)
    }

    pub fn assign(&mut self, assignment: Assignment, job: Job) {
        self.assignment = assignment;
        self.job = Job { user: self.account.user.clone(), ..job };
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    /// Whether this node is the job's first.
    pub fn is_first(&self) -> bool {
        self.job().nodes().next() == Some(&self.share.node)
    }

    pub fn context(&self) -> JobContext<'_> {
        JobContext { job: self.job(), cluster: &self.cluster, node: Some(self.node()), task: None }
    }

    /// With the variables that describe the job, and none that its user chose. The error is the node's fault.
    pub fn run_hook(&self, name: &str) -> Result<(), String> {
        let environment = || {
            let mut environment = Environment::default();
            // A hook runs outside the job's cgroup, where GPUs have the node's own numbers.
            let node = Node { hides_other_gpus: false, ..self.node() };
            environment.describe(&JobContext { node: Some(node), ..self.context() });
            // The job's own is the user's to tamper with.
            environment.set("TMPDIR", "/tmp");
            environment
        };
        self.setup.hooks.run(name, environment).map_err(|cause| format!("{cause} (job {})", self.job().id))
    }

    pub fn node(&self) -> Node<'_> {
        Node {
            share: &self.share,
            socket: &self.setup.settings.socket,
            tmp_dir: &self.tmp_dir,
            folder: self.folder.path(),
            local_dir: self.setup.settings.local_dir.as_deref(),
            commands: self.is_lendable.then_some(&self.setup.settings.commands),
            gpus: &self.gpus,
            hides_other_gpus: self.confinement.hides_other_gpus(),
            has_gpus: self.assignment.node_has_gpus || !self.share.gpus.is_empty(),
            keeps_tmp_dir: self.job().spec.launch.keeps_tmp_dir,
        }
    }

    /// Creates a file that belongs to the job's user.
    pub fn give_file(&self, path: &Path, content: &[u8], mode: u32) -> Result<File> {
        let write = || {
            let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
            file.write_all(content)?;
            let user = &self.job.user;
            if Uid::effective().is_root() {
                fchown(&file, Some(user.uid.0), Some(user.gid))?;
            }
            std::io::Result::Ok(file)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}
