//! Slurm's dialect: the options of `sbatch`, `srun` and `salloc`, which `rota submit` and `rota run` share.

mod amend;
mod batch;
mod binding;
mod container;
mod crontab;
mod gpus;
mod heterogeneous;
mod job;
mod layout;
mod multi_prog;
pub mod resources;
mod run;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
pub use batch::BatchOptions;
use bstr::BString;
pub use crontab::Crontab;
pub use job::add_mail_types;
pub use multi_prog::MultiProg;
use rota_model::{Dialect, Distribution, JobSpec, Launch, Request, TaskGroup};
pub use run::{Route, RunOptions, mpi_named};

use crate::dependency::Siblings;
use crate::flags::{CommandSyntax, Style};
use crate::{Caller, Environment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Sbatch,
    Srun,
    Salloc,
    /// `rota submit`.
    Submit,
    /// `rota run`.
    Run,
    /// `rota update`.
    Update,
}

impl Tool {
    pub fn syntax(self) -> CommandSyntax<Options> {
        use container::CONTAINER;
        use table::*;
        let syntax = |name, operands, about, variable_prefix, tables| CommandSyntax {
            name,
            operands,
            about,
            style: Style::Slurm,
            runs_a_program: true,
            variable_prefix,
            tables,
        };
        let (script, command) = ("[SCRIPT [ARGUMENT...]]", "COMMAND [ARGUMENT...]");
        let (submits, runs) = ("Submits a batch script.", "Runs tasks, in the present job or in a new one.");
        let allocates = "Gets an allocation, runs a command or a shell here, and then releases it.";
        match self {
            Self::Sbatch => {
                syntax("sbatch", script, submits, "SBATCH", &[JOB, LAYOUT, BINDING, CONTAINER, SBATCH, UNSUPPORTED])
            }
            Self::Submit => syntax(
                "rota submit",
                script,
                submits,
                "",
                &[JOB, LAYOUT, BINDING, CONTAINER, SBATCH, SUBMIT, UNSUPPORTED],
            ),
            Self::Srun => syntax("srun", command, runs, "SLURM", &[SRUN, JOB, LAYOUT, BINDING, CONTAINER, UNSUPPORTED]),
            Self::Run => syntax("rota run", command, runs, "", &[SRUN, JOB, LAYOUT, BINDING, CONTAINER, UNSUPPORTED]),
            Self::Update => CommandSyntax {
                runs_a_program: false,
                ..syntax(
                    "rota update",
                    "JOB...",
                    "Changes jobs.",
                    "",
                    &[amend::UPDATE, JOB, LAYOUT, BINDING, SBATCH, UNSUPPORTED],
                )
            },
            Self::Salloc => syntax(
                "salloc",
                "[COMMAND [ARGUMENT...]]",
                allocates,
                "SALLOC",
                &[JOB, LAYOUT, BINDING, CONTAINER, SALLOC, UNSUPPORTED],
            ),
        }
    }
}

/// What a command line, the variables and a script's directives say together.
#[derive(Clone, Debug)]
pub struct Options {
    /// The script or the command, and its arguments.
    pub command: Vec<BString>,
    pub warnings: Vec<String>,
    pub quiet: bool,
    /// Checks the request, and submits nothing.
    pub test_only: bool,
    /// The clusters that `--clusters` names.
    pub clusters: Vec<String>,
    pub batch: BatchOptions,
    pub run: RunOptions,

    tool: Tool,
    caller: Caller,
    arguments: Vec<BString>,
    siblings: Arc<Siblings>,
    /// Counts the sources read so far. A later one overrides; within one, some options conflict.
    source: u32,
    /// `spec` is that of a job that exists.
    is_amending: bool,
    /// These two are only for a job that exists.
    priority: Option<u32>,
    top: bool,
    spec: JobSpec,
    request: Request,
    launch: Launch,
    resources: resources::Resources,
    distribution: Distribution,
    keep_if_unsatisfiable: Option<bool>,
    export: Option<BString>,
    wants_login_environment: bool,
    /// Variables that options put in the job's environment.
    variables: Environment,
    /// What follows a `:` on the command line.
    next_arguments: Option<Vec<BString>>,
    /// Of a heterogeneous job or step, of which these options are the first part.
    later_parts: Vec<Options>,
}

impl Options {
    /// Reads the variables, and then `arguments`.
    pub fn parse(tool: Tool, caller: &Caller, arguments: &[BString]) -> Result<Self> {
        Self::parse_among(tool, caller, arguments, Arc::default())
    }

    /// For one of several jobs that may depend on each other by name.
    pub fn parse_among(tool: Tool, caller: &Caller, arguments: &[BString], siblings: Arc<Siblings>) -> Result<Self> {
        let mut options = Self::new(tool, caller, arguments, siblings);
        options.read_call()?;
        options.read_later_parts(&[])?;
        Ok(options)
    }

    fn new(tool: Tool, caller: &Caller, arguments: &[BString], siblings: Arc<Siblings>) -> Self {
        Self {
            command: Vec::new(),
            warnings: Vec::new(),
            quiet: false,
            test_only: false,
            clusters: Vec::new(),
            batch: BatchOptions::default(),
            run: RunOptions::default(),
            tool,
            caller: caller.clone(),
            arguments: arguments.into(),
            siblings,
            source: 0,
            is_amending: false,
            priority: None,
            top: false,
            spec: JobSpec::default(),
            request: Request::default(),
            launch: Launch {
                work_dir: caller.directory.to_vec(),
                ..caller.launch(Dialect::Slurm, tool.syntax().name, arguments)
            },
            resources: resources::Resources::default(),
            distribution: Distribution::Block,
            keep_if_unsatisfiable: None,
            export: None,
            wants_login_environment: false,
            variables: Environment::default(),
            next_arguments: None,
            later_parts: Vec::new(),
        }
    }

    fn read_call(&mut self) -> Result<()> {
        let (syntax, environment) = (self.tool.syntax(), self.caller.environment.clone());
        self.source += 1;
        if matches!(self.tool, Tool::Srun | Tool::Run) {
            self.run.job_id = self.run.job_id.or(run::present_job(&environment)?);
        }
        // Within a job, the other variables describe that job, from which a step takes its shape anyway.
        let variables = if self.run.job_id.is_some() {
            CommandSyntax { tables: &[table::SRUN, table::BINDING, container::CONTAINER], ..syntax }
        } else {
            syntax
        };
        let warnings = variables.read_variables(self, &environment)?;

        self.source += 1;
        let arguments = self.arguments.clone();
        let parsed = self.tool.syntax().parse(self, &arguments)?;
        self.command = parsed.operands;
        self.split_off_next_part();
        self.warnings.extend(warnings.into_iter().chain(parsed.warnings));
        self.reconcile()
    }

    pub fn tool(&self) -> Tool {
        self.tool
    }

    fn group(&mut self) -> &mut TaskGroup {
        if self.request.groups.is_empty() {
            self.request.groups.push(TaskGroup::default());
        }
        &mut self.request.groups[0]
    }
}
