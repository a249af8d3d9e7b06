//! A replay keeps to the site's policy.

use super::*;

const BEGIN: u64 = 1_900_000_000;
const NODE: &str =
    "[[nodes]]\nnames = \"n1\"\ncpus = 4\n[[partitions]]\nname = \"main\"\nnodes = \"n1\"\ndefault = true";

/// Takes each job's group, QOS, submission and run time. Each needs the whole node.
fn play(toml: &str, jobs: &[(&str, &str, u64, u64)]) -> (Vec<Option<u64>>, Vec<(Why, u64)>) {
    let line = |(id, &(group, qos, submit, ran)): (u32, &(&str, &str, u64, u64))| {
        let (submit, end) = (BEGIN + submit, BEGIN + submit + ran);
        format!("{id}|ada|{group}|{qos}|{submit}|{submit}|{end}|cpu=4,mem=1G,node=1\n")
    };
    let lines: String = (1..).zip(jobs).map(line).collect();
    let log = log(&format!("JobID|User|Group|QOS|Submit|Start|End|AllocTRES\n{lines}"));
    let schedule = replayed("log", &log, &format!("{NODE}\n{toml}")).schedule;
    (schedule.starts.iter().map(|it| Some(it.as_ref()?.at.as_secs() - BEGIN)).collect(), counts(&schedule.left_out))
}

#[test]
fn jobs_give_way_as_their_qos_says() {
    let with = |terms: &str| {
        let toml = format!(
            "[policy]\npreempt_by = \"qos\"\n[qos.low]\npreemption = {{ {terms} }}\n[qos.normal]\npreempts = [\"low\"]
            [users.ada]\nqos = [\"low\", \"normal\"]"
        );
        play(&toml, &[("", "low", 0, 1000), ("", "normal", 100, 50)])
    };
    assert_eq!(with("mode = \"off\""), (vec![Some(0), Some(1000)], vec![]));
    assert_eq!(with("mode = \"suspend\""), (vec![Some(50), Some(100)], vec![]));
    assert_eq!(with("mode = \"requeue\", grace = \"30s\""), (vec![Some(180), Some(130)], vec![]));
    assert_eq!(with("mode = \"cancel\", min_run = \"5m\""), (vec![None, Some(300)], vec![(Why::Preempted, 1)]));
}

#[test]
fn a_full_queue_and_a_closed_partition_refuse_jobs() {
    let toml = "allow_users = [\"@lab\"]\n[users.ada]\nlimits = { queued = { jobs = 2 } }";
    let jobs = [("lab", "", 0, 100), ("arts", "", 1, 100), ("lab", "", 2, 100), ("lab", "", 3, 100)];
    assert_eq!(play(toml, &jobs), (vec![Some(0), None, Some(100), None], vec![(Why::Refused, 2)]));
}

#[test]
fn the_switches_that_jobs_span_are_counted_with_and_without_the_network() {
    let toml = r#"nodes = [{ names = "n[1-6]", cpus = 1 }]
        partitions = [{ name = "main", nodes = "ALL" }]
        network.switches = [{ name = "a", nodes = "n[1-3]" }, { name = "b", nodes = "n[4-6]" }, { name = "top", switches = "a,b" }]"#;
    let log = log(&swf("MaxProcs: 6", &[swf_job(0, 100, 2, 100), swf_job(1, 100, 3, 100)]));
    let spans = replayed("log", &log, toml).schedule.spans.unwrap();
    assert_eq!((spans.jobs, spans.switches, spans.switches_without_network), (2, 1.0, 1.5));
}
