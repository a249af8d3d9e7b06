//! A batch job: its script's directives, under the variables, under the command line.

use anyhow::{Result, ensure};
use bstr::{BStr, BString, ByteSlice};
use rota_model::Launch;

use super::heterogeneous::is_separator;
use super::{Options, Tool};
use crate::Submission;
use crate::flags::Value;
use crate::script::{self, Directive, Script};

const DISCARD: &[u8] = b"/dev/null";
const NO_SHEBANG: &str = "the script must start with the line of its interpreter, such as #!/bin/bash";

/// What only `sbatch` and `rota submit` take.
#[derive(Clone, Debug, Default)]
pub struct BatchOptions {
    pub wrap: Option<BString>,
    pub wait: bool,
    pub parsable: bool,
    /// Reads no directives of another dialect.
    pub ignore_others: bool,
    pub key: Option<String>,
    pub bulk: Option<BString>,
    pub json: bool,
}

impl Options {
    /// The script's path. Without one, the script is `--wrap`, or else on stdin.
    pub fn script_path(&self) -> Option<&BStr> {
        self.command.first().map(|path| path.as_bstr()).filter(|path| *path != "-")
    }

    /// The job of `--wrap`, if that was given.
    pub fn wrapped(&mut self) -> Result<Option<Submission>> {
        let Some(command) = &self.batch.wrap else { return Ok(None) };
        ensure!(self.command.is_empty(), "--wrap takes no script; quote the whole command, as in --wrap 'echo hello'");
        let script = [b"#!/bin/sh\n", &command[..], b"\n"].concat();
        self.submission(script, None).map(Some)
    }

    /// Reads everything again, this time on top of the script's directives. `foreign` is what
    /// another dialect made of a script that has none of Slurm's.
    pub fn with_script(&mut self, script: &Script, foreign: Option<Submission>) -> Result<Submission> {
        ensure!(script.has_shebang() || self.tool != Tool::Sbatch, NO_SHEBANG);
        *self = Self::new(self.tool, &self.caller, &self.arguments, self.siblings.clone());
        if let Some(Submission { spec, warnings, .. }) = &foreign {
            self.launch = Launch { submit_line: std::mem::take(&mut self.launch.submit_line), ..spec.launch.clone() };
            self.request = spec.request.clone();
            (self.spec, self.warnings) = (spec.clone(), warnings.clone());
        }
        // `rota submit` reads every dialect, so a slip in any one's prefix is worth a warning.
        let has_none = foreign.is_none()
            && [script::SLURM, script::PBS, script::GRID_ENGINE].iter().all(|it| !script.mentions(*it));
        if has_none && self.tool == Tool::Submit {
            for prefix in [script::PBS, script::GRID_ENGINE] {
                script.directives(prefix, &mut self.warnings)?;
            }
        }
        let directives = script.directives(script::SLURM, &mut self.warnings)?;
        let sections: Vec<_> = directives.split(is_separator).collect();
        self.read_directives(sections[0])?;
        self.read_call()?;
        self.read_later_parts(&sections[1..])?;
        self.submission(script.runnable(), foreign)
    }

    /// Reads none of its directives, as Slurm's REST API does not.
    pub fn with_script_alone(&mut self, script: &Script) -> Result<Submission> {
        ensure!(script.has_shebang(), NO_SHEBANG);
        self.submission(script.runnable(), None)
    }

    pub(super) fn read_directives(&mut self, directives: &[Directive]) -> Result<()> {
        for directive in directives {
            let known = self.warnings.len();
            let warnings = directive.apply(&self.tool.syntax(), self, &[])?;
            self.warnings[known..].iter_mut().for_each(|it| *it = format!("line {}: {it}", directive.line));
            self.warnings.extend(warnings);
            ensure!(self.batch.wrap.is_none(), "line {}: --wrap is for the command line", directive.line);
        }
        Ok(())
    }

    fn submission(&mut self, script: Vec<u8>, foreign: Option<Submission>) -> Result<Submission> {
        self.derive_resources()?;
        self.finish_later_parts()?;
        self.warnings.dedup();
        let mut environment = self.environment()?;
        if let Some(foreign) = foreign {
            environment.0.extend(foreign.environment.0);
            self.launch.login_environment &= self.export.is_some() || self.wants_login_environment;
        }
        let mut spec = self.job_spec();
        let launch = &mut spec.launch;
        launch.command = self.script_path().map(|path| self.caller.absolute(path)).unwrap_or_default();
        if launch.stdout.is_empty() {
            let stem = if self.tool == Tool::Sbatch { "slurm" } else { "rota" };
            launch.stdout = format!("{stem}-{}.out", if spec.array.is_some() { "%A_%a" } else { "%j" }).into();
        }
        if launch.stderr == launch.stdout && launch.stderr_in_directory.is_empty() {
            launch.stderr.clear();
        }
        Ok(Submission { spec, script, environment, warnings: std::mem::take(&mut self.warnings) })
    }

    pub(super) fn file(&self, value: &Value) -> Vec<u8> {
        if value.eq_ignore_ascii_case("none") { DISCARD.into() } else { value.bytes.to_vec() }
    }

    pub(super) fn export_file(&mut self, value: &Value) -> Result<()> {
        let is_descriptor = value.parse::<u32>().is_ok();
        let path = if is_descriptor { format!("/dev/fd/{}", &**value).into() } else { value.bytes.to_owned() };
        for entry in self.caller.read(path.as_bstr())?.split_str("\0") {
            self.variables.0.extend(entry.split_once_str("=").map(|(name, value)| (name.into(), value.into())));
        }
        self.export.get_or_insert_default();
        Ok(())
    }
}
