//! Finalizing an upgrade. `tests/upgrade` runs whole upgrades from the last release.

use std::fs;

use rota_controller::Founding;
use rota_proto::{CancelMatchingRequest, JobFilter, ListJobsRequest, NEW_LEVEL};
use rota_rpc::{Client, IdempotencyKey};

use super::{assert_mentions, three_controllers};
use crate::harness::{Cluster, eventually};

const CONTROLLERS: [&str; 3] = ["c1", "c2", "c3"];

/// As after an upgrade that is not yet finalized.
fn at_the_old_level() -> Cluster {
    let mut cluster = three_controllers("");
    let config = rota_dialects::config::from_toml(cluster.run("rota config show").as_bytes()).unwrap();
    let credentials = cluster.credentials("c1");
    cluster.stop();
    for name in CONTROLLERS {
        let data = cluster.dir().join(name).join("data");
        fs::remove_dir_all(&data).unwrap();
        let founding = Founding {
            cluster_id: credentials.cluster_id().into(),
            controllers: credentials.controllers(),
            config: config.clone(),
            level: NEW_LEVEL - 1,
        };
        rota_controller::found(&data, founding).unwrap();
    }
    cluster.resume();
    eventually(|| stored_levels(&cluster), [Some(NEW_LEVEL - 1); 3]);
    cluster
}

fn stored_levels(cluster: &Cluster) -> [Option<u32>; 3] {
    CONTROLLERS.map(|name| fs::read_to_string(cluster.dir().join(name).join("data/level")).ok()?.trim().parse().ok())
}

#[test]
fn finalizing_names_a_controller_that_has_not_stored_the_level() {
    let cluster = at_the_old_level();
    cluster.run("rota cluster transfer c1");
    // No file can replace a folder, so c3 stops when it comes to store the level.
    let level_file = cluster.dir().join("c3/data/level");
    fs::remove_file(&level_file).unwrap();
    fs::create_dir(&level_file).unwrap();
    assert_mentions(cluster.refused("rota upgrade finalize"), "controller c3 has not confirmed that it has stored");
    assert_eq!(stored_levels(&cluster), [Some(NEW_LEVEL), Some(NEW_LEVEL), None]);

    fs::remove_dir(&level_file).unwrap();
    cluster.revive("c3");
    cluster.run("rota upgrade finalize");
    assert_eq!(stored_levels(&cluster), [Some(NEW_LEVEL); 3]);
}

/// As `scancel --state=SUSPENDED` and `squeue` of release 0.2 send it.
#[tokio::test]
async fn a_filter_for_an_unknown_state_takes_no_job() {
    let cluster = Cluster::start("NodeName=n1 CPUs=1 RealMemory=1000");
    let id = cluster.submit("--hold --wrap true");
    let mut api = Client::with_socket(cluster.socket()).stub();
    let filter = Some(JobFilter { states: vec![-1], ..JobFilter::default() });
    let request = ListJobsRequest { filter: filter.clone(), ..ListJobsRequest::default() };
    assert_eq!(api.list_jobs(request).await.unwrap().into_inner().message().await.unwrap().unwrap().jobs, []);
    let idempotency = Some(IdempotencyKey::generate().idempotency());
    api.cancel_matching(CancelMatchingRequest { idempotency, filter }).await.unwrap();
    let no_filter = api.cancel_matching(CancelMatchingRequest::default()).await.unwrap_err();
    assert_mentions(no_filter.message(), "has no filter");
    assert_eq!(cluster.state(&id), "PENDING");
}
