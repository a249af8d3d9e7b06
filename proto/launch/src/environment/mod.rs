//! The variables through which a job learns about itself. Each is one row in its dialect's table.

mod gpus;
mod grid_engine;
mod heterogeneous;
mod pbs;
mod slurm;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use bstr::ByteSlice;
use rota_model::gpu::GpuGrant;
use rota_model::{
    Allocation, ArrayOutline, Dialect, Job, JobId, JobKind, Share, Step, StepShare, TaskGroup, UserAccount,
};

pub use self::gpus::GPU_VARIABLES;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// What the variables describe. The command of `salloc` has no node, and a batch script no task.
#[derive(Clone, Copy)]
pub struct JobContext<'a> {
    pub job: &'a Job,
    pub cluster: &'a str,
    pub node: Option<Node<'a>>,
    pub task: Option<Task<'a>>,
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub share: &'a Share,
    pub socket: &'a Path,
    pub tmp_dir: &'a Path,
    /// Holds the node files.
    pub folder: &'a Path,
    pub local_dir: Option<&'a Path>,
    /// The folder of rota's commands, if it must come before that of another scheduler's.
    pub commands: Option<&'a Path>,
    pub gpus: &'a GpuGrant,
    /// A runtime numbers the GPUs that it can open, so those of the job then count from 0.
    pub hides_other_gpus: bool,
    pub has_gpus: bool,
    /// The submitter has named a `TMPDIR`, which stands in place of `tmp_dir`.
    pub keeps_tmp_dir: bool,
}

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub step: &'a Step,
    /// Its node's position in the step, and its own among that node's tasks.
    pub node_number: usize,
    pub local_number: usize,
    pub gpus: &'a [u32],
}

