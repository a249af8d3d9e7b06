//! `rota usage`.

use serde_json::Value;

use super::TWO_NODES;
use crate::harness::Cluster;

#[test]
fn usage_is_what_jobs_held_for_as_long_as_they_ran() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("sbatch -W -A '=cmd+x' -N2 -c3 --mem=8G --gres=gpu:2 -t 1 --wrap 'sleep 2'; sbatch -W --wrap true");
    let json = |command: &str| serde_json::from_str::<Value>(&cluster.run(command)).unwrap();
    let job = &json("rota show --json 1")[0];
    let [started, ended] =
        ["started", "ended"].map(|key| job[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    let hours = (ended.as_millisecond() - started.as_millisecond()) as f64 / 3_600_000.0;

    let rows = json("rota usage --json");
    assert_eq!((&rows[0]["account"], &rows[1]["account"]), (&"=cmd+x".into(), &Value::Null));
    for (key, times) in [("cpu_hours", 6.0), ("gpu_hours", 4.0), ("memory_gib_hours", 16.0), ("time_used", 60.0)] {
        assert!((rows[0][key].as_f64().unwrap() - hours * times).abs() < 1e-4, "{key}: {rows}");
    }
    assert_eq!(json("rota usage --json --by user")[0]["runs"], 2);
    assert_eq!(json("rota usage --json --until 1d"), serde_json::json!([]));

    let csv = cluster.run("rota usage --csv --by account");
    assert!(csv.starts_with("\u{feff}account,runs,cpu_hours,") && csv.contains("\n\"'=cmd+x\",1,"), "{csv}");
}
