//! Jobs that are suspended, preempted, or too late.

use super::*;
use crate::harness::Options;

const TIERS: &str = r#"
nodes = [{ names = "n[1-2]", cpus = 2, memory = "8G" }]
policy = { preempt_by = "tier" }
partitions = [
    { name = "main", nodes = "ALL", default = true, tier = 10 },
    { name = "scavenge", nodes = "ALL", preemption = { mode = "requeue", grace = "1h" } },
    { name = "pause", nodes = "ALL", preemption = { mode = "suspend" } },
]
"#;

/// The letter that the kernel gives the process whose id is in `file`.
fn process_state(shell: &Shell, file: &str) -> String {
    shell.try_run(format!("cut -d' ' -f3 /proc/$(cat {file})/stat")).stdout
}

#[test]
fn a_suspended_job_stands_still_on_every_node_and_so_does_its_clock() {
    let cluster = Options::toml(TIERS).start();
    cluster.write("task", format!("echo $$ >pid$SLURM_PROCID; {GATE}"));
    cluster.write("job.sh", "#!/bin/bash\nsrun bash task; echo ended $?");
    let job = cluster.run("rota submit --parsable -o out -N2 -c2 --mem=1G --time=8s job.sh");
    ["pid0", "pid1"].into_iter().for_each(|file| cluster.await_file(file));
    cluster.run(format!("scontrol suspend {job}"));
    assert_eq!(cluster.run(format!("squeue -h -j {job} -o '%T %t %N'")), "SUSPENDED S n[1-2]");
    cluster.revive(&cluster.kill("n1"));

    // It starts only when both nodes have answered, and outlasts the other's time limit.
    let other = cluster.run("rota submit --parsable -N2 -c2 --mem=1G --time=9s --wrap 'sleep 600'");
    cluster.await_state(&other, "RUNNING");
    cluster.run(format!("touch go; rota unsuspend {job}"));
    assert_eq!([process_state(&cluster, "pid0"), process_state(&cluster, "pid1")], ["T", "T"]);
    assert_mentions(cluster.run(format!("rota why {job}")), "goes on when its CPUs are free");
    cluster.await_state(&job, "COMPLETED");
    assert_eq!((&*cluster.state(&other), &*cluster.read("out")), ("TIMEOUT", "ended 0"));
    let times = cluster.run(format!("sacct -nXP -j {job} -o Elapsed,Suspended"));
    let (elapsed, suspended) = times.split_once('|').unwrap();
    assert!(elapsed < "00:00:09" && suspended >= "00:00:09", "{times}");
}

#[test]
fn a_job_that_is_cancelled_while_suspended_never_runs_again() {
    let cluster = Options::toml(TIERS).start();
    let script = format!("trap 'touch trapped' TERM; echo $$ >pid; touch ready; {GATE}");
    let job = start(&cluster, "-p pause -w n1 -c2 --mem=1G", &script);
    let preemptor = cluster.submit(format!("-w n1 --mem=1G --wrap '{GATE}'"));
    cluster.await_state(&preemptor, "RUNNING");
    assert_eq!([cluster.state(&job), process_state(&cluster, "pid")], ["SUSPENDED", "T"]);
    cluster.run(format!("scancel {job}"));
    cluster.await_state(&job, "CANCELLED");
    assert!(!is_alive(&cluster, "pid") && !cluster.path("trapped").exists());
}

#[test]
fn a_preemptor_gets_its_place_from_the_next_leader() {
    let cluster = Options::toml(TIERS).controllers(3).start();
    let script = format!("trap 'touch warned' USR1; touch ready; {GATE}");
    let victim = start(&cluster, "-p scavenge -w n1 -c1 --signal=B:USR1", &script);
    let preemptor = cluster.submit("-w n1 -c2 --wrap 'sleep 600'");
    cluster.await_file("warned");
    let filler = cluster.submit("-p pause -w n1 -c1 -t1 --wrap true");
    cluster.kill("leader");
    assert_mentions(cluster.run(format!("rota why {preemptor}")), "it waits for 1 job to give way on n1");

    cluster.run("touch go");
    cluster.await_state(&preemptor, "RUNNING");
    assert_eq!([cluster.state(&victim), cluster.state(&filler)], ["PENDING", "PENDING"]);
    assert_mentions(cluster.run(format!("rota why {victim}")), &format!("job {preemptor} of "));
    cluster.run(format!("scancel {preemptor}"));
    cluster.await_output(format!("sacct -DnXP -j {victim} -o State"), "PREEMPTED\nCOMPLETED");
}

#[test]
#[ignore = "needs root"]
fn where_jobs_are_private_a_victim_does_not_learn_who_took_its_place() {
    let cluster = Options::toml(&TIERS.replace("policy = {", r#"policy = { private = ["jobs"],"#)).shared().start();
    let (owner, other) = (cluster.as_user(1), cluster.as_user(2));
    let victim = start(&owner, "-p pause -w n1 -c2 --mem=1G", &format!("touch ready; {GATE}"));
    assert_mentions(owner.refused(format!("rota suspend {victim}")), "only an operator");
    let preemptor = other.submit(format!("-o /dev/null -w n1 --mem=1G --wrap '{GATE}'"));
    cluster.await_state(&preemptor, "RUNNING");

    let why = format!("rota why {victim}");
    assert_mentions(cluster.run(&why), &format!("job {preemptor} of bin took its place"));
    let told = owner.run(&why);
    assert_mentions(&told, &format!("job {preemptor} took its place"));
    assert!(!told.contains("bin"), "{told}");
}

#[test]
fn a_deadline_is_refused_changed_and_missed() {
    let cluster = Cluster::start(ONE_NODE);
    assert_mentions(cluster.refused("sbatch -t120 --deadline=now+1hour --wrap true"), "job needs 2h, and has ");
    let job = cluster.submit("--hold -t1 --deadline=2099-01-01T12:00 --wrap true");
    assert_mentions(cluster.run(format!("scontrol show job {job}")), "Deadline=2099-01-01T12:00:00");
    assert_mentions(cluster.refused(format!("scontrol update JobId={job} Deadline=now+30")), "job needs 1m");
    cluster.run(format!("scontrol update JobId={job} Deadline=now+65"));
    cluster.await_output(format!("squeue -h -t all -j {job} -o '%T %t %r'"), "DEADLINE DL DeadLine");
}
