//! What only `srun` and `salloc` take, and the step that `srun` asks for.

use anyhow::{Context, Result, bail};
use bstr::{BString, ByteSlice};
use rota_model::binding::Binding;
use rota_model::request::{GPU, MEMORY};
use rota_model::{Company, Demand, JobId, Mpi, Scope, Seconds, StepRequest};

use super::Options;
use crate::Environment;
use crate::flags::{Answer, Value};
use crate::quantity::number;
use crate::spelling::choose;

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// From `--jobid`, else the job in which the command runs.
    pub job_id: Option<JobId>,
    /// The position among the job's nodes of the step's first.
    pub relative: Option<u32>,
    /// The offsets of the parts of a heterogeneous job in which the step runs.
    pub het_groups: Vec<u32>,
    /// How long to wait for resources.
    pub immediate: Option<Seconds>,
    pub label: bool,
    pub unbuffered: bool,
    pub pty: bool,
    pub input: Route,
    pub output: Route,
    /// Unset: where stdout goes, if that is a file; else to this command's stderr.
    pub error: Option<Route>,
    pub append: Option<bool>,
    pub preserve_env: bool,
    pub mpi: Mpi,
    /// The command is a file for [`super::MultiProg`], and arguments for all ranks.
    pub multi_prog: bool,
    pub kill_on_bad_exit: bool,
    /// How long the other tasks may run after the first has exited.
    pub wait: Option<Seconds>,
    pub binding: Binding,
    /// Programs that run before and after each task. Empty is none.
    pub task_prolog: BString,
    pub task_epilog: BString,
    pub quit_on_interrupt: bool,
    pub no_shell: bool,
    pub kill_command: Option<i32>,
    pub(super) exact: bool,
    pub(super) whole: bool,
    pub(super) overlap: bool,
    pub(super) overcommit: bool,
    /// Also those that its job leaves idle.
    pub(super) uses_all_threads: bool,
    /// `--gres=none`, or a count of 0.
    pub(super) no_gpus: bool,
}

/// Which tasks a stream of `srun` is connected to, or the file that they use in its place.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Route {
    #[default]
    All,
    None,
    Task(u32),
    /// A pattern, as in `Launch`.
    File(BString),
}

impl Route {
    pub(super) fn parse(value: &Value) -> Self {
        let word = choose(value, &[("all", Self::All), ("-", Self::All), ("none", Self::None)]).ok();
        word.or(value.parse().ok().map(Self::Task)).unwrap_or_else(|| Self::File(value.bytes.into()))
    }
}

/// By the name of Slurm's plugin. Those of PMIx may have its version, as in `pmix_v4`.
pub fn mpi_named(name: &str) -> Option<Mpi> {
    match name.to_ascii_lowercase().trim_start_matches("mpi/") {
        "none" | "openmpi" => Some(Mpi::None),
        "pmi2" | "pmi" => Some(Mpi::Pmi),
        name if name == "pmix" || name.starts_with("pmix_v") => Some(Mpi::Pmix),
        _ => None,
    }
}

pub(super) fn parse_mpi(name: &str) -> Result<Mpi> {
    if name.eq_ignore_ascii_case("list") {
        bail!(Answer("MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix".into()));
    }
    let Some(mpi) = mpi_named(name) else { bail!("{name} is not supported; use pmix, pmi2 or none") };
    Ok(mpi)
}

impl RunOptions {
    pub(super) fn set_immediate(&mut self, seconds: &str) -> Result<()> {
        self.immediate = Some(Seconds(if seconds.is_empty() { 1 } else { number::<u32>(seconds)?.into() }));
        Ok(())
    }
}

pub(super) fn present_job(environment: &Environment) -> Result<Option<JobId>> {
    let id = ["SLURM_JOB_ID", "SLURM_JOBID"].iter().find_map(|name| environment.get(name).filter(|id| !id.is_empty()));
    id.map(|id| number(&id.to_str_lossy()).map(JobId).context("the variable SLURM_JOB_ID")).transpose()
}

impl Options {
    /// For the options that would decide where or when a step runs, if they applied to it.
    pub(super) fn warn_of_job_options(&mut self) {
        let has_counters = self.request.demands.iter().any(|it| it.resource != MEMORY && !it.is_gpu());
        let options = [
            ("--constraint", !self.group().features.is_empty()),
            ("--sockets-per-node", self.request.layout.min_sockets > 0),
            ("--cores-per-socket", self.request.layout.min_cores_per_socket > 0),
            ("--tmp", self.request.layout.min_tmp_disk.0 > 0),
            ("--prefer", !self.request.layout.preferred_features.is_empty()),
            ("--switches", self.request.layout.max_switches > 0),
            ("--mincpus", self.request.min_cpus_per_node > 0),
            ("a licence or a counter", has_counters),
            ("--dependency", self.spec.dependencies.is_some()),
            ("--begin", self.spec.begin.is_some()),
            ("--hold", self.spec.hold),
        ];
        for (option, _) in options.into_iter().filter(|(_, is_given)| *is_given) {
            self.warnings.push(format!("{option} is ignored: it applies to a job, and this is a step of one"));
        }
    }

    /// The step to start: in the job `run.job_id`, or else in the one made from [`Self::job_spec`].
    pub fn step_request(&self) -> StepRequest {
        let group = &self.request.task_groups()[0];
        let (in_job, cpus_per_gpu) = (self.run.job_id.is_some(), self.request.cpus_per_gpu);
        let no_gpus = self.run.no_gpus && !self.request.demands.iter().any(Demand::is_gpu);
        let is_exact =
            self.run.exact || (in_job && (self.request.exclusive || group.cpus_per_task > 0 || cpus_per_gpu > 0));
        let demands = self.request.demands.iter().filter(|demand| demand.resource == MEMORY || demand.is_gpu());
        StepRequest {
            name: if self.spec.name.is_empty() { self.default_name() } else { self.spec.name.clone() },
            tasks: group.tasks,
            min_nodes: group.min_nodes,
            max_nodes: group.max_nodes,
            tasks_per_node: group.tasks_per_node,
            cpus_per_task: if group.cpus_per_task_is_implied { 0 } else { group.cpus_per_task },
            cpus_per_gpu,
            required_nodes: self.request.required_nodes.clone(),
            excluded_nodes: self.request.excluded_nodes.clone(),
            demands: demands.cloned().chain(no_gpus.then(|| Demand::new(GPU, 0, Scope::Node))).collect(),
            distribution: self.distribution,
            threads_per_core: match self.request.layout.threads_per_core {
                0 if self.run.uses_all_threads => u32::MAX,
                stated => stated,
            },
            tasks_per_core: self.request.layout.tasks_per_core,
            overlap: self.run.overlap || self.request.layout.company == Company::OnItsCpus,
            overcommit: self.run.overcommit,
            exact: is_exact && !self.run.whole,
        }
    }
}
