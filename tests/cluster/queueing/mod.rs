//! Queueing, where it takes a whole cluster: the history, restarts, and large submissions.
//! The policy itself is tested in the scheduler's crate.

mod forecasts;
mod reservations;
mod stalls;
mod submit_filter;

use std::collections::BTreeSet;

use rota_model::{JobId, JobRef};

use crate::harness::{Cluster, Options, eventually};

const TWO_NODES: &str = "NodeName=n[1-2] CPUs=2 RealMemory=4000";
const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.05; done";

fn with_settings(settings: &str) -> Cluster {
    let nodes =
        "[[nodes]]\nnames = \"n1\"\ncpus = 4\nmemory = \"8G\"\n[[partitions]]\nname = \"main\"\nnodes = \"ALL\"";
    Options::toml(&format!("{nodes}\n[settings]\n{settings}")).start()
}

#[test]
fn two_partitions_share_a_node_without_oversubscribing_it() {
    let cluster = Cluster::start(
        "NodeName=n1 CPUs=2 RealMemory=4000\nPartitionName=a Nodes=n1 Default=YES\nPartitionName=b Nodes=n1",
    );
    let jobs = ["a", "b", "a", "b"].map(|partition| cluster.submit(format!("-p {partition} --wrap '{UNTIL_GO}'")));
    cluster.await_output("squeue -h -S i -o %t", "R\nR\nPD\nPD");
    cluster.run(format!("touch go; rota wait {}", jobs.join(" ")));
}

#[test]
fn a_dependency_on_an_ended_job_is_decided_from_the_history() {
    let mut cluster = Cluster::start(TWO_NODES);
    let [good, bad] = ["true", "false"].map(|command| cluster.submit(format!("-J {command} --wrap {command}")));
    let array = cluster.submit("--array=0-1 --wrap 'exit $SLURM_ARRAY_TASK_ID'");
    cluster.refused(format!("rota wait {good} {bad} {array}"));
    cluster.stop();
    cluster.resume();

    let after = |parent: String| cluster.submit(format!("-d afterok:{parent} --wrap true"));
    let [runs, never, runs_too, neither] = [good, bad.clone(), format!("{array}_0"), array.clone()].map(after);
    assert_eq!([cluster.state(&never), cluster.state(&neither)], ["CANCELLED"; 2]);
    assert!(cluster.run(format!("rota why {never}")).contains(&format!("job {bad} (false) ended as FAILED")));
    cluster.run(format!("rota wait {runs} {runs_too}"));
    assert!(cluster.refused("sbatch -d afterok:999 --wrap true").contains("job 999"));
    assert!(cluster.refused(format!("sbatch -d afterok:{array}_5 --wrap true")).contains("no task"));
}

#[test]
fn an_update_is_admitted_like_a_submission_and_makes_no_cycle() {
    let cluster = Cluster::start(TWO_NODES);
    let first = cluster.submit("--hold --wrap true");
    let second = cluster.submit(format!("-d afterok:{first} --wrap true"));
    assert!(cluster.refused(format!("rota update {first} -d afterok:{second}")).contains("would wait for itself"));
    assert!(cluster.refused(format!("rota update {first} --mem=8G")).contains("the largest has 4000M"));
    cluster.run(format!("rota update {first} -N 2; rota release {first}; rota wait {second}"));
    assert_eq!(cluster.run(format!("squeue -h -t all -j {first} -o %N")), "n[1-2]");
}

#[test]
fn arrays_and_ended_jobs_count_against_no_limit() {
    let cluster = with_settings("max_jobs = 20");
    let twenty = "for _ in {1..20}; do sbatch --hold --array=1-1000 --wrap true || exit; done";
    cluster.run(twenty);
    assert!(cluster.refused("sbatch --wrap true").contains("max_jobs"));
    cluster.run("scancel --me");
    cluster.run(twenty);
}

#[test]
fn a_large_bulk_submission_is_all_or_nothing() {
    let cluster = Cluster::start(TWO_NODES);
    let job = |i: u32| format!("[[jobs]]\nname = \"j{i}\"\ncommand = \"true\"\ndependency = \"afterok:j{}\"\n", i + 1);
    let chain: String = (0..2500).map(job).collect();
    let file = |last: &str| {
        cluster.write("jobs.toml", format!("{chain}[[jobs]]\nname = \"j2500\"\ncommand = \"false\"\n{last}"))
    };

    file("mem = \"9G\"");
    assert!(cluster.refused("rota submit --bulk jobs.toml").contains("job 2501 of the submission (j2500)"));
    assert_eq!(cluster.run("squeue -h -t all"), "");
    file("");
    cluster.run("rota submit --bulk jobs.toml");
    cluster.await_state("1", "CANCELLED");
    assert!(cluster.run("rota why 1").contains("(j2500) ended as FAILED"));
    assert_eq!(cluster.run("squeue -h -t all | wc -l"), "2501");
}

