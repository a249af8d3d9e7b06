//! Jobs that run again after their end: `rota retry`, `scontrol requeue` and `scrontab`.

use serde_json::json;

use super::{TWO_NODES, json};
use crate::harness::{Cluster, assert_mentions};

#[test]
fn an_array_is_summed_up_and_only_its_failed_tasks_run_again() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.write("job", "#!/bin/sh\necho $SLURM_ARRAY_TASK_ID $SECRET >>ran\necho disk full\n[ -e mended ] || [ $((SLURM_ARRAY_TASK_ID % 3)) != 0 ]\n");
    cluster.run("SECRET=kept rota submit --array=1-10 job");
    let waited = cluster.try_run("rota wait 1");
    assert_eq!((waited.code, &*waited.stdout), (1, "1 failed: exit code 1\n  tasks: 7 completed, 3 failed: 3,6,9"));
    assert_mentions(cluster.run("rota show 1"), "7 completed, 3 failed: 3,6,9");
    let why = cluster.run("rota why 1");
    for part in
        ["\n  tasks: 7 completed, 3 failed: 3,6,9\n", ".out, which ends with:\n    disk full\n", "`rota retry 1`"]
    {
        assert_mentions(&why, part);
    }

    // The job brings its own script and variables back.
    cluster.run("rm job ran; touch mended");
    assert_eq!(cluster.run("rota retry --hold 1"), "1 runs again for 3 failed: 3,6,9");
    assert_mentions(cluster.refused("rota retry 1"), "no task of job 1 has failed: 7 completed, 3 pending");
    let after = cluster.submit("--dependency=afterok:1 --wrap true");
    cluster.run("rota release 1");
    assert_eq!(
        cluster.run(format!("rota wait 1 {after}")),
        format!("1 completed\n  tasks: 10 completed\n{after} completed")
    );
    assert_eq!(cluster.run("sort ran"), "3 kept\n6 kept\n9 kept");
    assert_eq!(cluster.run("sacct -nXP -j 1 -o State | uniq -c | xargs"), "10 COMPLETED");
    assert_eq!(cluster.run("sacct -nXPD -j 1_6 -o JobID,State,Restarts"), "1_6|REQUEUED|0\n1_6|COMPLETED|1");
    cluster.run("rota cluster verify");
}

#[test]
fn an_array_ends_as_the_worst_task_that_was_not_mended() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.submit("--array=2,5,7 --wrap '[ -e mended ] || exit $SLURM_ARRAY_TASK_ID'");
    assert_eq!(cluster.try_run("rota wait 1").code, 7);
    assert_eq!(cluster.try_run("touch mended; rota retry 1_7 && rota wait 1").code, 5);
    assert_eq!(cluster.try_run("rota retry 1_2 && rota wait 1").code, 5);
    assert_eq!(cluster.try_run("rota retry 1 && rota wait 1").code, 0);
}

#[test]
fn a_job_that_has_just_ended_is_requeued_under_its_id() {
    let cluster = Cluster::start(TWO_NODES);
    for name in ["before", "again", "after"] {
        cluster.run(format!("sbatch -W -J {name} --wrap 'echo run ${{SLURM_RESTART_COUNT:-0}} >>{name}'"));
    }
    cluster.run("scontrol requeue 2 && rota wait 2 && scontrol requeuehold 2");
    assert_eq!((cluster.read("again"), cluster.state("2")), ("run 0\nrun 1".into(), "PENDING".into()));
    assert_eq!(cluster.run("sacct -nXP -j 1,2,3 -o JobName,State"), "before|COMPLETED\nagain|PENDING\nafter|COMPLETED");
    assert_eq!(cluster.run("sacct -nXPD -j 1,2 -o Restarts | xargs"), "0 0 1 2");

    assert_eq!(
        cluster.run("sacct -nXP -j 3 -o SubmitLine"),
        "sbatch -W -J after --wrap echo run ${SLURM_RESTART_COUNT:-0} >>after"
    );
    assert_mentions(cluster.run("scontrol write batch_script 3 -"), ">>after");
    assert_mentions(cluster.run("sacct -B -j 1"), "-\n#!/bin/sh\necho run");
    assert_mentions(cluster.run("sacct --env-vars -j 1"), "\nTZ=UTC\n");

    cluster.run("sbatch -W --no-requeue --wrap true && srun true");
    assert_mentions(cluster.refused("scontrol requeue 4"), "--no-requeue");
    assert_mentions(cluster.refused("scontrol requeue 5"), "no script to run again");
    assert_mentions(cluster.refused("rota retry 3"), "job 3 has not failed");
}

