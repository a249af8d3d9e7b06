//! The commands, as users type them. Slurm's have their recorded cases in `tests/compat` too.

mod accounts;
mod check;
mod grid_engine;
mod import;
mod native;
mod pbs;
mod policy;
mod replay;
mod reruns;
mod scripts;
mod shortcut;
mod slurm;

use serde_json::Value;

use crate::harness::Cluster;

const TWO_NODES: &str = "ClusterName=lab\nLicenses=solver:2\nNodeName=n[1-2] CPUs=4 RealMemory=8000 Features=ssd";

/// What a command that must succeed printed.
#[track_caller]
fn json(cluster: &Cluster, command: impl AsRef<str>) -> Value {
    serde_json::from_str(&cluster.run(command)).unwrap()
}

/// The words of one line, from 0.
fn words(text: &str, line: usize) -> Vec<&str> {
    text.lines().nth(line).unwrap_or_default().split_whitespace().collect()
}
