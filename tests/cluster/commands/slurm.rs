//! What Slurm's commands do that no recording can pin: where rota differs, and what it adds.

use super::{TWO_NODES, json};
use crate::harness::Cluster;

#[test]
fn what_is_not_implemented_is_refused_or_warned_of() {
    let cluster = Cluster::start(TWO_NODES);
    assert!(cluster.refused("sbatch --container=x --wrap true").contains("--container is not supported"));
    let ran = cluster.try_run("sbatch --parsable --hold --cpu-freq=high --wrap true");
    assert!(
        ran.stderr.starts_with("sbatch: warning: --cpu-freq is ignored") && cluster.state(&ran.stdout) == "PENDING"
    );
    assert!(cluster.refused("scontrol reconfigure").contains("not supported"));
    assert!(cluster.refused("sacct -nu root -o Account%256 '|' tail -1").starts_with("sacct: error"));
}

#[test]
fn a_job_that_requeues_itself_hears_that_it_worked() {
    let cluster = Cluster::start(TWO_NODES);
    let script = "trap : TERM; [ -n \"$SLURM_RESTART_COUNT\" ] || { scontrol requeue $SLURM_JOB_ID; echo $? >status; }";
    let id = cluster.submit(format!("--wrap 'srun sh -c '\\''{script}'\\'"));
    cluster.await_state(&id, "COMPLETED");
    assert_eq!(
        (cluster.read("status"), cluster.run(format!("squeue -h -t all -j {id} -O RestartCnt:"))),
        ("0".into(), "1".into())
    );
}

#[test]
fn sacct_gives_the_peak_memory_and_cpu_time_of_steps() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("sbatch --wait --wrap 'srun dd if=/dev/zero of=/dev/null bs=64M count=20'");
    let row = cluster.run("sacct -nP -j 1.0 --units=M -o MaxRSS,TotalCPU");
    let (peak, time) = row.split_once("M|").unwrap();
    assert!(peak.parse::<f64>().unwrap() >= 64.0 && time != "00:00:00", "{row}");
}

#[test]
fn a_change_that_no_task_of_a_large_array_allows_is_refused() {
    let cluster = Cluster::start("NodeName=n1 CPUs=1 RealMemory=1000");
    let id = cluster.submit("--hold --no-requeue --array=0-999999 --wrap true");
    let tasks: Vec<_> = (0..300).map(|index| format!("{id}_{index}")).collect();
    cluster.run(format!("scontrol hold {}", tasks.join(",")));
    assert!(cluster.refused(format!("scontrol requeue {id}")).contains("--no-requeue"));
    assert!(cluster.refused(format!("scancel '{id}_[0-999999:3]'")).contains("the limit is 100000"));
    cluster.run(format!("scancel '{id}_[0-999999:300000]'"));
    assert_eq!([600_000, 600_001].map(|index| cluster.state(&format!("{id}_{index}"))), ["CANCELLED", "PENDING"]);
}

#[test]
fn a_large_array_stays_one_line() {
    let cluster = Cluster::start(TWO_NODES);
    let id = cluster.submit("--hold --array=1-10000000 --wrap true");
    assert_eq!(cluster.run("squeue -h -o %i; sacct -nXP -o JobID"), format!("{id}_[1-10000000]\n{id}_[1-10000000]"));
    assert_eq!(cluster.run("squeue -h -r -o %K | head -n 2"), "1\n2");
    assert_eq!(json(&cluster, "squeue --json")["jobs"][0]["array_task_string"], "1-10000000");
}

#[test]
fn scontrol_creates_changes_and_deletes_partitions_and_reservations() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("scontrol create PartitionName=debug Nodes=n2 MaxTime=30 && scontrol update part=debug Default=yes");
    assert_eq!(cluster.run("sinfo -h -o '%P %l %N'"), "main infinite n[1-2]\ndebug* 30:00 n2");
    assert_eq!(
        cluster.run("scontrol create res Duration=60 Start=2036-01-01 NodeCnt=1 User=ada"),
        "Reservation created: ada_1"
    );
    cluster.run("scontrol update Reservation=ada_1 StartTime=2036-02-01");
    assert!(cluster.run("scontrol -o show res").contains("EndTime=2036-02-01T01:00:00 Duration=01:00:00 Nodes=n1"));
    cluster.run("scontrol delete Reservation=ada_1 && scontrol delete Partition=debug");
    assert_eq!(cluster.run("sinfo -T; sinfo -h -o %R"), "No reservations in the system\nmain");
}

