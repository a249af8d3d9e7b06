//! `rota config`.

mod apply;
mod import;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use rota_dialects::config::{from_toml, revision_line, to_toml};
use rota_model::{Config, ConfigRevision};
use serde::Serialize;

use self::apply::{Apply, Restore};
use self::import::Import;
use super::Reading;
use crate::cluster::Cluster;
use crate::config_file::{Dumps, import, read};
use crate::json;
use crate::output::{Column, Output, local_time};

#[derive(Subcommand)]
pub enum Command {
    /// Print the cluster's configuration as rota.toml
    Show {
        /// An earlier one, which `history` lists
        #[arg(long, value_name = "N")]
        revision: Option<u64>,
        #[command(flatten)]
        reading: Reading,
    },
    /// Show how a file differs from it, and replace it with that file's
    Apply(Apply),
    /// List the revisions that the cluster keeps, and who applied each
    History(Reading),
    /// Apply an earlier revision again
    Restore(Restore),
    /// Check a file without a cluster, and print it as rota.toml
    Check(Source),
    /// Print a slurm.conf as rota.toml, with lists of what is left out
    Import(Import),
}

const HISTORY_COLUMNS: &[Column<ConfigRevision>] =
    &[("REVISION", |it| it.revision.to_string()), ("APPLIED", |it| local_time(it.applied)), ("BY", |it| it.by.clone())];

#[derive(Args)]
pub struct Source {
    /// A rota.toml, or - for stdin
    #[arg(required_unless_present = "slurm_conf", conflicts_with_all = ["slurm_conf", "paths"])]
    file: Option<PathBuf>,
    /// Import a slurm.conf in its place
    #[arg(long, value_name = "FILE")]
    slurm_conf: Option<PathBuf>,
    #[command(flatten)]
    dumps: Dumps,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct RevisionJson<'a> {
    revision: u64,
    applied: Option<String>,
    by: &'a str,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Show { revision, reading } => {
                let cluster = Cluster::connect_to_read(reading.stale)?;
                let reply = revision.map_or_else(|| cluster.whole_config(), |it| cluster.config_at(it))?;
                print(reading.output, &reply.config, Some(reply.revision))
            }
            Self::History(reading) => {
                let history = Cluster::connect_to_read(reading.stale)?.config_history()?;
                reading.output.list(&history, HISTORY_COLUMNS, |it| RevisionJson {
                    revision: it.revision,
                    applied: json::time(it.applied),
                    by: &it.by,
                })
            }
            Self::Restore(restore) => restore.run(),
            Self::Check(source) => print(source.output, &source.read()?.0, None),
            Self::Apply(apply) => apply.run(),
            Self::Import(import) => import.run(),
        }
    }
}

/// Where a configuration comes from, which tells what it could undo.
enum Origin {
    /// With the revision that `show` wrote into it.
    Toml(Option<u64>),
    SlurmConf {
        has_dumps: bool,
    },
}

impl Source {
    fn read(&self) -> Result<(Config, Origin)> {
        if let Some(path) = &self.slurm_conf {
            return Ok((
                import(path, &self.dumps)?.config,
                Origin::SlurmConf { has_dumps: !self.dumps.paths.is_empty() },
            ));
        }
        let path = self.file.as_deref().unwrap_or(Path::new("-"));
        let file = read(path)?;
        let config = from_toml(&file).with_context(|| path.display().to_string())?;
        Ok((config, Origin::Toml(rota_dialects::config::revision_of(&file)?)))
    }
}

#[derive(Serialize)]
struct ConfigJson {
    revision: Option<u64>,
    config: serde_json::Value,
}

fn print(output: Output, config: &Config, revision: Option<u64>) -> Result<()> {
    let text = to_toml(config);
    let heading = revision.map(|revision| revision_line(revision) + "\n").unwrap_or_default();
    let as_json = ConfigJson { revision, config: toml::from_str(&text)? };
    output.done(format_args!("{heading}{}", text.trim_end()), as_json)
}
