//! `rota jobs`, `rota nodes` and `rota why` with `--at`.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::TWO_NODES;
use crate::harness::{Cluster, Options, assert_mentions, eventually};

/// A whole second, as `--at` takes it, that comes after all that has happened and before all that will.
fn mark() -> String {
    let moment = Timestamp::from_second(Timestamp::now().as_second() + 1).unwrap();
    eventually(|| Timestamp::now().as_millisecond() > moment.as_millisecond(), true);
    moment.strftime("%FT%T").to_string()
}

fn at(cluster: &Cluster, moment: &str, command: &str) -> String {
    cluster.run(format!("TZ=UTC rota {command} --at {moment}"))
}

/// These fields of each row, in one line.
fn rows(cluster: &Cluster, moment: &str, command: &str, fields: &[&str]) -> Vec<String> {
    let rows: Vec<Value> = serde_json::from_str(&at(cluster, moment, &format!("{command} --json"))).unwrap();
    let line = |row: &Value| Vec::from_iter(fields.iter().map(|field| row[field].to_string())).join(" ");
    rows.iter().map(|row| line(row).replace('"', "")).collect()
}

fn cancel_all(cluster: &Cluster) {
    cluster.run("rota cancel --me");
    cluster.await_output("squeue -h", "");
}

#[test]
fn jobs_are_listed_with_the_state_and_the_nodes_that_they_had() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("sbatch -W --wrap true");
    let moved = cluster.submit("-J moved --requeue -c4 --wrap 'sleep 300'");
    cluster.await_state(&moved, "RUNNING");
    cluster.submit("-J tasks -a 1-4%1 --wrap 'until [ -e go ]; do sleep 0.1; done'");
    cluster.await_state("3_1", "RUNNING");
    let first = mark();

    cluster.run("touch go; rota wait 3; rota drain n1; scontrol requeuehold 2");
    cluster.await_state(&moved, "PENDING");
    let second = mark();
    cluster.run("rota release 2");
    cluster.await_state(&moved, "RUNNING");
    let third = mark();

    let jobs = |moment, options: &str| rows(&cluster, moment, &format!("jobs {options}"), &["label", "state", "nodes"]);
    for _ in ["while one still runs", "once all have ended"] {
        assert_eq!(jobs(&first, ""), ["2 RUNNING [n1]", "3_1 RUNNING [n2]", "3_[2-4%1] PENDING []"]);
        assert_eq!(jobs(&first, "--node n2"), ["3_1 RUNNING [n2]"]);
        assert_eq!(jobs(&first, "--state running --name moved"), ["2 RUNNING [n1]"]);
        assert_eq!(jobs(&first, "3_3 2 2"), ["2 RUNNING [n1]", "3_3 PENDING []"]);
        assert_eq!(jobs(&second, "--me"), ["2 PENDING []"]);
        assert_eq!([jobs(&third, ""), jobs(&third, "-w n1")], [vec!["2 RUNNING [n2]"], vec![]]);
        cancel_all(&cluster);
    }
    assert_eq!(rows(&cluster, &first, "jobs 2", &["ended", "outcome", "restarts"]), ["null null 0"]);
    let elapsed = |moment| rows(&cluster, moment, "jobs 2", &["elapsed_seconds"]);
    let before = elapsed(&first);
    mark();
    assert_eq!(elapsed(&first), before);

    let (_, time_of_day) = first.split_once('T').unwrap();
    assert_eq!(at(&cluster, time_of_day, "jobs"), at(&cluster, &first, "jobs"));
    assert_mentions(at(&cluster, &first, "why 2"), "it went back to the queue");
    assert_mentions(at(&cluster, &second, "why 2"), "so it may have been held");
    assert_mentions(at(&cluster, &first, "why 3"), "its array ran 1 task, which is as many as its throttle allowed");
    assert_mentions(at(&cluster, &first, "why 1"), "before, as COMPLETED");
}

#[test]
fn very_many_tasks_that_waited_are_one_row_wherever_their_records_are() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.submit("-H -a 1-2500 --wrap true");
    let moment = mark();
    cluster.run("rota hold $(seq -f 1_%.0f 2500)");
    for _ in ["in the queue", "in the history"] {
        for command in ["jobs", "jobs 1"] {
            assert_eq!(rows(&cluster, &moment, command, &["label", "state"]), ["1_[1-2500] PENDING"]);
        }
        cancel_all(&cluster);
    }
}

