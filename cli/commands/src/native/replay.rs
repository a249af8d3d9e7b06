//! `rota replay`: gathers what a replay needs, and hands over to the program that has the state machine.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use nix::sys::memfd::{MFdFlags, memfd_create};
use prost::Message;
use rota_dialects::config::Imported;
use rota_host::replay::{self, Request, Setup, Source};
use rota_model::{Config, Job, JobFilter, Moment, Node, NodeGroup, PartitionState};
use rota_proto::convert::write;
use rota_system::Program;

use super::period::past_moment;
use crate::cluster::{Cluster, Ended, Extras};
use crate::output::Output;
use crate::{config_file, console, progress};

#[derive(Args)]
pub struct Replay {
    /// SWF or the output of `sacct -P`, plain or gzipped, or - for stdin
    #[arg(required_unless_present = "history", conflicts_with_all = ["history", "since", "until"])]
    log: Option<PathBuf>,
    /// Replay the running cluster's history, by default with its own configuration
    #[arg(long)]
    history: bool,
    /// Of the history, the jobs submitted from then on: a length such as 7d, a time such as 2030-01-01, or all
    #[arg(short = 'S', long, value_name = "TIME", value_parser = past_moment, default_value = "30d")]
    since: Moment,
    /// And before then [default: now]
    #[arg(short = 'E', long, value_name = "TIME", value_parser = past_moment)]
    until: Option<Moment>,
    /// A rota.toml or a slurm.conf [default: as many CPUs as the log's machine had, and the default policy]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Compare with a replay under this second configuration, in place of what really happened
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Write the log in SWF, with the waits of the first replay; gzipped if the name ends in .gz
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the report as a web page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also report how far forecasts were from the starts, which takes many times as long
    #[arg(long)]
    forecasts: bool,
    #[command(flatten)]
    format: Output,
}

impl Replay {
    pub fn run(self) -> Result<()> {
        let program = Program::Controller.find()?;
        self.protect_inputs()?;
        let mut config = self.config.as_deref().map(read_config).transpose()?;
        let against = self.against.as_deref().map(read_config).transpose()?;
        let (source, jobs) = match &self.log {
            Some(path) => (Source::Log(path.into()), Vec::new()),
            None => {
                let cluster = Cluster::connect()?;
                let nodes = cluster.nodes()?.nodes;
                if config.is_none() {
                    config = Some(with_measured_nodes(cluster.whole_config()?.config, &nodes));
                }
                (Source::History { cpus: nodes.iter().map(|node| u64::from(node.cpus)).sum() }, self.jobs(&cluster)?)
            }
        };
        let first_name = match (&self.config, &self.against) {
            (_, None) => "replay".into(),
            (Some(path), Some(_)) => path.display().to_string(),
            (None, Some(_)) => if self.history { "present" } else { "default" }.into(),
        };
        let mut setups = vec![setup(first_name, config)];
        setups.extend(self.against.map(|path| setup(path.display().to_string(), against)));
        let (output, html) = (self.output.map(Into::into), self.html.map(Into::into));
        hand_over(
            &program,
            &Request { source, setups, forecasts: self.forecasts, json: self.format.json, output, html },
            jobs,
        )
    }

    /// A log that is overwritten has lost its real waits for good.
    fn protect_inputs(&self) -> Result<()> {
        let inputs = [&self.log, &self.config, &self.against].into_iter().flatten();
        let inputs: Vec<_> = inputs.filter_map(|path| path.canonicalize().ok()).filter(|path| path.is_file()).collect();
        for path in [&self.output, &self.html].into_iter().flatten() {
            let is_input = path.canonicalize().is_ok_and(|path| inputs.contains(&path));
            ensure!(!is_input, "{} is an input of this replay; write to another file", path.display());
        }
        Ok(())
    }

    fn jobs(&self, cluster: &Cluster) -> Result<Vec<Job>> {
        let period = self.since..self.until.unwrap_or(Moment::NEVER);
        ensure!(!period.is_empty(), "--until must be after --since, 30d by default");
        let _line = progress::spinner("reading the history".into());
        let extras = Extras { earlier_attempts: true, ..Extras::default() };
        let mut jobs = cluster.jobs_with(JobFilter::default(), Ended::Since(self.since), extras)?;
        jobs.retain(|job| period.contains(&job.submitted));
        jobs.sort_by_cached_key(|job| (job.submission_id(), job.index(), job.restarts));
        Ok(jobs)
    }
}

/// An import closes the partitions whose access rules rota cannot enforce. A replay lets nobody in, so it opens them.
fn read_config(path: &Path) -> Result<Config> {
    let Imported { mut config, closed, .. } = config_file::read_either(path)?;
    for (name, rules) in closed {
        console::warn(format_args!("partition {name} is replayed without {}", rules.join(" ")));
        for partition in config.partitions.iter_mut().filter(|partition| *partition.name == *name) {
            partition.state = PartitionState::Up;
        }
    }
    Ok(config)
}

/// A configuration may leave a node's size to its agent, and a replay has none. Drains are no part of the policy.
fn with_measured_nodes(mut config: Config, nodes: &[Node]) -> Config {
    let group = |node: &Node| NodeGroup {
        names: vec![node.name.clone()],
        cpus: node.cpus.max(1),
        sockets: node.topology.map_or(0, |it| it.sockets),
        threads_per_core: node.topology.map_or(0, |it| it.threads_per_core),
        memory: node.memory,
        tmp_disk: node.tmp_disk,
        weight: node.weight,
        features: node.features.clone(),
        gpus: node.gpus.clone(),
        counters: node.counters.clone(),
        drain: (node.cpus == 0).then(|| "its size is unknown".into()),
        ..NodeGroup::default()
    };
    config.nodes = nodes.iter().map(group).collect();
    config
}

fn setup(name: String, config: Option<Config>) -> Setup {
    Setup { name, encoded_config: config.map(|config| write::<_, rota_proto::Config>(config).encode_to_vec()) }
}

/// Replaces this process. The request goes in a file in memory, since stdin may bring the log.
fn hand_over(program: &Path, request: &Request, jobs: Vec<Job>) -> Result<()> {
    let file = File::from(memfd_create("replay", MFdFlags::empty())?);
    let mut out = BufWriter::new(&file);
    writeln!(out, "{}", serde_json::to_string(request)?)?;
    for job in jobs {
        out.write_all(&write::<_, rota_proto::Job>(job).encode_length_delimited_to_vec())?;
    }
    out.flush()?;
    let error = Command::new(program).arg(replay::SUBCOMMAND).arg(format!("/proc/self/fd/{}", file.as_raw_fd())).exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}
