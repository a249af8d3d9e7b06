//! `rota config import`.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use rota_dialects::config::{Hooks, Imported, Omission, to_toml};
use rota_model::text::printable;
use serde::Serialize;

use crate::config_file::{Dumps, import};
use crate::output::Output;

#[derive(Args)]
pub struct Import {
    /// Its Include lines are followed
    #[arg(value_name = "FILE")]
    slurm_conf: PathBuf,
    #[command(flatten)]
    dumps: Dumps,
    /// Write the hooks that run its prologs, epilogs, HealthCheckProgram and RebootProgram, for /etc/rota/hooks on each node
    #[arg(long, value_name = "FOLDER")]
    hooks: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct ImportJson<'a> {
    closed: BTreeMap<&'a String, &'a Vec<String>>,
    config: serde_json::Value,
    /// The keys of both lists.
    left_out: Vec<&'a str>,
    changes_who_may_run_what: Vec<OmissionJson<'a>>,
    does_not_matter: Vec<OmissionJson<'a>>,
    hooks: &'a BTreeMap<&'static str, Vec<String>>,
    agent_variables: &'a BTreeMap<&'static str, String>,
}

#[derive(Serialize)]
struct OmissionJson<'a> {
    file: String,
    line: usize,
    text: &'a str,
    consequence: Option<&'a str>,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let imported = import(&self.slurm_conf, &self.dumps)?;
        if let Some(folder) = &self.hooks {
            write_hooks(folder, &imported.hooks)?;
        }
        let text = to_toml(&imported.config);
        let comments: String = remarks(&imported).iter().map(|line| format!("# {}\n", printable(line))).collect();
        self.output.done(comments + text.trim_end(), self.as_json(&imported, toml::from_str(&text)?))
    }

    fn as_json<'a>(&self, imported: &'a Imported, config: serde_json::Value) -> ImportJson<'a> {
        let omission = |Omission { place, text, consequence }: &'a Omission| OmissionJson {
            file: if place.file.is_empty() { self.slurm_conf.display().to_string() } else { place.file.clone() },
            line: place.line,
            text,
            consequence: consequence.as_deref(),
        };
        let mut left_out: Vec<_> = imported.omissions.iter().filter_map(|it| it.text.split('=').next()).collect();
        left_out.sort_unstable();
        left_out.dedup();
        ImportJson {
            closed: imported.closed.iter().map(|(name, rules)| (name, rules)).collect(),
            config,
            left_out,
            changes_who_may_run_what: imported.grave().map(omission).collect(),
            does_not_matter: imported.harmless().map(omission).collect(),
            hooks: &imported.hooks.programs,
            agent_variables: &imported.hooks.variables,
        }
    }
}

fn remarks(imported: &Imported) -> Vec<String> {
    let Hooks { programs, variables } = &imported.hooks;
    let hooks = programs.iter().map(|(hook, paths)| format!("/etc/rota/hooks/{hook} runs {}", paths.join(", ")));
    let on_nodes = hooks.chain(variables.iter().map(|(name, value)| format!("the agent has {name}={value}")));
    let lists: [(_, Vec<_>); 3] = [
        ("Left out, and this changes who may run what:", imported.grave().map(Omission::to_string).collect()),
        ("To set up on each node; --hooks FOLDER writes the hooks:", on_nodes.collect()),
        ("Left out, and this does not matter:", imported.harmless().map(Omission::to_string).collect()),
    ];
    let mut lines: Vec<_> = imported.closures().collect();
    for (heading, items) in lists.into_iter().filter(|(_, items)| !items.is_empty()) {
        lines.push(heading.into());
        lines.extend(items.iter().map(|item| format!("  {item}")));
    }
    lines
}

/// It replaces no hook that is there.
fn write_hooks(folder: &Path, hooks: &Hooks) -> Result<()> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o755).create(folder);
    made.with_context(|| format!("cannot create {}", folder.display()))?;
    for (name, script) in hooks.scripts() {
        let path = folder.join(name);
        if !fs::read_to_string(&path).is_ok_and(|present| present == script) {
            let file = fs::File::options().write(true).create_new(true).mode(0o755).open(&path);
            let written = file.and_then(|mut file| file.write_all(script.as_bytes()));
            written.with_context(|| format!("cannot create {}", path.display()))?;
        }
    }
    Ok(())
}