#[test]
fn nodes_are_listed_as_they_were() {
    let cluster = Cluster::start("NodeName=n[1-4] CPUs=4 RealMemory=8192 Gres=gpu:2");
    let job = cluster.submit("-w n1 -c2 --mem=1G --gres=gpu:1 --wrap 'sleep 300'");
    cluster.await_state(&job, "RUNNING");
    cluster.run("rota drain n2 --reason 'a fan'");
    cluster.run("scontrol create reservation ReservationName=course StartTime=now Duration=60 Nodes=n3 Users=root");
    cluster
        .run("scontrol create reservation ReservationName=later StartTime=now+1hour Duration=60 Nodes=n4 Users=root");
    let first = mark();
    cancel_all(&cluster);
    cluster.run("rota resume n2; scontrol delete ReservationName=course; rota drain n1");
    cluster.try_run("rota nodes lend n4 --to absent");
    let second = mark();
    cluster.try_run("rota nodes reclaim n4 --force");
    cluster.run("rota config show | sed 's/cpus = 4/cpus = 3/' | rota config apply --yes /dev/stdin");

    let nodes = |moment| rows(&cluster, moment, "nodes", &["name", "state", "jobs"]);
    for _ in ["while the events are in the state", "once they are in the history"] {
        assert_eq!(nodes(&first), ["n1 busy [1]", "n2 drained []", "n3 reserved []", "n4 idle []"]);
        assert_eq!(nodes(&second), ["n1 drained []", "n2 idle []", "n3 idle []", "n4 lending []"]);
        let table = at(&cluster, &first, "nodes n[1-2]");
        ["2/4", "1G/8G", "1/2", "a fan ("].iter().for_each(|cell| assert_mentions(&table, cell));
        cluster.run("id=$(sbatch --parsable -H --wrap true); rota hold $(yes $id | head -300)");
    }
}

#[test]
fn why_names_what_kept_a_job_waiting() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("rota drain n2 --reason 'a fan'");
    let early = mark();
    let holder = cluster.submit("-J holder -c3 --mem=2G --gres=gpu:2 --wrap 'sleep 300'");
    cluster.await_state(&holder, "RUNNING");
    let cases = [
        ("-H", "it was submitted with a hold"),
        ("--begin=now+1hour", "its begin time was 59m"),
        ("-d afterok:1", "it waited for a dependency: job 1 had not ended"),
        ("-d after:2", "job 2 had not started"),
        ("-d singleton -J holder", "job 1 of the same name had not ended"),
        ("-c2", "it needed 2 CPUs, and partition main had 1 free for it"),
        ("--gres=gpu:1", "it needed 1 GPU, and partition main had 0 free for it"),
        ("--mem=7G", "it needed 7G of memory, and partition main had 6G free for it"),
        ("-w n2", "the records show no cause"),
    ];
    let ids = cases.map(|(options, _)| cluster.submit(format!("{options} --wrap 'sleep 300'")));
    let [held, updated] = ["-c4", "--begin=now+1hour"].map(|it| cluster.submit(format!("{it} --wrap 'sleep 300'")));
    cluster.run(format!("rota hold {held}"));
    let moment = mark();
    cluster.run(format!("rota release {held} 2; rota update {updated} --begin=now+2hours; rota resume n2"));
    cancel_all(&cluster);

    let why = |id: &str| at(&cluster, &moment, &format!("why {id}"));
    for (id, (_, cause)) in ids.iter().zip(cases) {
        assert_mentions(why(id).lines().next().unwrap(), cause);
    }
    assert_mentions(why(&held), "it was held by ");
    assert!(!why(&updated).contains("its begin time") && why(&updated).contains("it was updated later (begin)"));
    for detail in ["3 of 4 CPUs, 2 of 2 GPUs and 2G of 8G", "n2 was drained: a fan", "held 3 CPUs, 2 GPUs and 2G on n1"]
    {
        assert_mentions(why(&ids[6]), detail);
    }
    let not_yet: Value = serde_json::from_str(&at(&cluster, &early, "why 1 --json")).unwrap();
    assert_eq!(not_yet["state"], json!("NOT_SUBMITTED"));
}

#[test]
fn why_goes_by_the_limits_of_that_time() {
    let nodes = "nodes = [{ names = 'n1', cpus = 4, memory = '8G' }]\npartitions = [{ name = 'main', nodes = 'ALL' }]";
    let cluster = Options::toml(&format!("{nodes}\nusers = {{ '*' = {{ max_jobs = 1 }} }}")).start();
    let [first, second] = [(); 2].map(|()| cluster.submit("--wrap 'sleep 300'"));
    cluster.await_state(&first, "RUNNING");
    let moment = mark();
    cluster.run("rota config show | sed 's/max_jobs = 1/max_jobs = 2/' | rota config apply /dev/stdin");
    cluster.await_state(&second, "RUNNING");
    let why = at(&cluster, &moment, &format!("why {second}"));
    assert_mentions(&why, "had 1 job running, and 1 more would have passed its max_jobs of 1");
    assert_mentions(&why, "later, on n1");
}

#[test]
fn a_time_that_is_not_on_record_is_refused() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("sbatch -W --wrap true");
    for command in ["jobs", "nodes", "why 1"] {
        let refusal = |time| cluster.refused(format!("rota {command} --at {time}"));
        assert_mentions(refusal("2099-01-01"), "in the future");
        assert_mentions(refusal("1d"), "before the oldest record");
        assert_mentions(refusal("soon"), "is neither a length");
    }
    assert_mentions(cluster.refused("rota why 9 --at now"), "there is no job 9");
}
