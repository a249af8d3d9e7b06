//! From options to a job: the effects that take more than a line, and the finished `JobSpec`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use rota_model::features::Features;
use rota_model::{JobKind, JobSpec, Launch, Mail, hostlist};

use super::{Options, Tool, resources};
use crate::Environment;
use crate::config::text_of;
use crate::flags::Value;
use crate::quantity::positive;
use crate::spelling::{choose, items};

const LIMITS: &[&str] = &["AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK"];

impl Options {
    /// The job to submit. For `srun` within a job, its `launch` and time limit are the step's.
    pub fn job_spec(&self) -> JobSpec {
        let mut spec = self.spec.clone();
        if spec.name.is_empty() {
            spec.name = self.default_name();
        }
        spec.kind = match self.tool {
            Tool::Sbatch | Tool::Submit => JobKind::Batch,
            _ if self.run.no_shell => JobKind::Standing,
            _ => JobKind::Interactive,
        };
        if let Some(dependencies) = &mut spec.dependencies {
            dependencies.keep_if_unsatisfiable = self.keep_if_unsatisfiable;
        }
        let mut request = self.request.clone();
        let mut seen = BTreeSet::new();
        request.required_nodes.retain(|node| seen.insert(node.clone()));
        let (command, arguments) = self.command.split_first().unzip();
        spec.launch = Launch {
            command: command.map(|command| command.to_vec()).unwrap_or_default(),
            arguments: arguments.into_iter().flatten().map(|argument| argument.to_vec()).collect(),
            ..self.launch.clone()
        };
        JobSpec { request, ..spec }
    }

    pub(super) fn default_name(&self) -> String {
        match (self.command.first(), self.tool) {
            (Some(path), _) if path != "-" => path.rsplit_str("/").next().unwrap_or(path).to_str_lossy().into(),
            _ if self.batch.wrap.is_some() => "wrap".into(),
            _ if self.run.no_shell => "no-shell".into(),
            (_, Tool::Sbatch) => "sbatch".into(),
            (_, Tool::Submit) => "stdin".into(),
            _ => "interactive".into(),
        }
    }

    /// The variables that the job, or the step, takes along.
    pub fn environment(&self) -> Result<Environment> {
        let own = &*self.caller.environment;
        let mut environment = own.clone();
        // The command of `salloc` runs here, and may need the token to reach the cluster.
        if self.tool != Tool::Salloc {
            environment.drop_token();
        }
        if self.run.job_id.is_none() {
            environment.0.retain(|name, _| !resources::ECHOED.iter().any(|it| name == it));
        }
        if !self.exports_all() {
            // A step cannot do without the variables of its job, nor any job without its cluster's.
            let stays = |name: &[u8]| name.starts_with(b"ROTA_") || name.starts_with(b"SLURM");
            environment.0.retain(|name, _| stays(name));
        }
        environment.import(self.export.as_deref().map_or(&[], |list| list), own)?;
        environment.0.extend(self.variables.0.clone());
        Ok(environment)
    }

    fn exports_all(&self) -> bool {
        self.export.is_none() || self.export_has("ALL")
    }

    fn export_has(&self, word: &str) -> bool {
        self.export.iter().flat_map(|list| list.split_str(",")).any(|item| item.eq_ignore_ascii_case(word.as_bytes()))
    }

