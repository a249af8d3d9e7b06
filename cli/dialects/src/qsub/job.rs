//! From options to a job: the effects that the three dialects share, and the finished submission.

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use rota_model::{AccountName, Condition, ConditionKind, Dialect, JobSpec, Mail, Requeue, hostlist};

use super::{Options, Site};
use crate::flags::Value;
use crate::quantity::number;
use crate::script::Script;
use crate::spelling::yes_or_no;
use crate::{Environment, Submission};

/// The submitter's variables that a job gets as `PBS_O_HOME`, `SGE_O_HOME` and so on.
const ORIGINALS: [&str; 7] = ["HOME", "LANG", "LOGNAME", "MAIL", "PATH", "SHELL", "TZ"];

impl Options {
    /// Call [`Self::read_script`] first if there is a script.
    pub fn submission(&mut self, script: Option<&Script>, site: Site) -> Result<Submission> {
        let first = self.operands.first().filter(|path| *path != "-").cloned();
        if self.spec.name.is_empty() {
            let file_name = first.as_ref().and_then(|path| path.rsplit_str("/").next()?.split_str(" ").next());
            self.spec.name = file_name.map_or("STDIN".into(), |name| name.to_str_lossy().into());
        }
        self.derive(site)?;
        self.set_paths(site);
        let script = if self.is_command { None } else { script };
        let script = match script {
            Some(script) => {
                self.launch.command = first.map(|path| self.caller.absolute(&path)).unwrap_or_default();
                self.take_arguments()?;
                script.runnable()
            }
            None if self.interactive => Vec::new(),
            None => self.command_line()?,
        };
        self.launch.login_environment = !self.exports_all;
        self.launch.keeps_tmp_dir = self.variables.get("TMPDIR").is_some();
        let spec = JobSpec { request: self.request.clone(), launch: self.launch.clone(), ..self.spec.clone() };
        Ok(Submission { spec, script, environment: self.environment(), warnings: std::mem::take(&mut self.warnings) })
    }

    /// Settles what several options, or the site, decide together.
    pub(super) fn derive(&mut self, site: Site) -> Result<()> {
        if self.spec.account.is_none() {
            self.spec.account = AccountName::new(&self.project);
        }
        if let Some(throttle) = self.throttle {
            self.spec.array.as_mut().context("only an array has a limit on its running tasks")?.throttle = throttle;
        }
        for (kind, pattern) in &self.awaited_names {
            let conditions = (site.jobs_named)(pattern)?.into_iter();
            let conditions = conditions.map(|job| Condition { kind: *kind, job, ..Condition::default() });
            self.spec.dependencies.get_or_insert_default().conditions.extend(conditions);
        }
        if self.dialect == Dialect::GridEngine {
            // There, only exit code 100 keeps a successor waiting.
            let conditions = self.spec.dependencies.iter_mut().flat_map(|it| &mut it.conditions);
            conditions.for_each(|it| it.after_any_outcome = it.kind == ConditionKind::AfterCorresponding);
        }
        self.derive_resources(site)?;
        self.derive_queues(site)
    }

    /// A queue may be a pattern, and may name hosts: `*.q@node1`.
    fn derive_queues(&mut self, site: Site) -> Result<()> {
        if !self.queues.is_empty() {
            self.request.partitions.clear();
        }
        let mut hosts = Vec::new();
        for item in &self.queues {
            let (queue, host) = item.split_once('@').unwrap_or((item, "*"));
            ensure!(!host.starts_with('@'), "-q {item}: there are no host groups; ask for a feature, as in -l NAME");
            let known = site.config.into_iter().flat_map(|config| &config.partitions).map(|it| it.name.clone());
            let matching: Vec<_> = known.filter(|name| hostlist::matches(queue, name)).collect();
            let names = if matching.is_empty() && !["", "*"].contains(&queue) { vec![queue.into()] } else { matching };
            let new: Vec<_> = names.into_iter().filter(|name| !self.request.partitions.contains(name)).collect();
            self.request.partitions.extend(new);
            hosts.push(host.to_owned());
        }
        if !hosts.is_empty() && hosts.iter().all(|host| host != "*") {
            for group in self.groups().iter_mut() {
                group.hosts.clone_from(&hosts);
            }
        }
        Ok(())
    }

    fn take_arguments(&mut self) -> Result<()> {
        match self.operands.get(1..).unwrap_or_default() {
            [] => {}
            arguments if self.dialect == Dialect::GridEngine => {
                self.launch.arguments = arguments.iter().map(|word| word.to_vec()).collect();
            }
            [extra, ..] => bail!("{extra:?} follows the script; give it arguments with -F '...', or values with -v"),
        }
        Ok(())
    }

    /// The script that runs the operands.
    fn command_line(&self) -> Result<Vec<u8>> {
        ensure!(!self.operands.is_empty(), "name the command to run");
        let words = self.operands.iter().map(|word| &word[..]);
        Ok(match self.is_literal {
            true => [b"#!/bin/sh\nexec ", &shlex::bytes::try_join(words)?[..], b"\n"].concat(),
            false => [&bstr::join(" ", words)[..], b"\n"].concat(),
        })
    }

    fn environment(&self) -> Environment {
        let own = &*self.caller.environment;
        let mut environment = own.clone();
        environment.drop_token();
        // No job can do without its cluster's variables.
        environment.0.retain(|name, _| self.exports_all || name.starts_with(b"ROTA_"));
        let prefix = if self.dialect == Dialect::GridEngine { "SGE_O" } else { "PBS_O" };
        for (name, value) in ORIGINALS.iter().filter_map(|name| Some((name, own.get(name)?))) {
            environment.set(format!("{prefix}_{name}"), value);
        }
        environment.0.extend(self.variables.0.clone());
        environment
    }

    pub(super) fn export(&mut self, list: &Value) -> Result<()> {
        self.variables.import(list.bytes, &self.caller.environment)
    }

    pub(super) fn set_priority(&mut self, text: &str) -> Result<()> {
        let priority: i16 = number(text)?;
        if priority > 0 {
            self.warn(self.line, format_args!("-p {priority} counts as 0: a job can only give way to others"));
        }
        self.spec.nice = -i32::from(priority.min(0));
        Ok(())
    }

    pub(super) fn set_rerun(&mut self, answer: &str) -> Result<()> {
        self.spec.requeue = if yes_or_no(answer)? { Requeue::OnNodeFailure } else { Requeue::Never };
        Ok(())
    }

    pub(super) fn set_mail_events(&mut self, letters: &str) -> Result<()> {
        let mail = self.spec.mail.get_or_insert_default();
        *mail = Mail { to: std::mem::take(&mut mail.to), ..Mail::default() };
        for letter in letters.to_ascii_lowercase().chars() {
            match letter {
                'a' | 'f' => mail.on_fail = true,
                'b' => mail.on_begin = true,
                'e' => mail.on_end = true,
                'j' => mail.per_task = true,
                'n' | 'p' | 's' | ',' => {}
                _ => bail!("{letters:?} has letters other than a, b, e, s and n"),
            }
        }
        if letters.contains(['s', 'S']) {
            self.warn(self.line, format_args!("-m s is ignored: no mail is sent when a job is suspended"));
        }
        Ok(())
    }
}
