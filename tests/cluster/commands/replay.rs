//! `rota replay`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{TWO_NODES, json};
use crate::harness::{BINARY, Cluster};

const LOG: &str = "; MaxProcs: 4
1 0 5 100 4 -1 -1 4 200 -1 1 1 1 -1 -1 -1 -1 -1
2 10 500 50 2 -1 -1 2 60 -1 1 2 1 -1 -1 -1 -1 -1
";

/// Runs `rota replay` where there is no cluster. Gives its stdout, or if it fails its stderr.
fn replay(dir: &Path, arguments: &str) -> Result<String, String> {
    let mut bash = Command::new("bash");
    bash.args(["-c", &format!("\"$0\" replay {arguments}"), BINARY]).env("ROTA_LOCAL_DIR", "/nowhere");
    let output = bash.current_dir(dir).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

/// One value of each schedule.
fn sides(report: &Value, pointer: &str) -> Value {
    report["schedules"].as_array().unwrap().iter().map(|it| it.pointer(pointer).unwrap().clone()).collect()
}

#[test]
fn a_log_is_replayed_without_a_cluster() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, read) = (dir.path(), |name| fs::read_to_string(dir.path().join(name)).unwrap());
    fs::write(dir.join("jobs.swf"), LOG).unwrap();
    let text = replay(dir, "jobs.swf --output new.swf --html report.html").unwrap();
    assert!(text.starts_with("2 jobs of jobs.swf\n"), "{text}");
    assert_eq!(read("new.swf"), LOG.replace("1 0 5 ", "1 0 0 ").replace(" 500 ", " 90 "));
    assert_eq!(read("report.html").matches("<svg").count(), 3);

    let report = |arguments| serde_json::from_str::<Value>(&replay(dir, arguments).unwrap()).unwrap();
    assert_eq!(sides(&report("--json - < jobs.swf"), "/overall/longest_wait_seconds"), json!([500, 90]));

    let slurm_conf = "NodeName=n[1-2] CPUs=4 RealMemory=100\nPartitionName=p Nodes=ALL AllocNodes=head";
    fs::write(dir.join("slurm.conf"), slurm_conf).unwrap();
    let compared = report("jobs.swf --json --against <(cat slurm.conf)");
    assert_eq!(sides(&compared, "/cpus"), json!([4, 8]));
    assert_eq!(sides(&compared, "/overall/longest_wait_seconds"), json!([90, 0]));
}

#[test]
fn a_mistake_is_named_and_costs_no_file() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("jobs.swf"), LOG).unwrap();
    for (arguments, complaint) in [
        ("missing.swf", "rota: error: cannot replay missing.swf: No such file"),
        ("jobs.swf --output ./jobs.swf", "./jobs.swf is an input of this replay"),
        ("jobs.swf --html missing/report.html", "cannot write missing/report.html"),
        ("jobs.swf --config jobs.swf", "jobs.swf: line 1"),
        ("jobs.swf --since 7d", "cannot be used with"),
    ] {
        let said = replay(dir.path(), arguments).unwrap_err();
        assert!(said.contains(complaint), "{said}");
    }
    assert_eq!(fs::read_to_string(dir.path().join("jobs.swf")).unwrap(), LOG);
}

#[test]
fn a_cluster_replays_its_own_history_and_its_own_sacct() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("sbatch -W -J 'a|b' -A physics -N2 -C ssd -L solver --wrap true && sbatch -W -a 1-3%1 --wrap true");
    cluster.run("scancel $(sbatch --parsable -H --wrap true)");
    let by_sacct =
        "rota config show > rota.toml; sacct -aDP -S now-1hour -o ALL | rota replay - --json --config rota.toml";
    for command in ["rota replay --history --json", by_sacct] {
        let report = json(&cluster, command);
        assert_eq!((sides(&report, "/overall/jobs"), sides(&report, "/cpus")), (json!([4, 4]), json!([8, 8])));
        assert_eq!(report["left_out"][0]["reason"], "never_ran", "{report}");
    }
    cluster.run("sed 's/ssd/hdd/' rota.toml > changed.toml");
    let compared = json(&cluster, "rota replay --history --json --against changed.toml");
    assert_eq!(sides(&compared, "/name"), json!(["present", "changed.toml"]));
    assert_eq!(compared["schedules"][1]["left_out"][0]["reason"], "refused");
    assert!(cluster.refused("rota replay --history --until 1d").contains("it has no jobs"));
}
