//! The three dialects of `qsub`: Torque, PBS Pro and Grid Engine.
//!
//! Options are collected first, from the script and then from the command line. Resources and
//! paths are worked out afterwards, because each depends on options that may follow it.

mod choice;
mod defaults;
mod grid_engine;
pub mod ids;
mod job;
mod paths;
mod pbs;
mod process_memory;
mod resource_lists;
mod resources;
mod session;
mod shapes;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use bstr::{BStr, BString, ByteSlice};
pub use choice::{default_dialect, dialect_of, script_dialects};
pub use resource_lists::{grid_engine_resources, reference as resource_reference};
use rota_model::{ConditionKind, Config, Dialect, JobId, JobSpec, JobUpdate, Launch, Request};
pub use session::{Session, session_syntax};
pub use shapes::parallel_environments;

use crate::flags::{CommandSyntax, Style};
use crate::script::{self, Prefix, Script};
use crate::{Caller, Environment, Submission, update};

pub const DIALECTS: [Dialect; 3] = [Dialect::Torque, Dialect::PbsPro, Dialect::GridEngine];

/// What the dialects need to know of a cluster.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    /// Without it, names that a site might declare are taken on trust, with a warning.
    pub config: Option<&'a Config>,
    /// The ids of the caller's unfinished jobs whose names match a pattern.
    pub jobs_named: &'a dyn Fn(&str) -> Result<Vec<JobId>>,
}

impl<'a> Site<'a> {
    pub fn without_jobs(config: Option<&'a Config>) -> Self {
        Self { config, jobs_named: &|_| Ok(Vec::new()) }
    }
}

pub fn syntax(dialect: Dialect) -> CommandSyntax<Options> {
    let (style, operands, tables): (_, _, &[_]) = match dialect {
        Dialect::GridEngine => (Style::GridEngine, "[SCRIPT [ARGUMENT...]]", &[grid_engine::OPTIONS]),
        Dialect::PbsPro => (Style::Pbs, "[SCRIPT | -- COMMAND [ARGUMENT...]]", &[pbs::PBS_PRO, pbs::OPTIONS]),
        Dialect::Torque | Dialect::Slurm => (Style::Pbs, "[SCRIPT]", &[pbs::TORQUE, pbs::OPTIONS]),
    };
    let (about, runs_a_program) = ("Submits a batch script.", style == Style::GridEngine);
    CommandSyntax { name: "qsub", operands, about, style, runs_a_program, variable_prefix: "", tables }
}

/// What a command line and a script's directives say together.
#[derive(Clone, Debug)]
pub struct Options {
    pub dialect: Dialect,
    /// The script or the command, and its arguments. For `qalter`, the jobs.
    pub operands: Vec<BString>,
    pub warnings: Vec<String>,
    pub wait: bool,
    pub interactive: bool,
    /// Torque's `-x`: an interactive job runs the script in place of a shell.
    pub runs_script: bool,
    pub terse: bool,
    pub quiet: bool,
    /// Checks the request, and submits nothing.
    pub verify: bool,
    pub key: Option<String>,
    /// For `qrsh` and `qlogin`.
    pub session: Option<Session>,

    caller: Caller,
    arguments: Vec<BString>,
    /// The directive being read. `None` on the command line.
    line: Option<usize>,
    prefix: Option<String>,
    spec: JobSpec,
    request: Request,
    launch: Launch,
    resources: Vec<resources::Resource>,
    /// Grid Engine's `-soft` is in force.
    is_soft: bool,
    queues: Vec<String>,
    /// They come from a file of defaults, and the next `-q` replaces them.
    has_default_queues: bool,
    project: String,
    /// A parallel environment and its slots.
    slots: Option<(String, String)>,
    throttle: Option<u32>,
    awaited_names: Vec<(ConditionKind, String)>,
    streams: paths::Streams,
    /// The operands are a command, not a script.
    is_command: bool,
    /// A shell does not read that command.
    is_literal: bool,
    exports_all: bool,
    variables: Environment,
}

impl Options {
    /// Reads the command line alone.
    pub fn parse(dialect: Dialect, caller: &Caller, arguments: &[BString]) -> Result<Self> {
        let mut options = Self::new(dialect, caller, arguments);
        options.read_call()?;
        Ok(options)
    }

    fn new(dialect: Dialect, caller: &Caller, arguments: &[BString]) -> Self {
        Self {
            dialect,
            operands: Vec::new(),
            warnings: Vec::new(),
            wait: false,
            interactive: false,
            runs_script: false,
            terse: false,
            quiet: false,
            verify: false,
            key: None,
            session: None,
            caller: caller.clone(),
            arguments: arguments.into(),
            line: None,
            prefix: None,
            spec: JobSpec::default(),
            request: Request::default(),
            launch: Launch { append: dialect == Dialect::GridEngine, ..caller.launch(dialect, "qsub", arguments) },
            resources: Vec::new(),
            is_soft: false,
            queues: Vec::new(),
            has_default_queues: false,
            project: String::new(),
            slots: None,
            throttle: None,
            awaited_names: Vec::new(),
            streams: paths::Streams::default(),
            is_command: false,
            is_literal: false,
            exports_all: false,
            variables: Environment::default(),
        }
    }