#[test]
fn no_name_shifts_the_fields_of_sacct() {
    let cluster = Cluster::start(TWO_NODES);
    for option in ["-A", "--qos", "--wckey"] {
        assert!(cluster.refused(format!("sbatch {option} 'a|b' --wrap true")).contains("is not a name"));
    }
    let id = cluster.submit("--hold -J 'a|b' --wrap true");
    assert!(cluster.refused(format!("scontrol update job={id} account='a|b'")).contains("is not a name"));
    assert_eq!(cluster.run("sacct -nP -o JobName,State,JobName"), r"a\u{7c}b|PENDING|a|b");
}

#[test]
fn extra_is_shown_and_a_limit_of_nothing_is_not_read_as_none() {
    let cluster = Cluster::start(TWO_NODES);
    let id = cluster.submit("--hold --extra=x --wrap true");
    assert_eq!(cluster.run(format!("scontrol show job {id} | grep -o 'Extra=.*'")), "Extra=x");
    for limit in ["MaxTime=0", "MaxNodes=0"] {
        assert!(cluster.refused(format!("scontrol update partition=main {limit}")).contains("let no job run"));
    }
}

#[test]
fn an_option_without_an_effect_says_so() {
    let cluster = Cluster::start(TWO_NODES);
    let id = cluster.submit("--hold --wrap true");
    let commands =
        ["squeue -v", "sinfo -v", "sacct -v", "srun -v true", &format!("qhold -h s {id}"), &format!("qdel -p {id}")];
    for command in commands {
        assert!(cluster.try_run(command).stderr.contains(" is ignored: "), "{command}");
    }
}

#[test]
fn sacct_lists_earlier_attempts_only_if_asked() {
    let cluster = Cluster::start(TWO_NODES);
    let id = cluster.submit("--wrap '[ -e once ] || { touch once; sleep 300; }'");
    cluster.await_file("once");
    cluster.run(format!("scontrol requeue {id}"));
    cluster.await_state(&id, "COMPLETED");
    let sacct = |options: &str| cluster.run(format!("sacct -nP -o JobID,State {options} | xargs"));
    assert_eq!(sacct(""), "1|COMPLETED 1.batch|COMPLETED");
    assert_eq!(sacct("-D"), "1|REQUEUED 1.batch|CANCELLED 1|COMPLETED 1.batch|COMPLETED");
    assert_eq!(sacct("--duplicates -X -j 1"), "1|REQUEUED 1|COMPLETED");
    let by_state = ["-DX -s RQ", "-DX -s requeued -S now-1hour", "-DX -s CA", "-X -s RQ"].map(sacct);
    assert_eq!(by_state, ["1|REQUEUED", "1|REQUEUED", "", ""]);
}

#[test]
fn a_state_that_no_job_is_in_chooses_no_job() {
    let cluster = Cluster::start(TWO_NODES);
    let id = cluster.submit("--hold --wrap true");
    assert_eq!(cluster.run("squeue -h -t S; sacct -n -s S; scancel --me -t S; rota cancel --me -t suspended"), "");
    assert_eq!(json(&cluster, "rota jobs --json -t suspended"), serde_json::json!([]));
    assert_eq!(cluster.state(&id), "PENDING");
}

#[test]
fn scancel_names_each_job_if_asked_and_sdiag_counts_them() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("sbatch -H --wrap true && sbatch -H -a 1-3 --wrap true && sbatch -W --wrap true");
    assert_eq!(cluster.try_run("scancel -v 1 2_2").stderr, "scancel: Terminating job 1\nscancel: Terminating job 2_2");
    let counts = cluster.run("sdiag");
    for line in ["submitted: 5\n", "completed: 1\n", "canceled:  2\n", "pending:   2\n", "\tLast cycle:   "] {
        assert!(counts.contains(line) && !counts.contains("Total cycles: 0"), "{counts}");
    }
    assert_eq!(cluster.try_run("scancel -v --me").stderr, "scancel: Terminating job 2_[1,3]");
}
