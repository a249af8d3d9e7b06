//! `rota config`.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use rota_dialects::config::{from_slurm_conf, from_toml, to_toml};
use rota_proto::Config;
use rota_proto::units::counted;
use serde_json::json;

use super::{Output, Reading};
use crate::cluster::Cluster;
use crate::{caller, console};

#[derive(Subcommand)]
pub enum Command {
    /// Print the cluster's configuration as rota.toml
    Show(Reading),
    /// Replace it with a file's
    Apply {
        #[command(flatten)]
        source: Source,
        /// Refuse unless the cluster's is still this revision, which `show` gives
        #[arg(long, value_name = "N")]
        if_revision: Option<u64>,
    },
    /// Check a file without a cluster, and print it as rota.toml
    Check(Source),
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
            Self::Apply { source, if_revision } => {
                let config = source.read()?;
                let (nodes, partitions) = (config.node_names().count(), config.partitions.len());
                Cluster::connect()?.apply_config(config, if_revision)?;
                let done = format!("applied: {} in {}", counted(nodes, "node"), counted(partitions, "partition"));
                source.output.done(done, json!({ "nodes": nodes, "partitions": partitions }))
            }
        }
    }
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

/// Names the keys that rota has no use for.
pub fn read_slurm_conf(path: &Path) -> Result<Config> {
    let include = |name: &str| read(&path.with_file_name(name));
    let imported = from_slurm_conf(&read(path)?, include).with_context(|| path.display().to_string())?;
    if !imported.unused_keys.is_empty() {
        console::note(format_args!("{}: rota has no use for {}", path.display(), imported.unused_keys.join(", ")));
    }
    Ok(imported.config)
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