#[test]
fn a_drain_lets_the_job_finish_and_outlasts_restarts() {
    let cluster = Cluster::start(TWO_NODES);
    let job = cluster.submit(format!("-w n1 --wrap 'touch began; {UNTIL_GO}'"));
    cluster.await_file("began");
    cluster.run("rota drain n1 --reason fan");
    cluster.revive(&cluster.kill("c1"));
    cluster.revive(&cluster.kill("n1"));
    cluster.run(format!("touch go; rota wait {job}"));
    cluster.reboot("n1");

    let next = cluster.submit("-w n1 --wrap true");
    assert!(cluster.run(format!("rota why {next}")).contains("fan"));
    cluster.run(format!("rota resume n1; rota wait {next}"));
}

#[test]
fn a_job_starts_at_its_begin_time_on_an_idle_cluster() {
    let cluster = Cluster::start(TWO_NODES);
    let due = cluster.run("echo $(($(date +%s) + 2)); sbatch -Q --wait --begin=now+2 -o began --wrap 'date +%s'");
    assert!(cluster.read("began") >= due);
}

#[test]
fn mail_goes_to_the_sites_program_as_arguments() {
    let cluster = with_settings("");
    cluster.write("mailer", "#!/bin/sh\nprintf '%s|%s|%s\\n' \"$@\" >>\"$(dirname \"$0\")/mail\"");
    assert!(cluster.try_run("sbatch --mail-type=END --wrap true").stderr.contains("sends no mail"));
    cluster.run("rota wait 1; chmod +x mailer");
    cluster.run(
        "{ rota config show; echo \"[settings]\nmail_program = '$PWD/mailer'\"; } >new.toml; rota config apply new.toml",
    );

    cluster
        .refused("sbatch --wait --mail-type=BEGIN,FAIL --mail-user=ada@example.org -J '$(touch x); y' --wrap 'exit 3'");
    eventually(|| cluster.read("mail").lines().count(), 2);
    let mail = cluster.read("mail");
    assert!(mail.contains("-s|Job 2 ($(touch x); y) began|ada@example.org"), "{mail}");
    assert!(mail.contains("ended as FAILED") && mail.contains("exit status 3") && !cluster.path("x").exists());
    assert!(cluster.refused("sbatch --mail-type=END --mail-user=-oQ/tmp --wrap true").contains("not a mail address"));
}

#[test]
fn every_form_of_qstat_lists_a_vast_array_in_bounded_memory() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.submit("--hold --array=1-4000000 --wrap true");
    let forms =
        [("torque", "-t"), ("torque", "-t -x"), ("pbspro", "-t -f -F json"), ("sge", "-g d"), ("sge", "-g d -xml")];
    for (dialect, options) in forms {
        let listing =
            format!("ulimit -v 1500000; ROTA_QSUB_DIALECT={dialect} qstat {options} | head -c 100000 | wc -c");
        assert_eq!(cluster.run(listing), "100000", "qstat {options}");
    }
}

#[tokio::test]
async fn a_watcher_is_sent_each_step_until_its_end_and_then_no_more() {
    let cluster = Cluster::start(TWO_NODES);
    let job = cluster.submit("--hold --wrap 'for _ in 1 2 3 4 5 6; do srun true; done'");
    let mut watch =
        rota_rpc::Client::with_socket(cluster.socket()).watch(vec![JobRef::whole(JobId(job.parse().unwrap()))]);
    watch.next().await.unwrap();
    cluster.run(format!("rota release {job}"));
    let mut ends = Vec::new();
    while let Some(progress) = watch.next().await.unwrap() {
        let (has_ended, steps) = (progress.state.has_ended(), progress.job.unwrap().steps);
        if has_ended {
            assert_eq!(steps.len(), 6);
        } else {
            ends.extend(steps.iter().filter(|step| step.state.has_ended()).map(|step| step.id));
        }
    }
    assert_eq!(ends.iter().collect::<BTreeSet<_>>().len(), ends.len(), "{ends:?}");
}
