//! Replication, failover and storage, with real controller processes.

mod backups;
mod damage;
mod failover;
mod hosts;
mod members;
mod rotation;
mod snapshots;
mod upgrade;

use serde_json::Value;

use crate::harness::{Cluster, Options, assert_mentions, eventually};

const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.05; done";

fn three_controllers(settings: &str) -> Cluster {
    let nodes =
        "[[nodes]]\nnames = \"n[1-2]\"\ncpus = 4\nmemory = \"8G\"\n[[partitions]]\nname = \"main\"\nnodes = \"ALL\"";
    Options::toml(&format!("{nodes}\n[settings]\n{settings}")).controllers(3).start()
}

fn status(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.run("rota cluster status --json")).unwrap()
}

fn member(cluster: &Cluster, name: &str) -> Value {
    status(cluster)["members"].as_array().unwrap().iter().find(|member| member["name"] == name).unwrap().clone()
}

fn with_role(cluster: &Cluster, role: &str) -> String {
    let mut found = None;
    let mut look = || {
        found = status(cluster)["members"].as_array().unwrap().iter().find(|member| member["role"] == role).cloned();
        found.is_some()
    };
    eventually(&mut look, true);
    found.unwrap()["name"].as_str().unwrap().into()
}

/// Submits held jobs until the controllers that run have snapshots far enough past `index` to drop that entry.
fn compact_past(cluster: &Cluster, index: u64) {
    const ENTRIES_KEPT: u64 = 64;
    let oldest = || status(cluster)["members"].as_array()?.iter().filter_map(|it| it["snapshot_index"].as_u64()).min();
    let fill = || {
        cluster.run("for _ in {1..20}; do sbatch --hold --wrap true; done");
        oldest() > Some(index + ENTRIES_KEPT)
    };
    eventually(fill, true);
}

/// Leaves `name` as the only controller that runs, so that `--stale` reads its copy.
fn leave_alone(cluster: &Cluster, name: &str) {
    eventually(|| member(cluster, name)["lag"].as_u64(), Some(0));
    ["c1", "c2", "c3"].into_iter().filter(|other| *other != name).for_each(|other| drop(cluster.kill(other)));
}
