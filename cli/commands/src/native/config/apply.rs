//! `rota config apply` and `restore`, which undo nobody's change unnoticed, and ask before a loss.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use clap::Args;
use rota_dialects::config::{revision_line, to_toml};
use rota_model::policy::{Extent, Resource};
use rota_model::text::printable;
use rota_model::units::counted;
use rota_model::{AccountName, Config, Moment, Partition, Settings};
use serde::Serialize;
use similar::TextDiff;

use super::{Origin, Source};
use crate::cluster::{Cluster, RevisedConfig, Terms};
use crate::output::Output;
use crate::{clock, consent, console};

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    source: Source,
    /// Refuse unless the cluster's is still this revision [default: the one that `show` wrote into the file]
    #[arg(long, value_name = "N")]
    if_revision: Option<u64>,
    #[command(flatten)]
    caution: Caution,
}

#[derive(Args)]
pub struct Restore {
    /// As `history` lists it
    revision: u64,
    #[command(flatten)]
    caution: Caution,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
struct Caution {
    /// Only show the difference, and fail if it would be refused
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Do not ask. Without a terminal, a change that loses records, accounts, users or administrators needs this
    #[arg(short, long)]
    yes: bool,
}

/// A configuration that is to take the place of the cluster's.
struct Change {
    cluster: Cluster,
    present: RevisedConfig,
    config: Config,
    keeps_directory: bool,
    difference: String,
    output: Output,
}

impl Apply {
    pub fn run(self) -> Result<()> {
        let (config, origin) = self.source.read()?;
        let keeps_directory = matches!(origin, Origin::SlurmConf { has_dumps: false });
        let change = Change::show(Cluster::connect()?, config, keeps_directory, self.source.output)?;
        if !change.difference.is_empty() {
            change.refuse_if_stale(&origin, self.if_revision)?;
        }
        let next_line = revision_line(change.present.revision + 1);
        if change.make(&self.caution)? && matches!(origin, Origin::Toml(Some(_))) {
            console::note(format_args!("to go on editing this file, change its first line to `{next_line}`"));
        }
        Ok(())
    }
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let cluster = Cluster::connect()?;
        let config = cluster.config_at(self.revision)?.config;
        Change::show(cluster, config, false, self.output)?.make(&self.caution).map(drop)
    }
}

#[derive(Serialize)]
struct AppliedJson<'a> {
    applied: bool,
    difference: &'a str,
    losses: &'a [String],
    nodes: usize,
    partitions: usize,
}

impl Change {
    fn show(cluster: Cluster, mut config: Config, keeps_directory: bool, output: Output) -> Result<Self> {
        let present = cluster.whole_config()?;
        if keeps_directory {
            config.directory = present.config.directory.clone();
        }
        let (old, new) = (to_toml(&present.config), to_toml(&config));
        let heading = format!("revision {}", present.revision);
        let difference = TextDiff::from_lines(&old, &new).unified_diff().header(&heading, "new").to_string();
        if !output.json && !difference.is_empty() {
            console::say(difference.lines().map(printable).collect::<Vec<_>>().join("\n"))?;
        }
        Ok(Self { cluster, present, config, keeps_directory, difference, output })
    }

    fn refuse_if_stale(&self, origin: &Origin, if_revision: Option<u64>) -> Result<()> {
        let present = self.present.revision;
        match (if_revision, origin) {
            (Some(wanted), _) => ensure!(
                wanted == present,
                "the configuration has changed meanwhile: it is at revision {present}, and not at {wanted}"
            ),
            (None, &Origin::Toml(Some(shown))) => ensure!(
                shown == present,
                "the file is from revision {shown}, and would undo what was changed up to revision {present}; \
                 edit a new `rota config show`, or give --if-revision {present} to apply it as it is"
            ),
            (None, Origin::SlurmConf { .. }) => {
                let dropped = beyond_slurm_conf(&self.present.config, &self.config);
                if !dropped.is_empty() {
                    bail!(
                        "the slurm.conf would remove the {} of revision {present}; edit `rota config show`, or give \
                         --if-revision {present} to apply it as it is",
                        dropped.join(", ")
                    );
                }
            }
            (None, Origin::Toml(None)) => {}
        }
        Ok(())
    }