/// One or more names, and their value. `None` unsets them.
type Row = (&'static str, fn(&JobContext) -> Option<OsString>);

const EVERY_JOB: &[Row] = &[
    ("ROTA_JOB_ID", |context| text(context.job.leader_id())),
    ("ROTA_TMPDIR", |context| Some(context.node?.tmp_dir.into())),
];

/// How the names begin by which a rank finds its MPI program. What a rank submits or starts is no part of that.
const OF_ONE_RANK: &[&str] = &[
    "PMI_FD",
    "PMI_RANK",
    "PMI_SIZE",
    "PMI_JOBID",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "PMIX_HOSTNAME",
    "PMIX_VERSION",
    "PMIX_SERVER_",
    "PMIX_SYSTEM_TMPDIR",
    "PMIX_DSTORE_",
    "PMIX_GDS_MODULE",
    "PMIX_SECURITY_MODE",
    "PMIX_BFROP_",
];

#[derive(Clone, Debug, Default)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// From `NAME=value` entries, each ended by a NUL.
    pub fn parse(entries: &[u8]) -> Self {
        let pairs = entries.split(|&byte| byte == 0).filter_map(|entry| {
            let equals = entry.find_byte(b'=')?;
            Some((&entry[..equals], &entry[equals + 1..]))
        });
        pairs.map(|(name, value)| (OsStr::from_bytes(name).into(), OsStr::from_bytes(value).into())).collect()
    }

    /// What `parse` reads.
    pub fn encode(&self) -> Vec<u8> {
        let parts = self.iter().flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"]);
        parts.collect::<Vec<_>>().concat()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.0.iter()
    }

    /// Replaces this process with `program`, which is looked up in this environment's `PATH`.
    pub fn execute(&self, program: &OsStr, arguments: &[OsString]) -> std::io::Error {
        Command::new(program).args(arguments).env_clear().envs(self.iter()).exec()
    }

    pub fn get(&self, name: &str) -> Option<&OsString> {
        self.0.get(OsStr::new(name))
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn add_all(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(OsStr::new(name));
    }

    pub fn lead_path_with(&mut self, folder: &Path) {
        let rest = self.get("PATH").map_or(OsStr::new(DEFAULT_PATH), OsString::as_os_str);
        self.set("PATH", [folder.as_os_str(), rest].join(OsStr::new(":")));
    }

    /// Adds what a login on this node begins with, where the submitter sent nothing.
    pub fn add_login(&mut self, account: &UserAccount, local_dir: Option<&Path>) {
        let mut login = Self::default();
        login.set("HOME", OsStr::from_bytes(&account.home));
        login.set("SHELL", OsStr::from_bytes(&account.shell));
        login.set("USER", &account.user.name);
        login.set("LOGNAME", &account.user.name);
        login.set("PATH", DEFAULT_PATH);
        if let Some(dir) = local_dir {
            login.lead_path_with(&dir.join("bin"));
        }
        for (name, value) in login.0 {
            self.0.entry(name).or_insert(value);
        }
    }

    /// For a `TMPDIR` that the submitter has named. If this fails, the programs that need the folder say so.
    pub fn create_tmp_dir(&self) {
        if let Some(chosen) = self.get("TMPDIR") {
            let _ = DirBuilder::new().recursive(true).mode(0o700).create(chosen);
        }
    }

    /// Sets the variables of `context`, and drops those that describe a job from which it was submitted.
    pub fn describe(&mut self, context: &JobContext) {
        let from_own_job = context.task.is_some() && self.get("ROTA_JOB_ID").cloned() == text(context.job.leader_id());
        // What the script has made of these is what its steps get.
        let has_own_tmp_dir = from_own_job && self.get("TMPDIR") != self.get("ROTA_TMPDIR");
        if !from_own_job {
            self.describe_in_dialect(context);
            let span = context.node.map_or(context.job.trace(), |node| context.job.run_span(&node.share.node));
            self.set("TRACEPARENT", span.traceparent());
        }
        // Jobs of every dialect get Slurm's variables, by which `mpirun` and `srun` find the allocation.
        self.apply(slurm::VARIABLES, Some(context));
        self.apply(EVERY_JOB, Some(context));
        gpus::describe(self, context);
        let Some(node) = context.node else { return };
        self.set("ROTA_SOCKET", node.socket);
        self.set("HOSTNAME", &node.share.node);
        if context.task.is_none() && context.job.spec.kind == JobKind::Batch {
            self.set("ENVIRONMENT", "BATCH");
        }
        if let Some(dir) = node.local_dir {
            self.set("ROTA_LOCAL_DIR", dir);
        }
        if let Some(commands) = node.commands
            && !from_own_job
        {
            self.lead_path_with(commands);
        }
        let tmp_dir = if has_own_tmp_dir || node.keeps_tmp_dir { self.get("TMPDIR").cloned() } else { None };
        if tmp_dir.is_none() && !has_own_tmp_dir {
            self.set("TMPDIR", node.tmp_dir);
        }
        if !from_own_job && context.job.spec.launch.dialect == Dialect::GridEngine {
            self.set("TMP", tmp_dir.unwrap_or(node.tmp_dir.into()));
        }
        self.0.retain(|name, _| !OF_ONE_RANK.iter().any(|start| name.as_bytes().starts_with(start.as_bytes())));
    }

    fn describe_in_dialect(&mut self, context: &JobContext) {
        // Names such as JOB_ID and NCPUS are the user's own, unless a job of that dialect has set them.
        if self.get("PBS_JOBID").is_some() {
            for table in [pbs::VARIABLES, pbs::TORQUE, pbs::PBS_PRO] {
                self.apply(table, None);
            }
        }
        if self.get("SGE_TASK_ID").is_some() {
            self.apply(grid_engine::VARIABLES, None);
        }
        let tables: &[&[Row]] = match context.job.spec.launch.dialect {
            Dialect::Slurm => &[],
            Dialect::Torque => &[pbs::VARIABLES, pbs::TORQUE, slurm::GPU_OPTIONS],
            Dialect::PbsPro => &[pbs::VARIABLES, pbs::PBS_PRO, slurm::GPU_OPTIONS],
            Dialect::GridEngine => &[grid_engine::VARIABLES, slurm::GPU_OPTIONS],
        };
        for table in tables {
            self.apply(table, Some(context));
        }
    }

    fn apply(&mut self, table: &[Row], context: Option<&JobContext>) {
        for (names, value) in table {
            let value = context.and_then(value);
            for name in names.split(' ') {
                match &value {
                    Some(value) => self.set(name, value),
                    None => self.remove(name),
                }
            }
        }
    }
}

impl FromIterator<(OsString, OsString)> for Environment {
    fn from_iter<I: IntoIterator<Item = (OsString, OsString)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

/// The files that the job's variables point to, with their content.
pub fn node_files(job: &Job, node: &Node) -> Vec<(std::path::PathBuf, String)> {
    match job.spec.launch.dialect {
        Dialect::Slurm => Vec::new(),
        Dialect::Torque | Dialect::PbsPro => pbs::files(job, node),
        Dialect::GridEngine => grid_engine::files(job, node),
    }
}

impl<'a> JobContext<'a> {
    fn shares(&self) -> &'a [Share] {
        self.job.shares()
    }

    fn allocation(&self) -> Option<&'a Allocation> {
        self.job.allocation.as_ref()
    }

    fn first_group(&self) -> &'a TaskGroup {
        &self.job.spec.request.task_groups()[0]
    }

    fn ranks(&self) -> u32 {
        self.shares().iter().map(|share| ranks(self.job, share)).sum()
    }

    fn array_id(&self) -> Option<JobId> {
        Some(self.job.array.as_ref()?.array_id)
    }

    fn array_outline(&self) -> Option<ArrayOutline> {
        self.job.array_outline()
    }

    fn array_step(&self) -> Option<u32> {
        let indices = self.job.spec.array.as_ref()?.indices().ok()?;
        match indices.ranges().collect::<Vec<_>>()[..] {
            [only] => Some(only.step),
            _ => Some(1),
        }
    }
}

impl<'a> Task<'a> {
    fn share(&self) -> &'a StepShare {
        &self.step.shares[self.node_number]
    }
}

/// How many MPI ranks `share` is meant for: one for each task, unless PBS Pro's `mpiprocs` says more.
fn ranks(job: &Job, share: &Share) -> u32 {
    let groups = job.spec.request.task_groups();
    groups.iter().zip(&share.tasks).map(|(group, tasks)| tasks.saturating_mul(group.ranks_per_task.max(1))).sum()
}

/// `None` for an empty text.
fn text(value: impl ToString) -> Option<OsString> {
    bytes(value.to_string().as_bytes())
}

fn bytes(value: &[u8]) -> Option<OsString> {
    (!value.is_empty()).then(|| OsStr::from_bytes(value).into())
}

/// `None` for a count that the user did not state.
fn stated(count: u32) -> Option<OsString> {
    if count > 0 { text(count) } else { None }
}

fn list(values: impl IntoIterator<Item = impl ToString>) -> Option<OsString> {
    text(values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(","))
}
