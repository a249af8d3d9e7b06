//! `rota config`.

mod apply;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use rota_dialects::config::{Imported, from_toml, revision_line, to_toml};
use rota_model::text::printable;
use rota_model::{Config, ConfigRevision};
use serde::Serialize;

use self::apply::{Apply, Restore};
use super::Reading;
use crate::cluster::Cluster;
use crate::config_file::{import, read, read_slurm_conf};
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
    /// Print a slurm.conf as rota.toml, with a list of what is left out
    Import {
        /// Its Include lines are followed
        file: PathBuf,
        #[command(flatten)]
        output: Output,
    },
}

const HISTORY_COLUMNS: &[Column<ConfigRevision>] =
    &[("REVISION", |it| it.revision.to_string()), ("APPLIED", |it| local_time(it.applied)), ("BY", |it| it.by.clone())];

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

#[derive(Serialize)]
struct RevisionJson<'a> {
    revision: u64,
    applied: Option<String>,
    by: &'a str,
}

#[derive(Serialize)]
struct ImportJson<'a> {
    closed: BTreeMap<String, Vec<String>>,
    config: serde_json::Value,
    left_out: &'a [String],
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Show { revision, reading } => {
                let cluster = Cluster::connect_to_read(reading.stale)?;
                let reply = revision.map_or_else(|| cluster.config_with_revision(), |it| cluster.config_at(it))?;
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
            Self::Import { file, output } => {
                let imported = import(&file)?;
                let closures: String = imported.closures().map(|it| format!("# {}\n", printable(&it))).collect();
                let Imported { config, closed, unused_keys } = imported;
                let (text, keys) =
                    (to_toml(&config), unused_keys.iter().map(|key| format!("#   {}\n", printable(key))));
                let heading =
                    (!unused_keys.is_empty()).then(|| "# Left out. What they set does not hold in rota:\n".to_owned());
                let as_json = ImportJson {
                    closed: BTreeMap::from_iter(closed),
                    config: toml::from_str(&text)?,
                    left_out: &unused_keys,
                };
                output.done(closures + &heading.into_iter().chain(keys).collect::<String>() + text.trim_end(), as_json)
            }
        }
    }
}

/// Where a configuration comes from, which tells what it could undo.
enum Origin {
    /// With the revision that `show` wrote into it.
    Toml(Option<u64>),
    SlurmConf,
}

impl Source {
    fn read(&self) -> Result<(Config, Origin)> {
        if let Some(path) = &self.slurm_conf {
            return Ok((read_slurm_conf(path)?, Origin::SlurmConf));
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