    /// Whether it applied anything.
    fn make(self, caution: &Caution) -> Result<bool> {
        let (nodes, partitions) = (self.config.node_names().count(), self.config.partitions.len());
        let losses = self.losses()?;
        losses.iter().for_each(console::warn);
        let applies = !caution.dry_run && !self.difference.is_empty();
        if applies && !caution.yes && (!losses.is_empty() || (consent::can_ask() && !self.output.json)) {
            consent::require("Apply this?", "nothing was applied")?;
        }
        if !self.difference.is_empty() {
            // What was shown is what changes, even if another administrator is at work.
            let (revision, keeps_directory) = (self.present.revision, self.keeps_directory);
            self.cluster.apply_config(self.config, Terms { revision, keeps_directory, dry_run: caution.dry_run })?;
        }
        let done = if applies {
            format!("applied: {} in {}", counted(nodes, "node"), counted(partitions, "partition"))
        } else if self.difference.is_empty() {
            "no difference".into()
        } else {
            "not applied".into()
        };
        let as_json =
            AppliedJson { applied: applies, difference: &self.difference, losses: &losses, nodes, partitions };
        self.output.done(done, as_json).map(|()| applies)
    }

    fn losses(&self) -> Result<Vec<String>> {
        let (old, new, mut losses) = (&self.present.config, &self.config, Vec::new());
        let [kept, to_keep] = [old, new].map(|config| config.settings.in_force().history);
        if to_keep < kept {
            let older = self.cluster.usage(Moment::EPOCH, Some(clock::now() - to_keep))?;
            let runs = counted(older.iter().map(|tally| tally.attempts).sum::<u64>(), "job run");
            losses.push(format!(
                "history shrinks from {} to {}, so older jobs, events and use are deleted for good: about {runs} now",
                kept, to_keep
            ));
        }
        let removals = [
            ("these accounts go, with their members and limits", missing(accounts(old), accounts(new))),
            ("the shares and limits of these users go", missing(users(old), users(new))),
            ("these administrators go", missing(old.administrators.iter(), new.administrators.iter())),
        ];
        for (what, names) in removals.into_iter().filter(|(_, names)| !names.is_empty()) {
            losses.push(format!("{what}: {}", names.join(", ")));
        }
        Ok(losses)
    }
}

fn accounts(config: &Config) -> impl Iterator<Item = &AccountName> {
    config.directory.accounts().map(|account| &account.name)
}

fn users(config: &Config) -> impl Iterator<Item = &String> {
    config.directory.users().map(|user| &user.name)
}

fn missing<'a, T: AsRef<str> + Ord + 'a>(
    old: impl Iterator<Item = &'a T>,
    new: impl Iterator<Item = &'a T>,
) -> Vec<&'a str> {
    let new: BTreeSet<_> = new.collect();
    old.filter(|name| !new.contains(name)).map(AsRef::as_ref).collect()
}

/// What `present` has and `imported` lacks, of the things for which a `slurm.conf` has no words.
fn beyond_slurm_conf(present: &Config, imported: &Config) -> Vec<&'static str> {
    let own_settings = |config: &Config| {
        let Settings { history, certificate_lifetime, max_processes, snapshot_entries, .. } = config.settings;
        (history, certificate_lifetime, max_processes, snapshot_entries)
    };
    let parts = [
        ("submit filter", present.policy.submit_filter.is_some()),
        ("partitions' limits and rules for users", present.partitions.iter().any(has_rules_beyond_slurm)),
        ("administrators", present.administrators != imported.administrators),
        ("qsub settings", present.qsub != imported.qsub),
        ("settings", own_settings(present) != own_settings(imported)),
    ];
    parts.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name).collect()
}

/// `MaxCPUsPerNode` and `DisableRootJobs` are all that Slurm has of these.
fn has_rules_beyond_slurm(partition: &Partition) -> bool {
    let is_slurms = |extent, resource: &Resource| {
        *resource == Resource::Cpus && matches!(extent, Extent::PerNode | Extent::Running)
    };
    partition.policy.limits.iter().any(|(extent, resource, _)| !is_slurms(extent, resource))
        || partition.policy.users.denied.iter().any(|name| name != "root")
}
