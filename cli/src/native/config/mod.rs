//! `rota config`.

use std::collections::BTreeMap;
use std::io::{IsTerminal, stdin};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use rota_dialects::config::{Imported, from_slurm_conf, from_toml, to_toml};
use rota_proto::Config;
use rota_proto::text::printable;
use rota_proto::units::counted;
use serde_json::json;
use similar::TextDiff;

use super::{Output, Reading};
use crate::cluster::Cluster;
use crate::{caller, console};

#[derive(Subcommand)]
pub enum Command {
    /// Print the cluster's configuration as rota.toml
    Show(Reading),
    /// Show how a file differs from it, and replace it with that file's
    Apply(Apply),
    /// Check a file without a cluster, and print it as rota.toml
    Check(Source),
    /// Print a slurm.conf as rota.toml, with a list of what is left out
    Import {
        /// Its Include lines are followed
        file: PathBuf,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    source: Source,
    /// Refuse unless the cluster's is still this revision, which `show` gives
    #[arg(long, value_name = "N")]
    if_revision: Option<u64>,
    /// Only show the difference
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Do not ask, as it otherwise does on a terminal
    #[arg(short, long)]
    yes: bool,
}

#[derive(Args)]
pub struct Source {
    /// A rota.toml, or - for stdin
    #[arg(required_unless_present = "slurm_conf", conflicts_with = "slurm_conf")]
    file: Option<PathBuf>,
    /// Import a slurm.conf in its place
    #[arg(long, value_name = "FILE")]
    slurm_conf: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Show(reading) => {
                let reply = Cluster::connect_to_read(reading.stale)?.config_with_revision()?;
                print(reading.output, reply.config(), Some(reply.revision))
            }
            Self::Check(source) => print(source.output, &source.read()?, None),
            Self::Apply(apply) => apply.run(),
            Self::Import { file, output } => {
                let imported = import(&file)?;
                let closures: String = imported.closures().map(|it| format!("# {}\n", printable(&it))).collect();
                let Imported { config, closed, unused_keys } = imported;
                let (text, keys) =
                    (to_toml(&config), unused_keys.iter().map(|key| format!("#   {}\n", printable(key))));
                let heading =
                    (!unused_keys.is_empty()).then(|| "# Left out. What they set does not hold in rota:\n".to_owned());
                let as_json = json!({
                    "closed": BTreeMap::from_iter(closed),
                    "config": toml::from_str::<serde_json::Value>(&text)?,
                    "left_out": unused_keys,
                });
                output.done(closures + &heading.into_iter().chain(keys).collect::<String>() + text.trim_end(), as_json)
            }
        }
    }
}

impl Apply {
    fn run(self) -> Result<()> {
        let (config, cluster, output) = (self.source.read()?, Cluster::connect()?, self.source.output);
        let present = cluster.config_with_revision()?;
        let names = [format!("revision {}", present.revision), "new".into()];
        let (old, new) = (to_toml(present.config()), to_toml(&config));
        let difference = TextDiff::from_lines(&old, &new).unified_diff().header(&names[0], &names[1]).to_string();
        if !output.json && !difference.is_empty() {
            console::say(difference.lines().map(printable).collect::<Vec<_>>().join("\n"))?;
        }
        let (nodes, partitions) = (config.node_names().count(), config.partitions.len());
        let applies = !self.dry_run && !difference.is_empty();
        if applies {
            ensure!(self.yes || output.json || is_confirmed()?, "nothing was applied");
            // What was shown is what changes, even if another administrator is at work.
            cluster.apply_config(config, self.if_revision.or(Some(present.revision)))?;
        }
        let done = match applies {
            true => format!("applied: {} in {}", counted(nodes, "node"), counted(partitions, "partition")),
            false => if difference.is_empty() { "no difference" } else { "not applied" }.into(),
        };
        let as_json = json!({ "applied": applies, "difference": difference, "nodes": nodes, "partitions": partitions });
        output.done(done, as_json)
    }
}

/// Without a terminal there is nobody to ask.
fn is_confirmed() -> Result<bool> {
    if !stdin().is_terminal() || !std::io::stdout().is_terminal() {
        return Ok(true);
    }
    console::say("Apply this? [y/N]")?;
    let answer = stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

impl Source {
    fn read(&self) -> Result<Config> {
        match (&self.file, &self.slurm_conf) {
            (_, Some(path)) => read_slurm_conf(path),
            (path, None) => read_toml(path.as_deref().unwrap_or(Path::new("-"))),
        }
    }
}

pub fn read_toml(path: &Path) -> Result<Config> {
    from_toml(&read(path)?).with_context(|| path.display().to_string())
}

pub fn read_slurm_conf(path: &Path) -> Result<Config> {
    Ok(import(path)?.config)
}

/// Names the partitions that it has closed, and then the keys that rota has no use for.
fn import(path: &Path) -> Result<Imported> {
    let include = |name: &str| read(&path.with_file_name(name));
    let imported = from_slurm_conf(&read(path)?, include).with_context(|| path.display().to_string())?;
    imported.closures().for_each(console::warn);
    if !imported.unused_keys.is_empty() {
        console::note(format_args!("{}: rota has no use for {}", path.display(), imported.unused_keys.join(", ")));
    }
    Ok(imported)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    caller::read_file(path.as_os_str().as_bytes().into()).with_context(|| format!("cannot read {}", path.display()))
}

fn print(output: Output, config: &Config, revision: Option<u64>) -> Result<()> {
    let text = to_toml(config);
    let heading = revision.map(|revision| format!("# revision {revision}\n")).unwrap_or_default();
    let as_json = json!({ "revision": revision, "config": toml::from_str::<serde_json::Value>(&text)? });
    output.done(format_args!("{heading}{}", text.trim_end()), as_json)
}
