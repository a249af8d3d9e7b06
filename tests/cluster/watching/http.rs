//! Health, metrics and the web page's data, over plain HTTP on loopback. `tests/watch` has the page in a browser.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::TWO_NODES;
use crate::harness::{Cluster, Options, eventually};

pub fn addresses(cluster: &Cluster) -> Vec<String> {
    let status: Value = serde_json::from_str(&cluster.run("rota cluster status --json")).unwrap();
    status["members"].as_array().unwrap().iter().map(|member| member["address"].as_str().unwrap().into()).collect()
}

/// The status and the body.
pub fn get(address: &str, path: &str, key: &str) -> (u16, String) {
    let (mut connection, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(connection, "GET {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {key}\r\n\r\n").unwrap();
    connection.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
}

/// Those of the first controller.
pub fn metrics(cluster: &Cluster) -> String {
    get(&addresses(cluster)[0], "/metrics", "").1
}

pub fn key(cluster: &Cluster, options: &str) -> String {
    cluster.run(format!("rota web {options}")).split_once("/#key=").unwrap().1.into()
}

#[test]
fn every_controller_counts_the_same_jobs_and_is_ready_only_with_a_quorum() {
    let cluster = Options::slurm_conf(TWO_NODES).controllers(3).start();
    cluster
        .try_run("sbatch -W --wrap false; sbatch -c3 --wrap 'sleep 600'; sbatch -H -a 1-50 --wrap true; rota drain n2");
    let wanted = [
        "rota_has_leader 1",
        r#"rota_jobs{state="pending"} 50"#,
        r#"rota_jobs{state="running"} 1"#,
        "rota_jobs_submitted_total 52",
        r#"rota_jobs_ended_total{state="failed"} 1"#,
        "rota_job_wait_seconds_count 2",
        r#"rota_partition_cpus_allocated{partition="main"} 3"#,
        "rota_gpus 4",
        "rota_replica_mismatches_total 0",
    ];
    let addresses = addresses(&cluster);
    for address in &addresses {
        let missing =
            |metrics: String| wanted.into_iter().filter(|line| !metrics.lines().any(|it| it == *line)).collect();
        eventually(|| -> Vec<_> { missing(get(address, "/metrics", "").1) }, [""; 0]);
        eventually(|| get(address, "/readyz", "").0, 200);
    }

    let key = key(&cluster, "");
    eventually(|| get(&addresses[2], "/data/cluster", &key).0, 200);
    cluster.run("rota cluster transfer c1; rota local kill c2; rota local kill c1");
    eventually(|| get(&addresses[2], "/readyz", ""), (503, "there is no quorum\n".to_owned()));
    assert_eq!(get(&addresses[2], "/healthz", "").0, 200);
    assert!(get(&addresses[2], "/metrics", "").1.contains("rota_has_leader 0\n"));
    assert!(get(&addresses[2], "/data/session", &key).1.contains(r#""stale":true"#));
    eventually(|| get(&addresses[2], "/metrics", "").1.contains("rota_member_up{member=\"c1\"} 0\n"), true);
}

#[test]
fn the_pages_data_needs_a_key_which_opens_nothing_else() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.write("job.sh", "#!/bin/sh\n: secret\n");
    cluster.submit("--hold -J Fold --export=A=secret job.sh secret");
    let (address, brief, key) = (&addresses(&cluster)[0], key(&cluster, "--lifetime 1s"), key(&cluster, ""));
    let token = cluster.run("rota token create");
    for path in [
        "/data/cluster",
        "/data/session",
        "/data/samples",
        "/data/jobs?search=fol",
        "/data/job?job=1",
        "/data/node?node=n1",
        "/data/accounts",
        "/data/timeline",
    ] {
        assert_eq!(["", "0123", &token].map(|key| get(address, path, key).0), [401; 3]);
        let (status, body) = get(address, path, &key);
        assert!(status == 200 && !body.contains("secret"), "{path}: {body}");
    }
    assert!(get(address, "/data/jobs?search=fol", &key).1.contains(r#""name":"Fold""#));
    assert_eq!(get(address, "/data/job?job=1_x", &key).0, 404);
    eventually(|| get(address, "/data/cluster", &brief).0, 401);
    cluster.refused(format!("ROTA_TOKEN={key} rota jobs"));
}

/// The page treats every viewer as no administrator, whoever made the key.
#[test]
fn the_page_hides_the_events_of_other_users_tokens() {
    let cluster = Cluster::start(TWO_NODES);
    let (address, key) = (&addresses(&cluster)[0], key(&cluster, ""));
    cluster.run("rota token create --user nobody && rota token revoke --user nobody && rota drain n1");
    assert!(cluster.run("rota events -k token_revoked").contains("nobody"));

    let data: Value = serde_json::from_str(&get(address, "/data/cluster", &key).1).unwrap();
    let events = data["events"].as_array().unwrap();
    let kinds: Vec<_> = events.iter().map(|event| event["kind"].as_str().unwrap()).collect();
    // Events from before and after show that the revocation would have been in the list.
    assert!(kinds.contains(&"node up") && kinds.contains(&"node drained"), "{kinds:?}");
    assert!(!kinds.contains(&"token revoked") && !kinds.contains(&"token created"), "{kinds:?}");
}

#[test]
fn a_follower_serves_the_page_what_jobs_and_nodes_use() {
    let cluster = Options::slurm_conf(TWO_NODES).controllers(3).start();
    let (job, key) = (cluster.submit("--wrap 'sleep 600'"), key(&cluster, ""));
    for address in addresses(&cluster) {
        let number = |path: &str, pointer: &str| {
            let data: Value = serde_json::from_str(&get(&address, path, &key).1).unwrap();
            data.pointer(pointer).and_then(Value::as_u64).unwrap_or(0)
        };
        eventually(|| number(&format!("/data/job?job={job}"), "/used/memory") > 0, true);
        eventually(|| number("/data/cluster", "/nodes/1/free_memory") > 0, true);
    }
}
