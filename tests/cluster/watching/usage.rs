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

#[test]
fn a_run_counts_with_its_part_of_the_period_and_has_no_shares_until_it_ends() {
    let cluster = Cluster::start(TWO_NODES);
    let row = |options: &str| {
        serde_json::from_str::<Value>(&cluster.run(format!("TZ=UTC rota usage --json {options}"))).unwrap()[0].clone()
    };
    cluster.run("sbatch -W -N2 --exclusive --mem=8G --wrap 'sleep 3'");
    let job = serde_json::from_str::<Value>(&cluster.run("rota show --json 1")).unwrap();
    let started = job[0]["started"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let [since, until] = [1, 2].map(|later| jiff::Timestamp::from_second(started + later).unwrap().strftime("%FT%T"));
    let second = row(&format!("--since {since} --until {until}"));
    assert!((second["memory_gib_hours"].as_f64().unwrap() - 16.0 / 3600.0).abs() < 1e-4, "{second}");

    let ended = row("");
    cluster.submit("-N2 --exclusive --mem=8G --wrap 'sleep 2; touch ran; sleep 300'");
    cluster.await_file("ran");
    let running = row("");
    assert!(running["cpu_hours"].as_f64() > ended["cpu_hours"].as_f64() && running["runs"] == 2, "{running}");
    assert_eq!((&running["cpu_used"], &running["memory_used"]), (&ended["cpu_used"], &ended["memory_used"]));
}