    /// The same call, before any option is read.
    fn afresh(&self) -> Self {
        let fresh = Self::new(self.dialect, &self.caller, &self.arguments);
        match &self.session {
            Some(session) => fresh.into_session(session.command),
            None => fresh,
        }
    }

    fn read_call(&mut self) -> Result<()> {
        (self.line, self.is_soft) = (None, false);
        let arguments = self.arguments.clone();
        let syntax = self.session.as_ref().map_or(syntax(self.dialect), |session| session_syntax(session.command));
        let parsed = syntax.parse(self, &arguments)?;
        self.operands = parsed.operands;
        self.warnings.extend(parsed.warnings);
        if self.dialect == Dialect::PbsPro && arguments.iter().any(|word| word == "--") {
            (self.is_command, self.is_literal) = (true, true);
        }
        Ok(())
    }

    /// The script's path, unless it is on stdin or there is none.
    pub fn script_path(&self) -> Option<&BStr> {
        self.operands.first().map(|path| path.as_bstr()).filter(|path| *path != "-" && !self.is_command)
    }

    pub fn needs_script(&self) -> bool {
        !self.is_command && (!self.interactive || (self.script_path().is_some() && !self.runs_script))
    }

    /// Reads everything again, this time on top of the user's defaults and the script's directives.
    pub fn read_in_full(&mut self, script: Option<&Script>) -> Result<()> {
        let prefix = self.prefix.take();
        *self = self.afresh();
        self.read_defaults()?;
        if let Some(script) = script {
            self.read_directives(script, prefix.clone().or(self.prefix.clone()))?;
        }
        self.read_call()
    }

    fn read_directives(&mut self, script: &Script, stated: Option<String>) -> Result<()> {
        let usual = if self.dialect == Dialect::GridEngine { script::GRID_ENGINE } else { script::PBS };
        let prefix = Prefix { text: stated.as_deref().unwrap_or(usual.text), ..usual };
        let directives =
            if prefix.text.is_empty() { Vec::new() } else { script.directives(prefix, &mut self.warnings)? };
        if directives.is_empty() && stated.is_none() {
            self.warn_of_other_directives(script);
        }
        self.follow(directives)
    }

    fn follow(&mut self, directives: Vec<script::Directive>) -> Result<()> {
        let syntax = syntax(self.dialect);
        self.is_soft = false;
        for directive in directives {
            self.line = Some(directive.line);
            let warnings = directive.apply(&syntax, self, paths::variables(self.dialect))?;
            self.warnings.extend(warnings);
        }
        Ok(())
    }

    fn warn_of_other_directives(&mut self, script: &Script) {
        for other in [script::SLURM, script::PBS, script::GRID_ENGINE].into_iter().filter(|it| script.mentions(*it)) {
            let (marker, dialect) = (other.text, crate::spelling::word_for(self.dialect, crate::config::DIALECTS));
            let is_own = (other.style == Style::GridEngine) == (self.dialect == Dialect::GridEngine);
            if other.style == Style::Slurm || !is_own {
                self.warnings
                    .push(format!("the {marker} lines are ignored in the {dialect} dialect; use `rota submit`"));
            }
        }
    }

    /// Reads a script's directives for a command of another dialect.
    pub fn foreign(dialect: Dialect, caller: &Caller, path: Option<&BStr>, script: &Script) -> Result<Self> {
        let mut options = Self::parse(dialect, caller, &[])?;
        options.read_in_full(Some(script))?;
        options.operands = path.into_iter().map(Into::into).collect();
        ensure!(!options.interactive && !options.is_command, "its directives ask for no batch script; use qsub");
        Ok(options)
    }

    /// For `sbatch`, whose own name, directory and output stand where the directives name none.
    pub fn without_defaults(&mut self, script: &Script, site: Site) -> Result<Submission> {
        let (is_named, streams) = (!self.spec.name.is_empty(), self.streams.clone());
        let mut job = self.submission(Some(script), site)?;
        let launch = &mut job.spec.launch;
        if launch.work_dir.is_empty() {
            launch.work_dir = self.caller.directory.to_vec();
        }
        if streams.out.is_none() && streams.join != Some(paths::Join::IntoErr) {
            launch.stdout.clear();
        }
        if streams.err.is_none() {
            launch.stderr.clear();
        }
        if !is_named {
            job.spec.name.clear();
        }
        Ok(job)
    }

    /// What the options of `qalter` change in a job that was submitted as `spec`.
    pub fn amend(&self, spec: &JobSpec, site: Site) -> Result<JobUpdate> {
        let mut options = Self::new(self.dialect, &self.caller, &self.arguments);
        (options.spec, options.request, options.launch) = (spec.clone(), spec.request.clone(), spec.launch.clone());
        options.spec.dependencies = None;
        options.read_call()?;
        ensure!(!options.exports_all && options.variables.0.is_empty(), "a job's variables cannot change");
        options.derive(site)?;
        options.set_stated_paths(site);
        let dependencies = options.spec.dependencies.take().or(spec.dependencies.clone());
        let (request, launch) = (options.request, options.launch);
        update::between(spec, &JobSpec { request, launch, dependencies, ..options.spec })
    }

    fn warn(&mut self, line: Option<usize>, text: impl std::fmt::Display) {
        self.warnings.push(line.map_or(text.to_string(), |line| format!("line {line}: {text}")));
    }
}
