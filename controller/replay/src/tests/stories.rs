//! Small logs, replayed and reported. In each, any sensible order gives the same starts.

use super::*;
use crate::{Report, write_swf};

const SITE: &str = r#"
[[nodes]]
names = "n[1-2]"
cpus = 4
memory = "8G"

[[partitions]]
name = "main"
nodes = "ALL"
default = true
max_time = "1h"

[[partitions]]
name = "closed"
nodes = "n1"
state = "down"

[accounts.physics]
members = ["ada"]
"#;

const JOBS: &str = "JobID|User|Account|Partition|Submit|Start|End|Timelimit|AllocTRES
1|ada|physics|main|1900000000|1900000010|1900000610|10:00|cpu=4,mem=4G,node=1
2|ada|physics|old|1900000060|1900000610|1900000910|UNLIMITED|cpu=2,mem=4G,node=1
3|bob|arts|main|1900000070|1900000070|1900000100|01:00|cpu=1,mem=1G,node=1
4|bob|physics|main|1900000080|1900000080|1900000100|01:00|cpu=1,node=1
5|bob||main|1900000090|1900000090|1900000100|01:00|cpu=1,mem=9G,node=1
6|bob||closed|1900000095|1900000095|1900000100|01:00|cpu=1,node=1
7|bob||main|1900000099|Unknown|Unknown|01:00|
";

fn text(report: &Report) -> String {
    let mut out = Vec::new();
    report.write_text(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn a_replay_is_put_beside_what_really_happened() {
    let jobs = [
        swf_job(0, 600, 3, 1000),
        SwfJob { wait: 990, ..swf_job(10, 300, 4, 300) },
        SwfJob { wait: 1280, ..swf_job(20, 100, 1, 200) },
        SwfJob { wait: 60, ..swf_job(2000, 7200, 1, 7000) },
    ];
    let log = log(&swf("MaxProcs: 4", &jobs));
    insta::assert_snapshot!(text(&Report::new("small.swf", &log, &[replayed("replay", &log, "")])));
}

#[test]
fn two_configurations_are_compared_and_what_they_leave_out_is_explained() {
    let (log, limited) = (log(JOBS), format!("{SITE}\n[users.ada]\nmax_jobs = 1"));
    let replays = [replayed("site.toml", &log, SITE), replayed("limited.toml", &log, &limited)];
    insta::assert_snapshot!(text(&Report::new("jobs.txt", &log, &replays)));
}

#[test]
fn any_log_can_be_written_in_swf() {
    let (log, mut out) = (log(JOBS), Vec::new());
    write_swf(&log, &replayed("", &log, SITE).schedule, &mut out).unwrap();
    insta::assert_snapshot!(String::from_utf8(out).unwrap());
}

#[test]
fn names_stay_text() {
    let log = log(&JOBS.replace("bob", "<script>\x1b[2J&").replace("old", "</ul><script>"));
    let (report, mut page) = (Report::new("<script>", &log, &[replayed("<script>", &log, SITE)]), Vec::new());
    report.write_html(&mut page).unwrap();
    let page = String::from_utf8(page).unwrap();
    assert!(!page.contains("<script") && page.contains(r"<th>&lt;script&gt;\u{1b}[2J&amp;<td"), "{page}");
    assert!(!text(&report).contains('\x1b') && !page.contains("NaN"));
}

#[test]
fn a_node_of_unknown_size_is_an_error() {
    let config = from_toml(SITE.replace("cpus = 4", "").as_bytes()).unwrap();
    let error = Cluster::configured(config, &log(JOBS)).err().unwrap();
    assert_eq!(error.to_string(), "node n1 has no agent here to count its CPUs; state them");
}

#[test]
fn forecasts_are_compared_with_the_starts() {
    // The second job is told that the first may run to its limit. The third is told what the first took.
    let log =
        log(&swf("MaxProcs: 1", &[swf_job(0, 600, 1, 3600), swf_job(120, 600, 1, 3600), swf_job(900, 60, 1, 3600)]));
    let cluster = Cluster::of_log(&log).unwrap();
    let schedule = replay(&log, &cluster, true, || ()).unwrap();
    let report = text(&Report::new("log", &log, &[Replayed { name: "replay".into(), cluster, schedule }]));
    let expected = "replay: Forecasts for 2 of the jobs that had to wait were off by 0s in the median, and by 50.0m at \
        the 90th percentile. Those jobs waited 5.0m in the median, 50% of them between half and twice as long as \
        forecast, and 0% longer.";
    assert!(report.contains(expected), "{report}");
}