    /// Settles what several options decide together.
    pub(super) fn reconcile(&mut self) -> Result<()> {
        ensure!(self.run.het_groups.is_empty() || self.run.job_id.is_some(), "--het-group is for a step within a job");
        if self.export.is_some() || self.wants_login_environment {
            self.launch.login_environment =
                self.wants_login_environment || !(self.exports_all() || self.export_has("NIL"));
        }
        let mut named = self.variables.clone();
        named.import(self.export.as_deref().map_or(&[], |list| list), &self.caller.environment)?;
        self.launch.keeps_tmp_dir |= named.get("TMPDIR").is_some();
        if self.run.job_id.is_some() {
            self.warn_of_job_options();
        }
        let named = self.request.required_nodes.iter().collect::<BTreeSet<_>>().len() as u32;
        let is_new_job = self.run.job_id.is_none();
        let group = self.group();
        if is_new_job && group.tasks == 0 && group.min_nodes == 0 && named > 1 {
            group.min_nodes = named;
        }
        let (tasks, nodes) = (group.tasks, group.min_nodes);
        if (1..nodes).contains(&tasks) {
            (group.min_nodes, group.max_nodes) = (tasks, 0);
            self.warnings.push(format!("--ntasks={tasks} cannot fill --nodes={nodes}, so it is --nodes={tasks}"));
        }
        // For a batch job, the script may still say what is missing.
        if matches!(self.tool, Tool::Sbatch | Tool::Submit) { Ok(()) } else { self.derive_resources() }
    }

    pub(super) fn set_nodes(&mut self, range: &str) -> Result<()> {
        let group = self.group();
        (group.min_nodes, group.max_nodes) = match range.split_once('-') {
            Some((least, most)) => (positive(least)?, positive(most)?),
            None => (positive(range)?, 0),
        };
        ensure!(group.max_nodes == 0 || group.min_nodes <= group.max_nodes, "the range {range} runs backwards");
        Ok(())
    }

    pub(super) fn set_features(&mut self, expression: &str) -> Result<()> {
        Features::parse(expression)?;
        self.group().features = expression.into();
        Ok(())
    }

    pub(super) fn hosts(&self, value: &Value, is_file: bool) -> Result<Vec<String>> {
        if is_file {
            return Ok(hostlist::expand(&text_of(&self.caller.read(value.bytes)?)?)?);
        }
        Ok(hostlist::expand(value)?)
    }

    pub(super) fn propagate(&mut self, list: &str) -> Result<()> {
        let choices: Vec<_> = ["ALL", "NONE"].iter().chain(LIMITS).map(|&name| (name, name)).collect();
        let chosen = items(list).map(|name| choose(name, &choices)).collect::<Result<Vec<_>>>()?;
        for limit in &mut self.launch.limits {
            limit.propagate = chosen.is_empty() || chosen.contains(&"ALL") || chosen.contains(&&*limit.name);
        }
        Ok(())
    }
}

pub fn add_mail_types(mail: &mut Mail, list: &str, warnings: &mut Vec<String>) -> Result<()> {
    let mut unknown = Vec::new();
    for kind in items(list) {
        match &*kind.to_ascii_uppercase() {
            "NONE" => *mail = Mail { to: std::mem::take(&mut mail.to), ..Mail::default() },
            "BEGIN" => mail.on_begin = true,
            "END" => mail.on_end = true,
            "FAIL" | "TIME_LIMIT" | "INVALID_DEPEND" => mail.on_fail = true,
            "REQUEUE" => mail.on_requeue = true,
            "ALL" => (mail.on_begin, mail.on_end, mail.on_fail, mail.on_requeue) = (true, true, true, true),
            "ARRAY_TASKS" => mail.per_task = true,
            "STAGE_OUT" | "TIME_LIMIT_50" | "TIME_LIMIT_80" | "TIME_LIMIT_90" => {
                warnings.push(format!("--mail-type={kind} is ignored: rota sends no such mail"));
            }
            _ => unknown.push(kind),
        }
    }
    // Like Slurm, this takes a list in which anything is known.
    let has_known = unknown.len() < items(list).count();
    for kind in unknown {
        let problem = format!("{kind:?} is not one of NONE, BEGIN, END, FAIL, REQUEUE, TIME_LIMIT, ALL, ARRAY_TASKS");
        ensure!(has_known, problem);
        warnings.push(format!("--mail-type={kind} is ignored: {problem}"));
    }
    Ok(())
}
