//! `rota events`.

use serde_json::Value;

use super::TWO_NODES;
use crate::harness::{Cluster, Options, eventually};

fn parse(lines: &str) -> Vec<Value> {
    lines.lines().map_while(|line| serde_json::from_str(line).ok()).collect()
}

/// The table without its heading and times, with the tester's name as `me`.
fn story(cluster: &Cluster, options: &str) -> Vec<String> {
    let (me, table) = (cluster.run("id -un"), cluster.run(format!("rota events {options}")));
    let line = |line: &str| line.split_whitespace().skip(2).collect::<Vec<_>>().join(" ").replace(&me, "me");
    table.lines().skip(1).map(line).collect()
}

#[test]
fn events_say_who_did_what() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run(
        r#"set -e
        sbatch -H -J $'a\e[2J' -w n2 --wrap 'exit 3'; rota update 1 --time=5; rota release 1; rota wait 1 || true
        sbatch -H -J sweep -a 1-9 --wrap true; scancel 2_[4-6]
        rota drain n[1-2] --reason 'new disks'; rota resume n1; rota token create
        rota reservations create course --nodes n1 --for 1h --users root; rota reservations delete course
        rota config show | sed 's/"lab"/"shop"/' | rota config apply -"#,
    );
    assert_eq!(
        story(&cluster, "1"),
        [
            r"job_submitted 1 me me a\u{1b}[2J",
            "job_updated 1 me me time limit",
            "job_released 1 me me",
            "job_started 1 - me on n2",
            "job_ended 1 - me failed: exit code 3",
        ]
    );
    assert_eq!(
        story(&cluster, "2"),
        ["job_submitted 2_[1-9] me me sweep", "job_cancelled 2_[4-6] me me", "job_ended 2_[4-6] - me cancelled by me"]
    );
    assert_eq!(
        story(&cluster, "-k nodes,reservation -w n1"),
        [
            "node_up n1 - -",
            "node_drained n[1-2] me - new disks",
            "node_resumed n1 me -",
            "reservation_created n1 me - course",
            "reservation_deleted n1 me - course",
        ]
    );
    assert_eq!(story(&cluster, "-k config -u $(id -un)"), ["config_applied - me - revision 2"]);
    assert_eq!(story(&cluster, "-k token").len(), 1);
    assert_eq!(story(&cluster, "--since 2h --until 1h"), [""; 0]);
    assert!(cluster.refused("rota events -k jbo").contains("there are job_submitted"));
}

#[test]
fn a_follower_of_events_misses_and_repeats_none_through_failovers() {
    let cluster = Options::slurm_conf(TWO_NODES).controllers(3).start();
    let _follower = cluster.spawn("rota events --follow --since all --json >followed");
    cluster.write("jobs.toml", "[[jobs]]\ncommand = \"true\"\nhold = true\n".repeat(300));
    for _ in 0..2 {
        cluster.run("rota submit --bulk jobs.toml && scancel --me");
        cluster.revive(&cluster.kill("leader"));
    }
    cluster.await_output("rota jobs --json", "[]");
    cluster.run("rota drain n1");
    let last_kind = || parse(&cluster.read("followed")).pop().unwrap_or_default()["kind"].clone();
    eventually(last_kind, "node_drained");

    let followed = parse(&cluster.read("followed"));
    assert!(followed.iter().zip(0..).all(|(event, number)| event["number"] == number));
    assert_eq!(followed.iter().filter(|event| event["kind"] == "job_ended").count(), 600);
    assert_eq!(followed, parse(&cluster.run("rota events --json"))[..followed.len()]);
    assert_eq!(followed[301..], parse(&cluster.run("rota events --json --after 300"))[..followed.len() - 301]);
    let elections: Vec<_> = followed.into_iter().filter(|event| event["kind"] == "controller_elected").collect();
    assert!(elections.len() > 1, "{elections:?}");
    assert!(parse(&cluster.run("rota events --json -k controller_elected")).starts_with(&elections));
}