#[test]
fn jobs_that_never_started_wait_for_their_parents_again() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.submit("--hold --wrap 'test -e mended'");
    cluster.submit("--dependency=afterok:1 --kill-on-invalid-dep=yes --array=1-4 --wrap true");
    cluster.run("rota release 1");
    assert_mentions(cluster.try_run("rota wait 2").stdout, "tasks: 4 cancelled: 1-4");
    assert_mentions(cluster.refused("rota retry 2_3"), "can only run again together");

    cluster.run("touch mended; rota retry --hold 1 && rota retry 2");
    assert_eq!(cluster.run("squeue -h -j 2 -o '%i %r'"), "2_[1-4] Dependency");
    assert_eq!(cluster.run("rota release 1 && rota wait 2"), "2 completed\n  tasks: 4 completed");
}

#[test]
fn a_cancelled_task_waits_again_for_its_arrays_long_list() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.submit("--hold --array=1-20 --wrap true");
    cluster.submit("--array=1-3 --dependency=afterok$(printf :1_%d {1..20}) --wrap true");
    cluster.run("rota release 1_1 && rota wait 1_1");
    cluster.run("scancel 2_2 && rota retry 2 && scancel 2_2 && rota retry 2");
    assert_eq!(cluster.run("squeue -h -j 2_2 -o %r"), "Dependency");
    assert_eq!(cluster.run("rota release 1 && rota wait 2"), "2 completed\n  tasks: 3 completed");
}

#[test]
fn a_task_whose_long_list_is_gone_is_not_retried_without_it() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.submit("--hold --array=1-20 --wrap true");
    cluster.submit("--array=1-2 --dependency=afterok$(printf :1_%d {1..20}) --wrap true");
    cluster.run("scancel 2_2 && scancel 2_1");
    assert_mentions(cluster.refused("rota retry 2_2"), "the dependencies of job 2_2 are not kept");
}

#[test]
fn a_crontab_is_installed_listed_edited_and_removed() {
    let cluster = Cluster::start(TWO_NODES);
    let table = &format!(
        "HOME={}\nWORD=hello\n#SCRON -J greet -t 5\n30 2 29 2 * echo $WORD >>greeted; exit 3\n0 0 29 feb * true",
        cluster.path("").display()
    );
    cluster.write("table", table);
    assert_mentions(cluster.refused("scrontab -l"), "there is no crontab");
    cluster.run("TZ='<+03>-3' scrontab table");
    assert_eq!(cluster.run("scrontab -l"), *table);
    let begin = || cluster.run("squeue -h -j 1 -O EligibleTime:30").trim()[4..].to_owned();
    assert_eq!(begin(), "-02-28T23:30:00");

    // After a run, even one that fails, it waits for its next time.
    cluster.run("scontrol update JobId=1 StartTime=now");
    cluster.await_output("sacct -nXPD -j 1 -o State | xargs", "FAILED PENDING");
    assert_eq!((cluster.read("greeted"), begin()), ("hello".into(), "-02-28T23:30:00".into()));

    assert_mentions(cluster.refused("printf '#SCRON --mem=1T\\n@daily true' | scrontab"), "1T");
    cluster.run("scancel 2");
    assert!(cluster.run("scrontab -l").ends_with("\n#DISABLED: 0 0 29 feb * true"));
    cluster.run("EDITOR='sed -i s/greet\\ /wave\\ /' scrontab -e");
    assert_eq!(cluster.run("squeue -h -o '%i %j'"), "3 wave");
    cluster.run("scrontab -r");
    assert_eq!(json(&cluster, "rota jobs --json"), json!([]));
}

#[test]
#[ignore = "needs root"]
fn why_shows_root_no_file_that_another_user_has_named() {
    let cluster = crate::harness::Options::slurm_conf(TWO_NODES).shared().start();
    cluster.run("echo hidden >secret; chmod 600 secret");
    cluster.as_user(1).try_run("sbatch -W -o secret --wrap false");
    let why = cluster.run("rota why 1");
    assert!(why.contains("not a plain file of the job's owner") && !why.contains("hidden"), "{why}");
}

#[test]
fn a_singleton_is_not_retried_beside_its_namesake() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.try_run("sbatch -W -J db -d singleton --wrap false; sbatch -J db -d singleton --wrap 'sleep 600'");
    assert_mentions(cluster.refused("rota retry 1"), "job 2 of that name has not ended");
}
